"""Contraction over a semiring. No pass, forward or backward, holds an ``m * k * n`` array."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels import selective
from named_axis.kernels.contraction import Groups
from named_axis.kernels.lowering import known_above
from named_axis.kernels.precision import DType, highest, is_inexact, lowest, result_dtype, widen
from named_axis.kernels.reductions import finite_peak
from named_axis.kernels.selective import Algebra, Binary, larger, smaller
from named_axis.kernels.tiles import BLOCK, in_tiles, over_blocks

_COMMUTATIVE = (jnp.add, jnp.multiply, jnp.minimum, jnp.maximum, jnp.logical_and)


def element(value: Any, dtype: DType) -> Any:
    """A semiring's zero or one in a dtype. In integers, the infinities are the extreme values."""
    if not is_inexact(dtype) and value in (-math.inf, math.inf):
        return lowest(dtype) if value < 0 else highest(dtype)
    return dtype.type(value)


def _annihilating(mul: Binary, zero: Any) -> Binary:
    """``mul``, but the zero wins where IEEE would give NaN, or integers would wrap."""

    def guarded(a: Array, b: Array) -> Array:
        term, at_zero = mul(a, b), (a == zero) | (b == zero)
        if is_inexact(a.dtype):
            at_zero &= jnp.isnan(term) & ~jnp.isnan(a) & ~jnp.isnan(b)
        return jnp.where(at_zero, zero, term)

    return guarded


def _algebra(add: Binary, mul: Binary, zero: Any, dtype: DType) -> Algebra:
    zero = element(zero, dtype)
    fast: dict[Binary, Binary] = {jnp.maximum: larger, jnp.minimum: smaller}
    if add in fast and is_inexact(dtype):
        return Algebra(fast[add], mul, zero)
    return Algebra(fast.get(add, add), _annihilating(mul, zero), zero)


def _general_tile(algebra: Algebra, a: Array, b: Array) -> Array:
    def step(total: Array, a: Array, b: Array) -> Array:
        terms = algebra.mul(a[..., None], b[:, None])
        while (count := terms.shape[2]) > 1:
            half = count // 2
            if count % 2:
                total = algebra.add(total, terms[:, :, -1])
            terms = algebra.add(terms[:, :, :half], terms[:, :, half : 2 * half])
        return algebra.add(total, terms[:, :, 0]).astype(total.dtype)

    return over_blocks(step, jnp.full((*a.shape[:2], b.shape[2]), algebra.zero, a.dtype), a, b)


def _log_of(total: Array, shift: Array) -> Array:
    """``ln(total) + shift``, with no gradient where nothing is reachable."""
    return jnp.where(total == 0, -jnp.inf, jnp.log(jnp.where(total == 0, 1, total)) + shift)


def _exact_log_tile(a: Array, b: Array) -> Array:
    """Shift each result by its own largest term."""
    peak = selective.values(a, b, Algebra(larger, jnp.add, -np.inf))
    finite = jnp.isfinite(peak)
    shift = jnp.where(finite, peak, 0)

    def step(total: Array, a: Array, b: Array) -> Array:
        terms = a[..., None] + b[:, None] - shift[:, :, None]
        return total + jnp.exp(
            jnp.where(finite[:, :, None] & ~jnp.isnan(terms), terms, -jnp.inf)
        ).sum(2)

    return jnp.where(finite, _log_of(over_blocks(step, jnp.zeros_like(peak), a, b), shift), peak)


def _log(a: Array, b: Array) -> Array:
    """A matrix product of exponentials, unless some result would lose digits to underflow."""
    peaks = finite_peak(a, (2,)), finite_peak(b, (1,))
    shifted = a - peaks[0], b - peaks[1]
    # Keeping infinity and NaN out of the product keeps them out of the gradient.
    left, right = (jnp.exp(jnp.where(x <= 0, x, 0)) for x in shifted)
    total = jnp.matmul(left, right, precision=lax.Precision.HIGHEST)
    floor = float(np.finfo(a.dtype).tiny) ** (2 / 3)

    def deepest(x: Array, axis: int) -> Array:
        return jnp.where(x == -jnp.inf, 0, lax.stop_gradient(x)).min(axis, keepdims=True)

    # A tiny total is still exact if no term could have underflowed: it is then a true zero.
    trusted = (total > floor) | (deepest(shifted[0], 2) + deepest(shifted[1], 1) > math.log(floor))
    ordinary = jnp.isfinite(sum(jnp.maximum(lax.stop_gradient(x), 0).sum() for x in shifted))
    result: Array = lax.cond(
        ordinary & trusted.all(),
        lambda: _log_of(total, peaks[0] + peaks[1]),
        lambda: in_tiles(_exact_log_tile, a, b),
    )
    return result


def _product(
    a: Array, b: Array, add: Binary, mul: Binary, zero: Any, winners: bool
) -> tuple[Array, Array | None]:
    if (add, mul) == (jnp.logaddexp, jnp.add):
        return _log(a, b), None
    if (add, mul) == (jnp.logical_or, jnp.logical_and) and not winners:
        return a.astype(jnp.float32) @ b.astype(jnp.float32) > 0, None
    algebra = _algebra(add, mul, zero, a.dtype)
    if algebra.add not in (larger, smaller) and not winners:
        return in_tiles(partial(_general_tile, algebra), a, b), None
    return selective.product(a, b, algebra, winners)


def contract(
    a: Array, b: Array, *, groups: Groups, add: Binary, mul: Binary, zero: Any, winners: bool
) -> tuple[Array, ...]:
    """The product, then with ``winners`` the winning position on each contracted axis."""
    pair = [jax.ShapeDtypeStruct((), result_dtype(a, b))] * 2
    dtype, (a, b) = widen(a, b, inexact=is_inexact(jax.eval_shape(add, *pair).dtype))
    batch, rows = a.shape[: groups.batch], a.shape[groups.batch : a.ndim - groups.inner]
    inner, columns = a.shape[a.ndim - groups.inner :], b.shape[groups.batch + groups.inner :]
    size, m, k, n = map(math.prod, (batch, rows, inner, columns))
    a, b = a.reshape(size, m, k), b.reshape(size, k, n)
    if (add, mul, zero) == (jnp.maximum, jnp.multiply, 0) and is_inexact(dtype):
        a, b = (jnp.where(x < 0, jnp.nan, x) for x in (a, b))
    winner: Any
    if 0 in (size, m, k, n):
        total, winner = jnp.full((size, m, n), element(zero, a.dtype)), jnp.full((size, m, n), -1)
    elif mul in _COMMUTATIVE and known_above(m, 0) and known_above(n, 1) and n < min(m, BLOCK):
        # The last axis is the one that is vectorised, so it should be the long one.
        flipped = _product(b.mT, a.mT, add, mul, zero, winners)
        total, winner = jax.tree.map(lambda x: x.mT, flipped)
    else:
        total, winner = _product(a, b, add, mul, zero, winners)
    results = [total.astype(dtype)]
    for axis in range(len(inner) if winners else 0):
        place = (
            winner
            // jax.core.max_dim(math.prod(inner[axis + 1 :]), 1)
            % jax.core.max_dim(inner[axis], 1)
        )
        results.append(jnp.where(winner < 0, -1, place))
    return tuple(x.reshape((*batch, *rows, *columns)).transpose(groups.order) for x in results)
