"""The ``custom_vjp`` rules for functions with a boundary, where PyTorch's convention is its own.

Each forward pass differentiates to the same convention as its backward pass, so that
``jax.hessian`` agrees. Each backward pass is linear in its cotangent, so that ``na.jvp`` works.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.precision import highest, is_inexact, lowest, numeric

_Regions = tuple[Array, Array, Array]


def _clip(x: Array, low: Array, high: Array) -> Array:
    return jnp.minimum(jnp.maximum(x, low), high)


def _clamp_forward(x: Array, low: Array, high: Array) -> tuple[Array, _Regions]:
    regions = ((low <= x) & (x <= high), (x < low) & (low < high), (x > high) | (high < low))
    return jnp.select(regions, (x, low, high), lax.stop_gradient(_clip(x, low, high))), regions


def _clamp_backward(regions: _Regions, cotangent: Array) -> tuple[Array, ...]:
    return tuple(jnp.where(region, cotangent, 0) for region in regions)


_clamp = jax.custom_vjp(_clip)
_clamp.defvjp(_clamp_forward, _clamp_backward)


@numeric
def clamp(x: Array, low: Array | None, high: Array | None) -> Array:
    operands = jnp.broadcast_arrays(
        x,
        jnp.asarray(lowest(x.dtype), x.dtype) if low is None else low,
        jnp.asarray(highest(x.dtype), x.dtype) if high is None else high,
    )
    return _clamp(*operands) if is_inexact(x.dtype) else _clip(*operands)
