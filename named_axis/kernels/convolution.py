"""Convolution. Accelerators get XLA's own, and so cuDNN; the CPU gets lowerings of ours."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.contraction import matrix_product
from named_axis.kernels.lowering import known_above, on_one_device
from named_axis.kernels.precision import cast_all, result_dtype, widen
from named_axis.kernels.windows import Sliding, Slidings, is_unrolled, spread, taps

_Pair = tuple[Array, Array]
_PATCHES = 2**22
_ROWS = 1024


class _Geometry(NamedTuple):
    """The arguments of ``lax.conv_general_dilated``, one entry a spatial axis."""

    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    input_dilation: tuple[int, ...]
    kernel_dilation: tuple[int, ...]


def _xla(x: Array, weight: Array, geometry: _Geometry, groups: int = 1) -> Array:
    """Convolve ``(batch, *spatial, in)`` with ``(*spatial, in, out)``."""
    last = x.ndim - 1
    data = (0, last, *range(1, last))
    numbers = lax.ConvDimensionNumbers(data, (last, last - 1, *range(last - 1)), data)
    return lax.conv_general_dilated(x, weight, *geometry, numbers, groups)


def _correlate(x: Array, other: Array, slidings: Slidings) -> Array:
    """For each tap, the product of what it reads in ``x`` with ``other``, as ``(*taps, x, other)``.

    The patches are made for a few examples at a time, so that they stay in the cache.
    """
    wanted = max(_ROWS // math.prod(other.shape[1:-1]), 1)
    count = max(n for n in range(1, wanted + 1) if len(x) % n == 0)
    summed = tuple(range(x.ndim - 1))

    def add(total: Array, pair: tuple[Array, ...]) -> tuple[Array, None]:
        patches = jnp.concatenate(taps(pair[0], slidings), -1)
        return total + jnp.tensordot(patches, pair[1], (summed, summed)), None

    sizes = [s.size for s in slidings]
    zeros = jnp.zeros((math.prod(sizes) * x.shape[-1], other.shape[-1]), x.dtype)
    pairs = tuple(each.reshape(-1, count, *each.shape[1:]) for each in (x, other))
    return lax.scan(add, zeros, pairs)[0].reshape(*sizes, x.shape[-1], other.shape[-1])


def _by_weight(geometry: _Geometry, x: Array, sizes: tuple[int, ...], cotangent: Array) -> Array:
    """Matrix products where they can be. XLA's own convolution is up to ten times slower."""
    slidings, backwards, padding = [], [], []
    for axis, (size, stride, (before, _), spacing, dilation) in enumerate(
        zip(sizes, *geometry, strict=True), 1
    ):
        span, inputs, outputs = (size - 1) * dilation, x.shape[axis], cotangent.shape[axis]
        slidings.append(Sliding(axis, size, stride, dilation, before, outputs))
        backwards.append(Sliding(axis, size, spacing, dilation, span - before, inputs))
        padding.append((before, span - before - (inputs - 1) * spacing + (outputs - 1) * stride))
    if known_above(x.size, 0) and is_unrolled(tuple(slidings)) and on_one_device():
        if set(geometry.input_dilation) == {1}:
            return _correlate(x, cotangent, tuple(slidings))
        return lax.rev(_correlate(cotangent, x, tuple(backwards)), range(len(sizes))).mT
    swapped = _Geometry(
        geometry.kernel_dilation, tuple(padding), geometry.input_dilation, geometry.strides
    )
    return jnp.moveaxis(_xla(x.swapaxes(0, -1), jnp.moveaxis(cotangent, 0, -2), swapped), 0, -2)


def _dense_backward(geometry: _Geometry, saved: _Pair, cotangent: Array) -> _Pair:
    """Both gradients, with no convolution that is not channels-last.

    XLA's CPU backend rewrites other layouts into that one only outside loops and branches. Inside,
    as in a scan over layers or steps, they fall back to code that is some fifty times slower.
    """
    x, weight = saved
    strides, padding, input_dilation, kernel_dilation = geometry
    to_input = []
    for i, (before, _) in enumerate(padding):
        span = (weight.shape[i] - 1) * kernel_dilation[i]
        reached = (cotangent.shape[i + 1] - 1) * strides[i]
        to_input.append(
            (span - before, (x.shape[i + 1] - 1) * input_dilation[i] - reached + before)
        )
    flipped = lax.rev(weight, range(len(strides))).mT
    by_input = _Geometry(input_dilation, tuple(to_input), strides, kernel_dilation)
    return _xla(cotangent, flipped, by_input), _by_weight(geometry, x, weight.shape[:-2], cotangent)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _dense(x: Array, weight: Array, geometry: _Geometry) -> Array:
    return _xla(x, weight, geometry)


_dense.defvjp(lambda x, w, geometry: (_xla(x, w, geometry), (x, w)), _dense_backward)


def _is_small(x: Array, weight: Array, channel: int, slidings: Slidings) -> bool:
    """Whether the images are so small, beside the weight, that one matrix product is faster.

    XLA would copy the weight into another layout for each pass, and take a slow path besides.
    """
    *sizes, inputs, outputs = weight.shape
    others = [
        n for axis, n in enumerate(x.shape) if axis not in (channel, *(s.axis for s in slidings))
    ]
    columns = math.prod(others) * math.prod(s.windows for s in slidings)
    if not (isinstance(columns, int) and is_unrolled(slidings) and on_one_device()):
        return False
    patches = columns * inputs * math.prod(sizes)
    fits = 0 < columns <= 32 * outputs and patches <= max(_PATCHES, 2 * weight.size)
    return bool(fits and min(inputs, outputs) >= 16)


def _as_product(x: Array, weight: Array, channel: int, slidings: Slidings) -> Array:
    """The weight as PyTorch stores it, ``(out, in, *spatial)``, times a matrix of patches."""
    axes = (channel, *(s.axis for s in slidings))
    leading = tuple(range(len(axes)))
    x, weight = jnp.moveaxis(x, axes, leading), jnp.moveaxis(weight, (-1, -2), (0, 1))
    trimmed = []
    for axis, s in enumerate(slidings, 1):
        # Taps that only ever read padding are left out.
        first = max(-(((s.windows - 1) * s.stride - s.before) // s.dilation), 0)
        first = min(first, s.size - 1)
        stop = max(min((x.shape[axis] - 1 + s.before) // s.dilation + 1, s.size), first + 1)
        weight = lax.slice_in_dim(weight, first, stop, axis=axis + 1)
        trimmed.append(
            s._replace(axis=axis, size=stop - first, before=s.before - first * s.dilation)
        )
    patches = jnp.stack(taps(x, tuple(trimmed)), 1)
    return jnp.moveaxis(
        matrix_product(lax.collapse(weight, 1), lax.collapse(patches, 0, 2), 0, 1), leading, axes
    )


def _shifted_sum(x: Array, weights: Array, slidings: Slidings) -> Array:
    """Depthwise convolution. ``weights[tap]`` broadcasts against ``x``."""
    return reduce(jnp.add, (each * weights[tap] for tap, each in enumerate(taps(x, slidings))))


def _depthwise_backward(slidings: Slidings, saved: _Pair, cotangent: Array) -> _Pair:
    x, weights = saved
    summed = tuple(axis for axis, extent in enumerate(weights.shape[1:]) if extent == 1)

    def correlate(x: Array, cotangent: Array) -> Array:
        products = (each * cotangent for each in taps(x, slidings))
        return jnp.stack([each.sum(summed, keepdims=True) for each in products])

    has_batch = 0 in summed and all(sliding.axis != 0 for sliding in slidings)
    if has_batch and on_one_device():
        # An example at a time, the products stay in the cache: four times as fast.
        by_weight = lax.map(lambda pair: correlate(*pair), (x[:, None], cotangent[:, None])).sum(0)
    else:
        by_weight = correlate(x, cotangent)
    return spread(lambda tap, g: g * weights[tap], (cotangent,), slidings, x.shape), by_weight


_depthwise = jax.custom_vjp(_shifted_sum, nondiff_argnums=(2,))
_depthwise.defvjp(lambda x, w, s: (_shifted_sum(x, w, s), (x, w)), _depthwise_backward)


def _channels_last(
    convolve: Callable[[Array, Array], Array], axes: tuple[int, ...], x: Array, weight: Array
) -> Array:
    """Run ``convolve`` with ``axes`` last and the others folded into one batch axis."""
    last = tuple(range(-len(axes), 0))
    x = jnp.moveaxis(x, axes, last)
    others = x.shape[: -len(axes)]
    y = convolve(x.reshape(math.prod(others), *x.shape[-len(axes) :]), weight)
    return jnp.moveaxis(y.reshape(*others, *y.shape[1:]), last, axes)


def _convolve(
    x: Array,
    weight: Array,
    bias: Array | None,
    axes: tuple[int, ...],
    geometry: _Geometry,
    groups: int,
    slidings: Slidings | None = None,
) -> Array:
    """``axes`` are the spatial axes and then the channel. ``weight`` is ``(*spatial, in, out)``."""
    dtype = result_dtype(x, weight, inexact=True)

    def biased(y: Array) -> Array:
        return (y if bias is None else y + bias.astype(y.dtype)).astype(dtype)

    def on_accelerator(x: Array, weight: Array) -> Array:
        convolve = partial(_xla, geometry=geometry, groups=groups)
        return biased(_channels_last(convolve, axes, *cast_all(dtype, x, weight)))

    def on_cpu(x: Array, weight: Array) -> Array:
        _, (x, weight) = widen(x, weight)
        if slidings and groups == 1 and _is_small(x, weight, axes[-1], slidings):
            return biased(_as_product(x, weight, axes[-1], slidings))
        if slidings and groups > 1 and weight.shape[-2] == 1 and is_unrolled(slidings):
            outputs = weight.shape[-1]
            shape = [outputs if axis == axes[-1] else 1 for axis in range(x.ndim)]
            x = jnp.repeat(x, outputs // groups, axes[-1])
            return biased(_depthwise(x, weight.reshape(-1, *shape), slidings))
        if groups == 1:
            return biased(_channels_last(lambda x, w: _dense(x, w, geometry), axes, x, weight))
        return biased(
            _channels_last(partial(_xla, geometry=geometry, groups=groups), axes, x, weight)
        )

    result: Array = lax.platform_dependent(x, weight, cpu=on_cpu, default=on_accelerator)
    return result


def conv(
    x: Array, weight: Array, bias: Array | None, *, channel: int, slidings: Slidings, groups: int
) -> Array:
    geometry = _Geometry(
        tuple(s.stride for s in slidings),
        tuple((s.before, s.after(x.shape[s.axis])) for s in slidings),
        (1,) * len(slidings),
        tuple(s.dilation for s in slidings),
    )
    axes = (*(s.axis for s in slidings), channel)
    return _convolve(x, weight, bias, axes, geometry, groups, slidings)


def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    channel: int,
    slidings: tuple[Sliding, ...],
    extents: tuple[int, ...],
    groups: int,
) -> Array:
    """The transpose of the convolution that slides like this over an input of ``extents``."""
    *sizes, inputs, outputs = weight.shape
    grouped = lax.rev(weight, range(len(sizes))).reshape(*sizes, groups, inputs // groups, outputs)
    weight = grouped.swapaxes(-3, -2).reshape(*sizes, inputs // groups, groups * outputs)
    geometry = _Geometry(
        (1,) * len(slidings),
        tuple(
            (s.span - 1 - s.before, s.span - 1 - s.after(extent))
            for s, extent in zip(slidings, extents, strict=True)
        ),
        tuple(s.stride for s in slidings),
        tuple(s.dilation for s in slidings),
    )
    return _convolve(x, weight, bias, (*(s.axis for s in slidings), channel), geometry, groups)
