"""``cdist`` in blocks that stay in the cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.elementwise.arithmetic import absolute, sign
from named_axis.kernels.holding import held
from named_axis.kernels.products.distance_blocks import has_more_differences, in_row_blocks
from named_axis.kernels.products.distances import from_differences
from named_axis.kernels.tuning import recomputed
from named_axis.kernels.varying import vary_like

_BLOCK = 2**18


@from_differences.form(
    "cpu",
    when=lambda a, b, p, special: has_more_differences(a, b, _BLOCK),
    valid=lambda a, b, p, special: has_more_differences(a, b, 0),
    block=_BLOCK,
)
def cdist_in_blocks(a: Array, b: Array, p: Array, *, special: float | None, block: int) -> Array:
    """Only ``block`` differences are held at a time, in place of ``m * k * n``."""
    return in_row_blocks(a, b, p, special=special, block=block)


def _sum_over_rows(term: Callable[..., Array], *matrices: Array, block: int) -> Array:
    """The sum of ``term(*rows)`` over the rows of some matrices, ``block`` rows in each pass."""
    stacks = held([jnp.moveaxis(x, -2, 0) for x in matrices])
    shape = jax.eval_shape(term, *(x[0] for x in stacks)).shape
    start = vary_like(jnp.zeros(shape, stacks[0].dtype), stacks)
    term = recomputed(term)  # Or a second derivative would save every difference.
    return lax.scan(lambda total, rows: (total + term(*rows), None), start, stacks, unroll=block)[0]


def _is_manhattan(a: Array, b: Array, p: Array, *, special: float | None) -> bool:
    return special == 1 and not jnp.iscomplexobj(a) and has_more_differences(a, b, 0)


def _has_many_pairs(a: Array, b: Array, p: Array, **_: Any) -> bool:
    return has_more_differences(a, b, 2**16) and min(a.shape[-2], b.shape[-1]) >= 16


@from_differences.form(
    "cpu", when=_has_many_pairs, valid=_is_manhattan, unsharded=True, block=16, priority=1
)
def manhattan_by_rows(a: Array, b: Array, p: Array, *, special: float | None, block: int) -> Array:
    """The distances and both gradients are sums of whole matrices, which hold no differences."""

    def distance(u: Array, v: Array) -> Array:
        return absolute(u[..., None] - v[..., None, :])

    def forward(operands: tuple[Array, Array]) -> tuple[Array, None]:
        a, b = operands
        return _sum_over_rows(distance, a.mT, b, block=block), None

    def gradient(columns: Array, others: Array, cotangent: Array) -> Array:
        def term(other: Array, weights: Array) -> Array:
            return sign(columns - other[..., None]) * weights[..., None, :]

        return _sum_over_rows(term, others, cotangent, block=block)

    def backward(operands: tuple[Array, Array], _: None, cotangent: Array) -> tuple[Array, Array]:
        a, b = operands
        return gradient(held(a.mT), b.mT, cotangent.mT).mT, gradient(held(b), a, cotangent)

    return with_backward(forward, backward, (a, b), looks_linear=False)
