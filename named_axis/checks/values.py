"""Checks of values.

A check reads values with ``readable`` and gives its predicate to ``require_that``. So it runs
eagerly and under ``check_values``, and skips values that are otherwise traced, or on another host.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from named_axis.checks import deferred
from named_axis.core.base import Tensor, operand_shape
from named_axis.kernels import integers, predicates


def concrete(value: object) -> NDArray[Any] | None:
    """The numbers in an operand, if they can be read here and now."""
    array = value._array if isinstance(value, Tensor) else value
    if isinstance(array, jax.core.Tracer):
        return None
    if isinstance(array, jax.Array):
        if not array.is_fully_addressable:
            return None
    elif not isinstance(array, int | float | np.generic | np.ndarray):
        return None
    values = np.asarray(array)
    return values.astype(np.float32) if values.dtype == jnp.bfloat16 else values


def readable(value: object) -> Any:
    """An operand's numbers for a check: NumPy's, or traced under ``check_values``, or else None."""
    array = value._array if isinstance(value, Tensor) else value
    if isinstance(array, jax.core.Tracer) and deferred.is_checking():
        return predicates.widened(array)
    return concrete(value)


def _is_traced(*values: object) -> bool:
    return deferred.is_checking() and any(isinstance(each, jax.core.Tracer) for each in values)


def array_module(*values: object) -> Any:
    """What to compute with on readable values: NumPy where it can, since JAX would compile."""
    return jnp if _is_traced(*values) else np


def _as_jax(value: Any) -> jax.Array:
    return jnp.asarray(comparable(value[()] if isinstance(value, np.ndarray) else value))


def below(a: Any, b: Any) -> Any:
    """``a < b`` for readable values or numbers, whatever their integer dtypes."""
    return integers.less(_as_jax(a), _as_jax(b)) if _is_traced(a, b) else a < b


def differs(a: Any, b: Any) -> Any:
    """``a != b`` for readable values or numbers, whatever their integer dtypes."""
    return integers.not_equal(_as_jax(a), _as_jax(b)) if _is_traced(a, b) else a != b


def require_that(holds: Any, explain: deferred.Explain, *values: Any) -> None:
    """Raise ``explain(*values)`` unless all of ``holds`` is true: now, or when the program has run.

    ``values`` broadcast to ``holds``. ``explain`` gets their elements at the first that is false.
    """
    if holds is True or holds is np.True_:
        return
    if _is_traced(holds):
        if holds.size:
            found = [predicates.at_first_false(holds, _as_jax(value)) for value in values]
            deferred.defer(holds.all(), explain, found)
    elif not np.all(holds):
        first = np.argmin(holds)
        raise explain(*(str(np.broadcast_to(each, np.shape(holds)).flat[first]) for each in values))


def requirement(rule: str, holds: Callable[[Any], Any], fix: str = "") -> Callable[..., None]:
    """A check, ``require(op, name=value)``, that every readable value follows a rule."""

    def require_one(op: str, name: str, value: object) -> None:
        if value is None:
            raise TypeError(f"{op} needs {name} to be a number, but got None.")
        if not isinstance(value, np.ndarray):
            operand_shape(op, value)
        if (values := readable(value)) is not None:
            require_that(holds(values), partial(explain, op, name), values)

    def explain(op: str, name: str, found: object) -> ValueError:
        return ValueError(f"{op} needs {name} to be {rule}, but got {found}.{fix}")

    def require(op: str, **arguments: object) -> None:
        for name, value in arguments.items():
            if not isinstance(value, int | float):
                require_one(op, name, value)
            elif not holds(value):
                raise explain(op, name, value)

    return require


require_number = requirement("a number", lambda v: v == v)
require_finite = requirement("finite", lambda v: abs(v) < math.inf)
require_positive = requirement("finite and positive", lambda v: (v > 0) & (v < math.inf))
require_non_negative = requirement("finite and at least 0", lambda v: (v >= 0) & (v < math.inf))
require_non_zero = requirement("finite and not 0", lambda v: (v != 0) & (abs(v) < math.inf))
require_not_below_zero = requirement("at least 0", lambda v: (v >= 0) | (v != v))
require_probability = requirement("between 0 and 1", lambda v: (v >= 0) & (v <= 1))
_binary = partial(requirement, "bool, or 0 and 1", lambda v: (v == 0) | (v == 1))
require_binary = _binary()


def checked_division(op: str, result: Tensor, divisor: object) -> Tensor:
    """``result``, unless it holds integers and the divisor has a zero."""

    def explain() -> ValueError:
        return ValueError(
            f"{op} cannot divide integers by zero. Replace the zeros with where(), or convert an "
            "operand with astype(float)."
        )

    if jnp.issubdtype(result.dtype, jnp.integer) and (values := readable(divisor)) is not None:
        require_that(values != 0, explain)
    return result


def comparable(value: Any) -> Any:
    """An operand of a comparison with integers. ``jit`` refuses an int beyond the default dtype."""
    if not isinstance(value, int | np.integer):
        return value
    signed = np.iinfo(jax.dtypes.canonicalize_dtype(np.int64))
    unsigned = np.iinfo(jax.dtypes.canonicalize_dtype(np.uint64))
    if signed.min <= value <= signed.max:
        return value
    if 0 <= value <= unsigned.max:
        return jnp.asarray(unsigned.dtype.type(value))
    return math.inf if value > 0 else -math.inf
