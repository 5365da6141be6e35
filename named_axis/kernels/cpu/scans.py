"""Running sums, products and extremes in blocks of one vector register.

XLA computes each result from a window of 16 values, one value at a time.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.folding import in_every_copy
from named_axis.kernels.holding import held
from named_axis.kernels.precision import highest, is_inexact, lowest
from named_axis.kernels.reductions.products import float_product, normalised
from named_axis.kernels.reductions.scans import (
    fill_forward,
    previous,
    running_best,
    running_sum,
)
from named_axis.kernels.reductions.sums import AxisNumbers
from named_axis.kernels.scaling import ldexp
from named_axis.kernels.sizes import known_above
from named_axis.kernels.tuning import barrier
from named_axis.kernels.varying import vary_alike

_BLOCK = 8

_FEW = 2**14
"""Up to this many totals of blocks, compiling their scan would take longer than running it."""


class _Monoid(NamedTuple):
    """How to combine pytrees of arrays."""

    combine: Callable[[Any, Any], Any]
    identity: Any
    tidy: Callable[[Any], Any] = lambda xs: xs
    """Applied to the totals of blocks, before they are combined in turn."""


def _scan_by_doubling(monoid: _Monoid, xs: Any, reverse: bool) -> Any:
    """As ``_scan_rows``, with more arithmetic but only one step to compile."""
    extent = jax.tree.leaves(xs)[0].shape[1]

    def step(xs: Any, distance: Array) -> tuple[Any, None]:
        def shifted(x: Array, identity: float) -> Array:
            padded = jnp.pad(x, ((0, 0), (extent, extent), (0, 0)), constant_values=identity)
            start = extent + distance if reverse else extent - distance
            return lax.dynamic_slice_in_dim(padded, start, extent, 1)

        return monoid.tidy(monoid.combine(jax.tree.map(shifted, xs, monoid.identity), xs)), None

    return lax.scan(step, xs, 2 ** jnp.arange((extent - 1).bit_length()))[0]


def _scan_rows(monoid: _Monoid, xs: Any, reverse: bool) -> Any:
    """Scan the middle of three axes: within each block, and then the totals of the blocks."""
    outer, extent, inner = jax.tree.leaves(xs)[0].shape
    size = extent if extent <= 2 * _BLOCK else _BLOCK

    def as_blocks(x: Array, identity: float) -> Array:
        widths = (0, 0, 0), (0, -extent % size, 0), (0, 0, 0)
        padded = lax.pad(x, jnp.array(identity, x.dtype), widths)
        return barrier(padded).reshape(outer, -1, size, inner)

    def step(i: int) -> Any:
        return jax.tree.map(lambda x: x[:, :, i : i + 1], blocks)

    def starts_from(totals: Array, identity: float) -> Array:
        starts: Array = held(previous(totals, 1, identity, reverse))
        return starts[:, :, None]

    blocks = jax.tree.map(as_blocks, xs, monoid.identity)
    first, *rest = reversed(range(size)) if reverse else range(size)
    positions = jnp.arange(size)[:, None]
    ys = total = step(first)
    for i in rest:
        total = monoid.combine(total, step(i))
        reached = positions <= i if reverse else positions >= i
        ys = jax.tree.map(partial(jnp.where, reached), total, ys)
    if size < extent:
        totals = monoid.tidy(jax.tree.map(lambda x: x[:, :, 0], total))
        scan = _scan_rows if outer * extent * inner > _FEW * size else _scan_by_doubling
        starts = jax.tree.map(starts_from, scan(monoid, totals, reverse), monoid.identity)
        ys = monoid.combine(starts, ys)
    return jax.tree.map(lambda y: barrier(y).reshape(outer, -1, inner)[:, :extent], ys)


def _scan(monoid: _Monoid, xs: Any, axis: int, reverse: bool = False) -> Any:
    shape = jax.tree.leaves(xs)[0].shape
    rows = jax.tree.map(lambda x: x.reshape(math.prod(shape[:axis]), shape[axis], -1), xs)
    return jax.tree.map(lambda y: y.reshape(shape), _scan_rows(monoid, rows, reverse))


def _decayed_step(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
    """A decay of zero forgets the earlier total, even one that is not finite."""
    return earlier[0] * later[0], jnp.where(later[0] == 0, 0, earlier[1] * later[0]) + later[1]


def _recurrence(decays: Array, terms: Array, axis: int) -> Array:
    """Solve ``total = decay * previous(total) + term``. The gradient is one scan from the end."""
    decays, terms = vary_alike((decays, terms))

    def solve(_: object, terms: Array, reverse: bool = False) -> Array:
        factors = previous(decays, axis, 0, reverse) if reverse else decays
        totals: Array = _scan(_Monoid(_decayed_step, (1, 0)), (factors, terms), axis, reverse)[1]
        return totals

    def terms_of(totals: Array) -> Array:
        return totals - decays * previous(totals, axis, 0)

    totals: Array = lax.custom_linear_solve(terms_of, terms, solve, partial(solve, reverse=True))
    return totals


def _has_values(x: Array, *_: Array, **__: Any) -> bool:
    return known_above(x.size, 0)


def _is_large(x: Array, *_: Array, axis: int, **__: Any) -> bool:
    """XLA's own code is as fast if one window covers the axis, and the later axes fill vectors."""
    is_wide = x.shape[axis] <= 16 and math.prod(x.shape[axis + 1 :]) >= 16
    return x.size >= 2**15 and x.shape[axis] > 1 and not is_wide


@running_sum.form("cpu", when=_is_large, valid=_has_values, unsharded=True)
def sum_in_blocks(x: Array, *, axis: int) -> Array:
    """A block is summed as one vector. The gradient is the same sum, from the other end."""

    def solve(_: object, terms: Array, reverse: bool = False) -> Array:
        totals: Array = _scan(_Monoid(jnp.add, 0), terms, axis, reverse)
        return totals

    if not is_inexact(x.dtype):
        return solve(None, x)
    y: Array = lax.custom_linear_solve(
        lambda y: y - previous(y, axis, 0), x, solve, partial(solve, reverse=True)
    )
    return y


@running_best.form("cpu", when=_is_large, valid=_has_values, unsharded=True)
def best_in_blocks(x: Array, *, axis: int, largest: bool) -> Array:
    """A block is compared as one vector."""
    combine, identity = (jnp.maximum, lowest) if largest else (jnp.minimum, highest)
    best: Array = _scan(_Monoid(combine, identity(x.dtype)), x, axis)
    return best


@fill_forward.form("cpu", when=_is_large, valid=_has_values, unsharded=True)
def fill_in_blocks(x: Array, marks: Array, *, axis: int) -> Array:
    """The gradient is a sum over each run, where that of a gather is a scatter."""

    return _recurrence((~marks).astype(x.dtype), jnp.where(marks, x, 0), axis)


def _product_rule(t: Array, y: Array, x: Array, *, axes: AxisNumbers, running: bool) -> Array:
    """The first of three ways in which no intermediate value can overflow."""
    (axis,) = axes

    def by_recurrence(x: Array, y: Array, t: Array) -> Array:
        return _recurrence(x, previous(y, axis, 1) * t, axis)

    def by_division(x: Array, y: Array, t: Array) -> Array:  # As PyTorch does.
        return y * running_sum(t / x, axis=axis)

    def with_exponents_apart(x: Array, y: Array, t: Array) -> Any:
        return jax.jvp(partial(float_product.plain, axes=axes, running=True), (x,), (t,))[1]

    sizes = jnp.abs(lax.stop_gradient(x))
    is_bounded = jnp.abs(lax.stop_gradient(y)).max() < jnp.finfo(y.dtype).max ** 0.5
    divides = in_every_copy(is_bounded & (sizes.min() > jnp.finfo(x.dtype).tiny ** 0.5))
    way = jnp.where(in_every_copy(sizes.max() <= 1), 0, jnp.where(divides, 1, 2))
    ways = [jax.checkpoint(each) for each in (by_recurrence, by_division, with_exponents_apart)]
    tangent: Array = lax.switch(way, ways, x, y, t)
    return tangent


@float_product.form(
    "cpu",
    when=lambda x, **_: x.size > 2**10,
    valid=lambda x, axes, running: running and _has_values(x),
    unsharded=True,
)
@derivative(_product_rule)
def product_in_blocks(x: Array, *, axes: AxisNumbers, running: bool) -> Array:
    """The exponents are kept apart only if the plain product leaves the range, which is rare."""
    (axis,) = axes

    def combine(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return a[0] * b[0], a[1] + b[1]

    def tidy(split: tuple[Array, Array]) -> tuple[Array, Array]:
        mantissa, exponent = normalised(held(split[0]))
        return mantissa, exponent + split[1]

    def with_exponents_apart() -> Array:
        return ldexp(*held(_scan(_Monoid(combine, (1, 0), tidy), normalised(held(x)), axis)))

    y = held(_scan(_Monoid(jnp.multiply, 1), x, axis))
    in_range = (jnp.abs(y).min() > 0) & jnp.isfinite(jnp.abs(y).sum())
    is_right = in_every_copy(in_range | (jnp.abs(x).max() <= 1))
    result: Array = lax.cond(is_right, lambda: y, with_exponents_apart)
    return result
