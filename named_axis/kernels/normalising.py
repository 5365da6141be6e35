"""Normalisation."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.precision import cast_all, floating, widen
from named_axis.kernels.reductions import Axes, norm


def _affine(y: Array, weight: Array | None, bias: Array | None) -> Array:
    """Scale and shift in the dtype of ``y``: float32 parameters do not widen half precision."""
    if weight is not None:
        y = y * weight.astype(y.dtype)
    return y if bias is None else y + bias.astype(y.dtype)


def layer_norm(
    x: Array, weight: Array | None, bias: Array | None, eps: Array, *, axes: Axes
) -> Array:
    return standardise(x, weight, bias, eps, axes=axes)[0]


def standardise(
    x: Array, weight: Array | None, bias: Array | None, eps: Array, *, axes: Axes
) -> tuple[Array, Array, Array]:
    """``layer_norm``, with the mean and the variance that it used, unrounded."""
    dtype, (x,) = widen(x)
    mean = x.mean(axes, keepdims=True)
    variance = jnp.square(x - mean).mean(axes, keepdims=True)
    y = _affine((x - mean) * lax.rsqrt(variance + eps.astype(x.dtype)), weight, bias)
    return y.astype(dtype), mean.squeeze(axes), variance.squeeze(axes)


def rms_norm(x: Array, weight: Array | None, eps: Array | None, *, axes: Axes) -> Array:
    dtype, (x,) = widen(x)
    floor = np.finfo(x.dtype).eps if eps is None else eps.astype(x.dtype)
    scale = lax.rsqrt(jnp.square(x).mean(axes, keepdims=True) + floor)
    return _affine(x * scale, weight, None).astype(dtype)


def batch_norm(
    x: Array, gamma: Array | None, beta: Array | None, mean: Array, var: Array, eps: Array
) -> Array:
    dtype, (x,) = widen(x)
    mean, var, eps = cast_all(x.dtype, mean, var, eps)
    return _affine((x - mean) * _affine(lax.rsqrt(var + eps), gamma, None), None, beta).astype(
        dtype
    )


@floating
def normalize(x: Array, p: Array, eps: Array, *, axes: Axes, special: float | None) -> Array:
    length = jnp.expand_dims(norm(x, p, axes=axes, special=special), axes)
    return x / jnp.where(length < eps, eps, length)
