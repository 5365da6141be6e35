"""Small inputs with known answers: ``(op, input, value, gradient of the sum)``."""

import jax
import pytest

import named_axis as na
from tests.helpers import INF, NAN, close, t, value_and_gradient

TAPS = t([[[1.0, 10, 100]]], "in out i")

ROWS = {
    "abs": (abs, [0.0], [0], [0]),
    "clamp": (lambda x: x.clamp(0, 1), [0, 0.5, 1, NAN], [0, 0.5, 1, NAN], [1, 1, 1, 0]),
    "max tie": (lambda x: x.max("i"), [2.0, 2.0], 2, [1, 0]),
    "maximum tie": (lambda x: x.maximum(0), [0.0], [0], [0.5]),
    "maximum left as abs": (lambda x: x.maximum(-x, "left"), [0.0], [0], [1]),
    "max skips": (lambda x: x.max("i"), [1, INF, NAN, 2], 2, [0, 0, 0, 1]),
    "min of all counts infinity": (lambda x: x.min(), [1, -INF], -INF, [0, 1]),
    "max of all keeps NaN": (lambda x: x.max(), [0, NAN], NAN, [0, 1]),
    "min skips": (lambda x: x.min(skip_nonfinite=True), [1, -INF, NAN, 1], 1, [0.5, 0, 0, 0.5]),
    "max of none": (lambda x: x.max("i") * NAN, [NAN, INF], NAN, [0, 0]),
    "norm": (lambda x: x.norm("i"), [0.0, 0.0], 0, [0, 0]),
    "pow base": (lambda x: x**0.0, [0.0], [1], [0]),
    "pow exponent": (lambda x: 0.0**x, [2.0], [0], [0]),
    "erf_derivative": (na.erf_derivative, [INF], [0], [0]),
    "log_softmax": (lambda x: x.log_softmax("i"), [1e8] * 3, [-1.0986123] * 3, [0] * 3),
    "logsumexp": (lambda x: x.logsumexp("i"), [-INF, -INF], -INF, [0, 0]),
    "gelu": (na.gelu, [-INF, -1e30, 1e30, INF], [0, 0, 1e30, INF], [0, 0, 1, 1]),
    "masked_softmax": (
        lambda x: x.masked_softmax("i", t([1, 0, 1])),
        [1, NAN, 3],
        [0.11920292, 0, 0.8807971],
        [0, 0, 0],
    ),
    "masked_softmax of none": (
        lambda x: x.masked_softmax("i", t([0, 0])),
        [1.0, 2],
        [0, 0],
        [0, 0],
    ),
    "masked_mean": (lambda x: x.masked_mean(t([1, 0, 1])), [1, NAN, 3], 2, [0.5, 0, 0.5]),
    "attention": (
        lambda v: na.attention(
            na.zeros({"q": 2, "d": 1}),
            na.zeros({"i": 2, "d": 1}),
            v,
            feature="d",
            query_axis="q",
            key_axis="i",
            mask=t([[1, 0], [0, 0]], "q i"),
        ),
        [2.0, 6.0],
        [2, 0],
        [1, 0],
    ),
    "leaky_relu": (lambda x: x.leaky_relu(0.01), [0.0], [0], [0.01]),
    "hardtanh": (na.hardtanh, [-1.0, 1], [-1, 1], [0, 0]),
    "softplus tail": (na.softplus, [-20.0], [2.0611537e-9], [2.0611537e-9]),
    "elu near zero": (na.elu, [-1e-8], [-1e-8], [1]),
    "pairwise_distance tie": (
        lambda x: x.pairwise_distance(t([0.0, 0]), "i", INF),
        [1.0, 1],
        1,
        [0.5, 0.5],
    ),
    "linear resize": (
        lambda x: x.interpolate({"i": 5}, "linear", align_corners=True),
        [0.0, 3, 9],
        [0, 1.5, 3, 6, 9],
        [1.5, 2, 1.5],
    ),
    "linear resize keeps inf local": (
        lambda x: x.resample_bilinear("i", 6),
        [1, 2, INF],
        [1, 1.25, 1.75, INF, INF, INF],
        [2, 2, 2],
    ),
    "cubic resize": (
        lambda x: x.resample_bicubic("i", 4),
        [0.0, 8],
        [-0.84375, 1.8125, 6.1875, 8.84375],
        [2, 2],
    ),
    "adaptive_avg_pool": (
        lambda x: x.adaptive_avg_pool1d("i", 3),
        [1.0, 2, 4, 8, 16],
        [1.5, 14 / 3, 12],
        [1 / 2, 5 / 6, 1 / 3, 5 / 6, 1 / 2],
    ),
    "adaptive_max_pool skips": (
        lambda x: x.adaptive_max_pool1d("i", 2),
        [1, INF, NAN, -INF],
        [1, NAN],
        [1, 0, 0, 0],
    ),
    "max_pool ceil_mode": (
        lambda x: x.max_pool("i", 2, ceil_mode=True),
        [1.0, 5, 2, 4, 9],
        [5, 4, 9],
        [0, 1, 0, 1, 1],
    ),
    "avg_pool": (
        lambda x: x.avg_pool("i", 3, 1, padding=1),
        [3.0, 6, 9],
        [3, 6, 5],
        [2 / 3, 1, 2 / 3],
    ),
    "avg_pool not counting padding": (
        lambda x: x.avg_pool("i", 3, 1, padding=1, count_include_pad=False),
        [3.0, 6, 9],
        [4.5, 6, 7.5],
        [5 / 6, 4 / 3, 5 / 6],
    ),
    "max_unpool by a list": (lambda x: x.max_unpool("i", [2, 2], 3), [4.0, 5], [0, 0, 5], [1, 1]),
    "conv_transpose": (
        lambda x: (
            x.unsqueeze("in")
            .conv_transpose(TAPS, "i", "in", "out", stride=2, padding=1, output_padding=1)
            .squeeze("out")
        ),
        [1.0, 2],
        [10, 102, 20, 200],
        [110, 111],
    ),
}

# An activation's values, and then its slopes, at -inf and at inf.
LIMITS = {
    "relu": (na.relu, [0, INF], [0, 1]),
    "relu6": (na.relu6, [0, 6], [0, 0]),
    "leaky_relu": (na.leaky_relu, [-INF, INF], [0.01, 1]),
    "flat leaky_relu": (lambda x: x.leaky_relu(0), [0, INF], [0, 1]),
    "sigmoid": (na.sigmoid, [0, 1], [0, 0]),
    "silu": (na.silu, [0, INF], [0, 1]),
    "gelu_exact": (na.gelu_exact, [0, INF], [0, 1]),
    "softplus": (na.softplus, [0, INF], [0, 1]),
    "elu": (na.elu, [-1, INF], [0, 1]),
    "celu": (lambda x: x.celu(2), [-2, INF], [0, 1]),
    "selu": (na.selu, [-1.7580993, INF], [0, 1.050701]),
    "log_sigmoid": (na.log_sigmoid, [-INF, 0], [1, 0]),
    "mish": (na.mish, [0, INF], [0, 1]),
    "hardtanh": (na.hardtanh, [-1, 1], [0, 0]),
    "hardsigmoid": (na.hardsigmoid, [0, 1], [0, 0]),
    "hardswish": (na.hardswish, [0, INF], [0, 1]),
    "hardshrink": (na.hardshrink, [-INF, INF], [1, 1]),
    "softshrink": (na.softshrink, [-INF, INF], [1, 1]),
    "threshold": (lambda x: x.threshold(1, 7), [7, INF], [0, 1]),
    "softsign": (na.softsign, [-1, 1], [0, 0]),
    "tanhshrink": (na.tanhshrink, [-INF, INF], [1, 1]),
    "sign_straight_through": (na.sign_straight_through, [-1, 1], [1, 1]),
}
ROWS |= {f"{name} limits": (f, [-INF, INF], *limits) for name, (f, *limits) in LIMITS.items()}


@pytest.mark.parametrize(("f", "x", "value", "gradient"), ROWS.values(), ids=ROWS)
def test_known_answer(run, f, x, value, gradient):
    y, g = run(value_and_gradient(f), t(x))
    close(y, value, atol=0)
    close(g, gradient)


@pytest.mark.parametrize("length", [1e-5, 1e10])
def test_cosine_similarity_clamps_each_norm_alone(run, length):
    close(run(lambda x: x.cosine_similarity(x, "i"), t([length, 0])), 1)


def test_argmax_skips_what_is_not_finite(run):
    assert run(lambda x: x.argmax("i"), t([1, INF, NAN, 2])).item() == 3
    assert jax.jit(lambda x: x.argmin("i"))(t([NAN, -INF])).item() == -1


@pytest.mark.parametrize("where", [0, 70_000, -1])
def test_nan_wins_a_long_reduction(run, where):
    x = na.zeros({"i": 100_000}).at[{"i": where}].set(NAN)
    for f in (lambda x: x.max("i", False), na.logsumexp, lambda x: x.norm("i", INF)):
        assert run(f, x).isnan()


def test_an_empty_axis_can_be_split_and_reshaped():
    empty = na.zeros({"i": 0})
    assert empty.split("i", {"a": 2, "b": 0}).shape == empty.reshape({"a": 2, "b": 0}).shape
