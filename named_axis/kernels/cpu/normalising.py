"""Moments and normalisation with few arrays of the input's size."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.cpu.unscaled import all_mapped, squares_are_in_range
from named_axis.kernels.holding import held
from named_axis.kernels.reductions.moments import (
    Centring,
    centring,
    forward_statistics,
    scale_for_range,
    shift_and_range,
    statistics,
)
from named_axis.kernels.reductions.normalising import residual
from named_axis.kernels.reductions.sums import AxisNumbers, count
from named_axis.kernels.sizes import known_above
from named_axis.kernels.varying import vary_like


def _is_large(x: Array, **_: AxisNumbers) -> bool:
    return known_above(x.size, 2**14)


def _short_rows(x: Array, axes: AxisNumbers) -> bool:
    """Whether a group is many short rows, as in a group norm with the channels last."""
    last = x.ndim - 1
    return last in axes and last - 1 not in axes and len(axes) > 1 and x.shape[last] < 64


def _reduce(reduction: Callable[..., Array], x: Array, axes: AxisNumbers) -> Array:
    """Short rows are reduced last, so that loops are long."""
    if not _short_rows(x, axes):
        return reduction(x, axes, keepdims=True)
    last = x.ndim - 1
    rows = reduction(x, tuple(axis for axis in axes if axis != last), keepdims=True)
    return reduction(lax.optimization_barrier(rows), last, keepdims=True)


def _for_one_pass(x: Array, axes: AxisNumbers, *values: Array) -> list[Array]:
    """Statistics behind a barrier, and repeated along short rows."""
    shape = values[0].shape
    if _short_rows(x, axes):
        shape = (*shape[:-1], x.shape[-1])
    return list(lax.optimization_barrier([jnp.broadcast_to(each, shape) for each in values]))


def _is_real(x: Array, *operands: Array, **static: Any) -> bool:
    return not jnp.iscomplexobj(x)


@centring.form("cpu", when=_is_large, valid=_is_real)
def centring_in_place(x: Array, *, axes: AxisNumbers) -> Centring:
    """XLA stores any term that two passes share, so barriers give each pass its own statistics."""
    low = _reduce(partial(jnp.min, initial=jnp.inf), x, axes)
    shift, size = shift_and_range(low, _reduce(partial(jnp.max, initial=-jnp.inf), x, axes))
    scale = scale_for_range(size)
    origin, factor = _for_one_pass(x, axes, shift, scale)
    mean = _reduce(jnp.sum, (x - origin) * factor, axes) / count(x, axes)
    origin, factor, centre = _for_one_pass(x, axes, shift, scale, mean)
    squares = _reduce(jnp.sum, jnp.square((x - origin) * factor - centre), axes)
    return Centring(shift, scale, mean, squares)


def _is_worth_a_branch(x: Array, eps: Array, **static: Any) -> bool:
    return known_above(x.size, 2**15)


@forward_statistics.form("cpu", when=_is_worth_a_branch, valid=_is_real, unsharded=True)
def plain_sums_first(x: Array, eps: Array, *, axes: AxisNumbers, centred: bool) -> Centring:
    """Finding the shift and the scale takes longer than the sums do, and is rarely needed."""
    if centred:
        mean = _reduce(jnp.sum, x, axes) / count(x, axes)
        (centre,) = _for_one_pass(x, axes, mean)
        squares = _reduce(jnp.sum, jnp.square(x - centre), axes)
    else:
        squares = _reduce(jnp.sum, jnp.square(x), axes)
        mean = jnp.zeros_like(squares)
    variance = squares / count(x, axes)
    is_right = squares_are_in_range(squares, variance + eps.astype(x.dtype))
    # The rounding of a larger mean would show in the deviations, as in those of a constant group.
    is_right &= jnp.abs(mean) <= 4 * jnp.sqrt(variance)
    unscaled = Centring(jnp.zeros_like(mean), jnp.ones_like(mean), mean, squares)
    found: Centring = lax.cond(
        all_mapped(is_right),
        lambda: vary_like(unscaled, x),
        lambda: vary_like(statistics(x, axes, centred), x),
    )
    return found


@residual.form("cpu", when=_is_large)
def held_residual(y: Array) -> Array:
    """XLA would store it for the sums, and keep the input too, to compute it again for the rest."""
    stored: Array = held(y)
    return stored
