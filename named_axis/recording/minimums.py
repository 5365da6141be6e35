"""The symbolic sizes of dynamic axes, and the least extent that a network needs of each."""

from __future__ import annotations

from bisect import bisect_left
from typing import Any, TypeAlias

from jax import export
from jax.extend.core import InconclusiveDimensionOperation

from named_axis.recording.array_types import variables_in
from named_axis.recording.interface import variables_for

Extents: TypeAlias = dict[str, int]
"""An extent for each dynamic axis, in the order of ``dynamic=``."""


def symbolic_sizes(minimums: Extents) -> dict[str, Any]:
    """A dimension variable for each axis, which JAX knows to be at least its minimum."""
    variables = ", ".join(variables_for(list(minimums)))
    sizes = export.symbolic_shape(variables, constraints=_constraints(minimums))
    return dict(zip(minimums, sizes, strict=True))


def raised(minimums: Extents, surplus: Any, limits: Extents) -> Extents | None:
    """The lowest minimums that prove ``surplus >= 0``, or None if those within ``limits`` do not.

    If the formula has several axes, their minimums rise together.
    """
    formula = str(surplus)
    axes = [variables_for(list(minimums))[variable] for variable in variables_in(formula)]

    def at(level: int) -> Extents:
        return minimums | {axis: max(minimums[axis], min(level, limits[axis])) for axis in axes}

    levels = range(max(limits[axis] for axis in axes) + 1)
    level = bisect_left(levels, True, key=lambda level: _proves(at(level), formula))
    return at(level) if level in levels and at(level) != minimums else None


def _constraints(minimums: Extents) -> list[str]:
    variables = variables_for(list(minimums)).items()
    return [f"{variable} >= {minimums[axis]}" for variable, axis in variables if minimums[axis] > 1]


def _proves(minimums: Extents, formula: str) -> bool:
    (surplus,) = export.symbolic_shape(formula, constraints=_constraints(minimums))
    try:
        return bool(surplus >= 0)
    except InconclusiveDimensionOperation:
        return False
