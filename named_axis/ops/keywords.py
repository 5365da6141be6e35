"""The two spellings of the axes that an op acts on: ``axes``, and the keyword ``axis``."""

from __future__ import annotations

from typing import Any, TypeVar

from named_axis.core.axes import Axes

Given = TypeVar("Given")


class _Required:
    def __repr__(self) -> str:
        return "<required>"

    def __reduce__(self) -> str:
        return "REQUIRED"


REQUIRED: Any = _Required()
"""The default of a required ``axes``, which needs one because ``axis=`` may replace it."""


def axes_or_axis(op: str, axes: Given, axis: Axes | None) -> Given | Axes:
    """Whichever of the two was given."""
    if axis is None:
        if axes is REQUIRED:
            raise TypeError(f"{op} needs the axes to act on. Pass axes, or axis=.")
        return axes
    if axes is not None and axes is not REQUIRED:
        raise TypeError(f"{op} got both axes={axes!r} and axis={axis!r}. Pass only one of them.")
    return axis
