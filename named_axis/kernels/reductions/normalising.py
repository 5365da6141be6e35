"""Normalisation."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.arithmetic import div
from named_axis.kernels.precision import cast_all, floating, widen
from named_axis.kernels.reductions.moments import deviations, difference, norm, root
from named_axis.kernels.reductions.sums import AxisNumbers, count
from named_axis.kernels.windows.pooling import window_sums
from named_axis.kernels.windows.unfolding import Sliding


def _affine(y: Array, weight: Array | None, bias: Array | None) -> Array:
    """Scale and shift in the dtype of ``y``: float32 parameters do not widen half precision."""
    if weight is not None:
        y = y * weight.astype(y.dtype)
    return y if bias is None else y + bias.astype(y.dtype)


def _input_rule(
    t: Array,
    y: Array,
    x: Array,
    eps: Array,
    _: Array,
    gain: Array,
    *,
    axes: AxisNumbers,
    centred: bool,
) -> Array:
    change = t - t.mean(axes, keepdims=True) if centred else t
    return gain * (change - y * (y * t).mean(axes, keepdims=True))


def _eps_rule(
    t: Array, y: Array, x: Array, eps: Array, _: Array, gain: Array, **static: Any
) -> Array:
    return -0.5 * y * gain**2 * t


@derivative(_input_rule, _eps_rule, None, None)
def _with_rules(
    x: Array, eps: Array, y: Array, gain: Array, *, axes: AxisNumbers, centred: bool
) -> Array:
    """``y`` as a function of ``x`` and ``eps``. The rules save one residual where JAX saves two."""
    return y


def _standardised(x: Array, eps: Array, axes: AxisNumbers, centred: bool) -> Array:
    """The deviations over the root of their mean square plus ``eps``."""
    if jnp.iscomplexobj(x):  # As in PyTorch, the values are squared, and not their magnitudes.
        x = x - x.mean(axes, keepdims=True) if centred else x
        return x * lax.rsqrt(jnp.square(x).mean(axes, keepdims=True) + eps)
    values, squares, scale, _ = deviations(x, axes, centred=centred, floor=jnp.sqrt(jnp.abs(eps)))
    gain = lax.rsqrt(squares / count(x, axes) + eps * scale * scale)
    return _with_rules(x, eps, values * gain, gain * scale, axes=axes, centred=centred)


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
