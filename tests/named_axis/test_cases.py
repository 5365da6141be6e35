"""Small inputs with known answers: ``(op, input, value, gradient of the sum)``."""

import jax
import pytest

import named_axis as na
from tests.helpers import INF, NAN, close, t, value_and_gradient

ROWS = {
    "abs": (abs, [0.0], [0], [0]),
    "clamp": (lambda x: x.clamp(0, 1), [0, 0.5, 1, NAN], [0, 0.5, 1, NAN], [1, 1, 1, 0]),
    "max tie": (lambda x: x.max("i"), [2.0, 2.0], 2, [1, 0]),
    "maximum tie": (lambda x: x.maximum(0), [0.0], [0], [0.5]),
    "maximum left as abs": (lambda x: x.maximum(-x, "left"), [0.0], [0], [1]),
    "max skips": (lambda x: x.max("i"), [1, INF, NAN, 2], 2, [0, 0, 0, 1]),
    "min skips": (lambda x: x.min(), [1, -INF, NAN, 1], 1, [0.5, 0, 0, 0.5]),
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
}


@pytest.mark.parametrize(("f", "x", "value", "gradient"), ROWS.values(), ids=ROWS)
def test_known_answer(run, f, x, value, gradient):
    y, g = run(value_and_gradient(f), t(x))
    close(y, value, atol=0)
    close(g, gradient)


def test_argmax_skips_what_is_not_finite(run):
    assert run(lambda x: x.argmax("i"), t([1, INF, NAN, 2])).item() == 3
    assert jax.jit(lambda x: x.argmin("i"))(t([NAN, -INF])).item() == -1


@pytest.mark.parametrize("where", [0, 70_000, -1])
def test_nan_wins_a_long_reduction(run, where):
    x = na.zeros({"i": 100_000}).at[{"i": where}].set(NAN)
    for f in (lambda x: x.max("i", False), na.logsumexp, lambda x: x.norm("i", INF)):
        assert run(f, x).isnan()
