"""The CPU's tiles of attention, at sizes where a loop has several steps and an uneven last one."""

import jax
import numpy as np
import pytest
import torch

import named_axis as na
from named_axis.kernels import tuning
from named_axis.kernels.cpu.attention_tiles import in_tiles
from tests.helpers import NAN, rand, t

AXES = dict(feature="d", query_axis="q", key_axis="k")
LENGTH = 7
SCORES = ("n", "h", "g", "q", "k")


def run_in_tiles(block, f, *operands):
    with tuning.force(in_tiles, block=block):
        return jax.jit(f)(*operands)


def to_torch(x, *order):
    """With an axis of extent 1 for each name that it lacks."""
    x = x.expand({name: 1 for name in order if name not in x.names})
    return torch.tensor(x.to_numpy(*order))


@pytest.mark.parametrize(
    ("block", "causal", "bias_shape"),
    [
        (3, True, dict(k=LENGTH, h=2)),
        (3, False, dict(q=LENGTH, g=2, k=LENGTH)),
        (200, False, dict(n=3, k=LENGTH)),
    ],
)
def test_values_and_gradients_match_pytorch(block, causal, bias_shape):
    q = rand(0, g=2, q=LENGTH, n=3, d=4, h=2)
    k = rand(1, n=3, k=LENGTH, h=2, d=4)
    v = rand(2, h=2, e=5, k=LENGTH, n=3)
    bias = rand(3, **bias_shape)
    mask = t(np.arange(LENGTH) >= np.array([[0], [3], [LENGTH]]), "n k")

    def loss(q, k, v, bias):
        y = na.attention(q, k, v, **AXES, mask=mask, bias=bias, causal=causal)
        return (y * y).sum(), y

    both = na.value_and_grad(loss, (0, 1, 2, 3), has_aux=True)
    (_, y), grads = run_in_tiles(block, both, q, k, v, bias)

    orders = [(*SCORES[:3], *last) for last in ("qd", "kd", "ke", "qk")]
    inputs = [
        to_torch(x, *order).requires_grad_()
        for x, order in zip((q, k, v, bias), orders, strict=True)
    ]
    keep = to_torch(mask, *SCORES) & torch.ones(LENGTH, LENGTH, dtype=bool).tril(
        0 if causal else LENGTH
    )
    expected = torch.nn.functional.scaled_dot_product_attention(
        *inputs[:3], attn_mask=torch.where(keep, inputs[3], -torch.inf)
    )
    expected.square().sum().backward()
    torch.testing.assert_close(to_torch(y, *SCORES[:4], "e"), expected, rtol=1e-4, atol=1e-5)
    for grad, order, x in zip(grads, orders, inputs, strict=True):
        torch.testing.assert_close(to_torch(grad, *order), x.grad, rtol=1e-4, atol=1e-5)


def test_nan_in_a_key_reaches_only_the_queries_that_see_it():
    k = np.ones((LENGTH, 2), np.float32)
    k[4, 1] = NAN
    operands = rand(0, q=LENGTH, d=2), t(k, "k d"), rand(1, k=LENGTH)
    y = run_in_tiles(3, lambda *xs: na.attention(*xs, **AXES, causal=True), *operands)
    assert np.isnan(y.to_numpy()).tolist() == [False] * 4 + [True] * 3


def test_a_large_bias_does_not_round_the_weights_away():
    q, k, v = na.zeros({"q": 2, "d": 1}), na.zeros({"k": 4, "d": 1}), na.zeros({"k": 4})
    bias = na.zeros({"k": 4}) - 1e9
    grad = run_in_tiles(3, na.grad(lambda v: na.attention(q, k, v, **AXES, bias=bias).sum()), v)
    assert grad.to_list() == [0.5] * 4
