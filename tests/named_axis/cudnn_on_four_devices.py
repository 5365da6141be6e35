"""Fused attention on a mesh. test_attention.py runs this, with four simulated devices."""

from functools import partial

import jax
import pytest
from jax.sharding import AxisType, PartitionSpec

import named_axis as na
from named_axis.kernels import tuning
from named_axis.kernels.gpu.attention import by_cudnn
from named_axis.testing import assert_close
from tests.helpers import rand
from tests.named_axis import cudnn_stand_in
from tests.named_axis.test_attention import and_gradient, attend, operands

MESH = jax.make_mesh((2, 2), ("one", "two"), (AxisType.Auto,) * 2)


def both(q, k, v, mask, *, causal):
    return and_gradient(partial(attend, mask=mask, causal=causal))(q, k, v)


def check(mapping, *, masked=False, causal=False, gathers=False):
    f = jax.jit(partial(both, causal=causal))
    xs = [*operands(), rand(n=2, q=4, k=4) > -0.5 if masked else None]
    sharded = na.shard(xs, MESH, mapping)
    lowered = f.lower(*sharded)
    assert "CustomSPMDPartitioning" in lowered.as_text()
    compiled = lowered.compile()
    assert gathers or "all-gather" not in compiled.as_text(), mapping
    assert_close(compiled(*sharded), f(*xs), rtol=0.02, atol=0.05)


def check_shard_map():
    """With the heads that share keys sharded, the keys' gradient is summed over devices."""
    specs = PartitionSpec("one", None, "two"), PartitionSpec("two"), PartitionSpec(None, "two")
    mapped = jax.shard_map(attend, mesh=MESH, in_specs=specs, out_specs=specs[0])
    found, expected = (jax.jit(and_gradient(f))(*operands()) for f in (mapped, attend))
    assert_close(found, expected, rtol=0.02, atol=0.05)


def check_explicit_mesh():
    """With a mask and an odd length, which add operations to each shard's program."""
    xs = [*operands(3, 3), rand(n=2, k=3) > -0.5]
    f = jax.jit(partial(both, causal=False))
    expected = f(*xs)
    mesh = jax.make_mesh((2, 2), ("one", "two"), (AxisType.Explicit,) * 2)
    with jax.set_mesh(mesh):
        lowered = f.lower(*(sharded := na.shard(xs, mesh, {"n": "one", "g": "two"})))
        assert "CustomSPMDPartitioning" in lowered.as_text()
        found = lowered.compile()(*sharded)
    assert_close(jax.device_get(found), jax.device_get(expected), rtol=0.02, atol=0.05)


def check_partly_manual_shard_map():
    specs = PartitionSpec(None, None, "one"), PartitionSpec("one"), PartitionSpec(None, "one")
    mapped = jax.shard_map(
        attend, mesh=MESH, in_specs=specs, out_specs=specs[0], axis_names={"one"}
    )
    xs = [x.astype(float) for x in operands()]
    found = jax.jit(mapped)(*na.shard(operands(), MESH, {"n": "one", "h": "two"}))
    assert_close(found, attend(*xs), rtol=0.02, atol=0.05)


if __name__ == "__main__":
    cudnn_stand_in.install(pytest.MonkeyPatch())
    with tuning.force(by_cudnn):
        check({"n": "one", "h": "two"}, causal=True)
        check({"h": "one", "g": "two"}, masked=True)
        check({"q": "one", "n": "two"}, masked=True)
        check({"q": "one", "k": "two"}, causal=True, gathers=True)
        check_shard_map()
        check_explicit_mesh()
        check_partly_manual_shard_map()
