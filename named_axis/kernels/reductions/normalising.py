"""Normalisation."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.precision import cast_all, floating, widen
from named_axis.kernels.reductions.sums import AxisNumbers, norm
from named_axis.kernels.windows.pooling import window_sums
from named_axis.kernels.windows.unfolding import Sliding


def _affine(y: Array, weight: Array | None, bias: Array | None) -> Array:
    """Scale and shift in the dtype of ``y``: float32 parameters do not widen half precision."""
    if weight is not None:
        y = y * weight.astype(y.dtype)
    return y if bias is None else y + bias.astype(y.dtype)


def layer_norm(
    x: Array, weight: Array | None, bias: Array | None, eps: Array, *, axes: AxisNumbers
) -> Array:
    return standardise(x, weight, bias, eps, axes=axes)[0]


def _input_rule(
    t: Array, y: Array, x: Array, eps: Array, mean: Array, scale: Array, *, axes: AxisNumbers
) -> Array:
    return scale * (t - t.mean(axes, keepdims=True) - y * (y * t).mean(axes, keepdims=True))


def _eps_rule(
    t: Array, y: Array, x: Array, eps: Array, mean: Array, scale: Array, *, axes: AxisNumbers
) -> Array:
    return -0.5 * y * scale**2 * t


@derivative(_input_rule, _eps_rule, None, None)
def _scaled(x: Array, eps: Array, mean: Array, scale: Array, *, axes: AxisNumbers) -> Array:
    """The rules differentiate through the moments, and save one residual where JAX saves two."""
    return (x - mean) * scale


def standardise(
    x: Array, weight: Array | None, bias: Array | None, eps: Array, *, axes: AxisNumbers
) -> tuple[Array, Array, Array]:
    """``layer_norm``, with the mean and the variance that it used, unrounded."""
    dtype, (x,) = widen(x)
    mean = x.mean(axes, keepdims=True)
    variance = jnp.square(x - mean).mean(axes, keepdims=True)
    eps = eps.astype(x.dtype)
    y = _affine(_scaled(x, eps, mean, lax.rsqrt(variance + eps), axes=axes), weight, bias)
    return y.astype(dtype), mean.squeeze(axes), variance.squeeze(axes)


def rms_norm(x: Array, weight: Array | None, eps: Array | None, *, axes: AxisNumbers) -> Array:
    """``x`` over its root mean square. Without ``eps``, that of the working dtype is used."""
    dtype, (x,) = widen(x)
    floor = np.finfo(x.dtype).eps if eps is None else eps.astype(x.dtype)
    scale = lax.rsqrt(jnp.square(x).mean(axes, keepdims=True) + floor)
    return _affine(x * scale, weight, None).astype(dtype)


def batch_norm(
    x: Array, gamma: Array | None, beta: Array | None, mean: Array, var: Array, eps: Array
) -> Array:
    """Normalise by given moments. ``gamma`` multiplies the scale, which is smaller than ``x``."""
    dtype, (x,) = widen(x)
    mean, var, eps = cast_all(x.dtype, mean, var, eps)
    centred = x - mean
    scale = _affine(lax.rsqrt(var + eps), gamma, None)
    return _affine(centred * scale, None, beta).astype(dtype)


@floating
def normalize(x: Array, p: Array, eps: Array, *, axes: AxisNumbers, special: float | None) -> Array:
    """``x`` over its p-norm, which is floored at ``eps``."""
    length = jnp.expand_dims(norm(x, p, axes=axes, special=special), axes)
    return x / jnp.where(length < eps, eps, length)


def local_response_norm(
    x: Array, alpha: Array, beta: Array, k: Array, *, axes: AxisNumbers, sizes: tuple[int, ...]
) -> Array:
    """``x`` over a power of the mean square of the window around it."""
    dtype, (x,) = widen(x)
    alpha, beta, k = cast_all(x.dtype, alpha, beta, k)
    slidings = tuple(
        Sliding(axis, size, stride=1, dilation=1, before=size // 2, windows=x.shape[axis])
        for axis, size in zip(axes, sizes, strict=True)
    )
    mean_square = window_sums(jnp.square(x), slidings=slidings) / math.prod(sizes)
    return (x * (k + alpha * mean_square) ** -beta).astype(dtype)
