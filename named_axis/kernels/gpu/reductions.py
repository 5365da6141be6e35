"""Bounds on the memory of semiring products, ``cdist`` and a linear layer's cross-entropy."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from jax import Array

from named_axis.kernels.folding import copies
from named_axis.kernels.losses.chunks import by_shards, in_chunks
from named_axis.kernels.losses.vocabularies import Head, Losses, negative_log_likelihood
from named_axis.kernels.products.distance_blocks import has_more_differences, in_row_blocks
from named_axis.kernels.products.distances import from_differences
from named_axis.kernels.products.selective import TypedSemiring, best_terms, best_terms_and_winners
from named_axis.kernels.products.semirings import exact_log_product, general_product
from named_axis.kernels.products.tiles import in_tiles
from named_axis.kernels.sizes import known_above
from named_axis.kernels.tuning import ACCELERATORS

Result = TypeVar("Result")

_HELD = 2**27
"""How many terms may be held in memory. That is 512 MiB."""

_FUSED = 2**30
"""How many terms one reduction may consume. They are held only if XLA fails to fuse it."""


def _has_more_terms(limit: int, a: Array, b: Array, **options: Any) -> bool:
    return known_above(a.size * b.shape[2] * copies.value, limit)


def _above(limit: int) -> dict[str, Any]:
    """The options of a form that cuts a product of more than ``limit`` terms into tiles."""
    return dict(
        when=partial(_has_more_terms, limit), valid=partial(_has_more_terms, 0), block=limit
    )


def _in_tiles(f: Callable[[Array, Array], Result], a: Array, b: Array, terms: int) -> Result:
    return in_tiles(f, a, b, block=max(terms // a.shape[2], 1))


@best_terms.form(ACCELERATORS, **_above(_FUSED))
def best_in_large_tiles(a: Array, b: Array, *, semiring: TypedSemiring, block: int) -> Array:
    """Even if XLA does not fuse the reduction, only ``block`` terms are held."""
    return _in_tiles(partial(best_terms.plain, semiring=semiring), a, b, block)


@best_terms_and_winners.form(ACCELERATORS, **_above(_FUSED))
def winners_in_large_tiles(
    a: Array, b: Array, *, semiring: TypedSemiring, block: int
) -> tuple[Array, Array]:
    """Even if XLA does not fuse the reductions, only ``block`` terms are held."""
    return _in_tiles(partial(best_terms_and_winners.plain, semiring=semiring), a, b, block)


@general_product.form(ACCELERATORS, **_above(_HELD))
def general_in_large_tiles(a: Array, b: Array, *, semiring: TypedSemiring, block: int) -> Array:
    """No pass holds more than ``block`` terms."""
    return _in_tiles(partial(general_product.plain, semiring=semiring), a, b, block)


@exact_log_product.form(ACCELERATORS, **_above(_HELD))
def log_in_large_tiles(a: Array, b: Array, *, block: int) -> Array:
    """No pass holds more than ``block`` terms."""
    return _in_tiles(exact_log_product.plain, a, b, block)


@from_differences.form(
    ACCELERATORS,
    when=lambda a, b, p, special: has_more_differences(a, b, _FUSED),
    valid=lambda a, b, p, special: has_more_differences(a, b, 0),
    block=_FUSED,
)
def cdist_in_large_blocks(
    a: Array, b: Array, p: Array, *, special: float | None, block: int
) -> Array:
    """Even if XLA does not fuse the norm, only ``block`` differences are held."""
    return in_row_blocks(a, b, p, special=special, block=block)


@negative_log_likelihood.form(ACCELERATORS, block=2**26)
def vocabulary_in_large_chunks(head: Head, *, parts: tuple[int, ...] | None, block: int) -> Losses:
    """No pass holds more than ``block`` logits, which is 256 MiB. Products keep their dtype."""
    return by_shards(partial(in_chunks, block=block), head, parts=parts)
