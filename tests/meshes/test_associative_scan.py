"""``associative_scan`` gives the values and gradients of one device, on a mesh."""

import jax
import pytest

import named_axis as na
from named_axis.testing import assert_close
from tests.helpers import rand, value_and_gradient
from tests.meshes.helpers import explicit, gathers, put, spec, split

pytestmark = pytest.mark.four_devices


def decayed_sums(x):
    def compose(a, b):
        return a[0] * b[0], a[1] * b[0] + b[1]

    return na.associative_scan(compose, "t")((na.full(x.shape, 0.5), x))[1]


@pytest.mark.parametrize("axis", ["batch", "t"])
def test_under_an_explicit_mesh(axis):
    x = rand(batch=4, t=4)
    sharded = put(x, explicit(data=4), **{axis: "data"})
    step = jax.jit(value_and_gradient(decayed_sums))
    compiled = step.lower(sharded).compile()
    y, gradient = compiled(sharded)
    assert_close(jax.device_get((y, gradient)), jax.device_get(step(x)))
    assert split(y) == split(gradient) == {axis: "data"}
    assert axis == "t" or not gathers(compiled)


def test_inside_shard_map():
    x = rand(batch=4, t=4)
    mesh = explicit(data=4)
    by_batch = spec(x, {"batch": "data"})
    mapped = jax.shard_map(decayed_sums, mesh=mesh, in_specs=(by_batch,), out_specs=by_batch)
    y = jax.jit(mapped)(put(x, mesh, batch="data"))
    assert_close(jax.device_get(y), jax.device_get(jax.jit(decayed_sums)(x)))
