"""What the layers share: reading their sizes, making weights, and checking inputs."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from named_axis.axes import Names, Shape, ShapeLike, as_shape, positions, replaced, union
from named_axis.checks import as_dtype, as_key
from named_axis.core import relabel, shape_of
from named_axis.creation import full
from named_axis.errors import AxisError
from named_axis.ops.contraction import product
from named_axis.ops.structure import in_order
from named_axis.random import uniform
from named_axis.tensor import Tensor

from ._state import Param, Variable


class Layer(nnx.Module):
    """A module that keeps its weights in ``param_dtype`` and computes in ``dtype``.

    Without a ``dtype``, inputs and weights promote as in any op.
    """

    def __init__(self, dtype: DTypeLike | None, param_dtype: DTypeLike) -> None:
        self.dtype = None if dtype is None else as_dtype(dtype)
        self.param_dtype = as_dtype(param_dtype)
        for name, chosen in (("dtype", self.dtype), ("param_dtype", self.param_dtype)):
            if chosen is not None and not jnp.issubdtype(chosen, jnp.floating):
                raise TypeError(f"{self._op} needs {name} to be a float type, but got {chosen}.")

    @property
    def _op(self) -> str:
        return type(self).__name__

    def _sizes(self, shape: ShapeLike) -> Shape:
        sizes = as_shape(self._op, shape)
        if 0 in sizes.values():
            raise AxisError(f"{self._op} got the shape {sizes}, but no axis of it may be empty.")
        return sizes

    def _or_extent(self, name: str, shape: Any) -> Shape:
        """A shape, or just the extent of an axis that is then called ``name``."""
        return self._sizes(shape if isinstance(shape, Iterable) else {name: shape})

    def _one_axis(self, role: str, shape: ShapeLike) -> tuple[str, int]:
        sizes = self._sizes(shape)
        if len(sizes) != 1:
            raise AxisError(f"{self._op} needs {role} to have one axis, but got {sizes}.")
        return next(iter(sizes.items()))

    def _key(self, rngs: nnx.Rngs) -> Any:
        if not isinstance(rngs, nnx.Rngs):
            raise TypeError(f"{self._op} needs rngs=nnx.Rngs(seed), but got {type(rngs).__name__}.")
        return as_key(self._op, rngs.params())

    def _uniform(self, rngs: nnx.Rngs, bound: float, *dims: Mapping[str, int]) -> Param:
        """A weight drawn from ``[-bound, bound)``. Each of ``dims`` is one dimension in PyTorch."""
        drawn = uniform(joined(self._op, *dims), self._key(rngs), -bound, bound)
        return Param(drawn.astype(self.param_dtype), torch_shape=tuple(map(size, dims)))

    def _constant(self, value: float, *dims: Mapping[str, int]) -> Param:
        filled = full(joined(self._op, *dims), value, dtype=self.param_dtype)
        return Param(filled, torch_shape=tuple(map(size, dims)))

    def _cast(self, x: Tensor) -> Tensor:
        return x if self.dtype is None or x.dtype == self.dtype else x.astype(self.dtype)

    def _value(self, variable: Variable) -> Tensor:
        return self._cast(variable.tensor)

    def _optional(self, variable: Variable | None) -> Tensor | None:
        return None if variable is None else self._value(variable)

    def _input(self, x: Tensor, expected: Shape) -> Tensor:
        """``x`` in the dtype to compute in, after checking that it has the ``expected`` axes."""
        shape = shape_of(self._op, x)
        positions(self._op, shape, tuple(expected))
        union(self._op, shape, expected)
        return self._cast(x)


def size(shape: Mapping[str, int]) -> int:
    """The number of elements."""
    return math.prod(shape.values())


def joined(op: str, *shapes: Mapping[str, int]) -> Shape:
    """The axes of the shapes one after another. None may appear twice."""
    return as_shape(op, [dim for shape in shapes for dim in shape.items()])


def unused(name: str, taken: Collection[str], suffix: str = "_") -> str:
    """``name``, with as many suffixes as it takes to differ from all of ``taken``."""
    while name in taken:
        name += suffix
    return name


def as_inputs(shape: Shape, outputs: Collection[str]) -> Shape:
    """An input shape as a weight has it: a name that is also an output's gets ``_in``."""
    stored: dict[str, int] = {}
    for name, extent in shape.items():
        taken = {*outputs, *shape, *stored} if name in outputs else ()
        stored[unused(name, taken, "_in")] = extent
    return Shape(stored)


def project(
    op: str, x: Tensor, weight: Tensor, bias: Tensor | None, inputs: Names, outputs: Names
) -> Tensor:
    """Replace the ``inputs`` of ``x`` by ``outputs``.

    The weight is stored as ``(*outputs, *inputs)`` and the bias as ``outputs``, under any names.
    """
    names = replaced(op, x.shape, inputs, outputs)
    apart = tuple(f"output {name}" for name in outputs)
    y = product(op, x, relabel(weight, (*apart, *inputs)), inputs)
    y = relabel(y, (*y.names[: y.ndim - len(outputs)], *outputs))
    return in_order(op, y if bias is None else y + relabel(bias, outputs), names)


def stored_as(op: str, weight: Tensor, shape: Shape) -> Tensor:
    """A weight in the layer's own order, which one assigned by the user may not have."""
    if weight.shape != shape:
        raise AxisError(f"{op} needs a weight of shape {shape}, but it holds {weight.shape}.")
    return in_order(op, weight, tuple(shape))
