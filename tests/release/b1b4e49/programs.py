"""Programs written against the release. Each checks values that NumPy or arithmetic gives."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import named_axis as na
from named_axis import losses, nn, semirings, testing

X = np.array([[1, 2], [3, -1], [0, 1]], np.float32)
Y = np.array([1, 0, 2], np.float32)


def assert_close(tensor, names, expected):
    np.testing.assert_allclose(tensor.to_numpy(*names), expected, rtol=1e-5, atol=1e-6)


def functional_training():
    x = na.Tensor(X.T, ("embed", "batch"))
    optimizer = optax.sgd(0.1)

    def loss(params):
        return losses.squared_error(x @ params["w"], na.Tensor(Y, "batch"), reduction="mean")

    @jax.jit
    def step(params, state):
        updates, state = optimizer.update(na.grad(loss)(params), state)
        return optax.apply_updates(params, updates), state

    params = {"w": na.zeros({"embed": 2})}
    state = optimizer.init(params)
    expected = np.zeros(2)
    for _ in range(3):
        params, state = step(params, state)
        expected -= 0.1 * 2 * X.T @ (X @ expected - Y) / 3
    assert_close(params["w"], ["embed"], expected)


def flax_layers():
    linear = nn.Linear({"embed": 2}, {"class": 2}, rngs=nnx.Rngs(0))
    linear.weight.tensor = na.Tensor(np.eye(2, dtype=np.float32), ("embed", "class"))
    linear.bias.tensor = na.zeros({"class": 2})
    model = nnx.Sequential(nn.Dropout(0.5), na.relu, linear)
    model.eval()
    optimizer = nnx.Optimizer(model, optax.sgd(1.0), wrt=nnx.Param)
    labels = [0, 1, 1]

    def loss(model):
        logits = model(na.Tensor(X, ("batch", "embed")))
        return losses.cross_entropy(logits, na.Tensor(labels, "batch"), "class").mean().scalar()

    @nnx.jit
    def step(model, optimizer):
        optimizer.update(model, nnx.grad(loss)(model))

    step(model, optimizer)
    hidden = np.maximum(X, 0)
    error = np.exp(hidden) / np.exp(hidden).sum(1, keepdims=True) - np.eye(2)[labels]
    assert_close(linear.weight.tensor, ["class", "embed"], np.eye(2) - error.T @ hidden / 3)
    assert_close(linear.bias.tensor, ["class"], -error.mean(0))


def transforms():
    x = na.Tensor(X, ("batch", "embed"))
    assert_close(na.vmap(lambda row: row @ row, "batch")(x), ["batch"], (X * X).sum(1))
    total, before = na.scan(lambda acc, row: (acc + row, acc), "batch")(na.zeros({"embed": 2}), x)
    assert_close(total, ["embed"], X.sum(0))
    assert_close(before, ["batch", "embed"], X.cumsum(0) - X)
    assert_close(na.lift(jnp.sort, [("batch",)], ("rank",))(x), ["rank", "embed"], np.sort(X, 0))
    assert na.while_loop(lambda n: n < 5, lambda n: n * 2, na.Tensor(1)).item() == 8
    point = na.Tensor([1.0, 2.0], "i")
    hessian = na.hessian(lambda p: (p * p * p).sum(), rename={"i": "j"})(point)
    testing.assert_close(hessian, na.Tensor([[6.0, 0.0], [0.0, 12.0]], ("j", "i")))
    assert point.contract(point, "i", semirings.MIN_PLUS).item() == 2


def indexing():
    x = na.Tensor([[1, 2, 3], [4, 5, 6]], ("row", "col"))
    assert x[{"row": -1, "col": slice(1, None)}].to_list() == [5, 6]
    assert x[{"col": na.Tensor([2, 0], "row")}].to_list() == [3, 4]
    assert x.at[{"col": 1}].set(0).to_list() == [[1, 0, 3], [4, 0, 6]]
    assert x.at[{"col": [0, 0]}].add(1).to_list() == [[3, 2, 3], [6, 5, 6]]
    assert (10 - x.transpose() + x).to_list() == [[10, 10]] * 3
    with pytest.raises(na.AxisError):
        x + na.ones({"column": 3})


def recording():
    def model(weight, x):
        return (x @ weight).symbol("score").relu().sum("batch")

    weight = na.Tensor([1.0, -1.0], "embed")
    network = na.record(model, weight, na.ones({"batch": 2, "embed": 2}), dynamic=("batch",))
    run = network.run(x=na.Tensor(X.T, ("embed", "batch")))
    assert run.of("score").to_list() == [-1, 4, -1]
    assert run.output.item() == 4


PROGRAMS = [functional_training, flax_layers, transforms, indexing, recording]
