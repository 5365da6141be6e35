"""Normalisation."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.arithmetic import div
from named_axis.kernels.precision import cast_all, floating, widen
from named_axis.kernels.reductions.moments import (
    centring,
    deviations,
    difference,
    norm,
    root,
    scaled_squares,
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
    # Beside a tiny variance, a scaled eps could overflow. Beside none, it must not underflow.
    unit = jnp.where((eps != 0) & ((scale > 1) | (variance == 0)), 1, scale)
    ratio = unit / scale
    return lax.rsqrt(variance * ratio * ratio + eps * unit * unit), unit


def _values_and_gain(x: Array, eps: Array, axes: AxisNumbers, centred: bool) -> tuple[Array, Array]:
    """The standardised values, and what the deviations were multiplied by.

    The values repeat no term of the sums of squares, since XLA would then store that term.
    """
    if not centred:
        # In a model, the tuned form takes longer to compile than it is worth.
        squares, scale = scaled_squares.plain(x, 0, axes=axes)
        gain, unit = _scaled_gain(squares / count(x, axes), scale, eps)
        return x * gain * unit, gain * unit
    shifted, mean, squares, scale, _ = centring(x, axes)
    gain, unit = _scaled_gain(squares / count(x, axes), scale, eps)
    factor = gain * jnp.where(unit < scale, 1 / scale, 1)
    return shifted * factor - mean * factor, gain * unit


@tunable
def residual(y: Array) -> Array:
    """``y``, which is the one large array that the backward pass reads."""
    return y


def _standardised(x: Array, eps: Array, axes: AxisNumbers, centred: bool) -> Array:
    """The deviations over the root of their mean square plus ``eps``."""
    mean = partial(jnp.mean, axis=axes, keepdims=True)
    if jnp.iscomplexobj(x):  # As in PyTorch, the values are squared, and not their magnitudes.
        x = x - mean(x) if centred else x
        return x * lax.rsqrt(mean(jnp.square(x)) + eps)
    standardise: Any = jax.custom_jvp(partial(_values_and_gain, axes=axes, centred=centred))

    def jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> Any:
        y, gain = standardise(*primals)
        y = residual(y)
        t, t_eps = tangents
        t = jnp.zeros_like(y) if isinstance(t, SymbolicZero) else t
        growth = mean(y * t)  # The tangent of `1 / gain`.
        if not isinstance(t_eps, SymbolicZero):
            growth += 0.5 * gain * t_eps
        change = t - mean(t) if centred else t
        return (y, gain), (gain * (change - y * growth), -gain * (gain * growth))

    standardise.defjvp(in_this_context(jvp), symbolic_zeros=True)
    y: Array = standardise(*vary_alike((x, eps)))[0]
    return y


def layer_norm(
    x: Array, weight: Array | None, bias: Array | None, eps: Array, *, axes: AxisNumbers
) -> Array:
    dtype, (x,) = widen(x)
    y = _standardised(x, eps.astype(x.dtype), axes, centred=True)
    return _affine(y, weight, bias).astype(dtype)


def rms_norm(x: Array, weight: Array | None, eps: Array | None, *, axes: AxisNumbers) -> Array:
    """``x`` over its root mean square. Without ``eps``, that of the working dtype is used."""
    dtype, (x,) = widen(x)
    eps = jnp.asarray(np.finfo(x.dtype).eps if eps is None else eps, x.dtype)
    return _affine(_standardised(x, eps, axes, centred=False), weight, None).astype(dtype)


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
