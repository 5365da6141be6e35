"""Normalisation."""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.precision import widen
from named_axis.kernels.reductions import Axes


def _affine(y: Array, weight: Array | None, bias: Array | None) -> Array:
    """Scale and shift in the dtype of ``y``: float32 parameters do not widen half precision."""
    if weight is not None:
        y = y * weight.astype(y.dtype)
    return y if bias is None else y + bias.astype(y.dtype)


def layer_norm(
    x: Array, weight: Array | None, bias: Array | None, eps: Array, *, axes: Axes
) -> Array:
    dtype, (x,) = widen(x)
    centred = x - x.mean(axes, keepdims=True)
    scale = lax.rsqrt(jnp.square(centred).mean(axes, keepdims=True) + eps.astype(x.dtype))
    return _affine(centred * scale, weight, bias).astype(dtype)
