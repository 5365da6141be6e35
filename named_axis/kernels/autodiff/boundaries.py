"""The ``custom_vjp`` rules for functions with a boundary, where PyTorch's convention is its own.

Each forward pass differentiates to the same convention as its backward pass, so that
``jax.hessian`` agrees. Forward mode is the transpose of the backward pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import integers
from named_axis.kernels.autodiff.derivatives import as_function_of, perturbed
from named_axis.kernels.extrema import maximum, minimum
from named_axis.kernels.precision import (
    highest,
    is_inexact,
    is_integer,
    lowest,
    numeric,
    result_dtype,
)
from named_axis.kernels.varying import vary_alike

_Regions = tuple[Array, Array, Array]


def _with_forward_mode(rule: Callable[..., Array]) -> Callable[..., Array]:
    """A ``custom_vjp`` that ``jax.jvp`` accepts: its tangent is the transpose of its pullback."""

    def jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
        moving = perturbed(tangents)
        restricted = as_function_of(moving, rule, primals)
        result, pullback = jax.vjp(restricted, *(primals[i] for i in moving))
        (tangent,) = jax.linear_transpose(pullback, result)(tuple(tangents[i] for i in moving))
        return result, tangent

    function: Any = jax.custom_jvp(rule)
    function.defjvp(jvp, symbolic_zeros=True)
    return lambda *operands: function(*vary_alike(operands))


def _clip(x: Array, low: Array, high: Array) -> Array:
    return minimum(maximum(x, low), high)


def _bounded(regions_of: Callable[[Array, Array, Array], _Regions]) -> Callable[..., Array]:
    """Clipping whose gradient goes to ``x``, ``low`` or ``high``, each in its own region."""

    def forward(x: Array, low: Array, high: Array) -> tuple[Array, _Regions]:
        regions = regions_of(x, low, high)
        clipped = lax.stop_gradient(_clip(x, low, high))
        ordered = ~jnp.isnan(clipped)
        for region, operand in zip(regions[::-1], (high, low, x), strict=True):
            clipped = jnp.where(region & ordered, operand, clipped)
        return clipped, regions

    def backward(regions: _Regions, cotangent: Array) -> tuple[Array, ...]:
        return tuple(jnp.where(region, cotangent, 0) for region in regions)

    rule = jax.custom_vjp(_clip)
    rule.defvjp(forward, backward)
    differentiable = _with_forward_mode(rule)

    def clip(x: Array, low: Array, high: Array) -> Array:
        operands = jnp.broadcast_arrays(x, low, high)
        return differentiable(*operands) if is_inexact(x.dtype) else _clip(*operands)

    return clip


def _closed_regions(x: Array, low: Array, high: Array) -> _Regions:
    """At a bound, the gradient goes to ``x``."""
    inside = (low <= x) & (x <= high)
    below = (x < low) & (low < high)
    above = (x > high) | (high < low)
    return inside, below, above


def _open_regions(x: Array, low: Array, high: Array) -> _Regions:
    """At a bound, the gradient goes to that bound."""
    inside = (low < x) & (x < high)
    below = x <= low
    above = (x >= high) & (x > low)
    return inside, below, above


_closed = _bounded(_closed_regions)
_open = _bounded(_open_regions)


@numeric
def _clamp(x: Array, low: Array | None, high: Array | None) -> Array:
    return _closed(
        x,
        jnp.asarray(lowest(x.dtype), x.dtype) if low is None else low,
        jnp.asarray(highest(x.dtype), x.dtype) if high is None else high,
    )


def clamp(x: Array, low: Array | None, high: Array | None) -> Array:
    if not is_integer(result_dtype(x, low, high)):
        return _clamp(x, low, high)
    if low is not None:
        x = integers.extremum(x, low, largest=True)
    return x if high is None else integers.extremum(x, high, largest=False)


def hardtanh(x: Array, low: Array, high: Array) -> Array:
    clip = clamp if is_integer(result_dtype(x, low, high)) else numeric(_open)
    return clip(x, low, high)


_LOG_FLOOR = -100.0
_VARIANCE_FLOOR = 1e-12


def _floored_entropy(x: Array, targets: Array) -> Array:
    log_true = maximum(jnp.log(x), _LOG_FLOOR)
    log_false = maximum(jnp.log1p(-x), _LOG_FLOOR)
    return (1 - targets) * jnp.abs(log_false) + targets * jnp.abs(log_true)


def _entropy_forward(x: Array, targets: Array) -> tuple[Array, Array]:
    slope = (x - targets) / maximum((1 - x) * x, _VARIANCE_FLOOR)
    constant = lax.stop_gradient(x)
    return _floored_entropy(constant, targets) + (x - constant) * slope, slope


_entropy = jax.custom_vjp(_floored_entropy)
_entropy.defvjp(_entropy_forward, lambda slope, cotangent: (cotangent * slope, None))


def binary_cross_entropy(x: Array, targets: Array) -> Array:
    """Each logarithm is floored, and the gradient has a floor of its own, so both are finite."""
    return _with_forward_mode(_entropy)(*jnp.broadcast_arrays(x, targets))
