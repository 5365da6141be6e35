import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis import AxisError
from tests.helpers import close, rand, t

X = rand(a=3, b=3)
A = X.to_numpy()


def test_grad_with_aux_and_argnums(run):
    def f(x, y):
        return (x * y).sum(), x + 1

    (value, aux), (dx, dy) = run(na.value_and_grad(f, (0, 1), has_aux=True), X, X.transpose() * 2)
    close(value, 2 * (A * A).sum())
    close(aux, A + 1)
    close(dx, 2 * A)
    close(dy, A.T)
    close(run(na.grad(f, 1, has_aux=True), X, X)[0], A)


def test_vjp_and_jvp_realign(run):
    close(run(lambda g: na.vjp(na.sin, X)[1](g)[0], X.transpose()), np.cos(A) * A)
    close(run(lambda v: na.jvp(na.sin, (X,), (v,))[1], X.transpose()), np.cos(A) * A)


def test_jvp_crosses_custom_rules_loops_and_integers(run):
    def f(x, n):
        total, _ = na.scan(lambda c, row: (c * row.clamp(-1, 1), None), "a")(t([1.0] * 3, "b"), x)
        return {"y": total * n, "index": x.argmax("a")}, "aux"

    def tangent(x):
        return na.jvp(lambda *a: f(*a)[0], (x, 2), (na.ones_like(x), 0))[1]["y"]

    clipped = A.clip(-1, 1)
    close(run(tangent, X), 2 * (clipped.prod(0) / clipped * (abs(A) <= 1)).sum(0))


def test_jvp_crosses_a_custom_vjp_that_jax_refuses(run):
    @jax.custom_gradient
    def doubled_gradient(x):
        return x, lambda cotangent: (2 * cotangent,)

    close(run(lambda v: na.jvp(doubled_gradient, (X,), (v,))[1], X), 2 * A)
    with pytest.raises(TypeError, match="custom_vjp"):
        jax.jvp(doubled_gradient, (X,), (X,))


def test_jacobian_and_hessian(run):
    x, w = rand(i=3), rand(1, i=3, o=3)
    close(run(na.jacobian(lambda x: x @ w), x), w.array, "i o")
    nested = na.jacobian(lambda p, s: {"y": p["x"] * s}, (0, 1), {"i": "j"})({"x": x}, 2.0)["y"]
    close(nested[0]["x"], 2 * np.eye(3), "i j")
    close(nested[1], x.array)
    hessian = run(na.hessian(lambda x: (x @ w).square().sum(), rename={"i": "j"}), x)
    assert hessian.names == ("i", "j")
    close(hessian, 2 * w.to_numpy() @ w.to_numpy().T)


def test_vmap_maps_what_has_the_axis(run):
    def f(x, row, *, label):
        assert (x.names, row.names, label) == (("a",), ("a",), "text")
        return {"dot": x @ row, "constant": row}

    result = run(lambda x: na.vmap(f, "b")(x, t([1.0, 0, 2], "a"), label="text"), X)
    close(result["dot"], A[0] + 2 * A[2])
    assert result["constant"].names == ("b", "a")
    close(na.vmap(na.vmap(na.exp, "a"), "b")(X), np.exp(A).T)


def test_scan_realigns_its_carry(run):
    def body(carry, x):
        return (carry + x["step"] * x["fixed"]).transpose(), carry.sum("b")

    xs = {"step": t([1.0, 2.0], "time"), "fixed": t([1.0, 10, 100], "a")}
    carry, ys = run(na.scan(body, "time", reverse=True), X, xs)
    assert (carry.names, ys.names) == (("a", "b"), ("time", "a"))
    close(carry, A + np.array([[3], [30], [300]]))
    close(ys, [A.sum(1) + np.array([6, 60, 600]), A.sum(1)])


def test_scan_by_length(run):
    close(run(na.scan(lambda c, _: (c * 2, c), "n", length=3), na.Tensor(1))[1], [1, 2, 4])


@pytest.mark.parametrize("flag", [True, False])
def test_cond_realigns(run, flag):
    result = run(lambda p: na.cond(p, na.neg, na.transpose, X), na.Tensor(flag))
    assert result.names == ("a", "b")
    close(result, -A if flag else A)


def test_while_loop_realigns(run):
    def loop(x):
        return na.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1].transpose() * 2), (0, x))

    close(run(loop, X)[1], 8 * A)


def test_lift(run):
    solve = na.lift(jnp.linalg.solve, [("row", "col"), ("row",)], ("col",))
    a, b = rand(col=3, n=3, row=3), rand(1, row=3, m=3, n=3)
    expected = np.linalg.solve(a.to_numpy("n", "row", "col"), b.to_numpy("n", "row", "m"))
    close(run(solve, a, b), expected, "n col m", rtol=1e-3)
    qr = na.lift(jnp.linalg.qr, [("row", "col")], [("row", "k"), ("k", "col")])
    q, r = run(lambda a: qr(a, mode="reduced"), a)
    close(q.contract(r, "k"), a.array, "col n row", atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: na.grad(na.sin)(X), "single value"),
        (lambda: na.jacobian(na.sin)(X), "rename="),
        (lambda: na.hessian(na.sum)(X), "twice"),
        (lambda: na.jacobian(na.sum, rename={"c": "d"})(X), "rename 'c'"),
        (lambda: na.jvp(na.sin, (X,), (rand(a=3),)), "must match"),
        (lambda: na.vmap(na.sin, "bb")(X), "Did you mean 'b'"),
        (lambda: na.vmap(na.add, "a")(X, rand(a=2)), "one extent"),
        (lambda: na.vmap(lambda x: X, "a")(X), "already"),
        (lambda: na.scan(lambda c, x: (x, x), "a")(X, X), "carry must match"),
        (lambda: na.scan(lambda c, x: (c, x), "a", length=2)(0, X), "length=2"),
        (lambda: na.cond(X > 0, na.sin, na.cos, X), "single truth value"),
        (lambda: na.cond(True, na.sin, na.sum, X), "branches must match"),
        (lambda: na.lift(jnp.sum, ["a"], "a")(X), "out_axes"),
        (lambda: na.lift(jnp.dot, ["a", "a"], ())(X, rand(a=3, c=3)), "cannot align"),
    ],
)
def test_errors(call, message):
    with pytest.raises(AxisError, match=message):
        call()


def test_checkpoint_works_as_it_is():
    close(na.grad(jax.checkpoint(lambda x: x.sin().sum()))(X), np.cos(A))


def test_a_scalar_stands_for_a_tensor_without_axes(run):
    close(
        run(na.scan(lambda c, row: (c + row.sum(), row + c), "a"), 0.0, X)[1][{"a": 1}],
        A[1] + A[0].sum(),
    )
    close(na.vjp(na.sum, X)[1](1.0)[0], np.ones((3, 3)))
    close(run(lambda p: na.cond(p, na.sum, lambda x: 0.0, X), False), 0)
