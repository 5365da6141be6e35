"""Tell whether a function still traces to the same program, with the same constants."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from named_axis.transforms.jaxprs import equations_within, parameters


def _constants(closed: Any) -> Iterator[Any]:
    """The constants of a closed jaxpr, at any depth."""
    yield from closed.consts
    for equation in equations_within(closed.jaxpr):
        yield from (each.val for each in equation.invars if isinstance(each, core.Literal))
        for inner in jax.tree.leaves(list(parameters(equation).values())):
            if isinstance(inner, core.ClosedJaxpr):
                yield from inner.consts


def reads_outside_arrays(closed: Any) -> bool:
    """Whether a traced function may have read an array that was not among its arguments.

    Kernels have NumPy constants of their own, so those count only at the top level.
    """
    return bool(closed.consts) or any(isinstance(each, jax.Array) for each in _constants(closed))


class Snapshot:
    """The text and the constants of a closed jaxpr."""

    def __init__(self, closed: Any) -> None:
        self._text = re.sub("0x[0-9a-f]+", "", str(closed))  # Without the addresses of callbacks.
        self._constants = [
            each if isinstance(each, jax.Array) else np.array(each) for each in _constants(closed)
        ]

    def matches(self, other: Snapshot) -> bool:
        """Whether one compiled program serves for both."""
        if self._text != other._text or len(self._constants) != len(other._constants):
            return False
        return all(map(_is_same, self._constants, other._constants))


def _is_same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    if not (_is_readable(old) and _is_readable(new)):
        return False
    return _bytes(old) == _bytes(new)


def _is_readable(constant: Any) -> bool:
    if isinstance(constant, jax.core.Tracer):
        return False
    if isinstance(constant, jax.Array):
        return not constant.is_deleted() and constant.is_fully_addressable
    return True


def _bytes(constant: Any) -> bytes:
    is_key = jnp.issubdtype(constant.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()
