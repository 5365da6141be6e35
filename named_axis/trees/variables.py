"""Recognising Flax variables that carry axis names, without importing Flax.

Until the program has imported Flax, nothing can be one of its variables.
"""

from __future__ import annotations

import sys
from typing import Any

from named_axis.axes import Names

NAMES_KEY = "axis_names"
"""The metadata under which ``nn.Param`` keeps its names. Flax copies it to optimizer moments."""

AXIS_KEYS = (NAMES_KEY, "torch_shape")
"""The metadata that describes the axes, and so does not hold for other ones."""


def is_variable(node: object) -> bool:
    """Whether this is a Flax variable."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, nnx.Variable)


def is_optimizer_variable(node: object) -> bool:
    """Whether this is the state that a Flax optimizer keeps for a variable, such as a moment."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(node, nnx.OptVariable)


def variable_names(node: Any) -> Names | None:
    """The names of the trailing axes of a Flax variable's array; None for any other object."""
    if not is_variable(node):
        return None
    names: Names | None = node.get_metadata().get(NAMES_KEY)
    return names
