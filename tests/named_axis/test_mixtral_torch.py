"""The mixture of experts in ``docs/ops.md`` is the block of ``transformers``' Mixtral."""

import re

import jax
import pytest
import torch
from transformers import MixtralConfig
from transformers.models.mixtral.modeling_mixtral import MixtralSparseMoeBlock

import named_axis as na
from tests.helpers import ROOT, close, rand


def documented_mixture():
    page = (ROOT / "docs" / "ops.md").read_text(encoding="utf-8")
    (source,) = re.findall(r"^def mixture\(.*?\n\n\n", page, re.MULTILINE | re.DOTALL)
    scope = {"na": na}
    exec(source, scope)
    return scope["mixture"]


def named(*, x, router, gate_up, down):
    """PyTorch's tensors as the arguments of ``mixture``."""

    def tensor(values, names):
        return na.Tensor(values.detach().numpy(), names.split())

    gate, up = (tensor(half, "expert hidden embed") for half in gate_up.chunk(2, 1))
    x, router = tensor(x[0], "token embed"), tensor(router, "expert embed")
    return x, router, gate, up, tensor(down, "expert embed hidden")


@pytest.mark.parametrize("tokens", [1, 13], ids=["decoding", "training"])
def test_values_and_gradients(tokens):
    config = MixtralConfig(hidden_size=8, intermediate_size=12, num_local_experts=4)
    block = MixtralSparseMoeBlock(config)
    torch.manual_seed(0)
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    x = torch.randn(1, tokens, 8, requires_grad=True)
    cotangent = rand(token=tokens, embed=8)
    expected = block(x)[0]
    expected.backward(torch.tensor(cotangent.to_numpy()))
    experts = block.experts
    leaves = dict(
        x=x, router=block.gate.weight, gate_up=experts.gate_up_proj, down=experts.down_proj
    )

    @jax.jit
    def both_passes(operands):
        y, pullback = jax.vjp(documented_mixture(), *operands)
        return y, pullback(cotangent.permute_like(y))

    actual, gradients = both_passes(named(**leaves))
    close(actual, expected.detach().numpy(), "token embed", atol=1e-5)
    wanted = named(**{name: leaf.grad for name, leaf in leaves.items()})
    na.testing.assert_close(gradients, wanted, rtol=1e-4, atol=1e-5)
