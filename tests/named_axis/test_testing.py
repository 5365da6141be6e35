import jax
import jax.numpy as jnp
import pytest

import named_axis as na
from named_axis import testing
from tests.helpers import rand, t

X = rand(a=3, b=3)


def test_assert_close_ignores_order_and_nothing_else():
    testing.assert_close({"x": X, "n": 1}, {"x": X.transpose(), "n": 1})
    testing.assert_close(X, X.astype(jnp.bfloat16))
    testing.assert_close(X, X + 1e-3, atol=2e-3)
    for other in (X + 1e-3, X.rename({"a": "b", "b": "a"}), X.rename("a", "c"), X.array, [X]):
        with pytest.raises(AssertionError):
            testing.assert_close(X, other)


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
