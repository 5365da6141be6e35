"""Building a layer compiles nothing for its shapes, and takes Flax's keys."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn
from named_axis.core.host import fits_on_host


def layers(width, rngs, **options):
    embed, hidden = {"embed": 2 * width}, {"hidden": width}
    options |= dict(rngs=rngs)
    return [
        nn.Linear(embed, {"out": 2**17 // width}, **options),
        nn.Embedding({"vocab": width}, embed, **options),
        nn.Conv(embed, embed, {"y": 3, "x": 3}, groups=2, **options),
        nn.BatchNorm(embed, **options),
        nn.LSTM(embed, hidden, axis="time", num_layers=2, dropout=0.1, **options),
        nn.Transformer(embed, 2, width, num_encoder_layers=2, axis="time", **options),
    ]


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_new_shapes_compile_nothing(compilations, dtype):
    if not fits_on_host():
        pytest.skip("This path is the CPU's, and portable() turns it off.")
    layers(3, nnx.Rngs(0), param_dtype=dtype)
    compilations.clear()
    layers(7, nnx.Rngs(1), param_dtype=dtype)
    assert not compilations


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_a_build_takes_the_keys_that_flax_gives(impl):
    ours, stock = (nnx.Rngs(jax.random.key(3, impl=impl)) for _ in range(2))
    table = nn.Embedding({"vocab": 5}, {"embed": 3}, rngs=ours)
    dropout = nn.Dropout(0.5, rngs=ours)
    np.testing.assert_array_equal(table.weight[...], stock.params.normal((5, 3)))
    assert dropout.rngs() == stock.dropout.fork()()
    assert ours() == stock()


def test_a_build_under_jit_has_the_same_weights():
    def weight():
        return nn.Linear({"a": 130}, {"b": 130}, bias=False, rngs=nnx.Rngs(0)).weight[...]

    np.testing.assert_allclose(weight(), jax.jit(weight)(), rtol=0, atol=1e-7)


def test_weights_from_one_tensor_share_no_buffer():
    shared = na.ones({"i": 4096})
    first, second = (
        nn.Layer().initial_value(shared.shape, None, nnx.Rngs(0), default=lambda *_: shared)
        for _ in range(2)
    )
    jax.jit(lambda x: x + 1, donate_argnums=0)(first)
    assert second.sum().item() == shared.sum().item() == 4096
