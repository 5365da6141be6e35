"""Windows, soft caps and segments in each form of attention, against a loop over the queries."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis.kernels import tuning
from named_axis.kernels.cpu.attention import in_blocks, in_causal_spans
from named_axis.kernels.cpu.attention_decoding import across_heads
from named_axis.kernels.cpu.attention_tiles import in_tiles
from tests.helpers import NAN, close, rand, t
from tests.lowered import abstract, cost, with_gradient

AXES = dict(feature="d", query_axis="q", key_axis="k")
PACKED = np.array([[0] * 4 + [1] * 7, [5] * 8 + [2] * 3])
PADDING = np.arange(11) >= np.array([[0], [4]])
FORMS = {
    "whole": (),
    "tiles": (in_tiles,),
    "blocks": (in_causal_spans, in_blocks),
    "decoding": (across_heads,),
}

attend = partial(na.attention, **AXES)


def by_loop(q, k, v, bias, softcap, *, left, right, offsets, segments):
    """In float64, with ``q`` as (n, g, q, d), ``k`` and ``v`` as (k, n, d), ``bias`` as (q, k)."""
    y = np.zeros(q.shape)
    for n, g, i in np.ndindex(q.shape[:3]):
        seen = [
            j
            for j in range(len(k))
            if -left <= j - i - offsets[n] <= right
            and PADDING[n, j]
            and segments[n, i] == PACKED[n, j]
        ]
        scores = k[seen, n] @ q[n, g, i] / np.sqrt(q.shape[-1])
        weights = np.exp(softcap * np.tanh(scores / softcap) + bias[i, seen])
        y[n, g, i] = (weights / weights.sum()) @ v[seen, n]
    return y


@pytest.mark.parametrize(
    ("form", "queries", "window", "causal", "offset"),
    [
        ("whole", 11, (2, 1), False, None),
        ("whole", 2, 3, True, 5),
        ("decoding", 1, 4, True, 9),
        ("tiles", 11, 2, True, None),
        ("tiles", 11, (4, 9), True, None),
        ("tiles", 7, (1, 2), False, [-2, 5]),
        ("blocks", 11, 4, True, None),
        ("blocks", 7, (2, 1), False, 3),
        ("blocks", 7, 2, True, [0, 4]),
    ],
)
def test_values_and_gradients_match_a_loop(form, queries, window, causal, offset):
    shapes = dict(n=2, g=2, q=queries, d=4), *[dict(k=11, n=2, d=4)] * 2, dict(q=queries, k=11)
    operands = [*(rand(i, **shape) for i, shape in enumerate(shapes)), t(0.7, "")]
    segments = PACKED[:, -queries:]
    cotangent = rand(9, **shapes[0])

    def loss(operands, offset):
        *qkv, bias, softcap = operands
        pair = t(segments.T, "q n"), t(PACKED, "n k")
        hidden = dict(mask=t(PADDING, "n k"), segments=pair, window=window, causal=causal)
        y = attend(*qkv, bias=bias, softcap=softcap, offset=offset, **hidden)
        return (y * cotangent).sum(), y

    with tuning.force(*FORMS[form], block=3):
        both = jax.jit(na.value_and_grad(loss, has_aux=True))
        (_, y), grads = both(operands, t(offset, "n") if isinstance(offset, list) else offset)

    left, right = (window - 1, 0) if isinstance(window, int) else window
    offsets = np.broadcast_to(offset or 0, 2)
    loop = partial(
        by_loop, left=left, right=0 if causal else right, offsets=offsets, segments=segments
    )
    arrays = [x.to_numpy().astype(np.float64) for x in operands]
    close(y, loop(*arrays), atol=1e-5)
    for i, grad in enumerate(grads):
        step = 1e-6 * np.random.default_rng(i).normal(size=arrays[i].shape)
        moved = loop(*arrays[:i], arrays[i] + step, *arrays[i + 1 :]) - loop(*arrays)
        expected = (moved * cotangent.to_numpy()).sum()
        assert (grad.to_numpy() * step).sum() == pytest.approx(expected, rel=1e-3, abs=1e-11)


def test_a_pair_is_the_window_of_jax():
    q, k, v = (rand(i, n=1, t=6, h=2, d=4) for i in range(3))
    y = na.attention(q, k, v, feature="d", query_axis="t", key_axis="t", window=(2, 1))
    close(y, jax.nn.dot_product_attention(q.array, k.array, v.array, local_window_size=(2, 1)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("queries", [1, 3])
def test_a_step_of_decoding_takes_a_window_and_a_scale(queries, dtype, run):
    shapes = dict(d=4, q=queries), dict(k=16, d=4), dict(k=16, e=4)
    operands = [rand(seed, **shape).astype(dtype) for seed, shape in enumerate(shapes)]
    y = run(partial(attend, causal=True, offset=10, window=4, scale=0.3), *operands)

    q, k, v = (x.to_numpy().astype(np.float64) for x in operands)
    for i, row in enumerate(y.to_numpy("q", "e").astype(np.float64)):
        seen = slice(7 + i, 11 + i)
        weights = np.exp(0.3 * k[seen] @ q[:, i])
        expected = weights @ v[seen] / weights.sum()
        np.testing.assert_allclose(row, expected, atol=8 * float(jnp.finfo(dtype).eps))


def mean_of_seen(**options):
    return attend(
        na.zeros({"q": 4, "d": 1}), na.zeros({"k": 4, "d": 1}), t([2.0, 4, 6, 8], "k"), **options
    )


def test_one_tensor_of_segments_serves_queries_and_keys():
    close(mean_of_seen(segments=t([7, 7, 7, 1], "q")), [4, 4, 4, 8])


def test_a_window_may_be_traced_or_huge():
    traced = jax.jit(lambda window, offset: mean_of_seen(causal=True, window=window, offset=offset))
    close(traced(2, 0), [2, 3, 5, 7])
    close(traced(0, 0), [NAN] * 4)
    close(traced(2, 2**31 - 1), [0] * 4)
    close(traced(2**31 - 1, -2), [0, 0, 2, 3])
    close(mean_of_seen(window=(0, 2**40), offset=1), [6, 7, 8, 0])


@pytest.mark.parametrize("form", ["whole", "tiles", "blocks"])
def test_a_traced_softcap_that_is_not_positive_gives_nan(form):
    with tuning.force(*FORMS[form], block=3):
        traced = jax.jit(lambda softcap: mean_of_seen(causal=True, softcap=softcap))
        close(traced(1.0), [2, 3, 4, 5])
        for softcap in (0.0, -1.0):
            close(traced(softcap), [NAN] * 4)


def test_dropout_keeps_to_the_window():
    q, v = na.zeros({"q": 40, "d": 1}), t(np.eye(40), "k v", float)
    with tuning.force(in_blocks, block=16):
        y = attend(
            q, q.rename("q", "k"), v, causal=True, window=8, dropout=0.5, key=jax.random.key(0)
        )
    weights = y.to_numpy("q", "v")[8:]
    inside = (np.tri(40) - np.tri(40, k=-8))[8:] == 1
    assert not weights[~inside].any()
    assert set(weights[inside].tolist()) == {0, 0.25}


@pytest.mark.parametrize(("platform", "dropout"), [("cpu", 0.0), ("tpu", 0.1)])
def test_memory_grows_with_the_length(platform, dropout):
    def largest(length, **options):
        def f(q, k, v, segments):
            noise = dict(dropout=dropout, key=jax.random.key(0))
            return attend(q, k, v, causal=True, segments=segments, softcap=30.0, **noise, **options)

        q, k = (abstract(h=32, **{axis: length}, d=8) for axis in "qk")
        traced = jax.jit(with_gradient(f)).trace(q, k, k, abstract(jnp.int32, q=length))
        return cost(traced, platform).largest

    assert largest(2**15, window=2**12) <= 32 * 256 * (256 + 2**12)
    assert largest(2**15, window=128) == 32 * 2**15 * 8  # No scores are as large as the operands.


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (dict(window=2), ValueError, r"window=\(left, right\)"),
        (dict(window=0, causal=True), ValueError, "at least 1"),
        (dict(window=(-1, 0)), ValueError, "at least 0"),
        (dict(window=(1, 2, 3)), ValueError, "an int or"),
        (dict(window=(1, None)), TypeError, "each side"),
        (dict(window=2.0, causal=True), TypeError, "integers"),
        (dict(window=t([1, 2, 3, 4], "q"), causal=True), na.AxisError, "scalar"),
        (dict(softcap=0), ValueError, "positive"),
        (dict(segments=t([0.0] * 4, "q")), TypeError, "integers"),
        (dict(segments=t([0] * 4, "k")), na.AxisError, "segments"),
        (dict(segments=t([0] * 3, "q")), na.AxisError, "segments"),
        (dict(segments=[0, 0, 1, 1]), TypeError, "pair of Tensors"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        mean_of_seen(**options)


def test_fewer_queries_than_keys_have_to_be_placed():
    operands = rand(q=1, d=2), rand(k=3, d=2), rand(k=3)
    with pytest.raises(na.AxisError, match="needs an offset"):
        attend(*operands, window=(1, 1))
    with pytest.raises(na.AxisError, match="pair of segments"):
        attend(*operands, segments=t([0], "q"))
