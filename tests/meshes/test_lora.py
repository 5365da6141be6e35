"""The adapters of a stack are sharded by name, and merging keeps the base's sharding."""

import jax
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn
from named_axis.testing import assert_close
from tests.helpers import rand
from tests.meshes.helpers import explicit

pytestmark = pytest.mark.four_devices


@pytest.mark.parametrize("axis", ["hidden", "layer"])
def test_adapting_and_merging_a_sharded_stack(axis):
    def make(rngs):
        return nn.Linear({"embed": 4}, {"hidden": 4}, rngs=rngs)

    mesh = explicit(all=4)
    base = nn.Stack(make, {"layer": 4}, rngs=nnx.Rngs(0)).stacked
    b = rand(layer=4, hidden=4, rank=2)
    with jax.set_mesh(mesh):
        layer = nn.LoRA(na.shard(base, mesh, {axis: "all"}), 2, rngs=nnx.Rngs(1))
        layer.lora_b.tensor = b
        layer = na.shard(layer, mesh, {axis: "all"})
        merged = layer.merged().weight.tensor

    for x in (layer.lora_b.tensor, merged):
        assert tuple(x.array.sharding.spec) == tuple("all" if n == axis else None for n in x.names)
    expected = np.asarray(base.weight.tensor) + np.asarray(b) @ np.asarray(layer.lora_a.tensor)
    assert_close(merged, na.Tensor(expected, merged.names))
