"""No layer holds a buffer twice, and no copy shares one, so that each can be donated."""

import chex
import jax
import jax.numpy as jnp
import optax
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn

E = {"e": 2}


def buffers(tree):
    def address(x):
        is_key = jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
        return (jax.random.key_data(x) if is_key else x).unsafe_buffer_pointer()

    return [address(x) for x in jax.tree.leaves(tree)]


def linear(rngs=None, **options):
    return nn.Linear(E, E, rngs=rngs or nnx.Rngs(0), **options)


def encoder_layer():
    return nn.TransformerEncoderLayer(E, 1, 2, axis="t", rngs=nnx.Rngs(0))


def stack(depth):
    shared = linear()
    made = nn.Stack(linear, {"layer": depth}, rngs=nnx.Rngs(0))
    made.stacked.constant = nnx.data(na.ones(E))
    if depth == 1:
        made.stacked.bias = shared.bias
    return made


COPIES = {
    "encoder": (encoder_layer, lambda layer: nn.TransformerEncoder(layer, 2)),
    "cache": (encoder_layer, lambda layer: layer.init_cache({"t": 2})),
    "LoRA": (lambda: nn.LoRA(linear(), 1, rngs=nnx.Rngs(1)), nn.LoRA.merged),
    "WeightNorm": (lambda: nn.WeightNorm(linear()), nn.WeightNorm.merged),
    "unstack": (lambda: stack(2), nn.Stack.unstack),
    "unstack_one": (lambda: stack(1), nn.Stack.unstack),
    "initialiser": (lambda: jnp.ones(2), lambda x: nn.LayerNorm(E, bias_init=lambda *_: x)),
}


@pytest.mark.parametrize(("make", "copy"), COPIES.values(), ids=COPIES)
def test_every_buffer_is_held_once(make, copy):
    original = make()
    both = original, copy(original)
    assert len(set(buffers(both))) == len(buffers(both))


def test_an_abstract_layer_can_be_copied():
    layer = nnx.eval_shape(linear)
    assert nn.TransformerEncoder(layer, 2).layers[1].weight.shape == (2, 2)


def test_the_step_that_the_docs_teach_advances_all_state_and_is_traced_once():
    def block(rngs):
        return nnx.Sequential(linear(rngs), nn.Dropout(0.25, rngs=rngs))

    def train(model, optimizer, x):
        traces.append(x)
        optimizer.update(model, nnx.grad(lambda model: model(x).square().mean().scalar())(model))

    traces, tied = [], linear()
    layers = nn.Stack(block, {"layer": 2}, rngs=nnx.Rngs(1))
    model = nnx.Sequential(tied, nn.BatchNorm(E), layers, tied)
    state = model, nnx.Optimizer(model, optax.sgd(0.1, 0.9), wrt=nnx.Param)
    expected = nnx.clone(state, arrays=True)
    x = na.normal({"batch": 8, **E}, jax.random.key(0))
    step = nnx.jit_partial(train, *state, graph_updates=False, donate_argnums=0)
    for _ in range(3):
        step(x)
        model.eval()  # The step keeps the mode in which it was bound.
    assert len(traces) == 1
    walking = nnx.jit(train)
    for _ in range(3):
        walking(*expected, x)
    ours, theirs = (nnx.state(each, nnx.Not(nnx.RngKey)) for each in (state, expected))
    chex.assert_trees_all_close(ours, theirs, atol=1e-6)
