"""Convolution in one group on the CPU, and its gradients."""

import math
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.cpu import planar_convolution as planar
from named_axis.kernels.products.contraction import matrix_product
from named_axis.kernels.windows.unfolding import Sliding, Slidings, taps
from named_axis.kernels.windows.xla_convolution import Geometry

_Pair = tuple[Array, Array]


def _unfused(*arrays: Array, transposed: bool = True) -> tuple[Array, ...]:
    """The arrays, which XLA stores as they are laid out here, and all before any is read.

    ``transposed`` is whether the convolution has another order of axes than its neighbours.
    """

    def behind_a_barrier(*arrays: Array) -> tuple[Array, ...]:
        # Flat, or XLA would give an array the layout that moves a transposition past the barrier.
        flat = lax.optimization_barrier([x.ravel() for x in arrays])
        return tuple(each.reshape(x.shape) for each, x in zip(flat, arrays, strict=True))

    return lowering.choose(
        lowering.UNFUSED_CONV.offer(behind_a_barrier, transposed=transposed),
        reference=lambda *arrays: arrays,
        operands=arrays,
    )


def _forward(order: tuple[int, ...], geometry: Geometry, operands: _Pair) -> tuple[Array, None]:
    x, weight = operands
    unfused = partial(_unfused, transposed=list(order) != sorted(order))
    (x,) = unfused(x)
    y = planar.convolve(x.transpose(order), weight, geometry)
    (y,) = unfused(y.transpose(np.argsort(order)))
    return y, None


def _backward(
    order: tuple[int, ...], geometry: Geometry, operands: _Pair, _: None, cotangent: Array
) -> _Pair:
    x, weight = operands
    unfused = partial(_unfused, transposed=list(order) != sorted(order))
    x, cotangent = unfused(x, cotangent)
    x_grad, weight_grad = planar.gradients(
        x.transpose(order), weight, cotangent.transpose(order), geometry
    )
    # Together, so that an update of the weight in place need not keep a copy for ``x_grad``.
    x_grad, weight_grad = unfused(x_grad.transpose(np.argsort(order)), weight_grad)
    return x_grad, weight_grad


def dense_conv(
    x: Array, weight: Array, geometry: Geometry, axes: tuple[int, ...] | None = None
) -> Array:
    """Convolve with ``(*spatial, in, out)``. Every convolution of the gradients is channels-last.

    ``axes`` are the spatial axes of ``x`` and then its channel. By default it is channels-last.
    """
    axes = axes or tuple(range(1, x.ndim))
    stored = sorted(axes)
    last = range(-len(axes), 0)
    x = jnp.moveaxis(x, stored, last)
    others = x.shape[: -len(axes)]
    x = x.reshape(math.prod(others), *x.shape[-len(axes) :])
    order = (0, *(1 + stored.index(axis) for axis in axes))
    y: Array = with_backward(
        partial(_forward, order, geometry), partial(_backward, order, geometry), (x, weight)
    )
    return jnp.moveaxis(y.reshape(*others, *y.shape[1:]), last, stored)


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
    (x,) = _unfused(x)
    x = jnp.moveaxis(x, axes, leading)
    weight = jnp.moveaxis(weight, (-1, -2), (0, 1))
    trimmed = []
    for axis, s in enumerate(slidings, 1):
        useful = _useful_taps(s, x.shape[axis])
        weight = lax.slice_in_dim(weight, useful.start, useful.stop, axis=axis + 1)
        before = s.before - useful.start * s.dilation
        trimmed.append(s._replace(axis=axis, size=len(useful), before=before))
    patches = jnp.stack(taps(x, tuple(trimmed)), 1)
    weight, patches = _unfused(weight, patches)
    y = matrix_product(lax.collapse(weight, 1), lax.collapse(patches, 0, 2), 0, 1)
    return jnp.moveaxis(y, leading, axes)
