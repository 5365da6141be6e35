"""Distances and similarities."""

import math

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.arithmetic import absolute
from named_axis.kernels.extrema import maximum
from named_axis.kernels.folding import over_matrices
from named_axis.kernels.holding import held_for_gradient
from named_axis.kernels.precision import floating
from named_axis.kernels.products.contraction import Groups, matrix_product
from named_axis.kernels.reductions.moments import deviations, norm, root, squared
from named_axis.kernels.reductions.sums import AxisNumbers, with_nans
from named_axis.kernels.scaling import scale_for_squares, scaled
from named_axis.kernels.sizes import known_above
from named_axis.kernels.tuning import tunable


@derivative(lambda t, y, x, floor: t, None)
def floor_value(x: Array, floor: Array) -> Array:
    """``max(x, floor)``, whose gradient passes as if there were no floor."""
    return maximum(x, floor)


@floating
def cosine_similarity(a: Array, b: Array, eps: Array, *, axes: AxisNumbers) -> Array:
    """The product of the unit vectors, with each length floored at ``eps``."""

    def unit(x: Array) -> Array:
        values, squares, scale, _ = deviations(x, axes, centred=False, floor=eps)
        return values / floor_value(root(squares), eps.real * scale)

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


def _scale(x: Array, axis: int) -> Array:
    """The power of two that makes each vector safe to square."""
    return scale_for_squares(jnp.abs(lax.stop_gradient(x)).max(axis, keepdims=True, initial=0))


def lengths(a: Array, b: Array, p: Array, special: float | None) -> Array:
    """The norms of ``a - b`` along the last axis, as ``cdist`` takes them."""
    differences = a - b
    if special == 2:  # The operands give a scale without a pass over the differences.
        scale = jnp.minimum(_scale(a, -1), _scale(b, -1))
        return root(squared(scaled(differences, scale)).sum(-1)) * (1 / scale[..., 0])
    if special == math.inf:
        return _largest(absolute(differences))
    last = (differences.ndim - 1,)
    distances = norm(differences, p, axes=last, special=special)
    return with_nans(distances, differences, last) if special == 0 else distances


@tunable
def from_differences(a: Array, b: Array, p: Array, *, special: float | None) -> Array:
    """The distances from the rows of ``(*batch, m, k)`` to the columns of ``(*batch, k, n)``."""
    return lengths(a[..., :, None, :], b.mT[..., None, :, :], p, special)


def inner_products(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Of each row of ``a`` with itself, of each column of ``b`` with itself, and of each pair."""
    # Their difference is far smaller than any of them, so TF32 would leave no digit of it.
    product = matrix_product(a, b, a.ndim - 2, 1, precision=lax.Precision.HIGHEST)
    return (a * a).sum(-1, keepdims=True), (b * b).sum(-2, keepdims=True), product


def root_of_positive(x: Array) -> Array:
    return root(jnp.where(x < 0, 0, x))


@tunable
def from_product(a: Array, b: Array) -> Array:
    """Euclidean distances from a matrix product. A pair has the scale of its larger vector."""
    row_scale, column_scale = _scale(a, -1), _scale(b, -2)
    rows, columns, product = inner_products(scaled(a, row_scale), scaled(b, column_scale))
    row_unit, column_unit = 1 / row_scale, 1 / column_scale
    scale = jnp.minimum(row_scale, column_scale)
    left, right = scale * row_unit, scale * column_unit
    squares = left * (left * rows) + right * (right * columns) - 2 * left * right * product
    return root_of_positive(squares) * jnp.maximum(row_unit, column_unit)


@floating
def cdist(
    a: Array, b: Array, p: Array, *, groups: Groups, special: float | None, exact: bool
) -> Array:
    """Distances between operands laid out as for a matrix product."""
    m = math.prod(a.shape[groups.batch : -1])
    n = math.prod(b.shape[groups.batch + 1 :])
    is_large = known_above(m, 25) or known_above(n, 25)  # PyTorch's threshold.
    if special == math.inf:  # A difference of held operands is the same each time.
        a, b = held_for_gradient((a, b))

    def folded(a: Array, b: Array, batch_rank: int) -> Array:
        batch = a.shape[:batch_rank]
        *rows, depth = a.shape[batch_rank:]
        columns = b.shape[batch_rank + 1 :]
        a = a.reshape(*batch, math.prod(rows), depth)
        b = b.reshape(*batch, depth, math.prod(columns))
        if special == 2 and is_large and not exact:
            distances = from_product(a, b)
        else:
            distances = from_differences(a, b, p, special=special)
        return distances.reshape((*batch, *rows, *columns))

    distances: Array = over_matrices(folded, a, b, groups.batch, 1)
    return distances.transpose(groups.order)
