"""Distances and similarities."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.arithmetic import absolute
from named_axis.kernels.contraction import Groups, matrix_product
from named_axis.kernels.derivatives import derivative
from named_axis.kernels.lowering import known_above
from named_axis.kernels.precision import floating
from named_axis.kernels.reductions import AxisNumbers, euclidean, norm, root, with_nans

_DIRECT_ROWS = 25  # Up to here PyTorch's cdist takes differences; beyond, a matrix product.
_BLOCK_ELEMENTS = 2**18


@derivative(lambda t, y, x, floor: t, None)
def floor_value(x: Array, floor: Array) -> Array:
    """``max(x, floor)``, whose gradient passes as if there were no floor."""
    return jnp.maximum(x, floor)


@floating
def cosine_similarity(a: Array, b: Array, eps: Array, *, axes: AxisNumbers) -> Array:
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
    batch, rows = a.shape[: groups.batch], a.shape[groups.batch : -1]
    depth, columns = a.shape[-1], b.shape[groups.batch + 1 :]
    m, n = math.prod(rows), math.prod(columns)
    a, b = a.reshape(*batch, m, depth), b.reshape(*batch, depth, n)

    def length(difference: Array) -> Array:
        if special == math.inf:
            return _largest(absolute(difference))
        last = (difference.ndim - 1,)
        distance = norm(difference, p, axes=last, special=special)
        return with_nans(distance, difference, last) if special == 0 else distance

    if (
        special == 2
        and not exact
        and (known_above(m, _DIRECT_ROWS) or known_above(n, _DIRECT_ROWS))
    ):
        squares = (a * a).sum(-1, keepdims=True) + (b * b).sum(-2, keepdims=True)
        squared = squares - 2 * matrix_product(a, b, groups.batch, 1)
        distances = root(jnp.where(squared < 0, 0, squared))
    elif not known_above(m * b.size, _BLOCK_ELEMENTS):
        distances = length(a[..., :, None, :] - b.mT[..., None, :, :])
    else:  # A few rows at a time, recomputed for the gradient, so that m * k * n is never held.
        block = max(_BLOCK_ELEMENTS // b.size, 1)
        from_row = jax.checkpoint(lambda row: length(row[..., None, :] - b.mT))
        by_row = lax.map(from_row, jnp.moveaxis(a, -2, 0), batch_size=block)
        distances = jnp.moveaxis(by_row, 0, -2)
    return distances.reshape((*batch, *rows, *columns)).transpose(groups.order)
