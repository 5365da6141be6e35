"""The shapes of weights, and unique names for the axes that a layer makes."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from named_axis import Shape
from named_axis.core.axes import Names, as_shape


def size(shape: Mapping[str, int]) -> int:
    return math.prod(shape.values())


def joined(op: str, *shapes: Mapping[str, int]) -> Shape:
    """Concatenate shapes. Raises if a name appears twice."""
    return as_shape(op, [dim for shape in shapes for dim in shape.items()])


def unused(name: str, taken: Collection[str], suffix: str = "_") -> str:
    """``name``, with ``suffix`` appended until it is not in ``taken``."""
    while name in taken:
        name += suffix
    return name


def each_unused(names: Iterable[str], taken: Collection[str]) -> dict[str, str]:
    """An ``unused`` name for each of ``names``, no two alike."""
    chosen: dict[str, str] = {}
    for name in names:
        chosen[name] = unused(name, {*taken, *chosen.values()})
    return chosen


def as_inputs(shape: Shape, outputs: Collection[str]) -> Shape:
    """An input shape as a weight has it: a name that is also an output's gets ``_in``."""
    stored: dict[str, int] = {}
    for name, extent in shape.items():
        if name in outputs:
            stored[unused(name, {*outputs, *shape, *stored}, "_in")] = extent
        else:
            stored[name] = extent
    return Shape(stored)


@dataclass(frozen=True)
class Projection:
    """The shapes of a linear map."""

    axes: Names
    """The axes that it sums over, as its input names them."""
    inputs: Shape
    """The same axes, as its weight names them."""
    outputs: Shape
    weight: Shape
    """The outputs, then the inputs."""

    @classmethod
    def between(cls, op: str, in_shape: Shape, out_shape: Shape) -> Projection:
        inputs = as_inputs(in_shape, out_shape)
        return cls(tuple(in_shape), inputs, out_shape, joined(op, out_shape, inputs))

    @property
    def summed(self) -> dict[str, str]:
        """The ``axis`` argument of ``linear``."""
        return dict(zip(self.axes, self.inputs, strict=True))
