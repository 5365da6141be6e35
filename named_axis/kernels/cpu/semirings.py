"""Semiring products in tiles and blocks of terms, so that no pass holds ``m * k * n`` terms."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.holding import held
from named_axis.kernels.precision import is_inexact
from named_axis.kernels.products import selective
from named_axis.kernels.products.selective import TypedSemiring, has_nan, larger, smaller
from named_axis.kernels.products.semirings import (
    Step,
    exact_log_product,
    fold_terms,
    general_product,
)
from named_axis.kernels.products.tiles import in_tiles
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.sizes import is_static, known_above
from named_axis.kernels.tuning import recomputed
from named_axis.kernels.varying import vary_like

_TILE = 2**18
_CHAIN = 4
_SINGLE_OPERATIONS = jnp.add, jnp.multiply, jnp.minimum, jnp.maximum


def _after_a_sort(x: Array) -> Array:
    """``x`` unchanged, but computed from a sort of two ints that XLA cannot leave out.

    JAX 0.12 compiles a loop that calls no library into one function, which runs on one core.
    """
    flags = jnp.resize(x, (2,)).astype(bool)
    lower, upper = lax.sort(flags.astype(int))
    return jnp.where(lower <= upper, x, jnp.zeros_like(x))


@fold_terms.form("cpu", valid=lambda total, a, b, step: is_static(a.shape[2]), block=16)
def in_term_blocks(total: Array, a: Array, b: Array, *, step: Step, block: int) -> Array:
    """Only ``block`` terms of each result are held. Blocks of 8 are several times slower."""
    batch, m, k = a.shape
    is_large = jax.__version_info__ >= (0, 11) and known_above(total.size, 2**16)

    def add_block(total: Array, factors: tuple[Array, Array]) -> tuple[Array, None]:
        left, right = factors
        if is_large and not may_be_sharded(right):
            right = _after_a_sort(right)
        return step(total, left, right), None

    done = 0
    if (count := k // block) > 2:  # Fewer are unrolled, like the short one at the end.
        done = count * block
        left = a[:, :, :done].reshape(batch, m, count, block).transpose(2, 0, 1, 3)
        right = b[:, :done].reshape(batch, count, block, b.shape[2]).swapaxes(0, 1)
        body = recomputed(add_block)
        total, _ = lax.scan(body, vary_like(total, (a, b)), (left, right))
    for start in range(done, k, block):
        total = step(total, a[:, :, start : start + block], b[:, start : start + block])
    return total


@general_product.form("cpu", block=_TILE)
def general_in_tiles(a: Array, b: Array, *, semiring: TypedSemiring, block: int) -> Array:
    """A tile of ``block`` results stays in the cache."""
    rows, columns = a.shape[1], b.shape[2]
    if is_static(rows, columns) and 1 < columns < min(rows, 16):
        # The last axis is the one that is vectorised, so it should be the long one.
        swapped = semiring._replace(mul=lambda right, left: semiring.mul(left, right))
        return general_in_tiles(b.mT, a.mT, semiring=swapped, block=block).mT
    return in_tiles(partial(general_product.plain, semiring=semiring), a, b, block=block)


@exact_log_product.form("cpu", block=_TILE)
def log_in_tiles(a: Array, b: Array, *, block: int) -> Array:
    """A tile of ``block`` results stays in the cache."""
    return in_tiles(exact_log_product.plain, a, b, block=block)


def _term(semiring: TypedSemiring, a: Array, b: Array, i: int) -> Array:
    return semiring.mul(a[:, :, i : i + 1], b[:, i : i + 1])


def _running_best(semiring: TypedSemiring, a: Array, b: Array) -> Array:
    def step(total: Array, a: Array, b: Array) -> Array:
        # Short chains of comparisons overlap in the CPU. Selecting ``total`` again is harmless.
        terms = [_term(semiring, a, b, i) for i in range(a.shape[2])]
        chains = [terms[start : start + _CHAIN] for start in range(0, len(terms), _CHAIN)]
        return reduce(semiring.add, [reduce(semiring.add, chain, total) for chain in chains])

    return fold_terms(selective.zeros(semiring, a, b), a, b, step=step)


def _running_winners(semiring: TypedSemiring, a: Array, b: Array) -> tuple[Array, Array]:
    total = _running_best(semiring, a, b)

    def step(winner: Array, a: Array, b: Array) -> Array:
        # Counted from the latest term, the positions within a block are constants.
        size = a.shape[2]
        winner += size
        for i in range(size):
            winner = jnp.where(_term(semiring, a, b, i) == total, size - 1 - i, winner)
        return winner

    unmatched = jnp.full(total.shape, -1 - a.shape[2], int)  # It counts up to -1.
    return total, fold_terms(unmatched, a[..., ::-1], b[:, ::-1], step=step)


def _selection_tile(a: Array, block: int) -> int:
    """With few terms, larger tiles are faster: the cores wait for each other less often."""
    return block if known_above(a.shape[2], 128) else 4 * block


def _reuses_b(a: Array, b: Array, *, semiring: TypedSemiring) -> bool:
    """A batch of single rows reads each ``b`` once, so cutting it into blocks only adds a copy."""
    return a.shape[1] != 1 or not known_above(a.shape[0], 1)


@selective.best_terms.form("cpu", when=_reuses_b, block=_TILE)
def by_running_best(a: Array, b: Array, *, semiring: TypedSemiring, block: int) -> Array:
    """Each term is compared with the best so far. XLA fuses a block of those into one loop."""
    return in_tiles(partial(_running_best, semiring), a, b, block=_selection_tile(a, block))


@selective.best_terms_and_winners.form("cpu", when=_reuses_b, block=_TILE)
def by_running_winners(
    a: Array, b: Array, *, semiring: TypedSemiring, block: int
) -> tuple[Array, Array]:
    """As ``by_running_best``. A second pass runs backwards, so that the first match stays.

    It has to compute the same terms again, which is sure only for one operation on held operands.
    """
    if is_inexact(a.dtype) and semiring.mul not in _SINGLE_OPERATIONS:
        in_one_pass = partial(selective.best_terms_and_winners.plain, semiring=semiring)
        terms = a.shape[2] if is_static(a.shape[2]) else 1
        return in_tiles(in_one_pass, a, b, block=max(16 * block // terms, 1))
    a, b = held((a, b))
    return in_tiles(partial(_running_winners, semiring), a, b, block=_selection_tile(a, block))


def _compares_floats_with_a_vector(a: Array, b: Array, *, semiring: TypedSemiring) -> bool:
    compares_floats = is_inexact(a.dtype) and semiring.add in (larger, smaller)
    return compares_floats and b.shape[2] == 1 and is_static(a.shape[2])


@selective.values.form(
    "cpu",
    when=lambda a, b, semiring: a.shape[2] > 256,
    valid=_compares_floats_with_a_vector,
    block=16,
)
def by_vector(a: Array, b: Array, *, semiring: TypedSemiring, block: int) -> Array:
    """One pass shrinks the matrix by a factor of ``block``, with its NaNs. XLA reduces the rest."""
    runs, left_over = divmod(a.shape[2], block**2)
    if runs == 0:
        return selective.values.plain(a, b, semiring=semiring)
    whole = runs * block**2
    left, right = (x[..., :whole].reshape(*x.shape[:2], runs, block, block) for x in (a, b.mT))
    total = jnp.full((*a.shape[:2], runs, block), semiring.zero, a.dtype)
    for i in range(block):
        part = left[:, :, :, i]
        total = semiring.add(total, semiring.mul(part, right[:, :, :, i]))
        total = jnp.where(jnp.isnan(part), part, total)
    total = lax.collapse(total, 2)
    extreme = jnp.max if semiring.add is larger else jnp.min
    best = extreme(total, 2, keepdims=True)
    best = jnp.where(has_nan(total, 2) | has_nan(b, 1), jnp.nan, best)
    if not left_over:
        return best
    rest = selective.values.plain(a[..., whole:], b[:, whole:], semiring=semiring)
    return jnp.where(jnp.isnan(rest), rest, semiring.add(best, rest))
