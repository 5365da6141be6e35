"""Calls of the attention layers that have two meanings, and so are refused."""

from functools import partial

import jax
import pytest
from flax import nnx

import named_axis as na
from named_axis import AxisError, nn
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


@pytest.mark.parametrize("call", (CALLS | ROOMY).values(), ids=CALLS | ROOMY)
@pytest.mark.parametrize("role", ["mask", "bias"])
def test_a_mask_or_a_bias_over_the_queries_alone_is_refused(call, role):
    operand = KEEP if role == "mask" else KEEP.astype(float)
    with pytest.raises(AxisError, match=f"{role}.rename.*expand"):
        jax.eval_shape(lambda x: call(X, key_axis="key", **{role: x}), operand)


def test_either_meaning_of_a_mask_can_be_written():
    attend = partial(MHA, X, key_axis="key")
    assert_close(attend(mask=KEEP.expand({"key": 3})), na.where(KEEP, MHA(X), 0))
    assert_close(attend(mask=KEEP.rename("t", "key")), MHA(X, X.narrow("t", 0, 2)))
    jax.eval_shape(lambda: attend(MEMORY, mask=KEEP))  # It is too long to be about the keys.


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_int_mask_as_a_bias_is_refused(call):
    with pytest.raises(TypeError, match=r"mask=.*astype"):
        jax.eval_shape(lambda x: call(X, key_axis="t", bias=x), KEEP.astype(int))


def test_a_memory_is_appended_to_a_cache_only_on_request(run):
    def decode(memory):
        cache = MHA.init_cache({"t": 6})
        with pytest.raises(ValueError, match=r"leave cache= out.*append=True"):
            MHA(X, memory, cache=cache)
        MHA(X, memory.narrow("t", 0, 1), cache=cache, append=True)
        return MHA(X, memory.narrow("t", 1, 1), cache=cache, append=True), cache.length.tensor

    y, length = run(decode, MEMORY)
    assert length.item() == 2
    assert_close(y, MHA(X, MEMORY))
