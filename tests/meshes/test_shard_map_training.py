"""The manual's training step under ``shard_map`` is that of a loop over the blocks."""

import re

import jax
import pytest
from flax import nnx

import named_axis as na
from named_axis.testing import assert_close
from tests.helpers import ROOT

pytestmark = pytest.mark.four_devices


def test_the_documented_step_averages_its_blocks():
    text = (ROOT / "docs" / "sharding.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.S)
    page = {"__name__": "page"}
    for code in blocks:
        exec(code.replace("\nstep(model, optimizer, x)\n", ""), page)
    trained, x = jax.device_get((page["net"], page["x"]))

    @jax.jit
    def alone(net, rows, index):
        key = jax.random.fold_in(jax.random.key(1), index)
        grads = nnx.grad(lambda net: net(rows, nnx.Rngs(key)).square().mean().scalar())(net)
        weight = net.linear.weight.tensor - 0.1 * grads.linear.weight.tensor
        return weight, net.norm.running_mean.tensor, net.norm.running_var.tensor

    start = page["Net"](nnx.Rngs(0))
    each = [alone(start, x[{"batch": slice(4 * i, 4 * i + 4)}], i) for i in range(4)]
    expected = [sum(values, na.Tensor(0.0)) / 4 for values in zip(*each, strict=True)]
    actual = trained.linear.weight, trained.norm.running_mean, trained.norm.running_var
    assert_close([variable.tensor for variable in actual], expected, rtol=1e-5, atol=1e-5)
