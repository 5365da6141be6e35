"""Running extremes, differences and integrals along one axis."""

import jax.numpy as jnp
from jax import Array, export, lax

from named_axis.kernels.autodiff.derivatives import derivative, gate
from named_axis.kernels.holding import held
from named_axis.kernels.precision import floating, numeric, widen
from named_axis.kernels.reductions.scans import (
    fill_forward,
    last_marked,
    previous,
    running_best,
)
from named_axis.kernels.reductions.sums import AxisNumbers


def _leads(x: Array, best: Array) -> Array:
    return (x == best) | jnp.isnan(x)


@derivative(lambda t, y, x, axis, largest: fill_forward(t, _leads(x, y), axis=axis))
def _running_extreme(x: Array, *, axis: int, largest: bool) -> Array:
    return running_best(x, axis=axis, largest=largest)


def running_extreme(x: Array, *, axes: AxisNumbers, largest: bool) -> tuple[Array, Array]:
    """The running maximum or minimum, and where it last occurred. NaN beats every number."""
    (axis,) = axes
    dtype, (x,) = widen(held(x), inexact=False)  # The gradient is a sum.
    key = x.astype(jnp.uint8) if x.dtype == jnp.bool_ else x
    best = _running_extreme(key, axis=axis, largest=largest)
    return best.astype(dtype), last_marked(_leads(key, best), axis)


def _decayed_sum(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
    """Compose two steps of ``total = decay * total + term``, each given as ``(decay, term)``."""
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


def _logcumsumexp_rule(t: Array, y: Array, x: Array, *, axes: AxisNumbers) -> Array:
    """Each total splits between the one before it and the new value. JAX's is NaN at ``-inf``."""
    (axis,) = axes
    total = jnp.where(y == -jnp.inf, 0, y)
    steps = jnp.exp(previous(y, axis, -jnp.inf) - total), gate(x != -jnp.inf, t, jnp.exp(x - total))
    tangent: Array = lax.associative_scan(_decayed_sum, steps, axis=axis)[1]
    return tangent


@floating
@derivative(_logcumsumexp_rule)
def logcumsumexp(x: Array, *, axes: AxisNumbers) -> Array:
    (axis,) = axes
    if export.is_symbolic_dim(x.shape[axis]):
        return lax.cumlogsumexp(x, axis)
    # JAX differentiates this form too. The windows of cumlogsumexp take many more logarithms.
    totals: Array = lax.associative_scan(jnp.logaddexp, x, axis=axis)
    return totals


@numeric
def diff(x: Array, *, axes: AxisNumbers, n: int) -> Array:
    return jnp.diff(x, n, axes[0])


@floating
def trapezoid(x: Array, dx: Array, points: Array | None, *, axes: AxisNumbers) -> Array:
    (axis,) = axes
    widths = dx if points is None else jnp.diff(points, axis=axis)
    before = (slice(None),) * axis
    heights = x[*before, :-1] + x[*before, 1:]
    return (heights * widths).sum(axis) / 2
