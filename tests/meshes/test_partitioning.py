"""The sharding of ``nnx.with_partitioning`` lands on the axes that the initialiser meant."""

import jax
import optax
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn
from tests.helpers import rand
from tests.meshes.helpers import auto, explicit, parts

pytestmark = pytest.mark.four_devices

E = {"e": 8}


def sharded(*entries):
    return nnx.with_partitioning(nnx.initializers.normal(), entries)


@pytest.mark.parametrize("make_mesh", [auto, explicit])
def test_inputs_and_outputs(make_mesh):
    options = dict(weight_init=sharded("data", "model"), bias_init=sharded("model"))
    with jax.set_mesh(make_mesh(data=2, model=2)):
        layer = nn.Linear(E, {"head": 4, "dim": 2}, **options, rngs=nnx.Rngs(0))
        attend = nn.MultiheadAttention(E, 4, axis="t", **options, rngs=nnx.Rngs(0))
        init = sharded(None, None, "model")
        conv = nn.Conv(E, {"o": 4}, {"t": 1}, weight_init=init, rngs=nnx.Rngs(0))
    assert parts(layer.weight.tensor) == {"head": 2, "dim": 2, "e": 4}
    assert attend.in_proj_weight.out_sharding == (None, "model", None, "data")
    assert attend.in_proj_bias.out_sharding == (None, "model", None)
    assert parts(conv.weight.tensor) == {"o": 2, "e": 8, "t": 1}


@pytest.mark.parametrize("make_mesh", [auto, explicit])
def test_a_stack_keeps_the_sharding_on_its_layers_axes(make_mesh, tmp_path):
    def make(rngs):
        return nn.Linear(E, E, bias=False, weight_init=sharded(None, "model"), rngs=rngs)

    with jax.set_mesh(make_mesh(model=4)):
        stack = nn.Stack(make, {"layer": 2}, rngs=nnx.Rngs(0))
        optimizer = nnx.Optimizer(stack, optax.trace(0.9), wrt=nnx.Param)
        gradient = nnx.grad(lambda stack: stack(rand(e=8)).sum().scalar())
        nnx.jit(lambda stack, optimizer: optimizer.update(stack, gradient(stack)))(stack, optimizer)
        na.save(tmp_path / "stack", stack)
        na.testing.assert_close(na.load(tmp_path / "stack", like=stack), stack)
    assert stack.stacked.weight.out_sharding == (None, "model", None)
    assert stack[0].weight.out_sharding == ("model", None)
    assert parts(stack.stacked.weight.tensor) == {"layer": 2, "e": 2, "e_in": 8}
