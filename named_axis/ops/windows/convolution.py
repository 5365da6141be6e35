"""Convolution over any number of spatial axes. As in PyTorch, it is cross-correlation."""

from __future__ import annotations

from typing import NamedTuple, NoReturn

from named_axis.checks.arguments import as_int
from named_axis.core.apply import apply
from named_axis.core.axes import (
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
from named_axis.core.base import Tensor, operand_shape, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.windows import convolution as kernels
from named_axis.kernels.windows.unfolding import Sliding
from named_axis.ops.shape.minimums import is_shorter
from named_axis.ops.windows.geometry import PerAxis, exactly, per_axis, slide, spatial_axes


class _Channels(NamedTuple):
    """The names of the channel axes."""

    in_axis: str
    out_axis: str
    channel: str | None
    """The input's name for ``in_axis``, if it differs."""


class _Axes(NamedTuple):
    """The axes of a convolution, once the operands are checked against each other."""

    spatial: Names
    kernel: tuple[int, ...]
    channel: int
    """Where the input stores its channels."""
    names: Names
    views: tuple[View, ...]


def _weight_order(op: str, weight: Shape, shape: Shape, order: Names) -> View:
    """The view of a weight in ``order``, which has to be all of its axes."""
    positions(op, weight, order, shape)
    if len(weight) > len(order):
        raise AxisError(
            f"{op} needs a weight with only the axes {order}, but got {weight}. "
            "For several weights at once, use na.vmap."
        )
    return permutation(op, weight, order)


def _resolve_axes(
    op: str,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    spatial: Axes,
    channels: _Channels,
    *,
    groups: int,
    transposed: bool = False,
) -> _Axes:
    shape = shape_of(op, x)
    filters = shape_of(op, weight)
    in_axis, out_axis = channels.in_axis, channels.out_axis
    channel = as_name(op, in_axis if channels.channel is None else channels.channel)
    axes = spatial_axes(op, shape, spatial, filters)
    position, *_ = positions(op, shape, as_names(op, (channel, *axes)), filters)
    weight_view = _weight_order(op, filters, shape, as_names(op, (*axes, in_axis, out_axis)))

    # The weight has every channel on one side, and those of one group on the other.
    groups = as_int(op, "groups", groups, at_least=1)
    divided = in_axis if transposed else out_axis
    inputs = filters[in_axis] if transposed else filters[in_axis] * groups
    outputs = filters[out_axis] * groups if transposed else filters[out_axis]

    def refuse(rule: str) -> NoReturn:
        grouped = f" in {groups} groups" if groups > 1 else ""
        raise AxisError(f"{op} of {shape} by the weight {filters}{grouped} needs {rule}.")

    if 0 in filters.values():
        refuse("no axis of the weight to be empty")
    if any(is_symbolic(filters[name]) for name in axes):
        refuse("a kernel of fixed size. Record it with an example that is longer than any kernel")
    if filters[divided] % groups != 0:
        refuse(f"the groups to divide {divided!r}")
    if shape[channel] != inputs:
        refuse(f"{channel!r} to have the extent {inputs}")

    bias_shape = operand_shape(op, bias)
    require_within(op, "a bias", bias_shape, Shape({out_axis: outputs}))
    names = replaced(op, shape, (channel,), (out_axis,))
    return _Axes(
        spatial=axes,
        kernel=tuple(filters[name] for name in axes),
        channel=position,
        names=names,
        views=(None, weight_view, view(bias_shape, names)),
    )


def _conv(
    op: str,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    spatial: Axes,
    channels: _Channels,
    *,
    stride: PerAxis,
    padding: PerAxis | str,
    dilation: PerAxis,
    groups: int,
) -> Tensor:
    resolved = _resolve_axes(op, x, weight, bias, spatial, channels, groups=groups)
    slidings = slide(op, x.shape, resolved.spatial, resolved.kernel, stride, padding, dilation)
    extents = tuple(x.shape[name] for name in resolved.spatial)
    plan = kernels.Convolution(resolved.channel, slidings, extents, groups)
    return apply(kernels.conv, resolved.names, x, weight, bias, views=resolved.views, plan=plan)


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
    """Slide a kernel along the spatial axes, summing over its taps and the input channels.

    Along one axis, with ``c`` the input channel and ``k`` the tap::

        y[o, t] = bias[o] + sum(weight[o, c, k] * x[c, t * stride + k * dilation - padding])

    Args:
        x: ``channel``, ``spatial``, and any other axes, which pass through.
        weight: ``out_axis``, ``in_axis`` and ``spatial``, and no others. Its extents along
            ``spatial`` are the kernel's size.
        spatial: The name or names of the axes to slide along.
        in_axis: The weight's axis of input channels.
        out_axis: The weight's axis of output channels, and the result's.
        bias: Added to the result: a Tensor along ``out_axis``, or None.
        channel: The channel axis of ``x``. By default it is ``in_axis``.
        stride: The step from one window to the next. An int for all the spatial axes, a sequence in
            their order, or a mapping by name.
        padding: How many zeros to add at each end, in the forms of ``stride``. ``"valid"`` is none.
            ``"same"`` turns an extent ``n`` into ``ceil(n / stride)``, with an odd zero going at
            the end, as in JAX.
        dilation: The step from one tap of the kernel to the next, in the forms of ``stride``.
        groups: Split the channels into this many groups, each convolved apart. The weight's
            ``in_axis`` is then as long as one group.

    Returns:
        The axes of ``x``, with ``out_axis`` in place of ``channel``. A spatial extent ``n`` becomes
        ``(n + 2 * padding - dilation * (size - 1) - 1) // stride + 1``. If all operands are
        integers, so is the result, which is widened as a ``sum`` is.

    Example:
        >>> image = na.ones({"batch": 8, "rgb": 3, "y": 32, "x": 32})
        >>> weight = na.ones({"feature": 16, "rgb": 3, "y": 3, "x": 3})
        >>> image.conv(weight, ("y", "x"), "rgb", "feature", stride=2, padding=1).shape
        Shape(batch=8, feature=16, y=16, x=16)
    """
    return _conv(
        "conv",
        x,
        weight,
        bias,
        spatial,
        _Channels(in_axis, out_axis, channel),
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )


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
    """``conv`` over exactly two spatial axes.

    None for ``stride``, ``padding`` or ``groups`` means its default. The arguments are those of
    ``conv``.
    """
    return _conv(
        "conv2d",
        x,
        weight,
        bias,
        exactly("conv2d", spatial, 2),
        _Channels(in_axis, out_axis, channel),
        stride=1 if stride is None else stride,
        padding=0 if padding is None else padding,
        dilation=dilation,
        groups=1 if groups is None else groups,
    )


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
    """The transpose of ``conv``: each input position contributes a scaled copy of the kernel.

    Along one axis, for each input channel ``c``, position ``t`` and tap ``k``::

        y[o, t * stride + k * dilation - padding] += weight[c, o, k] * x[c, t]

    Other arguments are those of ``conv``.

    Args:
        stride: The step from one copy of the kernel to the next. An int for all the spatial axes, a
            sequence in their order, or a mapping by name.
        padding: How much to crop from each end of the result, in the forms of ``stride``.
        output_padding: How much to add at the far end, in the forms of ``stride``. It has to be
            below the stride or the dilation.
        groups: Split the channels into this many groups, each convolved apart. The weight's
            ``out_axis`` is then as long as one group.

    Returns:
        The axes of ``x``, with ``out_axis`` in place of ``channel``. A spatial extent ``n`` becomes
        ``(n - 1) * stride - 2 * padding + dilation * (size - 1) + 1 + output_padding``.

    Example:
        >>> weight = Tensor([[[1.0, 10.0, 100.0]]], ("in", "out", "t"))
        >>> x = Tensor([[1.0, 2.0]], ("in", "t"))
        >>> x.conv_transpose(weight, "t", "in", "out", stride=2).to_vec()
        [1.0, 10.0, 102.0, 20.0, 200.0]
    """
    op = "conv_transpose"
    channels = _Channels(in_axis, out_axis, channel)
    resolved = _resolve_axes(op, x, weight, bias, spatial, channels, groups=groups, transposed=True)
    axes = resolved.spatial
    slidings = []
    extents = []
    for name, size, step, gap, before, extra in zip(
        axes,
        resolved.kernel,
        per_axis(op, "stride", stride, axes, default=1),
        per_axis(op, "dilation", dilation, axes, default=1),
        per_axis(op, "padding", padding, axes, at_least=0, default=0),
        per_axis(op, "output_padding", output_padding, axes, at_least=0, default=0),
        strict=True,
    ):
        if extra >= max(step, gap):
            raise ValueError(f"{op} needs output_padding to be below the stride or the dilation.")
        sliding = Sliding(x.names.index(name), size, step, gap, before, x.shape[name])
        extent = (sliding.windows - 1) * step + sliding.span - 2 * before + extra
        if is_shorter(extent, 1):
            raise AxisError(f"{op} of {x.shape} leaves nothing of {name!r}. Use less padding.")
        slidings.append(sliding)
        extents.append(extent)
    plan = kernels.Convolution(
        resolved.channel, tuple(slidings), tuple(extents), groups, transposed=True
    )
    return apply(kernels.conv, resolved.names, x, weight, bias, views=resolved.views, plan=plan)
