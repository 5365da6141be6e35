"""Reading the arguments that the functions of this package share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from named_axis.checks.arguments import as_dtype, as_int
from named_axis.core.axes import Axes, Shape, as_name, as_names, distinct, is_symbolic, positions
from named_axis.core.errors import AxisError
from named_axis.tensor import Tensor


def is_complex(x: Tensor | None) -> bool:
    return x is not None and jnp.issubdtype(x.dtype, jnp.complexfloating)


def as_renaming(op: str, shape: Shape, axes: Axes) -> dict[str, str]:
    """The axes of ``shape`` to act on, in the order listed, each with its name in the result."""
    old = as_names(op, axes)
    positions(op, shape, old)
    if not isinstance(axes, Mapping) or isinstance(axes, Shape):
        return {name: name for name in old}
    if any(isinstance(new, int) for new in axes.values()):
        raise TypeError(
            f"{op} got {dict(axes)} as its axes, but a mapping gives their new names, as in "
            "{'time': 'freq'}. The lengths of a transform go in n=."
        )
    renaming = {name: as_name(op, axes[name]) for name in old}
    distinct(op, tuple(renaming.get(name, name) for name in shape), shape)
    return renaming


def as_length(op: str, name: str, value: Any, at_least: int = 1) -> int:
    """The length of a transform or a window, which XLA has to know when it compiles."""
    if is_symbolic(value):
        raise AxisError(f"{op} needs {name} to be fixed, but it is the dynamic extent {value}.")
    return as_int(op, name, value, at_least)


def as_float_dtype(op: str, dtype: DTypeLike | None) -> np.dtype[Any]:
    chosen = as_dtype(float if dtype is None else dtype)
    if not jnp.issubdtype(chosen, jnp.floating):
        raise TypeError(f"{op} needs dtype to be a float dtype, such as float32, but got {chosen}.")
    return chosen
