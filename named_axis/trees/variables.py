"""Recognising Flax variables that carry axis names, without importing Flax.

Until the program has imported Flax, nothing can be one of its variables.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from named_axis.core.axes import Names

NAMES_KEY = "axis_names"
"""The metadata under which ``nn.Param`` keeps its names. Flax copies it to optimizer moments."""

STACK_KEY = "stacked_axes"
"""The names of the leading axes that ``vmap`` and ``scan`` have added, and the number of others.

Any variable can have it, with names of its own or without. The number tells when a positional
transform has taken a leading axis away, whose name then no longer applies.
"""

SLICE_KEY = "sliced_from"
"""Inside ``vmap`` and ``scan``: what it takes to put their axis back, if not on top of a stack."""

TORCH_SHAPE_KEY = "torch_shape"

SHARDING_KEY = "out_sharding"
"""Flax's metadata for the mesh axes that shard each axis of a variable, by position."""

AXIS_KEYS = (NAMES_KEY, STACK_KEY, SLICE_KEY, TORCH_SHAPE_KEY)
"""The metadata that describes the axes, and so does not hold for other ones."""


def is_variable(node: object) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, nnx.Variable)


def is_flax(node: object) -> bool:
    """Whether this is a Flax module, optimizer, random stream or variable."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, nnx.Pytree | nnx.Variable)


def is_stream_key(node: object) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, nnx.RngKey)


def is_stream_count(node: object) -> bool:
    """Whether this is the number of keys that a Flax random stream has given."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, nnx.RngCount)


def is_optimizer_variable(node: object) -> bool:
    """Whether this is the state that a Flax optimizer keeps for a variable, such as a moment."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, nnx.OptVariable)


def describes_siblings(variable: object) -> bool:
    """Whether a variable's value applies to every slice of the others in its module."""
    return bool(getattr(type(variable), "describes_siblings", False))


def is_updated_in_place(variable: object) -> bool:
    """Whether a loop that slices a variable writes each slice back, rather than stack a new one."""
    return bool(getattr(type(variable), "is_updated_in_place", False))


def variable_names(node: Any) -> Names | None:
    """The names that a Flax variable has apart from those of a stack; None for any other object."""
    if not is_variable(node):
        return None
    names: Names | None = node.get_metadata().get(NAMES_KEY)
    return names


def stacked_names(metadata: Mapping[str, Any], ndim: int) -> Names:
    """The names of the stacked axes that an array of ``ndim`` axes still has."""
    stack: tuple[Names, int] = metadata.get(STACK_KEY, ((), 0))
    names, others = stack
    removed = len(names) + others - ndim
    return names[max(removed, 0) :]


def trailing_names(metadata: Mapping[str, Any], ndim: int) -> Names:
    """A named variable's names, after those of its stack unless unnamed axes lie between."""
    own = tuple(metadata[NAMES_KEY])
    if STACK_KEY not in metadata or metadata[STACK_KEY][1] != len(own):
        return own
    return (*stacked_names(metadata, ndim), *own)


def ndim_of(value: object) -> int:
    """The number of axes of an array, and 0 for anything else."""
    return len(getattr(value, "shape", ()))


def is_writable(variable: Any) -> bool:
    """Whether Flax allows a write, which it does not inside a transform that closes over it."""
    try:
        variable.set_raw_value(variable.get_raw_value())
    except sys.modules["flax.errors"].TraceContextError:
        return False
    return True
