"""A small model and its training step, for the checkpoint and sharding tests."""

import jax
import numpy as np
import optax
from flax import nnx

import named_axis as na
from named_axis import nn
from tests.helpers import rand


class Model(nnx.Module):
    def __init__(self, seed=0, dropout=0.0):
        self.up = nn.Param(rand(seed, hidden=32, embed=8) * 0.3)
        self.bias = nn.Param(rand(seed + 1, hidden=32))
        self.down = nn.Param(rand(seed + 2, embed=8, hidden=32) * 0.3)
        self.rngs = nnx.Rngs(seed)
        self.dropout = dropout

    def __call__(self, x):
        hidden = (x.contract(self.up.tensor, "embed") + self.bias.tensor).tanh()
        if self.dropout:
            hidden = hidden * na.bernoulli(self.rngs(), 1 - self.dropout, hidden.shape)
        return hidden.contract(self.down.tensor, "hidden")


def start(seed=0, tx=optax.adam(1e-2), dropout=0.0):
    model = Model(seed, dropout)
    return model, nnx.Optimizer(model, tx, wrt=nnx.Param)


def batch():
    return rand(7, batch=16, seq=3, embed=8)


@jax.jit
def step(state, x):
    model, optimizer = state
    loss, grads = nnx.value_and_grad(lambda model: (model(x) - x).square().mean().scalar())(model)
    optimizer.update(model, grads)
    return state, loss


def train(state, x, steps=3):
    losses = []
    for _ in range(steps):
        state, loss = step(state, x)
        losses.append(float(loss))
    return state, losses


def bits(tree):
    """The dtype, shape and bytes of every array, for exact comparison."""

    def of(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        data = jax.random.key_data(leaf) if is_key else leaf
        return leaf.dtype, leaf.shape, np.asarray(data).tobytes()

    return [of(leaf) for leaf in jax.tree.leaves(tree)]
