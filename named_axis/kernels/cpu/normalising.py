"""Moments and normalisation with few arrays of the input's size."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.holding import held
from named_axis.kernels.reductions.moments import (
    Centring,
    centring,
    scale_for_range,
    shift_and_range,
)
from named_axis.kernels.reductions.normalising import residual
from named_axis.kernels.reductions.sums import AxisNumbers, count
from named_axis.kernels.sizes import known_above


def _is_large(x: Array, **_: AxisNumbers) -> bool:
    return known_above(x.size, 2**14)


def _short_rows(x: Array, axes: AxisNumbers) -> bool:
    """Whether a group is many short rows, as in a group norm with the channels last."""
    last = x.ndim - 1
    return last in axes and last - 1 not in axes and len(axes) > 1 and x.shape[last] < 64


@centring.form("cpu", when=_is_large, valid=lambda x, axes: not jnp.iscomplexobj(x))
def centring_in_place(x: Array, *, axes: AxisNumbers) -> Centring:
    """XLA stores any term that two passes share, so barriers give each pass its own statistics.

    Short rows are reduced last, and statistics are repeated along them, so that loops are long.
    """
    last = (x.ndim - 1,) if _short_rows(x, axes) else ()
    first = tuple(axis for axis in axes if axis not in last)
    shape = tuple(1 if axis in first else size for axis, size in enumerate(x.shape))

    def reduce(reduction: Callable[..., Array], values: Array) -> Array:
        values = reduction(values, first, keepdims=True)
        return reduction(lax.optimization_barrier(values), last, keepdims=True) if last else values

    def for_one_pass(*statistics: Array) -> list[Array]:
        return list(lax.optimization_barrier([jnp.broadcast_to(s, shape) for s in statistics]))

    low = reduce(partial(jnp.min, initial=jnp.inf), x)
    shift, size = shift_and_range(low, reduce(partial(jnp.max, initial=-jnp.inf), x))
    scale = scale_for_range(size)
    origin, factor = for_one_pass(shift, scale)
    mean = reduce(jnp.sum, (x - origin) * factor) / count(x, axes)
    origin, factor, centre = for_one_pass(shift, scale, mean)
    squares = reduce(jnp.sum, jnp.square((x - origin) * factor - centre))
    return Centring(shift, scale, mean, squares)


@residual.form("cpu", when=_is_large)
def held_residual(y: Array) -> Array:
    """XLA would store it for the sums, and keep the input too, to compute it again for the rest."""
    stored: Array = held(y)
    return stored
