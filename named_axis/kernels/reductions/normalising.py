"""Normalisation."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.arithmetic import div
from named_axis.kernels.precision import cast_all, floating, widen
from named_axis.kernels.reductions.moments import (
    Centring,
    deviations,
    difference,
    forward_statistics,
    norm,
    root,
    statistics,
)
from named_axis.kernels.reductions.sums import AxisNumbers, count
from named_axis.kernels.tuning import barrier, in_this_context, tunable
from named_axis.kernels.varying import vary_alike
from named_axis.kernels.windows.pooling import window_sums
from named_axis.kernels.windows.unfolding import Sliding


@derivative(lambda t, _, y, weight: t * barrier(weight), lambda t, _, y, weight: t * y)
def _weighted(y: Array, weight: Array) -> Array:
    """If both passes shared one broadcast of the weight, XLA would store it at full size."""
    return y * weight


def _affine(y: Array, weight: Array | None, bias: Array | None) -> Array:
    """Scale and shift in the dtype of ``y``: float32 parameters do not widen half precision."""
    if weight is not None:
        y = _weighted(y, weight.astype(y.dtype))
    return y if bias is None else y + bias.astype(y.dtype)


def _scaled_gain(variance: Array, scale: Array, eps: Array) -> tuple[Array, Array]:
    """``rsqrt(variance / scale**2 + eps)`` as two factors, the second a power of two."""
    # Scaled up, eps could overflow. Beside it, a tiny variance may as well underflow.
    unit = jnp.where((eps != 0) & (scale > 1), 1, scale)
    ratio = unit / scale
    return lax.rsqrt(variance * ratio * ratio + eps * unit * unit), unit


def _values_and_gain(
    x: Array, found: Centring, eps: Array, axes: AxisNumbers, centred: bool
) -> tuple[Array, Array]:
    """The standardised values, and what the deviations were multiplied by."""
    shift, scale, mean, squares = found
    if not centred:
        gain, unit = _scaled_gain(squares / count(x, axes), scale, eps)
        return x * gain * unit, gain * unit
    nonzero_scale = jnp.where(scale == 0, 1, scale)
    gain, unit = _scaled_gain(squares / count(x, axes), nonzero_scale, eps)
    return ((x - shift) * scale - mean) * (gain * (unit / nonzero_scale)), gain * unit


@tunable
def residual(y: Array) -> Array:
    """``y``, which is the one large array that the backward pass reads."""
    return y


def _standardised(
    x: Array, weight: Array, bias: Array, eps: Array, axes: AxisNumbers, centred: bool
) -> Array:
    """The deviations over the root of their mean square plus ``eps``, scaled and shifted."""
    mean = partial(jnp.mean, axis=axes, keepdims=True)

    @partial(jax.custom_jvp, nondiff_argnums=(0,))
    @in_this_context
    def with_gain(
        is_differentiated: bool, x: Array, weight: Array, bias: Array, eps: Array
    ) -> tuple[Array, Array]:
        if is_differentiated:
            found = statistics(x, axes, centred)
        else:
            found = forward_statistics(x, eps, axes=axes, centred=centred)
        y, gain = _values_and_gain(x, found, eps, axes, centred)
        return y * weight + bias, gain

    def jvp(_: bool, primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> Any:
        """Transposed, this sums the cotangent only twice, alone and times ``y``."""
        x, weight, bias, eps = primals
        t, t_weight, t_bias, t_eps = tangents
        y, gain = with_gain(True, x, jnp.ones_like(eps), jnp.zeros_like(eps), eps)
        y = residual(y)
        slope = gain * weight
        t_spread = mean(y * t) + 0.5 * gain * t_eps
        t_offset = t_bias - slope * mean(t) if centred else t_bias
        t_result = t * slope + y * (t_weight - slope * t_spread) + t_offset
        return (y * weight + bias, gain), (t_result, -gain * (gain * t_spread))

    with_gain.defjvp(in_this_context(jvp))
    return with_gain(False, *vary_alike((x, weight, bias, eps)))[0]


def _normalised(
    x: Array, weight: Array | None, bias: Array | None, eps: Array, axes: AxisNumbers, centred: bool
) -> Array:
    if jnp.iscomplexobj(x):  # As in PyTorch, the values are squared, and not their magnitudes.
        x = x - x.mean(axes, keepdims=True) if centred else x
        y = x * lax.rsqrt(jnp.square(x).mean(axes, keepdims=True) + eps)
        return _affine(y, weight, bias)
    one, zero = jnp.ones((), x.dtype), jnp.zeros((), x.dtype)
    if weight is None or count(lax.broadcast_to_rank(weight, x.ndim), axes) == count(x, axes):
        # With a weight for each element of a group, no sum serves two gradients.
        return _affine(_standardised(x, one, zero, eps, axes, centred), weight, bias)
    weight, bias = cast_all(x.dtype, weight, zero if bias is None else bias)
    return _standardised(x, weight, bias, eps, axes, centred)


def layer_norm(
    x: Array, weight: Array | None, bias: Array | None, eps: Array, *, axes: AxisNumbers
) -> Array:
    dtype, (x,) = widen(x)
    return _normalised(x, weight, bias, eps.astype(x.dtype), axes, centred=True).astype(dtype)


def rms_norm(x: Array, weight: Array | None, eps: Array | None, *, axes: AxisNumbers) -> Array:
    """``x`` over its root mean square. Without ``eps``, that of the working dtype is used."""
    dtype, (x,) = widen(x)
    eps = jnp.asarray(np.finfo(x.dtype).eps if eps is None else eps, x.dtype)
    return _normalised(x, weight, None, eps, axes, centred=False).astype(dtype)


def batch_norm(
    x: Array, gamma: Array | None, beta: Array | None, mean: Array, var: Array, eps: Array
) -> Array:
    """Normalise by given moments. ``gamma`` multiplies the scale, which is smaller than ``x``."""
    dtype, (x,) = widen(x)
    mean, var, eps = cast_all(x.dtype, mean, var, eps)
    centred = difference(x, mean)
    scale = _affine(lax.rsqrt(var + eps), gamma, None)
    return _affine(centred * scale, None, beta).astype(dtype)


@floating
def normalize(x: Array, p: Array, eps: Array, *, axes: AxisNumbers, special: float | None) -> Array:
    """``x`` over its p-norm, which is floored at ``eps``."""
    if special == 2:  # The scaled length is in range even if the length is not.
        values, squares, scale, _ = deviations(x, axes, centred=False, floor=eps)
        length, floor = root(squares), eps.real * scale
        return values / jnp.where(length < floor, floor, length)
    length = jnp.expand_dims(norm(x, p, axes=axes, special=special), axes)
    return div(x, jnp.where(length < eps, eps, length))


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
    base = k + alpha * mean_square
    base = jnp.where(jnp.isinf(base), jnp.nan, base)  # An overflow would give a plausible 0.
    return (x * base**-beta).astype(dtype)
