"""Convolution. Accelerators get XLA's own, and so cuDNN; the CPU gets lowerings of ours."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.backward import with_backward
from named_axis.kernels.contraction import matrix_product
from named_axis.kernels.precision import DType, cast_all, result_dtype, working_dtype
from named_axis.kernels.varying import vary_like
from named_axis.kernels.windows import Sliding, Slidings, spread, taps, unrolled_size

_Pair = tuple[Array, Array]
_Convolve = Callable[[Array, Array], Array]

_MOST_SPATIAL_AXES = 3
_MOST_UNROLLED = 64


class _Geometry(NamedTuple):
    """The arguments of ``lax.conv_general_dilated``, one entry a spatial axis."""

    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    input_dilation: tuple[int, ...]
    kernel_dilation: tuple[int, ...]


def _xla(x: Array, weight: Array, geometry: _Geometry, groups: int = 1) -> Array:
    """Convolve ``(batch, *spatial, in)`` with ``(*spatial, in, out)``."""
    last = x.ndim - 1
    data_layout = (0, last, *range(1, last))
    weight_layout = (last, last - 1, *range(last - 1))
    numbers = lax.ConvDimensionNumbers(data_layout, weight_layout, data_layout)
    return lax.conv_general_dilated(x, weight, *geometry, numbers, groups)


def _by_group(geometry: _Geometry, groups: int, x: Array, weight: Array) -> Array:
    """``_xla``, as one convolution for each group."""
    pairs = zip(jnp.split(x, groups, -1), jnp.split(weight, groups, -1), strict=True)
    return jnp.concatenate([_xla(*pair, geometry) for pair in pairs], -1)


def _correlate(x: Array, other: Array, slidings: Slidings, block: int) -> Array:
    """For each tap, the product of what it reads in ``x`` with ``other``, as ``(*taps, x, other)``.

    The patches are made about ``block`` at a time, in whole examples, to stay in the cache.
    """
    at_most = max(block // math.prod(other.shape[1:-1]), 1)
    examples = max(n for n in range(1, at_most + 1) if len(x) % n == 0)
    summed = tuple(range(x.ndim - 1))

    def add(total: Array, pair: tuple[Array, ...]) -> tuple[Array, None]:
        x, other = pair
        patches = jnp.concatenate(taps(x, slidings), -1)
        return total + jnp.tensordot(patches, other, (summed, summed)), None

    sizes = [s.size for s in slidings]
    zeros = jnp.zeros((math.prod(sizes) * x.shape[-1], other.shape[-1]), x.dtype)
    pairs = tuple(each.reshape(-1, examples, *each.shape[1:]) for each in (x, other))
    total, _ = lax.scan(add, vary_like(zeros, pairs), pairs)
    return total.reshape(*sizes, x.shape[-1], other.shape[-1])


class _Axis(NamedTuple):
    """A spatial axis of a channels-last convolution, with the extents of its input and result."""

    position: int
    size: int
    stride: int
    before: int
    input_dilation: int
    kernel_dilation: int
    inputs: int
    outputs: int

    @property
    def reach(self) -> int:
        """From the first tap to the last."""
        return (self.size - 1) * self.kernel_dilation

    @property
    def slack(self) -> int:
        """How far the last input lies past the start of the last window, were there no padding."""
        return (self.inputs - 1) * self.input_dilation - (self.outputs - 1) * self.stride

    def over_input(self) -> Sliding:
        return Sliding(
            self.position, self.size, self.stride, self.kernel_dilation, self.before, self.outputs
        )

    def over_result(self) -> Sliding:
        """How the flipped kernel slides over the result, if the stride is 1."""
        before = self.reach - self.before
        return Sliding(
            self.position, self.size, self.input_dilation, self.kernel_dilation, before, self.inputs
        )


def _input_grad(weight: Array, cotangent: Array, geometry: _Geometry, axes: list[_Axis]) -> Array:
    transposed = _Geometry(
        strides=geometry.input_dilation,
        padding=tuple((axis.reach - axis.before, axis.slack + axis.before) for axis in axes),
        input_dilation=geometry.strides,
        kernel_dilation=geometry.kernel_dilation,
    )
    return _xla(cotangent, lax.rev(weight, range(len(axes))).mT, transposed)


def _weight_grad(x: Array, cotangent: Array, geometry: _Geometry, axes: list[_Axis]) -> Array:
    slidings = tuple(axis.over_input() for axis in axes)

    def reference(x: Array, cotangent: Array) -> Array:
        swapped = _Geometry(
            strides=geometry.kernel_dilation,
            padding=tuple((axis.before, axis.reach - axis.before - axis.slack) for axis in axes),
            input_dilation=geometry.input_dilation,
            kernel_dilation=geometry.strides,
        )
        return jnp.moveaxis(_xla(x.swapaxes(0, -1), jnp.moveaxis(cotangent, 0, -2), swapped), 0, -2)

    def by_patches(x: Array, cotangent: Array, *, block: int) -> Array:
        if set(geometry.input_dilation) == {1}:
            return _correlate(x, cotangent, slidings, block)
        flipped = _correlate(cotangent, x, tuple(axis.over_result() for axis in axes), block)
        return lax.rev(flipped, range(len(axes))).mT

    return lowering.choose(
        lowering.CONV_GRAD_BY_PATCHES.offer(
            by_patches, valid=lowering.known_above(x.size, 0), taps=unrolled_size(slidings)
        ),
        reference=reference,
        operands=(x, cotangent),
    )


def _dense_backward(geometry: _Geometry, operands: _Pair, _: None, cotangent: Array) -> _Pair:
    x, weight = operands
    axes = [
        _Axis(
            position=i + 1,
            size=weight.shape[i],
            stride=geometry.strides[i],
            before=before,
            input_dilation=geometry.input_dilation[i],
            kernel_dilation=geometry.kernel_dilation[i],
            inputs=x.shape[i + 1],
            outputs=cotangent.shape[i + 1],
        )
        for i, (before, _) in enumerate(geometry.padding)
    ]
    x_grad = _input_grad(weight, cotangent, geometry, axes)
    weight_grad = _weight_grad(x, cotangent, geometry, axes)
    return x_grad, weight_grad


def _dense(x: Array, weight: Array, geometry: _Geometry) -> Array:
    """``_xla`` in one group, with gradients whose convolutions are channels-last too."""
    result: Array = with_backward(
        lambda pair: (_xla(*pair, geometry), None), partial(_dense_backward, geometry), (x, weight)
    )
    return result


def _useful_taps(s: Sliding, extent: int) -> range:
    """The taps that ever read more than padding, and at least one."""
    last_start = (s.windows - 1) * s.stride - s.before
    first = min(max(-(last_start // s.dilation), 0), s.size - 1)
    last = min((extent - 1 + s.before) // s.dilation, s.size - 1)
    return range(first, max(last, first) + 1)


def _as_product(x: Array, weight: Array, channel: int, slidings: Slidings) -> Array:
    """The weight as PyTorch stores it, ``(out, in, *spatial)``, times a matrix of patches."""
    axes = (channel, *(s.axis for s in slidings))
    leading = tuple(range(len(axes)))
    x = jnp.moveaxis(x, axes, leading)
    weight = jnp.moveaxis(weight, (-1, -2), (0, 1))
    trimmed = []
    for axis, s in enumerate(slidings, 1):
        useful = _useful_taps(s, x.shape[axis])
        weight = lax.slice_in_dim(weight, useful.start, useful.stop, axis=axis + 1)
        before = s.before - useful.start * s.dilation
        trimmed.append(s._replace(axis=axis, size=len(useful), before=before))
    patches = jnp.stack(taps(x, tuple(trimmed)), 1)
    y = matrix_product(lax.collapse(weight, 1), lax.collapse(patches, 0, 2), 0, 1)
    return jnp.moveaxis(y, leading, axes)


def _shifted_sum(x: Array, weights: Array, slidings: Slidings) -> Array:
    """Depthwise convolution. ``weights[tap]`` broadcasts against ``x``."""
    return reduce(jnp.add, (each * weights[tap] for tap, each in enumerate(taps(x, slidings))))


def _depthwise_backward(slidings: Slidings, operands: _Pair, _: None, cotangent: Array) -> _Pair:
    x, weights = operands
    summed = tuple(axis for axis, extent in enumerate(weights.shape[1:]) if extent == 1)

    def correlate(x: Array, cotangent: Array) -> Array:
        products = (each * cotangent for each in taps(x, slidings))
        return jnp.stack([each.sum(summed, keepdims=True) for each in products])

    def by_example(x: Array, cotangent: Array) -> Array:
        each: Array = lax.map(lambda pair: correlate(*pair), (x[:, None], cotangent[:, None]))
        return each.sum(0)

    has_batch = 0 in summed and all(sliding.axis != 0 for sliding in slidings)
    weight_grad = lowering.choose(
        lowering.DEPTHWISE_GRAD_BY_EXAMPLE.offer(by_example, valid=has_batch),
        reference=correlate,
        operands=(x, cotangent),
    )
    x_grad = spread(lambda tap, g: g * weights[tap], (cotangent,), slidings, x.shape)
    return x_grad, weight_grad


def _depthwise(x: Array, weights: Array, slidings: Slidings) -> Array:
    result: Array = with_backward(
        lambda pair: (_shifted_sum(*pair, slidings), None),
        partial(_depthwise_backward, slidings),
        (x, weights),
    )
    return result


def _as_shifted_sum(x: Array, weight: Array, channel: int, slidings: Slidings) -> Array:
    """Convolve each channel of ``x`` alone, with as many kernels as ``weight`` has for each."""
    outputs = weight.shape[-1]
    shape = [outputs if axis == channel else 1 for axis in range(x.ndim)]
    x = jnp.repeat(x, outputs // x.shape[channel], channel)
    return _depthwise(x, weight.reshape(-1, *shape), slidings)


def _channels_last(convolve: _Convolve, axes: tuple[int, ...], x: Array, weight: Array) -> Array:
    """Run ``convolve`` with ``axes`` last and the others folded into one batch axis."""
    last = tuple(range(-len(axes), 0))
    x = jnp.moveaxis(x, axes, last)
    others = x.shape[: -len(axes)]
    y = convolve(x.reshape(math.prod(others), *x.shape[-len(axes) :]), weight)
    return jnp.moveaxis(y.reshape(*others, *y.shape[1:]), last, axes)


def _unfolded(x: Array, axes: tuple[int, ...]) -> Slidings:
    """Windows of one element, which keep other axes out of the batch: folding would gather them.

    The first axis of the batch needs none, and XLA's fast convolutions have at most three axes.
    """
    if not lowering.may_be_sharded(x):
        return ()
    others = [axis for axis, extent in enumerate(x.shape) if axis not in axes and extent != 1]
    room = max(_MOST_SPATIAL_AXES - len(axes[:-1]), 0)
    return tuple(Sliding(axis, 1, 1, 1, 0, x.shape[axis]) for axis in others[1:][:room])


def _convolve(
    x: Array,
    weight: Array,
    bias: Array | None,
    axes: tuple[int, ...],
    geometry: _Geometry,
    groups: int,
    slidings: Slidings = (),
) -> Array:
    """``axes`` are the spatial axes and then the channel. ``weight`` is ``(*spatial, in, out)``.

    A transposed convolution has no ``slidings``.
    """
    if added := _unfolded(x, axes):
        ones = (1,) * len(added)
        weight = weight.reshape(*ones, *weight.shape)
        axes = (*(s.axis for s in added), *axes)
        slidings = (*added, *slidings) if slidings else ()
        geometry = _Geometry(
            strides=ones + geometry.strides,
            padding=((0, 0),) * len(added) + geometry.padding,
            input_dilation=ones + geometry.input_dilation,
            kernel_dilation=ones + geometry.kernel_dilation,
        )
    dtype = result_dtype(x, weight, inexact=True)
    wide = working_dtype(dtype)
    channel = axes[-1]
    inputs, outputs = weight.shape[-2:]
    examples = math.prod(extent for axis, extent in enumerate(x.shape) if axis not in axes)
    columns = examples * math.prod(s.windows for s in slidings)

    def computed_in(work: DType, convolve: _Convolve) -> _Convolve:
        def biased(x: Array, weight: Array) -> Array:
            y = convolve(*cast_all(work, x, weight))
            return (y if bias is None else y + bias.astype(y.dtype)).astype(dtype)

        return biased

    by_xla: _Convolve = partial(
        _channels_last, partial(_xla, geometry=geometry, groups=groups), axes
    )
    if groups > 1 and lowering.may_be_sharded(x):  # XLA gathers the batch of a grouped convolution.
        if slidings and inputs == 1 and unrolled_size(slidings) <= _MOST_UNROLLED:
            by_xla = partial(_as_shifted_sum, channel=channel, slidings=slidings)
        elif groups <= _MOST_UNROLLED:
            by_xla = partial(_channels_last, partial(_by_group, geometry, groups), axes)
    dense = partial(_channels_last, lambda x, weight: _dense(x, weight, geometry), axes)
    return lowering.choose(
        lowering.CONV_AS_PRODUCT.offer(
            computed_in(wide, partial(_as_product, channel=channel, slidings=slidings)),
            valid=bool(slidings) and groups == 1 and lowering.known_above(columns, 0),
            taps=unrolled_size(slidings),
            columns=columns,
            inputs=inputs,
            outputs=outputs,
            weights=weight.size,
        ),
        lowering.DEPTHWISE_CONV.offer(
            computed_in(wide, partial(_as_shifted_sum, channel=channel, slidings=slidings)),
            valid=bool(slidings) and groups > 1 and inputs == 1,
            taps=unrolled_size(slidings),
        ),
        lowering.CHANNELS_LAST_CONV.offer(computed_in(wide, dense), valid=groups == 1),
        lowering.WIDENED_CONV.offer(computed_in(wide, by_xla)),
        reference=computed_in(dtype, by_xla),
        operands=(x, weight),
    )


def conv(
    x: Array, weight: Array, bias: Array | None, *, channel: int, slidings: Slidings, groups: int
) -> Array:
    """Slide ``weight``, which is ``(*spatial, in, out)``, over ``x``."""
    geometry = _Geometry(
        strides=tuple(s.stride for s in slidings),
        padding=tuple((s.before, s.after(x.shape[s.axis])) for s in slidings),
        input_dilation=(1,) * len(slidings),
        kernel_dilation=tuple(s.dilation for s in slidings),
    )
    axes = (*(s.axis for s in slidings), channel)
    return _convolve(x, weight, bias, axes, geometry, groups, slidings)


def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    channel: int,
    slidings: Slidings,
    extents: tuple[int, ...],
    groups: int,
) -> Array:
    """The transpose of the convolution that slides like this over an input of ``extents``."""
    *sizes, inputs, outputs = weight.shape
    grouped = lax.rev(weight, range(len(sizes))).reshape(*sizes, groups, inputs // groups, outputs)
    weight = grouped.swapaxes(-3, -2).reshape(*sizes, inputs // groups, groups * outputs)
    geometry = _Geometry(
        strides=(1,) * len(slidings),
        padding=tuple(
            (s.span - 1 - s.before, s.span - 1 - s.after(extent))
            for s, extent in zip(slidings, extents, strict=True)
        ),
        input_dilation=tuple(s.stride for s in slidings),
        kernel_dilation=tuple(s.dilation for s in slidings),
    )
    axes = (*(s.axis for s in slidings), channel)
    return _convolve(x, weight, bias, axes, geometry, groups)
