"""Convolution in one group, or in a few wide ones, on the CPU."""

import math
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.cpu import planar_convolution as planar
from named_axis.kernels.cpu.barriers import materialised
from named_axis.kernels.cpu.convolution import in_working_dtype
from named_axis.kernels.precision import cast_all, result_dtype, working_dtype
from named_axis.kernels.products.contraction import matrix_product
from named_axis.kernels.sizes import known_above
from named_axis.kernels.windows.convolution import Convolution, Geometry, as_batch, convolve
from named_axis.kernels.windows.unfolding import Sliding, taps, unrolled_size

_Operands = tuple[Array, Array, Array | None]
"""The input, the weight and the bias."""


def _unfused(order: tuple[int, ...], *arrays: Array) -> tuple[Array, ...]:
    """Keep the neighbouring ops out of the transpositions by ``order``, if there are any.

    XLA would compute them again for each transposition, and not vectorise them.
    """
    return arrays if list(order) == sorted(order) else materialised(*arrays)


def _forward(order: tuple[int, ...], geometry: Geometry, operands: _Operands) -> tuple[Array, None]:
    x, weight, bias = operands
    x = _unfused(order, x)[0].transpose(order)
    y = planar.convolve(x, weight, axes=planar.spatial_axes(x, weight, geometry))
    if bias is not None:
        y += jnp.broadcast_to(bias, y.shape)
    return _unfused(order, y.transpose(np.argsort(order)))[0], None


def _backward(
    order: tuple[int, ...], geometry: Geometry, operands: _Operands, _: None, cotangent: Array
) -> _Operands:
    x, weight, bias = operands
    x, cotangent = _unfused(order, x, cotangent)
    (cotangent,) = _unfused(order, cotangent.transpose(order))  # Once, for all three gradients.
    x_grad, weight_grad = planar.gradients(x.transpose(order), weight, cotangent, geometry)
    bias_grad = None if bias is None else cotangent.sum(range(cotangent.ndim - 1))
    # Together, so that an update of the weight in place need not keep a copy for ``x_grad``.
    x_grad, weight_grad = _unfused(order, x_grad.transpose(np.argsort(order)), weight_grad)
    return x_grad, weight_grad, bias_grad


def _convolve(order: tuple[int, ...], geometry: Geometry, operands: _Operands) -> Array:
    """Convolve a batch of images, whose transposition by ``order`` is channels-last."""
    forward, backward = partial(_forward, order, geometry), partial(_backward, order, geometry)
    # One barrier holds both ``x`` and the cotangent, so JAX cannot transpose that backward pass.
    has_barriers = list(order) != sorted(order)
    y: Array = with_backward(forward, backward, operands, looks_linear=not has_barriers)
    return y


@convolve.form("cpu", valid=lambda *_, plan: plan.groups == 1)
def channels_last(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> Array:
    """Every convolution is channels-last, those of the gradients too.

    XLA rewrites other layouts into that one only outside loops and branches. Inside, as in a scan
    over layers, they are more than ten times slower. The bias is added during the transposition
    back: after it, XLA would store the result and its cotangent twice.
    """
    dtype = result_dtype(x, weight, inexact=True)
    x, weight = cast_all(working_dtype(dtype), x, weight)
    if bias is not None:
        bias = jnp.broadcast_to(bias.astype(x.dtype).ravel(), weight.shape[-1:])
    stored = tuple(sorted(plan.axes))
    images, restore = as_batch(x, stored)
    order = (0, *(1 + stored.index(axis) for axis in plan.axes))
    return restore(_convolve(order, plan.geometry, (images, weight, bias))).astype(dtype)


@convolve.form("cpu", valid=lambda *_, plan: plan.groups > 1, unsharded=True)
@in_working_dtype
def group_by_group(x: Array, weight: Array, plan: Convolution) -> Array:
    """A loop over the groups. The gradient of XLA's grouped convolution is many times slower."""

    def by_group(array: Array) -> Array:
        split = array.reshape(*array.shape[:-1], plan.groups, array.shape[-1] // plan.groups)
        return jnp.moveaxis(split, -2, 0)

    images, restore = as_batch(x, plan.axes)
    one_group = partial(_convolve, tuple(range(images.ndim)), plan.geometry)
    y = lax.map(one_group, (by_group(images), by_group(weight), None))
    return restore(lax.collapse(jnp.moveaxis(y, 0, -2), -2))


def _useful_taps(s: Sliding, extent: int) -> range:
    """The taps that ever read more than padding, and at least one."""
    last_start = (s.windows - 1) * s.stride - s.before
    first = min(max(-(last_start // s.dilation), 0), s.size - 1)
    last = min((extent - 1 + s.before) // s.dilation, s.size - 1)
    return range(first, max(last, first) + 1)


def _patch_count(x: Array, plan: Convolution) -> int:
    examples = math.prod(extent for axis, extent in enumerate(x.shape) if axis not in plan.axes)
    return examples * math.prod(s.windows for s in plan.slidings)


def _has_patches(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> bool:
    return plan.groups == 1 and not plan.transposed and known_above(_patch_count(x, plan), 0)


def _has_small_images(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> bool:
    inputs, outputs = weight.shape[-2:]
    if unrolled_size(plan.slidings) > 49 or min(inputs, outputs) < 16:
        return False  # Beyond a 7x7 window, a slice for each tap compiles too slowly.
    patches = _patch_count(x, plan)
    elements = patches * (weight.size // outputs)
    return patches <= 4 * outputs and elements <= max(2**22, 2 * weight.size)


@convolve.form("cpu", when=_has_small_images, valid=_has_patches, unsharded=True, priority=1)
@in_working_dtype
def as_product(x: Array, weight: Array, plan: Convolution) -> Array:
    """The weight as PyTorch stores it, ``(out, in, *spatial)``, times a matrix of patches.

    Beside small images the weight is large, and XLA would copy it to another layout for each pass.
    """
    axes = (plan.channel, *(s.axis for s in plan.slidings))
    leading = tuple(range(len(axes)))
    (x,) = materialised(x)
    x = jnp.moveaxis(x, axes, leading)
    weight = jnp.moveaxis(weight, (-1, -2), (0, 1))
    trimmed = []
    for axis, s in enumerate(plan.slidings, 1):
        useful = _useful_taps(s, x.shape[axis])
        weight = lax.slice_in_dim(weight, useful.start, useful.stop, axis=axis + 1)
        before = s.before - useful.start * s.dilation
        trimmed.append(s._replace(axis=axis, size=len(useful), before=before))
    patches = jnp.stack(taps(x, tuple(trimmed)), 1)
    weight, patches = materialised(weight, patches)
    y = matrix_product(lax.collapse(weight, 1), lax.collapse(patches, 0, 2), 0, 1)
    return jnp.moveaxis(y, leading, axes)
