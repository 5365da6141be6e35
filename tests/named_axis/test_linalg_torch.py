"""Linear algebra against PyTorch: complex input, triangles, tolerances, ties and second order."""

import math
from functools import partial

import jax
import numpy as np
import pytest
import torch

from named_axis import linalg
from tests.parity import Case, check, check_second_order, complex_normal, constant, given, normal

AXES = "row", "col"
MATRIX = "row col"
TRANSPOSE = {"row": "col", "col": "row"}
SQUARE = complex_normal(MATRIX)
WIDE = complex_normal("row col=4")
SIDES = complex_normal("row side", 1)

# Positive definite by either triangle, which disagree.
DOMINANT = given(SQUARE.values + 6 * np.eye(3), MATRIX)
UPPER = given(np.triu(DOMINANT.values), MATRIX)

GRADED = given(np.diag([1, 1e-2, 3e-6, 1e-8]), MATRIX)
"""The third singular value lies between PyTorch's default cutoff and JAX's."""

ORDERS = "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf


def magnitudes(factors):
    """What is left of factors without their phases."""
    return [abs(x) for x in factors]


def svd_product(a):
    u, _, vh = linalg.svd(a, AXES, "new")
    return u.contract(vh, "new")


def torch_svd_product(a):
    u, _, vh = torch.linalg.svd(a, full_matrices=False)
    return u @ vh


def eig_square(a):
    values, vectors = linalg.eig(a, AXES, "new")
    return (values * vectors).contract(vectors.conj().rename("row", "col"), "new")


def torch_eig_square(a):
    values, vectors = torch.linalg.eig(a)
    return values * vectors @ vectors.mH


complex_case = partial(Case, dtype="float64")

CASES = [
    complex_case(
        "solvers",
        lambda a, b: (
            linalg.solve(a, b, AXES),
            linalg.solve_triangular(a, b, AXES, upper=False, unitriangular=True),
            linalg.inv(a, AXES),
        ),
        lambda a, b: (
            torch.linalg.solve(a, b),
            torch.linalg.solve_triangular(a, b, upper=False, unitriangular=True),
            torch.linalg.inv(a),
        ),
        [SQUARE, SIDES],
        "col side | col side | col row",
    ),
    complex_case(
        "upper cholesky_solve",
        partial(linalg.cholesky_solve, axes=AXES, upper=True),
        lambda factor, b: torch.cholesky_solve(b, factor, upper=True),
        [UPPER, SIDES],
        "col side",
    ),
    complex_case(
        "wide lstsq",
        partial(linalg.lstsq, axes=AXES),
        lambda a, b: torch.linalg.lstsq(a, b, driver="gelsd").solution,
        [WIDE, SIDES],
        "col side",
    ),
    complex_case(
        "Hermitian cholesky",
        lambda a: linalg.cholesky(a + a.rename(TRANSPOSE).conj(), AXES, upper=True),
        lambda a: torch.linalg.cholesky(a + a.mH, upper=True),
        [DOMINANT],
    ),
    Case(
        "cholesky of either triangle",
        lambda a: [linalg.cholesky(a, AXES, upper=upper) for upper in (False, True)],
        lambda a: [torch.linalg.cholesky(a, upper=upper) for upper in (False, True)],
        [given(DOMINANT.values.real, MATRIX)],
        "row col | row col",
    ),
    complex_case(
        "eigh of either triangle",
        lambda a: (
            magnitudes(linalg.eigh(a, AXES, "new", upper=True)),
            linalg.eigvalsh(a, AXES, "new"),
        ),
        lambda a: (magnitudes(torch.linalg.eigh(a, "U")), torch.linalg.eigvalsh(a)),
        [SQUARE],
        "new | row new | new",
    ),
    complex_case("eig", eig_square, torch_eig_square, [SQUARE]),
    complex_case("svd", svd_product, torch_svd_product, [WIDE]),
    complex_case(
        "qr and lu",
        lambda a: (linalg.qr(a, AXES, "new"), linalg.lu(a, AXES, "new")[1:]),
        lambda a: (torch.linalg.qr(a), torch.linalg.lu(a)[1:]),
        [WIDE],
        "row new | new col | row new | new col",
    ),
    complex_case(
        "functions",
        lambda a: (
            linalg.det(a, AXES),
            linalg.slogdet(a, AXES),
            linalg.matrix_power(a, AXES, -2),
            linalg.matrix_exp(a, AXES),
        ),
        lambda a: (a.det(), a.slogdet(), a.matrix_power(-2), a.matrix_exp()),
        [complex_normal("row=4 col=4")],
        "| | | row col | row col",
    ),
    complex_case(
        "norms",
        lambda a: [linalg.matrix_norm(a, AXES, ord=order) for order in ORDERS],
        lambda a: [torch.linalg.matrix_norm(a, order) for order in ORDERS],
        [WIDE],
        "|" * (len(ORDERS) - 1),
    ),
    Case(
        "ties and zeros in norms",
        lambda a: [linalg.matrix_norm(a, AXES, ord=order) for order in ("fro", 1, -math.inf)],
        lambda a: [torch.linalg.matrix_norm(a, order) for order in ("fro", 1, -math.inf)],
        [given([[[1.0, -2.0], [2.0, 1.0]], [[0.0, 0.0], [0.0, 0.0]]], "n row col")],
        "n | n | n",
    ),
    Case(
        "spectral norms of zero",
        lambda a: [linalg.matrix_norm(a, AXES, ord=order) for order in (2, -2)],
        lambda a: [torch.linalg.matrix_norm(a, order) for order in (2, -2)],
        [given(np.zeros((2, 2)), MATRIX)],
        "|",
    ),
    Case(
        "repeated and zero singular values",
        lambda a: (linalg.pinv(a, AXES), linalg.eigvalsh(a, AXES, "new").square().sum()),
        lambda a: (torch.linalg.pinv(a), torch.linalg.eigvalsh(a).square().sum()),
        [given(np.diag([2.0, 2.0, 0.0]), MATRIX)],
        "col row |",
    ),
    Case(
        "default tolerances",
        lambda a, atol: (
            linalg.pinv(a, AXES),
            linalg.lstsq(a, a.sum("col"), AXES),
            linalg.matrix_rank(a, AXES),
            linalg.matrix_rank(a, AXES, atol=atol),
            linalg.matrix_rank(a, AXES, atol=atol, rtol=0.1),
        ),
        lambda a, atol: (
            torch.linalg.pinv(a),
            # The default driver can give another rank from one call to the next.
            torch.linalg.lstsq(a, a.sum(1), driver="gelsd").solution,
            torch.linalg.matrix_rank(a),
            torch.linalg.matrix_rank(a, atol=atol.item()),
            torch.linalg.matrix_rank(a, atol=atol.item(), rtol=0.1),
        ),
        [GRADED, constant(given(1e-9, ""))],
        "col row | col | | |",
        gradient=False,
    ),
    Case(
        "singular slogdet",
        partial(linalg.slogdet, axes=AXES),
        torch.linalg.slogdet,
        [given(np.ones((3, 3)), MATRIX)],
        "|",
        gradient=False,
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_values_and_gradients(case):
    check(case, jax.jit)


@pytest.mark.parametrize(("name", "shape"), [("det", "row=4 col=4"), ("pinv", "row col=2")])
def test_our_own_rules_have_second_derivatives(name, shape):
    ours = partial(getattr(linalg, name), axes=AXES)
    check_second_order(Case(name, ours, getattr(torch.linalg, name), [normal(shape)]))
