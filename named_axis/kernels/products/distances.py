"""Distances and similarities."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.arithmetic import absolute
from named_axis.kernels.extrema import maximum
from named_axis.kernels.folding import over_matrices, parted, shards
from named_axis.kernels.precision import floating
from named_axis.kernels.products.contraction import Groups, matrix_product
from named_axis.kernels.reductions.sums import AxisNumbers, euclidean, norm, root, with_nans
from named_axis.kernels.sizes import known_above


@derivative(lambda t, y, x, floor: t, None)
def floor_value(x: Array, floor: Array) -> Array:
    """``max(x, floor)``, whose gradient passes as if there were no floor."""
    return maximum(x, floor)


@floating
def cosine_similarity(a: Array, b: Array, eps: Array, *, axes: AxisNumbers) -> Array:
    """The product of the unit vectors, with each length floored at ``eps``."""

    def unit(x: Array) -> Array:
        return x / floor_value(jnp.expand_dims(euclidean(x, axes=axes), axes), eps)

    return (unit(a) * unit(b)).sum(axes)


@floating
def pairwise_distance(
    a: Array, b: Array, p: Array, eps: Array, *, axes: AxisNumbers, special: float | None
) -> Array:
    return norm(a - b + eps, p, axes=axes, special=special)


# Unlike its norms, PyTorch's cdist passes over NaN, and gives each of several largest differences
# the whole gradient.
@derivative(lambda t, y, size: jnp.where(size == y[..., None], t, 0).sum(-1))
def _largest(size: Array) -> Array:
    return jnp.where(jnp.isnan(size), 0, size).max(-1, initial=0)


@floating
def cdist(
    a: Array, b: Array, p: Array, *, groups: Groups, special: float | None, exact: bool
) -> Array:
    """Distances between operands laid out as for a matrix product."""
    m = math.prod(a.shape[groups.batch : -1])
    n = math.prod(b.shape[groups.batch + 1 :])
    differences = m * b.size
    can_cut = known_above(differences, 0)

    def length(difference: Array) -> Array:
        if special == math.inf:
            return _largest(absolute(difference))
        last = (difference.ndim - 1,)
        distance = norm(difference, p, axes=last, special=special)
        return with_nans(distance, difference, last) if special == 0 else distance

    def reference(a: Array, b: Array) -> Array:
        return length(a[..., :, None, :] - b.mT[..., None, :, :])

    def by_product(a: Array, b: Array) -> Array:
        squares = (a * a).sum(-1, keepdims=True) + (b * b).sum(-2, keepdims=True)
        # The difference is far smaller than either term, so TF32 would leave no digit of it.
        product = matrix_product(a, b, a.ndim - 2, 1, precision=lax.Precision.HIGHEST)
        squared = squares - 2 * product
        return root(jnp.where(squared < 0, 0, squared))

    def by_rows(a: Array, b: Array, at_once: int) -> Array:
        from_row = jax.checkpoint(lambda row: length(row[..., None, :] - b.mT))
        each_row = lax.map(from_row, jnp.moveaxis(a, -2, 0), batch_size=max(at_once, 1))
        return jnp.moveaxis(each_row, 0, -2)

    def in_row_blocks(a: Array, b: Array, *, block: int) -> Array:
        at_once = block // (differences // a.shape[-2])
        axis = a.ndim - 2
        if (parts := shards(a, axis)) == 1:
            return by_rows(a, b, at_once)
        # With a copy of b for each shard, its gradient is summed over them once, after the loop.
        each = jnp.repeat(jnp.expand_dims(b, axis), parts, axis)
        return lax.collapse(by_rows(parted(a, axis, parts), each, at_once // parts), axis, axis + 2)

    def folded(a: Array, b: Array, batch_rank: int) -> Array:
        batch = a.shape[:batch_rank]
        *rows, depth = a.shape[batch_rank:]
        columns = b.shape[batch_rank + 1 :]
        a = a.reshape(*batch, math.prod(rows), depth)
        b = b.reshape(*batch, depth, math.prod(columns))
        distances = lowering.choose(
            lowering.CDIST_PRODUCT.offer(
                by_product, valid=special == 2 and not exact, rows=m, columns=n
            ),
            lowering.CDIST_ROW_BLOCKS.offer(in_row_blocks, valid=can_cut, differences=differences),
            lowering.LARGE_CDIST_ROW_BLOCKS.offer(
                in_row_blocks, valid=can_cut, differences=differences
            ),
            reference=reference,
            operands=(a, b),
        )
        return distances.reshape((*batch, *rows, *columns))

    distances: Array = over_matrices(folded, a, b, groups.batch, 1)
    return distances.transpose(groups.order)
