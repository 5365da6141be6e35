"""Calls of the attention layers that are probably slips. Any other warning fails a test."""

from functools import partial

import jax
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import AxisWarning, nn
from named_axis.testing import assert_close
from tests.helpers import rand, t

C = {"c": 4}
X, MEMORY = rand(t=3, c=4), rand(1, t=2, c=4)
KEEP = t([True, True, False], "t")
MHA = nn.MultiheadAttention(C, 2, axis="t", rngs=nnx.Rngs(0))
ENCODER = nn.TransformerEncoderLayer(C, 2, 4, axis="t", dropout=0, rngs=nnx.Rngs(0))


def attention(x, *, key_axis, **options):
    keys = x.rename("t", key_axis)
    return na.attention(x, keys, keys, feature="c", query_axis="t", key_axis=key_axis, **options)


def cached(layer, capacity, causal):
    def call(x, **options):
        return layer(x, cache=layer.init_cache({"t": capacity}), causal=causal, **options)

    return call


CALLS = {
    "attention": attention,
    "mha": MHA,
    "encoder": ENCODER,
    "cache": cached(MHA, 3, causal=False),
    "causal_cache": cached(ENCODER, 3, causal=True),
}
ROOMY = {"roomy_cache": cached(MHA, 5, causal=False)}


def warns_once(message, f, *args):
    with pytest.warns(AxisWarning, match=message) as caught:
        result = f(*args)
    assert [each.filename for each in caught] == [__file__]
    return result


@pytest.mark.parametrize("call", (CALLS | ROOMY).values(), ids=CALLS | ROOMY)
@pytest.mark.parametrize("role", ["mask", "bias"])
def test_a_mask_or_a_bias_over_the_queries_alone_warns(call, role):
    operand = KEEP if role == "mask" else KEEP.astype(float)
    attend = partial(call, X, key_axis="key")
    warns_once(f"{role}.rename", jax.eval_shape, lambda x: attend(**{role: x}), operand)


def test_either_meaning_can_be_written_without_a_warning():
    attend = partial(MHA, X, key_axis="key")
    slip = warns_once("queries", lambda: attend(mask=KEEP))
    assert_close(slip, attend(mask=KEEP.expand({"key": 3})))
    assert_close(attend(mask=KEEP.rename("t", "key")), MHA(X, mask=KEEP))
    jax.eval_shape(lambda: attend(MEMORY, mask=KEEP))  # It is too long to be about the keys.


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_int_mask_as_a_bias_warns(call):
    attend = partial(call, X, key_axis="t")
    warns_once("mask=", jax.eval_shape, lambda x: attend(bias=x), KEEP.astype(int))


def test_an_int_mask_as_a_bias_warns_eagerly_and_is_added():
    y = warns_once("mask=", lambda: MHA(X, bias=KEEP.astype(int)))
    assert_close(y, MHA(X, bias=KEEP.astype(float)))


def decode(first, second):
    cache = MHA.init_cache({"t": 6})
    MHA(X, first, cache=cache)
    return MHA(X, second, cache=cache), cache.length.tensor


def test_the_same_memory_twice_warns_and_is_appended(run):
    y, length = warns_once("leave cache= out", run, lambda memory: decode(memory, memory), MEMORY)
    assert length.item() == 4
    np.testing.assert_allclose(y.to_numpy(), MHA(X, MEMORY).to_numpy(), atol=1e-6)


def test_right_uses_of_a_cache_do_not_warn(run):
    def right(memory):
        decode(memory, memory.clone())
        cache = MHA.init_cache({"t": 6})
        for _ in range(2):
            MHA(memory, cache=cache)
        for _ in range(2):
            cache.length.tensor *= 0
            MHA(X, memory, cache=cache)
        return cache.length.tensor

    assert run(right, MEMORY).item() == 2
