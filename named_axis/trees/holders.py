"""One interface to the two holders of a named array: a Tensor and a Flax variable."""

from __future__ import annotations

from typing import Any

import jax

from named_axis.core.axes import Names
from named_axis.core.base import Tensor, is_tensor
from named_axis.trees.variables import AXIS_KEYS, NAMES_KEY, ndim_of, trailing_names, variable_names


def is_named(node: object) -> bool:
    """Whether this is a Tensor, or a variable with axis names."""
    return is_tensor(node) or variable_names(node) is not None


def as_tensor(holder: Any) -> Tensor:
    """The array and names of a holder. For a variable, the result is a bare ``TensorBase``."""
    if isinstance(holder, Tensor):
        return holder
    array = holder.get_raw_value()
    if isinstance(array, Tensor):
        return array
    return Tensor._wrap(array, trailing_names(holder.get_metadata(), ndim_of(array)))


def with_array(holder: Any, array: Any) -> Any:
    """A new holder of the same type, names and metadata."""
    _, shell = jax.tree.flatten(holder, is_leaf=lambda child: child is not holder)
    return jax.tree.unflatten(shell, [array])


def with_names(holder: Any, array: Any, names: Names) -> Any:
    """A new holder of the same type, for an array whose trailing axes have these names."""
    if is_tensor(holder):
        return holder._wrap(array, names)
    if is_named(holder) and names == trailing_names(holder.get_metadata(), ndim_of(array)):
        return with_array(holder, array)
    metadata = {key: value for key, value in holder.get_metadata().items() if key not in AXIS_KEYS}
    return holder.from_metadata(array, {**metadata, NAMES_KEY: names})
