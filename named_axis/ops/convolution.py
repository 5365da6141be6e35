"""Convolution over any number of spatial axes. As in PyTorch, it is cross-correlation."""

from __future__ import annotations

from typing import NamedTuple

from named_axis.axes import (
    Axes,
    Names,
    Shape,
    View,
    as_name,
    as_names,
    is_symbolic,
    permutation,
    positions,
    replaced,
    require_within,
    view,
)
from named_axis.checks import as_int
from named_axis.core import Tensor, apply, operand_shape, shape_of
from named_axis.errors import AxisError
from named_axis.kernels import convolution as kernels
from named_axis.kernels.windows import Sliding
from named_axis.ops.geometry import PerAxis, exactly, per_axis, slide, spatial_axes
from named_axis.registry import register


class _Layout(NamedTuple):
    spatial: Names
    sizes: tuple[int, ...]
    channel: int
    names: Names
    views: tuple[View, ...]


def _layout(
    op: str,
    operands: tuple[Tensor, Tensor, Tensor | None],
    spatial: Axes,
    roles: tuple[str, str, str | None],
    groups: int,
    transposed: bool = False,
) -> _Layout:
    shape, weight = shape_of(op, operands[0]), shape_of(op, operands[1])
    in_axis, out_axis, channel = roles
    channel = as_name(op, in_axis if channel is None else channel)
    axes = spatial_axes(op, shape, spatial, weight)
    position, *_ = positions(op, shape, as_names(op, (channel, *axes)), weight)
    order = as_names(op, (*axes, in_axis, out_axis))
    positions(op, weight, order, shape)
    if len(weight) > len(order):
        raise AxisError(
            f"{op} needs a weight with only the axes {order}, but got {weight}. "
            "For several weights at once, use na.vmap."
        )
    inputs, outputs = weight[in_axis], weight[out_axis]
    groups = as_int(op, "groups", groups, at_least=1)
    divided, channels = (in_axis, inputs) if transposed else (out_axis, inputs * groups)
    rules = {
        "no axis of the weight to be empty": 0 not in weight.values(),
        f"the groups to divide {divided!r}": weight[divided] % groups == 0,
        f"{channel!r} to have the extent {channels}": shape[channel] == channels,
    }
    for rule, holds in rules.items():
        if not holds:
            grouped = f" in {groups} groups" if groups > 1 else ""
            raise AxisError(f"{op} of {shape} by the weight {weight}{grouped} needs {rule}.")
    bias = operand_shape(op, operands[2])
    require_within(op, "a bias", bias, Shape({out_axis: outputs * (groups if transposed else 1)}))
    names = replaced(op, shape, (channel,), (out_axis,))
    views = (None, permutation(op, weight, order), view(bias, names))
    return _Layout(axes, tuple(weight[name] for name in axes), position, names, views)


def _conv(
    op: str,
    operands: tuple[Tensor, Tensor, Tensor | None],
    spatial: Axes,
    roles: tuple[str, str, str | None],
    steps: tuple[PerAxis, PerAxis | str, PerAxis],
    groups: int,
) -> Tensor:
    """``steps`` are the stride, the padding and the dilation."""
    axes, sizes, position, names, views = _layout(op, operands, spatial, roles, groups)
    slidings = slide(op, operands[0].shape, axes, sizes, *steps)
    options = {"channel": position, "slidings": slidings, "groups": groups}
    return apply(kernels.conv, names, *operands, views=views, **options)


@register()
def conv(
    x: Tensor,
    weight: Tensor,
    spatial: Axes,
    in_axis: str,
    out_axis: str,
    bias: Tensor | None = None,
    *,
    channel: str | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Convolve with a ``weight`` that has the axes ``out_axis``, ``in_axis`` and ``spatial``.

    ``out_axis`` replaces the input's ``channel`` axis, which by default is ``in_axis``. With
    ``groups``, the weight's ``in_axis`` is as long as one group. ``padding`` may be ``"same"``.

    >>> image = na.ones({"batch": 8, "rgb": 3, "y": 32, "x": 32})
    >>> weight = na.ones({"feature": 16, "rgb": 3, "y": 3, "x": 3})
    >>> image.conv(weight, ("y", "x"), "rgb", "feature", stride=2, padding=1).shape
    Shape(batch=8, feature=16, y=16, x=16)
    """
    roles = in_axis, out_axis, channel
    return _conv("conv", (x, weight, bias), spatial, roles, (stride, padding, dilation), groups)


@register()
def conv2d(
    x: Tensor,
    weight: Tensor,
    spatial: Axes,
    in_axis: str,
    out_axis: str,
    bias: Tensor | None = None,
    stride: PerAxis | None = 1,
    padding: PerAxis | str | None = 0,
    groups: int | None = 1,
    *,
    channel: str | None = None,
    dilation: PerAxis = 1,
) -> Tensor:
    """``conv`` over exactly two spatial axes. None for an option means its default."""
    axes, roles = exactly("conv2d", spatial, 2), (in_axis, out_axis, channel)
    steps = 1 if stride is None else stride, 0 if padding is None else padding, dilation
    return _conv("conv2d", (x, weight, bias), axes, roles, steps, 1 if groups is None else groups)


@register()
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    spatial: Axes,
    in_axis: str,
    out_axis: str,
    bias: Tensor | None = None,
    *,
    channel: str | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """The transpose of ``conv``. With ``groups``, the weight's ``out_axis`` is one group long.

    An extent ``n`` becomes ``(n - 1) * stride - 2 * padding + span + output_padding``, where the
    span is that of the dilated kernel.

    >>> weight = Tensor([[[1.0, 10.0, 100.0]]], ("in", "out", "t"))
    >>> x = Tensor([[1.0, 2.0]], ("in", "t"))
    >>> x.conv_transpose(weight, "t", "in", "out", stride=2).to_vec()
    [1.0, 10.0, 102.0, 20.0, 200.0]
    """
    op, operands = "conv_transpose", (x, weight, bias)
    axes, sizes, position, names, views = _layout(
        op, operands, spatial, (in_axis, out_axis, channel), groups, transposed=True
    )
    slidings, extents = [], []
    for name, size, step, gap, before, extra in zip(
        axes,
        sizes,
        per_axis(op, "stride", stride, axes, default=1),
        per_axis(op, "dilation", dilation, axes, default=1),
        per_axis(op, "padding", padding, axes, 0, default=0),
        per_axis(op, "output_padding", output_padding, axes, 0, default=0),
        strict=True,
    ):
        if extra >= max(step, gap):
            raise ValueError(f"{op} needs output_padding to be below the stride or the dilation.")
        sliding = Sliding(x.names.index(name), size, step, gap, before, x.shape[name])
        extent = (sliding.windows - 1) * step + sliding.span - 2 * before + extra
        if not is_symbolic(extent) and extent < 1:
            raise AxisError(f"{op} of {x.shape} leaves nothing of {name!r}. Use less padding.")
        slidings.append(sliding)
        extents.append(extent)
    options = {"channel": position, "slidings": tuple(slidings), "extents": tuple(extents)}
    return apply(kernels.conv_transpose, names, *operands, views=views, groups=groups, **options)
