"""The forms of running sums, products and extremes, and of selection along a long axis."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis.kernels import tuning
from named_axis.kernels.cpu import scans, sorting, unscaled
from tests.forms.cases import Case, assert_agrees_with_the_plain_kernel, awkward
from tests.helpers import INF, NAN

ROWS = [dict(n=2, t=19, c=2)]


def both_positions(x):
    return x.argmax("t"), x.argmin("t", skip_nonfinite=False)


CASES = [
    Case(scans.sum_in_blocks, lambda x: x.cumsum("t"), [dict(n=2, t=139)]),
    Case(scans.best_in_blocks, lambda x: x.cummin("t"), ROWS, prepare=awkward),
    Case(scans.fill_in_blocks, lambda x: x.cummax("t"), ROWS, prepare=awkward),
    Case(scans.product_in_blocks, lambda x: x.cumprod("t"), ROWS),
    Case(sorting.best_of_runs, both_positions, [dict(n=3, t=29, c=2)], block=3, prepare=awkward),
    Case(sorting.rank_by_bisection, lambda x: x.median("t"), ROWS, block=3, prepare=awkward),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_form_agrees_with_the_plain_kernel(case):
    assert_agrees_with_the_plain_kernel(case)


@pytest.mark.parametrize("running", [True, False])
def test_products_and_their_gradients_are_right_at_zeros_and_out_of_range(running):
    @jax.jit
    @jax.value_and_grad
    def last(x):
        x = na.Tensor(x, "t")
        with tuning.force(scans.product_in_blocks, unscaled.unscaled_product_first):
            return x.cumprod("t").array[-1] if running else x.prod("t").array

    for start in (
        [2, -3, 0.5],
        [0.5, 0, -0.25],
        [0.5, 0, 0],
        [3, 0, 2],
        [1e30, 1e30, 1e-30],
        [1e-30, 1e-30, 1e30],
        [1e-30, 1e-30, 0.5],
        [0, 1e30, 1e30],
    ):
        x = np.array([*start, 1, -1, 1, 0.5, 1, 1])
        with np.errstate(over="ignore"):
            slopes = np.float32([np.delete(x, i).prod() for i in range(len(x))])
        value, gradient = last(np.float32(x))
        np.testing.assert_allclose(value, np.float32(x.prod()), rtol=1e-5)
        np.testing.assert_allclose(gradient, slopes, rtol=1e-5)


def test_an_infinite_cotangent_reaches_only_its_own_running_maximum():
    with tuning.force(scans.fill_in_blocks):
        _, pullback = jax.vjp(lambda x: na.Tensor(x, "t").cummax("t")[0].array, jnp.arange(3.0))
        (gradient,) = pullback(jnp.array([1, INF, NAN]))
    np.testing.assert_array_equal(gradient, [1, INF, NAN])


def test_the_hessian_of_a_product_is_right_at_a_zero():
    x = np.float32([0.5, 0, -2])
    with tuning.force(unscaled.unscaled_product_first):
        hessian = jax.jit(jax.hessian(lambda x: na.Tensor(x, "t").prod().array))(x)
    np.testing.assert_array_equal(hessian, [[0, -2, 0], [-2, 0, 0.5], [0, 0.5, 0]])


def test_a_long_axis_is_summed_through_several_levels_of_blocks():
    x = np.random.default_rng(0).integers(-9, 9, 150_001, np.int32)
    np.testing.assert_array_equal(na.Tensor(x, "t").cumsum("t").array, x.cumsum())
