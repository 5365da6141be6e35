import jax
import jax.numpy as jnp
import pytest

import named_axis as na
from named_axis import nn, testing
from tests.helpers import INF, NAN, rand, t

X = rand(a=3, b=3)


def test_assert_close_ignores_order_and_nothing_else():
    testing.assert_close({"x": X, "n": 1}, {"x": X.transpose(), "n": 1})
    testing.assert_close(X, X.astype(jnp.bfloat16))
    testing.assert_close(X, X + 1e-3, atol=2e-3)
    for other in (X + 1e-3, X.rename({"a": "b", "b": "a"}), X.rename("a", "c"), X.array, [X]):
        with pytest.raises(AssertionError):
            testing.assert_close(X, other)


def test_assert_close_gives_positions_by_name():
    a = t([[0, 1, 2], [3, 4, 5.0]], "batch embed")
    b = t([[0, 3], [1.5, 4], [2, 9.0]], "embed batch")
    with pytest.raises(AssertionError) as failure:
        testing.assert_close({"w": a}, {"w": b})
    assert str(failure.value).splitlines() == [
        "At ['w'] (batch=2, embed=3): 2 of 6 values differ, with rtol=1.3e-06 and atol=1e-05.",
        "  first at batch=0, embed=1: 1.0 against 1.5, off by 0.5",
        "  worst at batch=1, embed=2: 5.0 against 9.0, off by 4",
    ]


@pytest.mark.parametrize(
    ("a", "b", "report"),
    [
        (t([NAN, 9, NAN]), t([NAN, 0, 1.0]), "worst at i=2: nan against 1.0"),
        (t([INF, INF]), t([INF, -INF]), "first at i=1: inf against -inf"),
        (t([1], dtype=jnp.uint8), t([3], dtype=jnp.uint8), "i=0: 1 against 3, off by 2$"),
        (t([True, True]), t([True, False]), "i=1: True against False"),
        (t([3j]), t([4.0]), "off by 5"),
        (na.Tensor(1.0), 2.0, "first: 1.0 against 2.0"),
        (nn.Param(t([0, 1.0])), nn.Param(t([0, 2.0])), "first at i=1"),
        ([jnp.ones(2)], [jnp.zeros(2)], r"At \[0\]"),
    ],
)
def test_assert_close_reports_any_kind_of_value(a, b, report):
    with pytest.raises(AssertionError, match=report):
        testing.assert_close(a, b)


def test_assert_axes():
    for shape in ({"b": 3, "a": None}, ("b", "a"), X.shape, [na.Axis("a").of(3), "b"]):
        testing.assert_axes(X, shape)
    for shape in ({"a": 3, "b": 2}, "a", ("a", "b", "c")):
        with pytest.raises(AssertionError, match=r"found \(a=3, b=3\)"):
            testing.assert_axes(X, shape)


def test_check_grads_catches_a_wrong_gradient():
    testing.check_grads(lambda x: x.sin().sum("a"), [X], order=2, modes=("fwd", "rev"))
    with pytest.raises(AssertionError):
        testing.check_grads(lambda x: x * jax.lax.stop_gradient(x), [t([1.0, 2.0])])
