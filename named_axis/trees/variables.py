"""Recognising Flax variables that carry axis names, without importing Flax."""

from __future__ import annotations

from typing import Any

from named_axis.axes import Names

NAMES_KEY = "axis_names"
"""The metadata under which ``nn.Param`` keeps its names. Flax copies it to optimizer moments."""


def variable_names(node: Any) -> Names | None:
    """The names of the trailing axes of a Flax variable's array; None for any other object."""
    if not hasattr(type(node), "get_metadata"):
        return None
    names: Names | None = node.get_metadata().get(NAMES_KEY)
    return names
