"""Keys and values that no query sees may hold anything, in every form of attention."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn
from named_axis.kernels import tuning
from named_axis.kernels.cpu.attention import in_blocks, in_causal_spans, seen_in_blocks
from named_axis.kernels.cpu.attention_decoding import across_heads, without_copies
from named_axis.kernels.cpu.attention_tiles import in_tiles
from named_axis.kernels.gpu.attention import by_cudnn
from named_axis.testing import assert_close
from tests.helpers import INF, NAN, rand, t, temporary_bytes
from tests.lowered import abstract
from tests.named_axis import cudnn_stand_in

attend = partial(na.attention, feature="d", query_axis="q", key_axis="k")

Q, K, V = rand(0, n=2, h=2, g=2, q=4, d=8), rand(1, n=2, k=4, h=2, d=8), rand(2, n=2, k=4, h=2, d=8)
KEEP = t([[True, True, False, True], [False, True, True, False]], "n k")
FIRST_TWO = t([True, True, False, False], "k")
ONLY_FIRST_QUERY = t([[True] * 4, *[[True, True, False, False]] * 3], "q k")

HIDING = {
    "mask": (dict(mask=KEEP), KEEP),
    "softcap": (dict(mask=KEEP, softcap=2.0), KEEP),
    "bias": (dict(bias=na.where(KEEP, 0.5, -INF)), KEEP),
    "causal and mask": (dict(causal=True, mask=ONLY_FIRST_QUERY), FIRST_TWO),
    "offset": (dict(causal=True, offset=-2), FIRST_TWO),
    "window": (dict(causal=True, window=2, offset=3), ~FIRST_TWO),
    "groups": (
        dict(mask=t([[True, False, False, False], [False, True, False, False]], "g k")),
        FIRST_TWO,
    ),
    "segments": (dict(segments=(t([0, 0, 1, 1], "q"), t([1, 0, 2, 2], "k"))), FIRST_TWO),
}
"""The options, and the keys that some query then sees."""


def padded(x, seen):
    return na.where(seen, x, t([NAN, INF], "h").expand(x.shape).astype(x.dtype))


def with_gradients(f):
    def both(*xs):
        return f(*xs), na.grad(lambda *xs: f(*xs).astype(float).square().sum(), (0, 1, 2))(*xs)

    return both


def assert_ignores_padding(f, seen, *forms, dtype=float):
    q, k, v = (x.astype(dtype) for x in (Q, K, V))
    with tuning.force(*forms, block=2):
        f = jax.jit(f)
        found, expected = f(q, padded(k, seen), padded(v, seen)), f(q, k, v)
    assert all(np.isfinite(np.asarray(x, np.float32)).all() for x in jax.tree.leaves(found))
    assert_close(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", HIDING)
def test_every_way_to_hide_a_key(name):
    options, seen = HIDING[name]
    assert_ignores_padding(with_gradients(partial(attend, **options)), seen)
    weights = attend(Q, padded(K, seen), V, **options, need_weights=True)[1]
    is_weighted = (weights > 0).any(("h", "g", "q"))
    assert (is_weighted == seen).all().item()


@pytest.mark.parametrize(
    ("form", "name"),
    [
        (in_tiles, "bias"),
        (in_blocks, "mask"),
        (in_causal_spans, "causal and mask"),
        (seen_in_blocks, "segments"),
        (across_heads, "mask"),
        (without_copies, "softcap"),
        (without_copies, "bias"),
        (by_cudnn, "mask"),
    ],
    ids=lambda x: getattr(x, "__name__", x),
)
def test_every_form(form, name, monkeypatch):
    options, seen = HIDING[name]
    if form is by_cudnn:
        cudnn_stand_in.install(monkeypatch)
    dtype = jnp.bfloat16 if form is by_cudnn else float
    assert_ignores_padding(with_gradients(partial(attend, **options)), seen, form, dtype=dtype)


def test_decoding_under_other_transforms():
    def f(q, k, v):
        def slope(q):
            return na.grad(lambda q: attend(q, k, v, mask=KEEP).square().sum())(q).square().sum()

        mapped = na.vmap(lambda q, k, v, mask: attend(q, k, v, mask=mask), "n")
        return na.grad(slope)(q), jax.jvp(lambda *xs: mapped(*xs, KEEP), (q, k, v), (q, k, v))

    assert_ignores_padding(f, KEEP, without_copies)


@pytest.mark.parametrize("forms", [(), (without_copies,)], ids=["plain", "without_copies"])
def test_nan_in_a_value_that_is_seen_is_not_hidden(forms):
    v = na.where(t([True, False, True, True], "k"), V, NAN)
    with tuning.force(*forms):
        assert attend(Q, K, v, mask=KEEP).isnan().all().item()


@pytest.mark.parametrize("order", ["n h k", "n k h"])
def test_decoding_copies_no_cache(order):
    extents = dict(n=8, h=4, k=1024)
    cache = abstract(float, **{name: extents[name] for name in order.split()}, d=64)
    step = partial(attend, causal=True, offset=9)
    scratch = temporary_bytes(step, abstract(float, n=8, h=4, q=1, d=64), cache, cache)
    assert scratch < 4 * cache.size / 2


def test_finding_the_unseen_keys_holds_no_bool_for_every_pair():
    q, k = (abstract(float, **{axis: 16384}, d=8) for axis in "qk")
    segments = abstract(int, q=16384), abstract(int, k=16384)
    assert (
        temporary_bytes(lambda q, k, s: attend(q, k, k, segments=s), q, k, segments) < 16384**2 / 4
    )


LAYER = nn.MultiheadAttention({"c": 4}, 2, axis="t", rngs=nnx.Rngs(0))


@pytest.mark.parametrize("key_axis", ["t", "k"])
def test_a_layer_ignores_the_padding_of_its_memory(key_axis):
    memory, keep = rand(n=2, k=4, c=4).rename("k", key_axis), KEEP.rename("k", key_axis)

    @jax.jit
    @jax.value_and_grad
    def loss(layer, memory):
        return layer(rand(n=2, t=3, c=4), memory, key_axis=key_axis, mask=keep).square().sum().array

    assert_close(loss(LAYER, na.where(keep, memory, NAN)), loss(LAYER, memory))


@pytest.mark.parametrize("causal", [False, True])
def test_a_cache_that_is_set_back_forgets(causal):
    @jax.jit
    def decode(x):
        cache = LAYER.init_cache({"t": 5})
        LAYER(na.full({"t": 4, "c": 4}, NAN), cache=cache, causal=causal)
        cache.length.tensor *= 0
        return LAYER(x, cache=cache, causal=causal), LAYER(x, causal=causal)

    assert_close(*decode(rand(t=2, c=4)))


def test_a_wide_cache_keeps_the_dtype_of_the_model():
    new = t([1.5, 2.5], "t").astype(jnp.bfloat16)
    cache = nn.KeyValueCache({"t": 3}, "t")
    for stored in cache.append(new, new):
        assert (stored.dtype, stored.to_list()) == (jnp.bfloat16, [1.5, 2.5, 0])
    assert cache.keys.tensor.dtype == jnp.float32  # It may be the carry of a loop.
