"""JAX's factorisations, reading the triangle that PyTorch does, and letting NaN through."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.linalg.matrices import (
    adjoint,
    diagonal,
    hermitian,
    is_finite,
    nan_where,
    product,
    zero_unless_finite,
)
from named_axis.kernels.precision import floating, is_inexact


def _factorise(routine: Callable[[Array], Sequence[Array]], a: Array) -> list[Array]:
    """The factors, all NaN for a matrix that is not finite. LAPACK's own may look plausible."""
    failed = ~is_finite(a)
    factors = routine(zero_unless_finite(a))
    return [nan_where(failed, x) if is_inexact(x.dtype) else x for x in factors]


@floating
def cholesky(a: Array, *, upper: bool) -> tuple[Array, Array]:
    """The factor, and which matrices are finite but not positive definite."""
    a = hermitian(a, upper=upper)
    lower = lax.linalg.cholesky(a, symmetrize_input=False)
    indefinite = jnp.isnan(diagonal(lower)).any(-1) & is_finite(a)
    return adjoint(lower) if upper else lower, indefinite


def _eigh(a: Array) -> list[Array]:
    return _factorise(partial(jnp.linalg.eigh, symmetrize_input=False), a)


@floating
def eigh(a: Array, *, upper: bool) -> list[Array]:
    return _eigh(hermitian(a, upper=upper))


@jax.custom_jvp
def _eigvalsh(a: Array) -> Array:
    return _eigh(a)[0]


@_eigvalsh.defjvp
def _eigvalsh_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """One product, where JAX's own rule takes two and keeps only their diagonal."""
    values, vectors = _eigh(*primals)
    return values, (jnp.conj(vectors) * product(tangents[0], vectors)).sum(-2).real


@floating
def eigvalsh(a: Array, *, upper: bool) -> Array:
    return _eigvalsh(hermitian(a, upper=upper))


@floating
def eig(a: Array) -> list[Array]:
    if a.shape[-1] == 0:  # JAX's derivative looks for the largest element of each vector.
        vectors = a.astype(np.promote_types(a.dtype, np.complex64))
        return [diagonal(vectors), vectors]
    routine = partial(lax.linalg.eig, compute_left_eigenvectors=False, enable_eigvec_derivs=True)
    return _factorise(routine, a)


@jax.custom_jvp
def _eigvals(a: Array) -> Array:
    return _factorise(lambda a: [jnp.linalg.eigvals(a)], a)[0]


@_eigvals.defjvp
def _eigvals_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Through ``eig``, because JAX's own rule has no second derivative."""
    values, tangent = jax.jvp(lambda a: eig(a)[0], primals, tangents)
    return values, tangent


@floating
def eigvals(a: Array) -> Array:
    return _eigvals(a)


@floating
def svd(a: Array) -> list[Array]:
    return _factorise(partial(jnp.linalg.svd, full_matrices=False), a)


@floating
def svdvals(a: Array) -> Array:
    return _factorise(lambda a: [jnp.linalg.svdvals(a)], a)[0]


@floating
def qr(a: Array) -> list[Array]:
    return _factorise(jnp.linalg.qr, a)


def _unpacked_lu(a: Array) -> list[Array]:
    packed, _, order = lax.linalg.lu(a)
    rank = min(a.shape[-2:])
    lower = jnp.tril(packed[..., :rank], -1)
    ones = jnp.broadcast_to(jnp.eye(a.shape[-2], rank, dtype=a.dtype), lower.shape)
    return [order.astype(int), lower + ones, jnp.triu(packed[..., :rank, :])]


@floating
def lu(a: Array) -> list[Array]:
    return _factorise(_unpacked_lu, a)
