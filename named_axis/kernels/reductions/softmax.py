"""The softmaxes."""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.precision import floating, widen
from named_axis.kernels.reductions.sums import AxisNumbers
from named_axis.kernels.tuning import tunable


def _peak(x: Array, axes: AxisNumbers) -> Array:
    # The method, because jax2onnx replaces jnp.max with a function that refuses initial.
    return lax.stop_gradient(x).max(axes, keepdims=True, initial=-jnp.inf)


def _softmax_rule(t: Array, y: Array, x: Array, *, axes: AxisNumbers) -> Array:
    weighted = y * t
    return weighted - y * weighted.sum(axes, keepdims=True)


@floating
@derivative(_softmax_rule)
def softmax(x: Array, *, axes: AxisNumbers) -> Array:
    weights = jnp.exp(x - _peak(x, axes))
    return weights / weights.sum(axes, keepdims=True)


@floating
def softmin(x: Array, *, axes: AxisNumbers) -> Array:
    return softmax(-x, axes=axes)


def log_softmax_value(x: Array, *, axes: AxisNumbers) -> Array:
    shifted = x - _peak(x, axes)
    return shifted - jnp.log(jnp.exp(shifted).sum(axes, keepdims=True))


@tunable
@derivative(lambda t, y, x, axes: t - (jnp.exp(y) * t).sum(axes, keepdims=True))
def wide_log_softmax(x: Array, *, axes: AxisNumbers) -> Array:
    """The log-softmax of values that are at least float32."""
    return log_softmax_value(x, axes=axes)


@floating
def log_softmax(x: Array, *, axes: AxisNumbers) -> Array:
    return wide_log_softmax(x, axes=axes)


@derivative(_softmax_rule)
def softmax_or_zero(x: Array, *, axes: AxisNumbers) -> Array:
    """The softmax, but zero for a group that is all ``-inf``."""
    peak = _peak(x, axes)
    weights = jnp.exp(x - jnp.where(peak == -jnp.inf, 0, peak))
    total = weights.sum(axes, keepdims=True)
    return weights * (1 / jnp.where(total == 0, 1, total))


def masked_softmax(x: Array, mask: Array, *, axes: AxisNumbers) -> Array:
    dtype, (x,) = widen(x)
    weights = softmax_or_zero(jnp.where(mask, x, -jnp.inf), axes=axes)
    return jnp.where(mask, weights, 0).astype(dtype)


def masked_log_softmax(x: Array, mask: Array, *, axes: AxisNumbers) -> Array:
    dtype, (x,) = widen(x)
    logs = log_softmax(jnp.where(mask, x, -jnp.inf), axes=axes)
    return jnp.where(mask, logs, -jnp.inf).astype(dtype)
