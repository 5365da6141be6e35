"""``associative_scan`` against a NumPy loop."""

import jax
import numpy as np
import pytest

import named_axis as na
from tests.helpers import close, rand, t


def product(a, b):
    """Of matrices, so it does not commute. Its result is stored in another order."""
    return b.rename("i", "k").contract(a.rename("j", "k"), "k")


def running_products(matrices):
    products = list(matrices[:1])
    for matrix in matrices[1:]:
        products.append(products[-1] @ matrix)
    return np.reshape(products, matrices.shape)


@pytest.mark.parametrize(("extent", "reverse"), [(0, False), (1, False), (5, False), (3, True)])
def test_a_pytree_with_the_axis_in_different_places(extent, reverse):
    def combine(a, b):
        assert "t" not in a["matrix"].names
        return {"matrix": product(a["matrix"], b["matrix"]), "count": a["count"] + b["count"]}

    xs = {"matrix": rand(i=3, t=extent, j=3), "count": na.arange("t", extent)}
    ys = jax.jit(na.associative_scan(combine, "t", reverse))(xs)
    order = slice(None, None, -1 if reverse else 1)
    assert jax.tree.structure(ys) == jax.tree.structure(xs)
    expected = running_products(xs["matrix"].to_numpy("t", "i", "j")[order])[order]
    close(ys["matrix"], expected, "t i j", atol=1e-5)
    close(ys["count"], np.arange(extent)[order].cumsum()[order])


def test_an_axis_that_is_stored_last():
    x = rand(i=3, j=3, t=3)
    y = jax.jit(na.associative_scan(product, "t"))(x)
    assert y.names == x.names
    close(y, running_products(x.to_numpy("t", "i", "j")), "t i j", atol=1e-5)


def test_under_vmap_and_in_both_modes():
    def total(x):
        return na.vmap(na.associative_scan(na.mul, "t"), "batch")(x).sum()

    x = t([[2.0, 3.0, 0.0]], "batch t")  # The total is a + ab + abc.
    gradient, hessian = jax.jit(lambda x: (na.grad(total)(x), jax.hessian(total)(x)))(x)
    close(gradient, [[4, 2, 6]])
    assert jax.tree.leaves(hessian)[0].squeeze().tolist() == [[0, 1, 3], [1, 0, 2], [3, 2, 0]]


X = na.ones({"t": 2, "a": 2})


@pytest.mark.parametrize(
    ("f", "xs", "error", "message"),
    [
        (na.add, X.rename("t", "time"), na.AxisError, "found no axis 't'"),
        (na.add, (X, na.ones({"a": 2})), na.AxisError, "found no axis 't'"),
        (na.add, (X, na.ones({"t": 3})), na.AxisError, "one extent for 't'"),
        (na.add, (X, 1.0), TypeError, "needs a Tensor"),
        (na.add, (), na.AxisError, "found no Tensor"),
        (lambda a, b: (a + b).sum("a"), X, na.AxisError, "result of f must match"),
        (lambda a, b: (a, b), X, TypeError, "structures"),
        (lambda a, b: a > b, X, TypeError, "dtypes are float32 and bool"),
    ],
)
def test_misuse(f, xs, error, message):
    with pytest.raises(error, match=f"associative_scan.*{message}"):
        na.associative_scan(f, "t")(xs)
