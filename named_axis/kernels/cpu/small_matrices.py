"""Many small matrices, with the batch as the last axis, so that one instruction serves several.

LAPACK is called once for each matrix, and a call takes longer than its arithmetic.
"""

import math
from functools import reduce
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.folding import in_every_copy
from named_axis.kernels.holding import held
from named_axis.kernels.linalg.matrices import diagonal, lu_factors, lu_solve, product
from named_axis.kernels.sizes import known_above
from named_axis.kernels.varying import vary_alike, vary_like

_LARGEST = 8


def _are_real_and_square(a: Array, *_: Array, **__: Any) -> bool:
    is_real = jnp.issubdtype(a.dtype, jnp.floating)
    return is_real and known_above(a.size, 0) and a.shape[-2] == a.shape[-1]


def _are_many_and_small(*operands: Array, **_: Any) -> bool:
    a, b = operands[0], operands[-1]
    return max(*a.shape[-2:], b.shape[-1]) <= _LARGEST and math.prod(a.shape[:-2]) >= 256


def _batch_last(a: Array) -> Array:
    return jnp.moveaxis(a.reshape(-1, *a.shape[-2:]), 0, -1)


def _batch_first(a: Array, batch: tuple[int, ...]) -> Array:
    return jnp.moveaxis(a, -1, 0).reshape(*batch, *a.shape[:-1])


def _at(a: Array, index: Array, axis: int) -> Array:
    return lax.dynamic_slice_in_dim(a, index, 1, axis, allow_negative_indices=False)


def _select_rows(a: Array, index: Array) -> Array:
    """The rows at ``index``, which differs between matrices. A gather is not vectorised."""
    rows = a[:1]
    for i in range(1, len(a)):
        rows = jnp.where(index == i, a[i : i + 1], rows)
    return rows


@lu_factors.form("cpu", when=_are_many_and_small, valid=_are_real_and_square, unsharded=True)
def lu_across_matrices(a: Array) -> tuple[Array, Array, Array]:
    """LAPACK's elimination with partial pivoting, in all matrices at once.

    If a pivot is mere rounding error, LAPACK decides, as it does for that matrix alone.
    """
    batch, size = a.shape[:-2], a.shape[-1]
    rows = jnp.arange(size, dtype=jnp.int32)[:, None, None]
    columns = rows.swapaxes(0, 1)

    def largest_from(k: Array, a: Array) -> Array:
        sizes = jnp.where(rows >= k, jnp.abs(_at(a, k, 1)), -1)
        best, pivot = _at(sizes, k, 0), k
        for i in range(size):
            is_larger = sizes[i : i + 1] > best
            best = jnp.where(is_larger, sizes[i : i + 1], best)
            pivot = jnp.where(is_larger, i, pivot)
        return pivot

    def step(state: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        pivot = held(largest_from(k, state[0]))

        def swapped(x: Array) -> Array:
            others = jnp.where(rows == pivot, _at(x, k, 0), x)
            return jnp.where(rows == k, _select_rows(x, pivot), others)

        a, order = held(tuple(map(swapped, state)))
        row, column = _at(a, k, 0), _at(a, k, 1)
        divisor = _at(row, k, 1)
        # Not a broadcast, for which XLA would multiply by a rounded reciprocal.
        multipliers = column / jnp.where((rows > k) & (divisor != 0), divisor, 1)
        a = jnp.where((rows > k) & (columns > k), a - multipliers * row, a)
        return (jnp.where(columns == k, multipliers, a), order), pivot[0, 0]

    start = _batch_last(a), vary_like(jnp.broadcast_to(rows, (size, 1, math.prod(batch))), a)
    (factors, order), pivots = lax.scan(step, start, rows.ravel())
    sizes = jnp.abs(jnp.stack([factors[i, i] for i in range(size)]))
    noise = jnp.finfo(a.dtype).eps * jnp.abs(start[0]).max((0, 1))[None]
    found: tuple[Array, Array, Array] = lax.cond(
        in_every_copy(~((sizes > 0) & (sizes < noise)).any()),
        lambda: tuple(_batch_first(each, batch) for each in (factors, pivots, order[:, 0])),
        lambda: lu_factors.plain(a),
    )
    return found


def _has_sides(factors: Array, order: Array, b: Array, **_: Any) -> bool:
    return _are_real_and_square(factors) and known_above(b.size, 0)


def _substitute(triangle: Array, b: Array, *, lower: bool, unit: bool) -> Array:
    rows = jnp.arange(len(b))[:, None, None]

    def step(b: Array, k: Array) -> tuple[Array, None]:
        column, known = _at(triangle, k, 1), _at(b, k, 0)
        if not unit:
            known /= _at(column, k, 0)
        b = jnp.where(rows > k if lower else rows < k, b - column * known, b)
        return jnp.where(rows == k, known, b), None

    return lax.scan(step, b, rows.ravel(), reverse=not lower)[0]


@lu_solve.form("cpu", when=_are_many_and_small, valid=_has_sides, unsharded=True)
def solve_across_matrices(factors: Array, order: Array, b: Array, *, transposed: bool) -> Array:
    """Forward and back substitution, in all matrices at once."""
    batch = b.shape[:-2]
    factors, order, b = vary_alike(tuple(map(_batch_last, (factors, order[..., None], b))))
    if transposed:
        factors = factors.swapaxes(0, 1)
    else:
        b = jnp.broadcast_to(_select_rows(b, order), b.shape)
    b = _substitute(factors, b, lower=True, unit=not transposed)
    b = _substitute(factors, b, lower=False, unit=transposed)
    if transposed:
        rows = jnp.arange(len(b))[:, None, None]
        b = reduce(jnp.add, (jnp.where(rows == order[i, None], b[i], 0) for i in range(len(b))))
    return _batch_first(b, batch)


@diagonal.form("cpu", when=_are_many_and_small, valid=_are_real_and_square, unsharded=True)
def diagonal_by_slices(a: Array) -> Array:
    """Unlike a gather, slices are fused with what reads them."""
    return jnp.stack([a[..., i, i] for i in range(a.shape[-1])], -1)


def _are_alike(a: Array, b: Array) -> bool:
    return _are_real_and_square(a) and known_above(b.size, 0) and a.shape[:-1] == b.shape[:-1]


@product.form("cpu", when=_are_many_and_small, valid=_are_alike, unsharded=True)
def product_across_matrices(a: Array, b: Array) -> Array:
    """A sum of outer products, in all matrices at once."""
    left, right = _batch_last(a), _batch_last(b)
    terms = (left[:, k : k + 1] * right[k : k + 1] for k in range(len(right)))
    return _batch_first(reduce(jnp.add, terms), b.shape[:-2])
