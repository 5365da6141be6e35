"""Contraction over a semiring."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.extrema import maximum
from named_axis.kernels.folding import in_every_copy, over_matrices
from named_axis.kernels.precision import DType, highest, is_inexact, lowest, result_dtype, widen
from named_axis.kernels.products import selective
from named_axis.kernels.products.contraction import Groups
from named_axis.kernels.products.selective import Binary, TypedSemiring, larger, smaller
from named_axis.kernels.reductions.sums import finite_peak
from named_axis.kernels.sizes import is_static
from named_axis.kernels.tuning import recomputed, tunable
from named_axis.kernels.varying import vary_like

Step = Callable[[Array, Array, Array], Array]
"""``step(total, a, b)`` adds the terms of ``(batch, m, k)`` and ``(batch, k, n)`` to a total."""


def element(value: Any, dtype: DType) -> Any:
    """A semiring's zero or one in a dtype. In integers, the infinities are the extreme values."""
    if not is_inexact(dtype) and value in (-math.inf, math.inf):
        return lowest(dtype) if value < 0 else highest(dtype)
    return dtype.type(value)


def _annihilating(mul: Binary, zero: Any) -> Binary:
    """``mul``, but the zero wins where IEEE would give NaN, or integers would wrap."""

    def guarded(a: Array, b: Array) -> Array:
        term = mul(a, b)
        at_zero = (a == zero) | (b == zero)
        if is_inexact(a.dtype):
            at_zero &= jnp.isnan(term) & ~jnp.isnan(a) & ~jnp.isnan(b)
        return jnp.where(at_zero, zero, term)

    return guarded


def _typed(add: Binary, mul: Binary, zero: Any, dtype: DType) -> TypedSemiring:
    """The semiring in one dtype. A float maximum or minimum needs no guard: NaN drops out."""
    zero = element(zero, dtype)
    fast: dict[Binary, Binary] = {jnp.maximum: larger, jnp.minimum: smaller}
    if add in fast and is_inexact(dtype):
        return TypedSemiring(fast[add], mul, zero)
    return TypedSemiring(fast.get(add, add), _annihilating(mul, zero), zero)


@tunable
def fold_terms(total: Array, a: Array, b: Array, *, step: Step) -> Array:
    """``step(total, a, b)``. A step needs a static ``k``, so a symbolic one is scanned over."""
    if is_static(a.shape[2]):
        return step(total, a, b)

    def add_one(total: Array, factors: tuple[Array, Array]) -> tuple[Array, None]:
        column, row = factors
        return step(total, column[:, :, None], row[:, None]), None

    factors = jnp.moveaxis(a, 2, 0), jnp.moveaxis(b, 1, 0)
    body = recomputed(add_one)
    return lax.scan(body, vary_like(total, (a, b)), factors)[0]


@tunable
def general_product(a: Array, b: Array, *, semiring: TypedSemiring) -> Array:
    """Make the terms by broadcasting, and add them in pairs."""

    def step(total: Array, a: Array, b: Array) -> Array:
        terms = semiring.mul(a[..., None], b[:, None])
        while (count := terms.shape[2]) > 1:
            half = count // 2
            if count % 2:
                total = semiring.add(total, terms[:, :, -1])
            terms = semiring.add(terms[:, :, :half], terms[:, :, half : 2 * half])
        return semiring.add(total, terms[:, :, 0]).astype(total.dtype)

    return fold_terms(selective.zeros(semiring, a, b), a, b, step=step)


def _log_of(total: Array, shift: Array) -> Array:
    """``ln(total) + shift``, with no gradient where nothing is reachable."""
    return jnp.where(total == 0, -jnp.inf, jnp.log(jnp.where(total == 0, 1, total)) + shift)


@tunable
def exact_log_product(a: Array, b: Array) -> Array:
    """The product in the log semiring, with each result shifted by its own largest term."""
    max_plus = TypedSemiring(larger, jnp.add, -np.inf)
    peak = selective.values(lax.stop_gradient(a), lax.stop_gradient(b), semiring=max_plus)
    finite = jnp.isfinite(peak)
    shift = jnp.where(finite, peak, 0)

    def step(total: Array, a: Array, b: Array) -> Array:
        terms = a[..., None] + b[:, None] - shift[:, :, None]
        counts = finite[:, :, None] & ~jnp.isnan(terms)
        return total + jnp.exp(jnp.where(counts, terms, -jnp.inf)).sum(2)

    total = fold_terms(jnp.zeros_like(peak), a, b, step=step)
    return jnp.where(finite, _log_of(total, shift), peak)


def _log_product(a: Array, b: Array) -> Array:
    """A matrix product of exponentials, unless some result would lose digits to underflow."""
    row_peak = finite_peak(a, (2,))
    column_peak = finite_peak(b, (1,))
    left = a - row_peak
    right = b - column_peak

    def exp(x: Array) -> Array:
        # Keeping infinity and NaN out of the product keeps them out of the gradient.
        return jnp.exp(jnp.where(x <= 0, x, 0))

    def least_finite(x: Array, axis: int) -> Array:
        return jnp.where(x == -jnp.inf, 0, lax.stop_gradient(x)).min(axis, keepdims=True)

    def excess(x: Array) -> Array:
        """Zero, unless ``x`` holds NaN or positive infinity."""
        return maximum(lax.stop_gradient(x), 0).sum()

    total = jnp.matmul(exp(left), exp(right), precision=lax.Precision.HIGHEST)
    floor = float(np.finfo(a.dtype).tiny) ** (2 / 3)
    # A tiny total is still exact if no term could have underflowed: it is then a true zero.
    trusted = (total > floor) | (least_finite(left, 2) + least_finite(right, 1) > math.log(floor))
    ordinary = jnp.isfinite(excess(left) + excess(right))
    result: Array = lax.cond(
        in_every_copy(ordinary & trusted.all()),
        lambda: _log_of(total, row_peak + column_peak),
        lambda: exact_log_product(a, b),
    )
    return result


def _product(
    a: Array, b: Array, *, add: Binary, mul: Binary, zero: Any, winners: bool
) -> tuple[Array, Array | None]:
    """The product of ``(batch, m, k)`` and ``(batch, k, n)``, and the winning ``k`` if asked."""
    if (add, mul) == (jnp.logaddexp, jnp.add):
        return _log_product(a, b), None
    semiring = _typed(add, mul, zero, a.dtype)
    if winners or semiring.add in (larger, smaller):
        return selective.product(a, b, semiring, winners)
    if (add, mul) == (jnp.logical_or, jnp.logical_and):  # A matrix product counts the true terms.
        return a.astype(jnp.float32) @ b.astype(jnp.float32) > 0, None
    return general_product(a, b, semiring=semiring), None


def _unravel(winner: Array, extents: tuple[int, ...]) -> list[Array]:
    """A row-major position as one along each axis. Where there is no winner, each is -1."""
    places = []
    for axis, extent in enumerate(extents):
        stride = jax.core.max_dim(math.prod(extents[axis + 1 :]), 1)
        place = winner // stride % jax.core.max_dim(extent, 1)
        places.append(jnp.where(winner < 0, -1, place))
    return places


def contract(
    a: Array, b: Array, *, groups: Groups, add: Binary, mul: Binary, zero: Any, winners: bool
) -> tuple[Array, ...]:
    """The product, then with ``winners`` the winning position on each contracted axis."""
    scalar = jax.ShapeDtypeStruct((), result_dtype(a, b))
    dtype, (a, b) = widen(a, b, inexact=is_inexact(jax.eval_shape(add, scalar, scalar).dtype))
    if (add, mul, zero) == (jnp.maximum, jnp.multiply, 0) and is_inexact(dtype):
        a, b = (jnp.where(x < 0, jnp.nan, x) for x in (a, b))  # Outside this semiring.
    product = partial(_product, add=add, mul=mul, zero=zero, winners=winners)
    inner = a.shape[a.ndim - groups.inner :]

    def folded(a: Array, b: Array, batch_rank: int) -> list[Array]:
        batch = a.shape[:batch_rank]
        rows = a.shape[batch_rank : a.ndim - groups.inner]
        columns = b.shape[batch_rank + groups.inner :]
        size, m, k, n = map(math.prod, (batch, rows, inner, columns))
        winner: Any
        if 0 in (size, m, k, n):
            total = jnp.full((size, m, n), element(zero, a.dtype))
            winner = jnp.full((size, m, n), -1)
        else:
            total, winner = product(a.reshape(size, m, k), b.reshape(size, k, n))
        results = [total.astype(dtype)]
        if winners:
            results += _unravel(winner, inner)
        return [x.reshape((*batch, *rows, *columns)) for x in results]

    results = over_matrices(folded, a, b, groups.batch, groups.inner)
    return tuple(x.transpose(groups.order) for x in results)
