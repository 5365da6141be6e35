"""Determinants, whose derivatives are right at singular matrices too."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.linalg.matrices import (
    MATRIX,
    adjoint,
    diagonal,
    is_finite,
    lu_factors,
    lu_solve,
    nan_where,
    product,
    zero_unless_finite,
)
from named_axis.kernels.linalg.systems import inv
from named_axis.kernels.precision import floating

CLOSED_FORM = (2, 3)
"""The sizes at which a determinant needs no call to LAPACK."""


def _expansion(a: Array) -> Array:
    """The determinant as a polynomial, by Laplace's expansion."""

    def minor(row: int, columns: tuple[int, ...]) -> Array:
        total = a[..., row, columns[0]]
        if len(columns) == 1:
            return total
        total *= minor(row + 1, columns[1:])
        for i in range(1, len(columns)):
            term = a[..., row, columns[i]] * minor(row + 1, columns[:i] + columns[i + 1 :])
            total += -term if i % 2 else term
        return total

    return minor(0, tuple(range(a.shape[-1])))


def _eliminated(rows: list[list[Array]]) -> Array:
    """The determinant by elimination with partial pivoting. The polynomial cancels far more."""
    top, *rest = rows
    if not rest:
        return top[0]
    is_odd = jnp.zeros((), bool)
    for i, row in enumerate(rest):
        swaps = jnp.abs(row[0]) > jnp.abs(top[0])
        rest[i] = [jnp.where(swaps, x, y) for x, y in zip(top, row, strict=True)]
        top = [jnp.where(swaps, y, x) for x, y in zip(top, row, strict=True)]
        is_odd ^= swaps
    divisor = jnp.where(top[0] == 0, 1, top[0])
    minor = [[row[j] - row[0] / divisor * top[j] for j in range(1, len(top))] for row in rest]
    return jnp.where(is_odd, -top[0], top[0]) * _eliminated(minor)


@derivative(lambda t, y, a: jax.jvp(_expansion, (a,), (t,))[1])
def _small_det(a: Array) -> Array:
    indices = range(a.shape[-1])
    return _eliminated([[a[..., i, j] for j in indices] for i in indices])


def _signed_product(values: Array, pivots: Array) -> Array:
    """The product of each row of ``values``, negated if ``pivots`` swaps an odd number of rows."""
    unswapped = lax.broadcasted_iota(pivots.dtype, pivots.shape, pivots.ndim - 1)
    total = values.prod(-1)
    return jnp.where((pivots != unswapped).sum(-1) % 2 == 1, -total, total)


def _det_from_lu(factors: Array, pivots: Array) -> Array:
    return _signed_product(diagonal(factors), pivots)


def _smooth_det(a: Array) -> Array:
    """The determinant in a form that JAX can differentiate three times at any rank.

    In the bases of its singular vectors, held constant, the matrix is diagonal. The block of the
    three smallest singular values is expanded as a polynomial, and only the rest is inverted.
    """
    size = a.shape[-1]
    if size <= max(CLOSED_FORM):
        return _expansion(a)
    rest = size - max(CLOSED_FORM)
    constant = lax.stop_gradient(a)
    u, values, vh = jnp.linalg.svd(zero_unless_finite(constant))
    floor = jnp.finfo(a.dtype).tiny ** (1 / 3)
    values = values.at[..., :rest].max(floor).astype(a.dtype)
    identity = jnp.broadcast_to(jnp.eye(size, dtype=a.dtype), a.shape)
    b = identity * values[..., None] + product(product(adjoint(u), a - constant), adjoint(vh))
    leading = b[..., :rest, :rest]
    coupling = product(b[..., rest:, :rest], jnp.linalg.solve(leading, b[..., :rest, rest:]))
    factors, pivots, _ = lax.linalg.lu(leading)
    total = _det_from_lu(factors, pivots) * _expansion(b[..., rest:, rest:] - coupling)
    return nan_where(~is_finite(a), jnp.linalg.slogdet(product(u, vh)).sign * total)


def _cofactors_rule(t: Array, y: Array, a: Array) -> Array:
    def gradient(a: Array) -> Array:
        determinant, pullback = jax.vjp(_smooth_det, a)
        cofactors: Array = pullback(jnp.ones_like(determinant))[0]
        return cofactors

    tangent: Array = jax.jvp(gradient, (a,), (t,))[1]
    return tangent


@derivative(_cofactors_rule)
def _cofactors(a: Array) -> Array:
    """They are continuous, so a zero pivot can be perturbed slightly."""
    factors, pivots, order = lu_factors(a)
    identity = jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=bool), a.shape)
    scale = jnp.abs(diagonal(factors))[..., None]
    smallest = jnp.min(scale, MATRIX, keepdims=True, where=scale > 0, initial=1)
    nudge = (smallest * jnp.finfo(a.dtype).eps).astype(a.dtype)
    factors += jnp.where(identity & (factors == 0), nudge, 0)
    inverse = lu_solve(factors, order, identity.astype(a.dtype), transposed=False)
    return _det_from_lu(factors, pivots)[..., None, None] * inverse.mT


@derivative(lambda t, y, a: (_cofactors(a) * t).sum(MATRIX))
def _det(a: Array) -> Array:
    factors, pivots, _ = lu_factors(a)
    return _det_from_lu(factors, pivots)


@floating
def det(a: Array) -> Array:
    return _small_det(a) if a.shape[-1] in CLOSED_FORM else _det(a)


@jax.custom_jvp
def _slogdet(a: Array) -> tuple[Array, Array]:
    factors, pivots, _ = lu_factors(a)
    values = diagonal(factors)
    singular = (values == 0).any(-1)
    sign = jnp.where(singular, 0, _signed_product(jnp.sign(values), pivots))
    return sign, jnp.where(singular, -jnp.inf, jnp.log(jnp.abs(values)).sum(-1))


@_slogdet.defjvp
def _slogdet_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    sign, magnitude = _slogdet(*primals)
    trace = (inv(*primals)[0].mT * tangents[0]).sum(MATRIX)
    turn = 1j * trace.imag * sign if jnp.iscomplexobj(sign) else jnp.zeros_like(sign)
    return (sign, magnitude), (turn, trace.real)


@floating
def slogdet(a: Array) -> tuple[Array, Array]:
    sign, magnitude = _slogdet(a)
    failed = jnp.isnan(a).any(MATRIX)
    return nan_where(failed, sign), nan_where(failed, magnitude)
