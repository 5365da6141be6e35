"""The order that ``permute`` and ``permute_like`` store, which comparing by name cannot see."""

import numpy as np
import pytest
from jax import lax

import named_axis as na
from tests.helpers import rand

X = rand(a=2, b=2, c=2, d=2)


@pytest.mark.parametrize(
    ("arguments", "order"),
    [
        (("c", ...), "cabd"),
        ((..., "b", "a"), "cdba"),
        ((["d", ..., "a"],), "dbca"),
        ((...,), "abcd"),
        (("d", "c", ..., "b", "a"), "dcba"),
    ],
)
def test_an_ellipsis_stands_for_the_other_axes(arguments, order, run):
    y = run(lambda x: x.permute(*arguments), X)
    assert y.names == tuple(order)
    np.testing.assert_array_equal(y.array, np.einsum(f"abcd->{order}", X.array))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((..., "a", ...), "one ..."), (("a", ..., "a"), "twice"), ((..., "e"), "no axis 'e'")],
)
def test_a_bad_order_is_refused(arguments, message):
    with pytest.raises(na.AxisError, match=message):
        X.permute(*arguments)


def test_permute_like_lets_plain_scan_carry_a_state():
    state, weight = rand(cell=3, batch=3), rand(1, cell=3, new=3)

    def step(state, _):
        return (state @ weight).rename("new", "cell").permute_like(state), None

    last, _ = lax.scan(step, state, length=2)
    matrix = weight.to_numpy("new", "cell")
    np.testing.assert_allclose(last.array, matrix @ matrix @ state.to_numpy(), rtol=1e-5)


def test_permute_like_needs_the_same_names():
    with pytest.raises(na.AxisError, match="Did you mean 'batch'"):
        rand(cell=3, btach=3).permute_like(rand(batch=3, cell=3))
