"""Convolution in one group on the CPU, and its gradients."""

import math
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.backward import with_backward
from named_axis.kernels.contraction import matrix_product
from named_axis.kernels.varying import vary_like
from named_axis.kernels.windows import Sliding, Slidings, taps, unrolled_size
from named_axis.kernels.xla_convolution import Geometry, xla_conv

_Pair = tuple[Array, Array]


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


def _input_grad(weight: Array, cotangent: Array, geometry: Geometry, axes: list[_Axis]) -> Array:
    transposed = Geometry(
        strides=geometry.input_dilation,
        padding=tuple((axis.reach - axis.before, axis.slack + axis.before) for axis in axes),
        input_dilation=geometry.strides,
        kernel_dilation=geometry.kernel_dilation,
    )
    return xla_conv(cotangent, lax.rev(weight, range(len(axes))).mT, transposed)


def _weight_grad(x: Array, cotangent: Array, geometry: Geometry, axes: list[_Axis]) -> Array:
    slidings = tuple(axis.over_input() for axis in axes)

    def reference(x: Array, cotangent: Array) -> Array:
        swapped = Geometry(
            strides=geometry.kernel_dilation,
            padding=tuple((axis.before, axis.reach - axis.before - axis.slack) for axis in axes),
            input_dilation=geometry.input_dilation,
            kernel_dilation=geometry.strides,
        )
        return jnp.moveaxis(
            xla_conv(x.swapaxes(0, -1), jnp.moveaxis(cotangent, 0, -2), swapped), 0, -2
        )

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


def _dense_backward(geometry: Geometry, operands: _Pair, _: None, cotangent: Array) -> _Pair:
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


def dense_conv(x: Array, weight: Array, geometry: Geometry) -> Array:
    """``xla_conv`` in one group, with gradients whose convolutions are channels-last too."""
    result: Array = with_backward(
        lambda pair: (xla_conv(*pair, geometry), None),
        partial(_dense_backward, geometry),
        (x, weight),
    )
    return result


def _useful_taps(s: Sliding, extent: int) -> range:
    """The taps that ever read more than padding, and at least one."""
    last_start = (s.windows - 1) * s.stride - s.before
    first = min(max(-(last_start // s.dilation), 0), s.size - 1)
    last = min((extent - 1 + s.before) // s.dilation, s.size - 1)
    return range(first, max(last, first) + 1)


def as_product(x: Array, weight: Array, channel: int, slidings: Slidings) -> Array:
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
