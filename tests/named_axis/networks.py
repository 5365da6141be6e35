"""The networks in ``tests/data``, and what each must compute."""

import jax
import jax.numpy as jnp
import numpy as np

import named_axis as na

WEIGHT = np.sin(np.arange(6, dtype=np.float32)).reshape(3, 2)


def noisy(params, x, key, step):
    hidden = (x @ params["w"]).tanh().symbol("hidden")
    key, draw = jax.random.split(key)
    y = hidden.merge(("batch", "hidden"), "all") * jax.random.uniform(draw)
    return y, {"key": key, "step": step + 1}


def record_noisy():
    """A dynamic axis, a formula in it, random keys, a weak integer and an unused array."""
    params = {"w": na.Tensor(WEIGHT, ("embed", "hidden")), "unused": jnp.ones(2, jnp.bfloat16)}
    x = na.ones({"batch": 2, "embed": 3})
    return na.record(noisy, params, x, jax.random.key(0), 0, dynamic="batch")


def check_noisy(network):
    data = np.cos(np.arange(15, dtype=np.float32)).reshape(5, 3)
    x = na.Tensor(data.T, ("embed", "batch"))
    key, draw = jax.random.split(jax.random.key(3))
    scale = float(jax.random.uniform(draw))
    hidden = np.tanh(data @ WEIGHT)

    def total(params, x):
        run = network.run(params, x, jax.random.key(3), 6)
        return run.output[0].sum().array, run

    differentiate = jax.jit(jax.grad(total, (0, 1), has_aux=True))
    (params_grad, x_grad), run = differentiate(network.payload("params"), x)
    y, state = run.output
    hidden_grad = scale * (1 - hidden**2)
    for actual, expected in [
        (run.of("hidden").to_numpy("batch", "hidden"), hidden),
        (y.to_numpy(), hidden.ravel() * scale),
        (params_grad["w"].to_numpy("embed", "hidden"), data.T @ hidden_grad),
        (x_grad.to_numpy("batch", "embed"), hidden_grad @ WEIGHT.T),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert params_grad["unused"].tolist() == [0, 0]
    assert state["key"] == key
    assert state["step"] == 7


def doubling(unused, x):
    return na.while_loop(lambda x: x.sum() < 9, lambda x: x * 2, x)


def record_doubling():
    """Fixed extents, so that the program leaves out its unused input; and no gradient."""
    return na.record(doubling, 0.0, na.Tensor([1.0], "i"))


def check_doubling(network):
    assert network.run(x=na.Tensor([3.0], "i")).output.to_list() == [12]
