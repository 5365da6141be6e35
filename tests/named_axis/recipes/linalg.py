"""Linear algebra, on matrices that are well conditioned however their entries are drawn."""

import numpy as np

from named_axis import linalg
from tests.calls import Input, Recipe, real


def dominant(rng, shape):
    """A rising diagonal with noise all over, so that eigenvalues are real, positive and apart."""
    rows, columns = shape[-2:]
    diagonal = np.eye(rows, columns) * np.arange(1, columns + 1)
    return (diagonal + real(rng, shape) / 16).astype(np.float32)


def pivoted(rng, shape):
    """The same with its rows rotated, so that elimination has to swap them."""
    return np.roll(dominant(rng, shape), 1, axis=-2)


def of_low_rank(rng, shape):
    return pivoted(rng, shape) * rng.integers(0, 2, (*shape[:-2], 1, shape[-1])).astype(np.float32)


def triangular(rng, shape):
    return np.tril(dominant(rng, shape))


class Invariant(Recipe):
    """A call whose results may come in any sign or order, followed by what removes that freedom."""

    def __init__(self, op, invariant, /, *args):
        super().__init__(op, *args)
        self.invariant = invariant

    def __call__(self, *operands):
        return self.invariant(super().__call__(*operands))


def squares(factors):
    return [x.square() for x in factors]


def weighted_squares(pairs):
    values, vectors = pairs
    return (values.abs() * (vectors * vectors.conj()).real).sum("new")


def torch_weighted_squares(torch, a):
    values, vectors = torch.linalg.eig(a)
    return (values.abs()[:, None] * (vectors * vectors.conj()).real).sum(-1)


def torch_lu(torch, a):
    permutation, lower, upper = torch.linalg.lu(a)
    return permutation.argmax(-2), lower, upper


AXES = "row", "col"
DOMINANT = Input("batch row col", dominant)
PIVOTED = Input("batch row col", pivoted)
TALL = Input("batch row col=3", pivoted)
SIDES = Input("batch row side")
SOLUTION = "batch col side"
INVERSE = "batch col row"

NOT_ON_TPU = linalg.eig, linalg.eigvals
"""JAX has no general eigensolver there."""

RECIPES = [
    Recipe(linalg.solve, PIVOTED, SIDES, AXES).like(
        lambda torch, a, b: torch.linalg.solve(a, b), SOLUTION
    ),
    Recipe(linalg.solve_triangular, DOMINANT, SIDES, AXES, upper=True).like(
        lambda torch, a, b: torch.linalg.solve_triangular(a, b, upper=True), SOLUTION
    ),
    Recipe(linalg.cholesky_solve, Input("batch row col", triangular), SIDES, AXES).like(
        lambda torch, factor, b: torch.cholesky_solve(b, factor), SOLUTION
    ),
    Recipe(linalg.lstsq, TALL, SIDES, AXES).like(
        lambda torch, a, b: torch.linalg.lstsq(a, b, driver="gelsd").solution, SOLUTION
    ),
    Recipe(linalg.inv, PIVOTED, AXES).like(lambda torch, a: torch.linalg.inv(a), INVERSE),
    Recipe(linalg.pinv, TALL, AXES).like(lambda torch, a: torch.linalg.pinv(a), INVERSE),
    Recipe(linalg.matrix_rank, Input("batch row col", of_low_rank), AXES).like(
        lambda torch, a: torch.linalg.matrix_rank(a), "batch"
    ),
    Recipe(linalg.cholesky, DOMINANT, AXES).like(lambda torch, a: torch.linalg.cholesky(a)),
    Invariant(linalg.eigh, squares, DOMINANT, AXES, "new").like(
        lambda torch, a: squares(torch.linalg.eigh(a)), "batch new | batch row new"
    ),
    Recipe(linalg.eigvalsh, DOMINANT, AXES, "new").like(
        lambda torch, a: torch.linalg.eigvalsh(a), "batch new"
    ),
    Invariant(linalg.eig, weighted_squares, DOMINANT, AXES, "new").like(
        torch_weighted_squares, "batch row"
    ),
    Invariant(linalg.eigvals, lambda x: x.abs().norm("new"), DOMINANT, AXES, "new").like(
        lambda torch, a: torch.linalg.eigvals(a).norm(dim=-1), "batch"
    ),
    Invariant(linalg.svd, squares, PIVOTED, AXES, "new").like(
        lambda torch, a: squares(torch.linalg.svd(a)), "batch row new | batch new | batch new col"
    ),
    Recipe(linalg.svdvals, TALL, AXES, "new").like(
        lambda torch, a: torch.linalg.svdvals(a), "batch new"
    ),
    Invariant(linalg.qr, squares, TALL, AXES, "new").like(
        lambda torch, a: squares(torch.linalg.qr(a)), "batch row new | batch new col"
    ),
    Recipe(linalg.lu, PIVOTED, AXES, "new").like(
        torch_lu, "batch row | batch row new | batch new col"
    ),
    Recipe(linalg.det, PIVOTED, AXES).like(lambda torch, a: torch.linalg.det(a), "batch"),
    Recipe(linalg.slogdet, PIVOTED, AXES).like(
        lambda torch, a: torch.linalg.slogdet(a), "batch | batch"
    ),
    Recipe(linalg.matrix_norm, Input("batch row col"), AXES, ord=1).like(
        lambda torch, a: torch.linalg.matrix_norm(a, 1), "batch"
    ),
    Recipe(linalg.matrix_power, Input("batch row col"), AXES, 3).like(
        lambda torch, a: torch.linalg.matrix_power(a, 3)
    ),
    Recipe(linalg.matrix_exp, PIVOTED, AXES).like(lambda torch, a: torch.linalg.matrix_exp(a)),
    Recipe(linalg.cross, Input("batch a=3"), Input("a=3"), "a").like(
        lambda torch, a, b: torch.linalg.cross(a, b[None])
    ),
]
