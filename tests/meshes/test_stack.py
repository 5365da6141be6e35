"""A Stack is sharded by name, along its own axis or its layers'."""

import jax
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn
from named_axis.testing import assert_close
from tests.helpers import rand
from tests.meshes.helpers import explicit

pytestmark = pytest.mark.four_devices


def make(rngs):
    up = nn.Linear({"embed": 4}, {"hidden": 4}, rngs=rngs)
    return nnx.Sequential(up, na.tanh, nn.Linear({"hidden": 4}, {"embed": 4}, rngs=rngs))


@jax.jit
def gradient(stack, x):
    grads = jax.grad(lambda stack: stack(x).square().sum().scalar())(stack)
    return grads.stacked.layers[0].weight.tensor


@pytest.mark.parametrize("is_active", [False, True])
@pytest.mark.parametrize("axis", ["batch", "hidden", "layer"])
def test_the_gradient_is_that_of_one_device(axis, is_active):
    mesh = explicit(all=4)
    state = nn.Stack(make, {"layer": 4}, remat=True, rngs=nnx.Rngs(0)), rand(batch=4, embed=4)
    expected = gradient(*state)
    with jax.set_mesh(mesh if is_active else None):
        stack, x = na.shard(state, mesh, {axis: "all"})
        weight = stack.stacked.layers[0].weight.tensor
        local = dict(zip(weight.names, weight.array.addressable_shards[0].data.shape, strict=True))
        assert local == {name: 1 if name == axis else 4 for name in weight.names}
        actual = gradient(stack, x)
    assert_close(actual, expected, atol=1e-5)
