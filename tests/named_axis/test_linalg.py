"""The names, the errors and the programs of linear algebra."""

from functools import partial

import jax
import numpy as np
import pytest

import named_axis as na
from named_axis import linalg
from named_axis.testing import assert_close
from tests.helpers import INF, NAN, close, rand, t

AXES = "row", "col"
A = rand(row=3, col=3)
B = rand(1, row=3)


def test_each_kind_of_other_axis():
    a, b = rand(row=3, model=3, col=3, both=3), rand(1, side=3, both=3, row=3, draw=3)
    x = linalg.solve(a, b, AXES)
    assert x.names == ("model", "side", "both", "col", "draw")
    assert_close(
        a.contract(x, "col"), b.broadcast_to({"model": 3, **b.shape}), rtol=1e-4, atol=1e-4
    )


def test_more_right_hand_sides_share_a_factorisation():
    b = na.zeros({"side": 50, "row": 3, "draw": 20})
    traced = jax.jit(partial(linalg.solve, axes=AXES)).trace(A, b)
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    (call,) = [line for line in text.splitlines() if "getrf" in line]
    assert "(tensor<3x3xf32>)" in call


def test_the_array_of_an_inverse_is_the_inverse_of_the_array():
    for a in (A, A.permute("col", "row")):
        close(linalg.inv(a, AXES), np.linalg.inv(a.to_numpy()), rtol=1e-4)


def test_a_factor_may_reuse_a_name_that_it_does_not_keep():
    assert linalg.eigh(A, AXES, "col")[1].names == AXES


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.solve(A, B.rename("row", "col"), AXES), "solve the transposed system"),
        (lambda: linalg.lstsq(A, A, AXES), "not its column axis"),
        (lambda: linalg.solve(A, rand(i=3), AXES), "no axis 'row'"),
        (lambda: linalg.solve(A, rand(row=2), AXES), "same extent"),
        (lambda: linalg.det(A, "row"), r"two axes .* as \(row, col\)"),
        (lambda: linalg.det(A, ("row", "row")), "twice"),
        (lambda: linalg.inv(rand(row=2, col=3), AXES), "square"),
        (lambda: linalg.svd(A, AXES, "col"), "'col' twice"),
        (lambda: linalg.eigvalsh(rand(n=2, row=3, col=3), AXES, "n"), "'n' twice"),
        (lambda: linalg.pinv(A, AXES, rtol=B), "rtol of shape"),
        (lambda: linalg.cross(rand(i=2), rand(i=2), "i"), "extent 3"),
    ],
)
def test_a_misplaced_axis(call, message):
    with pytest.raises(na.AxisError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.matrix_norm(A, AXES, ord=3), ValueError, "ord to be one of"),
        (lambda: linalg.matrix_power(A, AXES, 0.5), TypeError, "n to be an int"),
        (lambda: linalg.matrix_rank(A, AXES, atol=-1), ValueError, "atol to be finite"),
        (lambda: linalg.eigh(A, AXES, "new", upper="L"), TypeError, "upper to be a bool"),
    ],
)
def test_a_bad_option(call, error, message):
    with pytest.raises(error, match=message):
        call()


GOOD_THEN_SINGULAR = t([[[2.0, 0.0], [0.0, 1.0]], [[1.0, 0.0], [0.0, 0.0]]], "n row col")
CONSISTENT = t([1.0, 0.0], "row")
FALLIBLE = {
    "solve": lambda a: linalg.solve(a, CONSISTENT, AXES),
    "solve_triangular": lambda a: linalg.solve_triangular(a, CONSISTENT, AXES, upper=True),
    "cholesky_solve": lambda a: linalg.cholesky_solve(a, CONSISTENT, AXES),
    "inv": lambda a: linalg.inv(a, AXES),
    "matrix_power": lambda a: linalg.matrix_power(a, AXES, -2),
    "cholesky": lambda a: linalg.cholesky(a, AXES).select("col", 0),
}


@pytest.mark.parametrize("name", FALLIBLE)
def test_a_singular_matrix_raises_or_gives_nan(name):
    f = FALLIBLE[name]
    message = f"{name} got a matrix at {{'n': 1}} that is (singular|not positive definite)"
    with pytest.raises(np.linalg.LinAlgError, match=message):
        f(GOOD_THEN_SINGULAR)

    def with_gradient(a):
        return f(a), na.grad(lambda a: f(a).sum())(a)

    result, gradient = jax.jit(with_gradient)(GOOD_THEN_SINGULAR)
    assert np.isfinite(result[{"n": 0}].to_numpy()).all()
    assert np.isfinite(gradient[{"n": 0}].to_numpy()).all()
    assert np.isnan(result[{"n": 1}].to_numpy()).all()
    assert np.isnan(gradient[{"n": 1}].to_numpy()).any()


def test_a_nan_is_no_reason_to_raise():
    a = t([[[NAN, 0.0], [0.0, 1.0]]] * 2, "n row col")
    for name in ("solve", "cholesky"):
        assert np.isnan(FALLIBLE[name](a).to_numpy()).any()


def test_a_matrix_that_is_not_finite_spoils_only_its_own_factors():
    values = np.stack([np.eye(4) + 1] * 3)
    values[1:, 0, 0] = INF, NAN
    a = t(values, "n row col", float)

    def factors(a):
        ops = linalg.svd, linalg.svdvals, linalg.eigh, linalg.eig, linalg.eigvals, linalg.qr
        return [op(a, AXES, "new") for op in ops], linalg.pinv(a, AXES)

    for x in jax.tree.leaves(jax.jit(factors)(a)):
        assert np.isfinite(x[0]).all()
        assert np.isnan(x[1:]).all()
    rank = partial(linalg.matrix_rank, axes=AXES)
    assert jax.jit(rank)(a).to_list() == [4, -(2**31), -(2**31)]
    with pytest.raises(np.linalg.LinAlgError, match="not finite"):
        rank(a)


def test_the_gradient_of_det_is_the_cofactors_at_any_rank():
    full = np.float32([[1, 2, 0, 1], [2, 1, 1, 3], [0, 1, 4, 2], [1, 3, 1, 7]])
    values = np.stack(
        [
            full,
            full * [0, 1, 1, 1],
            full[[0, 1, 1, 3]],
            full * [0, 1, 0, 1],
            np.eye(4, k=1),
            0 * full,
        ]
    )
    cofactors = np.zeros(values.shape)
    for n, i, j in np.ndindex(values.shape):
        minor = np.delete(np.delete(values[n], i, 0), j, 1)
        cofactors[n, i, j] = (-1) ** (i + j) * np.linalg.det(minor)
    gradient = jax.jit(na.grad(lambda a: linalg.det(a, AXES).sum()))
    close(gradient(t(values, "n row col", float)), cofactors, atol=1e-4)


def test_matrix_exp_keeps_its_digits_at_every_scale():
    rates = np.float32([0, 1e-3, 3.8, 7.7, 15, 80, -1e6, -1e9])
    expected = np.where(rates < -6.5e7, NAN, np.exp(rates))
    result = linalg.matrix_exp(t(rates[:, None, None], "n row col"), AXES)
    close(result, expected[:, None, None], rtol=5e-5)


def test_a_network_saves_and_loads_with_its_gradient_and_a_free_batch(tmp_path):
    def model(a):
        positive = a.contract(a.rename("row", "other"), "col").rename("other", "col")
        x = linalg.cholesky_solve(linalg.cholesky(positive, AXES), B, AXES)
        spectra = linalg.svdvals(a, AXES, "col") + linalg.eigvalsh(a, AXES, "col")
        return x + linalg.solve(a, B, AXES) + spectra + linalg.eigvals(a, AXES, "col").abs()

    na.record(model, rand(n=2, row=3, col=3), dynamic="n").save(tmp_path / "network")
    loaded = na.Network.load(tmp_path / "network")
    a = rand(1, n=5, row=3, col=3) + 4 * na.eye(A.shape)

    def with_gradient(f):
        return jax.jit(na.value_and_grad(lambda a: f(a).square().sum()))(a)

    found = with_gradient(lambda a: loaded.run(a).output)
    assert_close(found, with_gradient(model), rtol=1e-4, atol=1e-4)
