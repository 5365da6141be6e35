"""The axes that make up each dimension of a layer's weights in PyTorch.

A layer reads a weight by name, so one that was assigned or tied may be stored in any order.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from typing import Any

from flax import nnx

from named_axis.core.axes import Names, minus
from named_axis.trees.variables import TORCH_SHAPE_KEY, variable_names

from ..layers.attention import MultiheadAttention
from ..layers.cells import GRUCell, LSTMCell, RNNCell
from ..layers.convolution import Conv, ConvTranspose
from ..layers.dense import Bilinear, Embedding, Linear, PReLU
from ..layers.lora import Adapter
from ..layers.norms import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from ..layers.recurrent import GRU, LSTM, RNN
from ..variables.shapes import Projection, as_inputs

Dimensions = tuple[Names, ...]


def torch_dimensions(layer: object) -> dict[str, Dimensions]:
    """The dimensions of each variable that a layer of ``nn`` may have, by its key in the layer."""
    if isinstance(layer, Linear):
        return {"weight": _of(layer.out_shape, layer._inputs), "bias": _of(layer.out_shape)}
    if isinstance(layer, Bilinear):
        return {"weight": _of(layer.out_shape, *layer._inputs), "bias": _of(layer.out_shape)}
    if isinstance(layer, Embedding):
        return {"weight": _of([layer._row], layer.out_shape)}
    if isinstance(layer, PReLU):
        return {"weight": _of(layer.shape)}
    if isinstance(layer, Conv):
        return {"weight": _one_each(layer._out_axis, layer._in_axis, *layer.kernel)}
    if isinstance(layer, ConvTranspose):
        return {"weight": _one_each(layer._in_axis, layer._out_axis, *layer.kernel)}
    if isinstance(layer, LayerNorm | RMSNorm | GroupNorm | BatchNorm | InstanceNorm):
        keys = "weight", "bias", "running_mean", "running_var"
        return dict.fromkeys(keys, _one_each(*layer.shape))
    if isinstance(layer, Adapter) and hasattr(layer, "lora_a"):
        (rank, *inputs), (*outputs, _) = layer._a_shape, layer._b_shape
        return {"lora_a": _of([rank], inputs), "lora_b": _of(outputs, [rank])}
    if isinstance(layer, MultiheadAttention):
        found = _affine("in_proj_{}", layer._packed) | _affine("out_proj.{}", layer._output)
        for role, projection in zip("qkv", layer._projections, strict=True):
            found |= _affine(f"{role}_proj_{{}}", projection)
        return found
    if isinstance(layer, RNNCell | GRUCell | LSTMCell):
        return _affine("{}_ih", layer._from_input) | _affine("{}_hh", layer._from_hidden)
    if isinstance(layer, RNN | GRU | LSTM):
        return _recurrent(layer)
    return {}


def torch_shape_of(
    variable: nnx.Variable[Any], dimensions: Dimensions | None, stacked: Collection[Any] = ()
) -> tuple[Names, tuple[int, ...] | None]:
    """PyTorch's order for a variable's own axes, and the shape that it gives them.

    The shape is None if nothing states one. Without ``dimensions``, the order is the stored one.
    The axes ``stacked`` are left out, even if the variable has them among its own.
    """
    stored = variable_names(variable) or ()
    names = minus(stored, stacked)
    stated = variable.get_metadata().get(TORCH_SHAPE_KEY)
    order = sum(dimensions or (), ())
    if dimensions is None or variable_names(variable) is None or set(order) != set(names):
        return names, stated
    extents = dict(zip(stored[::-1], variable.get_value().shape[::-1], strict=False))
    shape = tuple(math.prod(extents[name] for name in each) for each in dimensions)
    if stated is not None and order == names:
        # It may split or merge these dimensions. If it does both, it is that of a tied layer.
        ours, theirs = boundaries(shape), boundaries(stated)
        if ours <= theirs or theirs <= ours:
            return order, stated
    return order, None if all(len(each) == 1 for each in dimensions) else shape


def boundaries(shape: tuple[int, ...]) -> set[int]:
    """How many elements lie before each boundary between dimensions."""
    return {math.prod(shape[:end]) for end in range(len(shape) + 1)}


def _recurrent(layer: RNN | GRU | LSTM) -> dict[str, Dimensions]:
    found: dict[str, Dimensions] = {}
    hidden = layer._hidden_shape()
    for depth in range(layer.num_layers):
        for suffix in (f"l{depth}", f"l{depth}_reverse"):
            found |= _affine(f"{{}}_ih_{suffix}", layer._from_layer if depth else layer._from_input)
            found |= _affine(f"{{}}_hh_{suffix}", layer._from_hidden)
            found[f"weight_hr_{suffix}"] = _of(hidden, as_inputs(layer.out_shape, hidden))
    return found


def _affine(template: str, projection: Projection) -> dict[str, Dimensions]:
    return {
        template.format("weight"): _of(projection.outputs, projection.inputs),
        template.format("bias"): _of(projection.outputs),
    }


def _of(*dimensions: Iterable[str]) -> Dimensions:
    return tuple(map(tuple, dimensions))


def _one_each(*names: str) -> Dimensions:
    return tuple((name,) for name in names)
