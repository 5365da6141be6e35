"""Weight normalisation."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from flax import nnx

from named_axis import AxisError, Shape, Tensor
from named_axis.core.axes import Names, as_names, minus, positions
from named_axis.typing import Axes

from ..layers.dimensions import torch_dimensions, torch_shape_of
from ..variables.copies import copied
from ..variables.layer import Module
from ..variables.shapes import size
from ..variables.state import Param

_OP = "WeightNorm"

Wrapped = TypeVar("Wrapped", bound=nnx.Module)


class WeightNorm(Module, Generic[Wrapped]):
    """Call a layer with the weight ``g * v / norm(v)``, which starts as the layer's own.

    The direction ``v`` is the variable that the layer holds, and the magnitude ``g`` is this
    module's ``weight_g``. A state dict has ``weight_g`` and ``weight_v`` beside the layer's other
    keys. Those of ``torch.nn.utils.parametrizations.weight_norm`` load too.

    Args:
        layer: A module with an ``nn.Param``. It is held, and not copied.
        name: The attribute that has the weight.
        axis: The weight's axes along which the magnitude varies; ``()`` gives one for all. By
            default those of PyTorch's ``dim=0``: the outputs, or a ``ConvTranspose``'s inputs.

    Example:
        >>> layer = nn.WeightNorm(nn.Conv({"c": 3}, {"out": 8}, {"time": 5}, rngs=nnx.Rngs(0)))
        >>> layer.weight_g.tensor.shape
        Shape(out=8)
        >>> layer(na.ones({"c": 3, "time": 6})).shape
        Shape(out=8, time=2)
    """

    layer: Wrapped
    name: str  # The magnitude is the attribute f"{name}_g".
    _summed: Names

    def __init__(self, layer: Wrapped, *, name: str = "weight", axis: Axes | None = None) -> None:
        if not isinstance(layer, nnx.Module):
            raise TypeError(f"{_OP} needs a layer to wrap, but got {type(layer).__name__}.")
        weights = [key for key, value in vars(layer).items() if isinstance(value, Param)]
        if name not in weights:
            raise ValueError(
                f"{_OP} needs name to be one of the nn.Params of {type(layer).__name__}, which "
                f"are {weights}, but got {name!r}."
            )
        self.layer = layer
        self.name = name

        variable = getattr(layer, name)
        weight = variable.tensor
        order, torch_shape = torch_shape_of(variable, torch_dimensions(layer).get(name))
        is_stack = weight.ndim > len(order)
        if is_stack or (torch_shape and size(weight.shape) != math.prod(torch_shape)):
            raise AxisError(f"{_OP} got a stack of layers. Wrap each layer where it is made.")
        weight = weight.permute(order)
        dimensions = _dimensions(weight.shape, torch_shape or weight.array.shape)
        if axis is None:
            axis = dimensions[0] if dimensions else ()
        kept = as_names(_OP, axis)
        positions(_OP, weight.shape, kept)
        self._summed = minus(weight.names, kept)

        extents = (size(each.without(*set(each) - set(kept))) for each in dimensions)
        magnitude = Param(weight.norm(self._summed), torch_shape=tuple(extents) if kept else ())
        setattr(self, f"{name}_g", magnitude)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the layer with the normalised weight. State that it updates is kept."""
        layer: Any = nnx.merge(*nnx.split(self.layer))  # A new module over the same variables.
        setattr(layer, self.name, getattr(layer, self.name).replace(self._weight()))
        return layer(*args, **kwargs)

    def merged(self) -> Wrapped:
        """A copy of the layer that holds the normalised weight. This module does not change."""
        layer = copied(self.layer)
        getattr(layer, self.name).tensor = self._weight()
        return layer

    def _weight(self) -> Tensor:
        direction: Tensor = getattr(self.layer, self.name).tensor
        magnitude: Tensor = getattr(self, f"{self.name}_g").tensor
        return direction * (magnitude / direction.norm(self._summed))


def _dimensions(shape: Shape, torch_shape: Iterable[int]) -> list[Shape]:
    """The consecutive axes that make up each of PyTorch's dimensions."""
    left = list(shape)
    runs = []
    for extent in torch_shape:
        run = [left.pop(0)] if left and shape[left[0]] <= extent else []
        while size(shape.pick(*run)) < extent:
            run.append(left.pop(0))
        runs.append(shape.pick(*run))
    return runs
