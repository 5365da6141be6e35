"""Linear algebra. A matrix lies along ``i`` and ``j``, and the name ``ii`` sorts between them."""

from functools import partial
from operator import itemgetter

import numpy as np

import named_axis as na
from named_axis import linalg
from tests.opinfo.positional import (
    axes_at,
    axes_of,
    extents_of,
    kept,
    names_for,
    renamed,
    unstretched,
)
from tests.opinfo.reductions import vector_norm
from tests.opinfo.registry import NotExpressible, translates

AXES = "i", "j"
NEW = "ii"

without_status = partial(translates, after=itemgetter(0))
"""For entries that also return what has no counterpart here, such as LAPACK's status or pivots."""

up_to_sign = partial(translates, in_float64=True)
"""Where values lie close together, PyTorch's float32 rounding turns their vectors."""


def transposed(a):
    return a.rename({"i": "j", "j": "i"})


def along_batch(a, x):
    """A number, or a Tensor that PyTorch would broadcast against the batch of ``a``."""
    return renamed(x, axes_of(a)[-2 - x.ndim : -2]) if isinstance(x, na.Tensor) else x


def system(solver, a, b, left=True, **options):
    """The ``x`` of ``a @ x = b``, or of ``x @ a = b``, where ``b`` is a matrix."""
    if left:
        return solver(*unstretched(a, b.rename("j", "k")), AXES, **options)
    return solver(*unstretched(a, b.rename("i", "hh")), AXES[::-1], **options)


# Linear systems.


@without_status("linalg.solve_ex")
@translates("linalg.solve")
def solve(a, b):
    if b.ndim == 1 or extents_of(b) == extents_of(a)[:-1]:
        return linalg.solve(a, renamed(b, names_for(b.ndim + 1)[:-1]), AXES)
    return system(linalg.solve, a, b)


@translates("linalg.solve_triangular")
def solve_triangular(a, b, upper, left=True, unitriangular=False):
    options = dict(upper=upper == left, unitriangular=unitriangular)
    return system(linalg.solve_triangular, a, b, left, **options)


@without_status("triangular_solve")
def triangular_solve(b, a):
    return solve_triangular(a, b, upper=True)


@translates("cholesky_solve")
def cholesky_solve(b, factor, upper=False):
    return system(linalg.cholesky_solve, factor, b, upper=upper)


@translates("cholesky_inverse")
def cholesky_inverse(factor, upper=False):
    return cholesky_solve(na.eye(factor.shape.pick(*AXES)), factor, upper)


def order_of(pivots):
    """The order of the rows after LAPACK's swaps, which count from 1."""
    order = np.broadcast_to(np.arange(pivots.shape[-1]), pivots.shape).copy()
    for *batch, row in np.ndindex(pivots.shape):
        rows = order[tuple(batch)]
        pair = [row, pivots[*batch, row] - 1]
        rows[pair] = rows[pair[::-1]]
    return na.Tensor(order, names_for(order.ndim + 1)[:-1])


@translates("linalg.lu_solve", on_host=[1])
def lu_solve(packed, pivots, b, left=True, adjoint=False):
    if not left:
        return transposed(lu_solve(packed, pivots, transposed(b), adjoint=not adjoint))
    order = order_of(pivots)

    def substitute(a, b, upper, unitriangular=False):
        x = solve_triangular(a, b, upper, unitriangular=unitriangular)
        return x.rename({"j": "i", "k": "j"})

    if not adjoint:
        return substitute(packed, substitute(packed, b.gather("i", order), False, True), True)
    packed = transposed(packed)
    x = substitute(packed, substitute(packed, b, False), True, True)
    return x.gather("i", order.argsort("i"))


@translates("lu_solve", on_host=[2])
def legacy_lu_solve(b, packed, pivots):
    return lu_solve(packed, pivots, b)


@without_status("linalg.lstsq linalg.lstsq.grad_oriented")
def lstsq(a, b, driver=None):
    return system(linalg.lstsq, a, b)


@without_status("linalg.inv_ex")
@translates("linalg.inv")
def inv(a):
    return transposed(linalg.inv(a, AXES))


@translates("linalg.pinv pinverse", constant=["rtol"])
def pinv(a, rtol=None):
    return transposed(linalg.pinv(a, AXES, rtol=along_batch(a, rtol)))


# The samples are not Hermitian, and PyTorch's gradient is right only for one that is.
@translates("linalg.pinv.hermitian", before=lambda a: a + a.mT, in_float64=True)
def pinv_hermitian(a, hermitian):
    return pinv(a + transposed(a))


# In float32, rounding decides which of the product's zero singular values pass the cutoff.
@translates("linalg.pinv.singular", in_float64=True)
def pinv_of_a_product(a, b):
    return pinv(a.rename("j", "k").contract(transposed(b).rename("i", "k"), "k"))


@translates("linalg.matrix_rank linalg.matrix_rank.hermitian")
def matrix_rank(a, atol=None, rtol=None, hermitian=False):
    if hermitian:
        a = a.tril(AXES) + transposed(a.tril(AXES, -1))
    return linalg.matrix_rank(a, AXES, atol=along_batch(a, atol), rtol=along_batch(a, rtol))


@translates("linalg.tensorinv")
def tensorinv(a, ind):
    rows, columns = axes_of(a)[:ind], axes_of(a)[ind:]
    inverse = linalg.inv(a.merge(rows, "row").merge(columns, "col"), ("row", "col"))
    last = {f"z{name}": a.extent(name) for name in rows}
    return inverse.split("col", a.shape.pick(*columns)).split("row", last)


@translates("linalg.tensorsolve")
def tensorsolve(a, b, dims=None):
    moved = axes_at(a, dims or ())
    order = (*(name for name in axes_of(a) if name not in moved), *moved)
    rows, columns = order[: b.ndim], order[b.ndim :]
    matrix = a.merge(rows, "row").merge(columns, "col")
    x = linalg.solve(matrix, b.merge(axes_of(b), "row"), ("row", "col"))
    return x.split("col", dict(zip(names_for(len(columns)), map(a.extent, columns), strict=True)))


# Factorisations.


@without_status("linalg.cholesky_ex")
@translates("cholesky linalg.cholesky")
def cholesky(a, upper=False):
    return linalg.cholesky(a, AXES, upper=upper)


def torch_projectors(pairs):
    values, vectors = pairs
    return values, vectors[..., None] * vectors.mT[..., None, :, :]


@up_to_sign("linalg.eigh", after=torch_projectors)
def eigh(a, UPLO="L"):
    values, vectors = linalg.eigh(a, AXES, NEW, upper=UPLO == "U")
    return values, vectors.contract(vectors.rename("i", "j"), ())


@translates("linalg.eigvalsh")
def eigvalsh(a, UPLO="L"):
    return linalg.eigvalsh(a, AXES, NEW, upper=UPLO == "U")


def powers(values):
    """The samples have at most five eigenvalues, which the sums of these determine in any order."""
    return [values**n for n in range(1, 6)]


@translates("linalg.eigvals", after=lambda values: [x.sum(-1) for x in powers(values)])
def eigvals(a):
    return [x.sum(NEW) for x in powers(linalg.eigvals(a, AXES, NEW))]


def torch_weighted_projectors(pairs):
    values, vectors = pairs
    return [vectors * x[..., None, :] @ vectors.mH for x in powers(values)]


@up_to_sign("linalg.eig", after=torch_weighted_projectors)
def eig(a):
    values, vectors = linalg.eig(a, AXES, NEW)
    return [(vectors * x).contract(vectors.conj().rename("i", "j"), NEW) for x in powers(values)]


def torch_terms(left, right):
    """The products of each column with its row, whose signs change together."""
    return left[..., None] * right[..., None, : left.shape[-1], :]


def torch_svd_terms(u, s, vh):
    return s, torch_terms(u[..., : s.shape[-1]], vh)


@up_to_sign("linalg.svd", after=lambda factors: torch_svd_terms(*factors))
def svd(a, full_matrices=True):
    if full_matrices and a.extent("i") != a.extent("j"):
        raise NotExpressible("the full factors, which no one axis joins")
    u, s, vh = linalg.svd(a, AXES, NEW)
    return s, u.contract(vh, ())


@up_to_sign("svd", after=lambda factors: torch_svd_terms(factors.U, factors.S, factors.V.mT))
def legacy_svd(a, some=True):
    return svd(a, full_matrices=not some)


@translates("linalg.svdvals")
def svdvals(a):
    return linalg.svdvals(a, AXES, NEW)


@translates("qr linalg.qr", after=lambda factors: torch_terms(*factors))
def qr(a):
    q, r = linalg.qr(a, AXES, NEW)
    return q.contract(r, ())


@translates("linalg.lu")
def lu(a, pivot=True):
    order, lower, upper = linalg.lu(a, AXES, NEW)
    return order.rename("i", "j").one_hot("i", a.extent("i"), dtype=a.dtype), lower, upper


@without_status("lu linalg.lu_factor linalg.lu_factor_ex")
def lu_factor(a, pivot=True, get_infos=False):
    _, lower, upper = linalg.lu(a, AXES, NEW)
    below = lower.tril(("i", NEW), -1).pad_zeros(NEW, 0, a.extent("j") - lower.extent(NEW))
    above = upper.pad_zeros(NEW, 0, a.extent("i") - upper.extent(NEW))
    return below.rename(NEW, "j") + above.rename(NEW, "i")


@translates("lu_unpack", on_host=[1], after=itemgetter(1, 2))
def lu_unpack(packed, pivots):
    steps = slice(pivots.shape[-1])
    lower = packed[{"j": steps}].tril(AXES, -1)
    return lower + na.eye(lower.shape.pick(*AXES)), packed[{"i": steps}].triu(AXES)


# Functions of matrices.

translates("linalg.det")(partial(linalg.det, axes=AXES))
translates("linalg.slogdet")(partial(linalg.slogdet, axes=AXES))
translates("matrix_exp")(partial(linalg.matrix_exp, axes=AXES))


@translates("logdet")
def logdet(a):
    sign, magnitude = linalg.slogdet(a, AXES)
    return sign.ln() + magnitude


@translates("linalg.matrix_power")
def matrix_power(a, n):
    return linalg.matrix_power(a, AXES, n)


@translates("linalg.matrix_norm norm.nuc")
def matrix_norm(a, ord="fro", dim=(-2, -1), keepdim=False):
    axes = axes_at(a, dim)
    return kept(linalg.matrix_norm(a, axes, ord=ord), axes, keepdim)


@translates("linalg.norm linalg.norm.subgradients_at_zero")
def norm(x, ord=None, dim=None, keepdim=False):
    axes = axes_of(x) if dim is None else axes_at(x, dim)
    if ord is not None and len(axes) == 2:
        return matrix_norm(x, ord, dim or (0, 1), keepdim)
    return vector_norm(x, 2 if ord is None else ord, dim, keepdim)


@translates("linalg.cond")
def cond(a):
    return linalg.matrix_norm(a, AXES, ord=2) / linalg.matrix_norm(a, AXES, ord=-2)


@translates("linalg.cross")
def cross(a, b, dim=-1):
    return linalg.cross(*unstretched(a, b), *axes_at(a, dim))


@translates("cross")
def legacy_cross(a, b, dim=None):
    return cross(a, b, extents_of(a).index(3) if dim is None else dim)
