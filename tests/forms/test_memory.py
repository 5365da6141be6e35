"""The ops that bound their memory do so with a partial bias, and for second derivatives."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis import losses
from named_axis.kernels.cpu.attention import in_blocks, seen_in_blocks
from named_axis.kernels.cpu.attention_tiles import in_tiles
from named_axis.kernels.tuning import force
from tests.helpers import temporary_bytes


def abstract(**shape):
    return jax.eval_shape(lambda: na.zeros(shape))


def attend_images(q, k, bias, mask=None, **options):
    axes = dict(feature="d", query_axis=("y", "x"), key_axis=("v", "u"))
    return na.attention(q, k, k, **axes, bias=bias, mask=mask, **options)


def test_a_partial_bias_and_mask_are_not_expanded():
    operands = abstract(y=96, x=96, d=4), abstract(v=96, u=96, d=4), abstract(y=96, v=96)
    mask = jax.eval_shape(lambda: na.ones({"u": 96, "x": 96}, dtype=bool))
    gradient = na.grad(lambda operands, mask: attend_images(*operands, mask).sum())
    assert temporary_bytes(gradient, operands, mask) < 96**4 / 2


@pytest.mark.parametrize(
    ("forms", "block", "window", "has_mask"),
    [
        ((), None, None, False),
        ((in_tiles, seen_in_blocks), 4, None, True),
        ((in_blocks,), 4, 2, True),
    ],
)
def test_a_partial_bias_and_mask_act_as_if_repeated(forms, block, window, has_mask):
    rng = np.random.default_rng(0)
    q, k = rng.normal(size=(2, 2, 9, 3)).astype(np.float32)
    bias = rng.normal(size=(3, 2, 3)).astype(np.float32)  # As (v, h, y).
    mask = np.array([[1, 0, 1], [1, 1, 0], [0, 1, 1]], bool) | (not has_mask)  # As (x, u).
    outer, inner = np.divmod(np.arange(9), 3)
    distance = np.arange(9)[:, None] - np.arange(9)
    keep = mask[inner][:, inner] & ((distance >= 0) & (distance < window) if window else True)
    stored = k.copy()
    if not has_mask:
        bias[1] = -np.inf
        stored[:, outer == 1] = np.nan  # No query sees these keys.

    def expected(q, k, bias):
        scores = q @ k.mT / 3**0.5 + bias.transpose(1, 2, 0)[:, outer][:, :, outer]
        return jnp.sin(jax.nn.softmax(scores, where=keep) @ k).sum()

    def actual(q, k, bias):
        y = attend_images(
            na.Tensor(q.reshape(2, 3, 3, 3), ("h", "y", "x", "d")),
            na.Tensor(k.reshape(2, 3, 3, 3), ("h", "v", "u", "d")),
            na.Tensor(bias, ("v", "h", "y")),
            na.Tensor(mask, ("x", "u")) if has_mask else None,
            causal=window is not None,
            window=window,
        )
        return y.sin().sum().array

    with force(*forms, block=block):
        found = jax.jit(jax.value_and_grad(actual, (0, 1, 2)))(q, stored, bias)
    wanted = jax.jit(jax.value_and_grad(expected, (0, 1, 2)))(q, k, bias)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5, rtol=1e-5), found, wanted)


def attend(q, k, **options):
    return na.attention(q, k, k, feature="d", query_axis="i", key_axis="j", **options)


def attend_in_blocks(q, k):
    with force(in_blocks, block=64):
        return attend(q, k)


def linear_loss(x, weight):
    targets = na.zeros(x.shape.pick("i"), dtype=int)
    return losses.linear_cross_entropy_with_logits(x, weight, None, "d", targets, "j")


@pytest.mark.parametrize(
    ("f", "rows", "features", "terms"),
    [
        (attend, 8192, 4, 8192**2),
        (attend_in_blocks, 8192, 4, 8192**2),
        (linear_loss, 32768, 4, 32768**2),
        (lambda a, b: a.cdist(b, "d", p=1), 256, 1024, 256**2 * 1024),
    ],
)
def test_a_second_derivative_does_not_hold_every_term(f, rows, features, terms):
    first = na.grad(lambda pair: f(*pair).square().sum())
    second = na.grad(lambda pair: sum(each.square().sum() for each in first(pair)))
    pair = abstract(i=rows, d=features), abstract(j=rows, d=features)
    assert temporary_bytes(second, pair) < terms  # A quarter of them, in float32.
