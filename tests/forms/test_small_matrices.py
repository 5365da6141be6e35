"""The forms for many small matrices."""

import jax
import numpy as np
import pytest

import named_axis as na
from named_axis.kernels.cpu import small_matrices
from tests.forms.cases import Case, assert_agrees_with_the_plain_kernel

AXES = "i", "j"
MATRICES = dict(n=2, m=3, i=3, j=3)


def solve(a, b):
    return na.linalg.solve(a, b, AXES)


def slogdet(a):
    return na.linalg.slogdet(a, AXES)


CASES = [
    Case(small_matrices.lu_across_matrices, slogdet, [MATRICES], tolerance=1e-4),
    Case(small_matrices.diagonal_by_slices, lambda a: slogdet(a)[0], [MATRICES]),
    Case(small_matrices.solve_across_matrices, solve, [MATRICES, dict(i=3, k=2)], tolerance=1e-3),
    Case(small_matrices.product_across_matrices, solve, [MATRICES, dict(i=3, k=2)], tolerance=1e-4),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_form_agrees_with_the_plain_kernel(case):
    assert_agrees_with_the_plain_kernel(case)


@jax.jit
def solutions_and_determinants(a, b):
    a = na.Tensor(a, ("n", *AXES))
    return solve(a, na.Tensor(b, ("n", "i"))).array, na.linalg.det(a, AXES).array


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_ill_conditioned_huge_and_tiny_matrices_keep_the_accuracy_of_pivoting(scale):
    rng = np.random.default_rng(0)
    u, _, v = np.linalg.svd(rng.normal(size=(300, 3, 3)))
    a = np.float32(scale * (u * [1, 1e-3, 1e-4]) @ v)
    a[:100, 0, 0] *= 1e-6
    b = np.float32(scale * rng.normal(size=(300, 3)))
    x, determinants = map(np.float64, solutions_and_determinants(a, b))
    a = np.float64(a)
    residuals = abs(np.einsum("nij,nj->ni", a, x) - b).max(1)
    assert (residuals < 5e-7 * scale * abs(x).max(1)).all()
    if scale == 1:  # The polynomial in float32 is off by a tenth and more.
        np.testing.assert_allclose(determinants[100:], np.linalg.det(a[100:]), rtol=2e-3)


def test_equal_rows_and_zero_columns_are_singular_and_nan_spreads():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(300, 3, 3)).astype(np.float32)
    a[:100, 2] = a[:100, 0]
    a[100:200, :, 1] = 0
    a[200:209].reshape(9, 9)[np.diag_indices(9)] = np.nan
    x, determinants = solutions_and_determinants(a, np.ones((300, 3), np.float32))
    assert np.isnan(x[:209]).all()
    assert np.isfinite(x[209:]).all()
    np.testing.assert_array_equal(determinants[:209], [0] * 200 + [np.nan] * 9)


@pytest.mark.optimised
def test_a_matrix_that_is_singular_alone_is_singular_among_many():
    a = np.tile(np.eye(3, dtype=np.float32), (300, 1, 1))
    a[7] = np.arange(1, 10).reshape(3, 3)
    with pytest.raises(np.linalg.LinAlgError, match="'n': 7"):
        na.linalg.inv(na.Tensor(a, ("n", *AXES)), AXES)
