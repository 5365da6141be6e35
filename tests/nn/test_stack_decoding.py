"""A step of decoding through a Stack copies neither the weights nor the whole cache."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn
from tests.helpers import rand, temporary_bytes

LAYERS = {"layer": 3}


class Appending(nnx.Module):
    def __call__(self, x, cache):
        keys, values = cache.append(x, 2 * x)
        return x + (keys * values).sum("time")


def appending(layers=LAYERS, **options):
    return nn.Stack(lambda rngs: Appending(), layers, rngs=nnx.Rngs(0), **options)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float16])
def test_one_row_reads_each_weight_where_it_lies(dtype):
    embed = {"embed": 256}
    stack = nn.Stack(lambda rngs: nn.Linear(embed, embed, rngs=rngs), LAYERS, rngs=nnx.Rngs(0))
    stack, x = jax.tree.map(lambda array: array.astype(dtype), (stack, rand(**embed)))
    expected = x.to_numpy()
    for layer in stack:
        expected = np.asarray(layer.weight[...]) @ expected + np.asarray(layer.bias[...])
    np.testing.assert_allclose(stack(x).to_numpy(), expected, atol=20 * jnp.finfo(dtype).eps)
    assert temporary_bytes(lambda stack, x: stack(x), stack, x) < 256 * 256


def test_a_loop_over_tokens_holds_one_cache():
    stack = appending({"layer": 32})

    def decode(x):
        def step(carry, _):
            x, cache = carry
            return (stack(x, cache), cache), None

        cache = nn.KeyValueCache({"layer": 32, "time": 64, "embed": 16}, "time")
        return na.scan(step, "step", 4)((x, cache))[0][0]

    cache_bytes = 2 * 32 * 64 * 16 * 4
    assert temporary_bytes(decode, rand(time=1, embed=16)) < 1.25 * cache_bytes


@pytest.mark.parametrize("names", [("layer", "time", "embed"), ("time", "embed", "layer")])
@pytest.mark.parametrize("options", [{}, dict(remat=True, unroll=2)], ids=str)
def test_a_carried_cache_has_the_values_and_gradients_of_a_plain_loop(names, options):
    stack = appending(**options)

    def ours(x):
        cache = nn.KeyValueCache(dict.fromkeys(names, 3), "time")
        y = stack(stack(na.Tensor(x, ("time", "embed")), cache), cache)
        return y.sum().scalar(), cache.keys.tensor.permute("layer", "time", "embed").array

    def plain(x):
        keys = jnp.zeros((3, 3, 3))
        for position in range(2):
            for layer in range(3):
                keys = keys.at[layer, position].set(x[0])
                x = x + (2 * keys[layer] ** 2).sum(0, keepdims=True)
        return x.sum(), keys

    x = jnp.array([[0.01, -0.02, 0.03]])
    found, expected = (jax.jit(jax.value_and_grad(f, has_aux=True))(x) for f in (ours, plain))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), found, expected)
