"""A user's annotated program, for ``mypy --strict`` against the wheel. See check.py.

Strict mode reports an ignore that is not needed, so each one below is a mistake that is caught.
"""

from typing import Any, assert_type

import jax
import jax.numpy as jnp
from flax import nnx

import named_axis as na
from named_axis import Tensor, losses, nn, testing
from named_axis.typing import Axes, Operand, ShapeLike

Weights = dict[str, Tensor]


def loss(weight: Tensor, x: Tensor, *, scale: float = 1.0) -> Tensor:
    return (x * weight).sum() * scale


def loss_and_count(weights: Weights, x: Tensor) -> tuple[Tensor, int]:
    return loss(weights["w"], x), x.size


def add_up(total: Tensor, x: Tensor) -> tuple[Tensor, Weights]:
    return total + x, {"before": total}


def count(total: Tensor, _: None) -> tuple[Tensor, None]:
    return total + 1, None


def tensors(shape: ShapeLike, axes: Axes, shift: Operand) -> None:
    x = na.normal(shape, key=jax.random.key(0))
    assert_type(x, Tensor)
    assert_type(na.uniform(shape, 42), Tensor)
    assert_type(na.uniform(shape, jax.random.key(0)), Tensor)
    assert_type(x.relu().mean(axes) + shift, Tensor)
    assert_type(2 ** (1 - x) @ x, Tensor)
    assert_type(x[{"i": 0}], Tensor)
    assert_type(x.at[{"i": 0}].set(1.0), Tensor)
    assert_type(x.shape["i"], int)
    assert_type(x.to_array("i"), jax.Array)


def namespaces(x: Tensor, labels: Tensor, axes: na.typing.Axes) -> None:
    assert_type(na.__version__, str)
    assert_type(na.losses.cross_entropy(x, labels, "i"), Tensor)
    assert_type(losses.cross_entropy(x, labels, "i"), Tensor)
    assert_type(na.semirings.LOG, na.Semiring)
    layer = na.nn.Linear({"i": 2}, {"o": 3}, rngs=nnx.Rngs(0))
    assert_type(layer, nn.Linear)
    assert_type(layer(x), Tensor)
    na.testing.assert_axes(x, axes)
    testing.assert_axes(x, {"i": None})


def derivatives(x: Tensor, has_aux: bool) -> None:
    weights = {"w": x}
    assert_type(na.grad(loss)(x, x, scale=2.0), Tensor)
    assert_type(na.grad(loss, argnums=(0, 1))(x, x), Any)
    assert_type(na.grad(loss_and_count, has_aux=True)(weights, x), tuple[Weights, Any])
    assert_type(na.value_and_grad(loss)(x, x=x), tuple[Tensor, Tensor])
    assert_type(na.value_and_grad(loss, 1)(x, x), tuple[Tensor, Any])
    both = na.value_and_grad(loss_and_count, has_aux=True)
    assert_type(both(weights, x), tuple[tuple[Tensor, int], Weights])
    na.grad(loss, has_aux=has_aux)(x, x)
    na.jacobian(loss)(x, x, scale=2.0)
    na.hessian(loss, rename={"i": "j"})(x, x)

    output, pullback = na.vjp(loss, x, x)
    assert_type(output, Tensor)
    assert_type(pullback(1.0), tuple[Tensor, Tensor])
    assert_type(na.vjp(loss_and_count, weights, x, has_aux=True)[2], int)
    assert_type(na.jvp(loss, (x, x), (x, x)), tuple[Tensor, Tensor])
    na.jvp(loss, [x, x], [x, x])
    point = (weights, x)
    assert_type(na.jvp(loss_and_count, point, point, has_aux=True), tuple[Tensor, Tensor, int])


def control_flow(x: Tensor) -> None:
    assert_type(na.vmap(loss, "i")(x, x, scale=2.0), Tensor)
    assert_type(na.scan(add_up, "i")(x.sum(), x), tuple[Tensor, Weights])
    assert_type(na.scan(count, "t", length=3)(x), tuple[Tensor, None])
    assert_type(na.cond(x.sum() > 0, loss, loss, x, x), Tensor)
    assert_type(na.while_loop(lambda y: y.sum() < 9, lambda y: y.abs() + 1, x), Tensor)
    assert_type(na.lift(jnp.cumsum, ["i"], "i")(x, axis=0), Tensor)
    assert_type(na.lift(jnp.dot, ["i", "i"], ())(x, x), Tensor)
    assert_type(na.lift(jnp.frexp, [()], [(), ()])(x), tuple[Tensor, ...])


def lambdas(x: Tensor) -> None:
    """Nothing is known of their parameters, so nothing may be refused."""
    na.grad(lambda y: y.sum())(x).relu()
    na.grad(lambda tree, y: (tree["w"] * y).sum())({"w": x}, x)["w"].relu()
    na.grad(lambda y: (y.sum(), y), has_aux=True)(x)[0].relu()
    na.grad(lambda y: loss(y, x))(x).relu()
    na.value_and_grad(lambda y: y * 2.0)(x.sum())[0].relu()
    na.vmap(lambda y: y + 1, "i")(x).relu()
    na.scan(lambda total, y: (total, y * 2), "i")(x, x)[1].relu()
    na.value_and_grad(lambda y: y.sum())(x)[1].relu()
    na.jacobian(lambda y: y.sum())(x).relu()
    na.vmap(lambda y, z: y + z, "i")(x, 1).relu()
    na.scan(lambda total, y: (total + y, y), "i")(x.sum(), x)[1].relu()
    na.scan(lambda total, _: (total + 1, None), "t", 3)(x)[0].relu()
    na.cond(True, lambda y: y.sum(), lambda y: 0.0, x).relu()
    na.cond(True, lambda: x, lambda: -x).relu()
    na.vjp(lambda y: y.sum(), x)[0].relu()
    na.jvp(lambda y: y.sum(), (x,), (x,))[1].relu()
    na.jvp(lambda y: y.sum(), [x], [x])[1].relu()


def mistakes(x: Tensor) -> None:
    x.sofmax("i")  # type: ignore[attr-defined]
    x.softmax(0)  # type: ignore[arg-type]
    x + "one"  # type: ignore[arg-type]
    na.sofmax(x, "i")  # type: ignore[attr-defined]
    na.zeros((2, 3))  # type: ignore[arg-type]
    na.normal({"i": 2}, key=0)  # type: ignore[arg-type]
    na.losses.cross_entrpy(x, x, "i")  # type: ignore[attr-defined]
    na.nn.Linaer  # type: ignore[attr-defined]  # noqa: B018
    na.testing.assert_close(x, x, rtol="tight")  # type: ignore[arg-type]
    na.grad(loss)(x)  # type: ignore[call-arg]
    na.grad(loss)(x, x).sofmax("i")  # type: ignore[attr-defined]
    na.value_and_grad(loss)(x, x, scael=2.0)  # type: ignore[call-arg]
    na.jacobian(loss)(x, "x")  # type: ignore[arg-type]
    na.hessian(loss)(x)  # type: ignore[call-arg]
    na.vjp(loss, x)  # type: ignore[arg-type]
    na.jvp(loss, (x,), (x,))  # type: ignore[arg-type]
    na.vmap(loss, "i")(x, x, scale="2")  # type: ignore[arg-type]
    na.scan(add_up, "i")(x, "xs")  # type: ignore[arg-type]
    na.cond(True, loss, loss, x)  # type: ignore[arg-type]
    na.lift(jnp.cumsum, ["i"], "i")([1, 2])  # type: ignore[arg-type]


if __name__ == "__main__":  # What the checker accepts also runs.
    vector = Tensor([1.0, 2.0], "i")
    tensors({"i": 2}, "i", 1.0)
    namespaces(vector, Tensor(0), "i")
    derivatives(vector, has_aux=False)
    control_flow(vector)
    lambdas(vector)
