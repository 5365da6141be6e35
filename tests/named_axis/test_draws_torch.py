"""Draws have the distributions, and the gradients, of PyTorch's and SciPy's."""

import jax
import numpy as np
import pytest
import torch
from scipy import stats

import named_axis as na
from tests.helpers import INF, NAN, close, t
from tests.parity import Case, constant, given, parity_tests, uniform

KEY = jax.random.key(0)
MANY = {"i": 20_000}


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda key: na.truncated_normal(key, MANY, -1, 2), stats.truncnorm(-1, 2)),
        (lambda key: na.truncated_normal(key, MANY, 0.5, INF), stats.truncnorm(0.5, INF)),
        (lambda key: na.gumbel(key, MANY), stats.gumbel_r()),
        (lambda key: na.exponential(key, MANY, rate=4), stats.expon(scale=0.25)),
    ],
)
def test_distribution(draw, distribution):
    assert stats.kstest(jax.jit(draw)(KEY).to_numpy(), distribution.cdf).pvalue > 0.01


def test_half_precision_reaches_the_tails():
    def largest(key):
        return [
            draw(key, MANY, *bounds, dtype="bfloat16").amax()
            for draw, *bounds in [(na.gumbel,), (na.exponential,), (na.truncated_normal, -9, 9)]
        ]

    peaks = jax.jit(largest)(KEY)
    assert {x.dtype.name for x in peaks} == {"bfloat16"}
    assert np.greater([x.item() for x in peaks], [7, 7, 3.3]).all()


def test_bounds_align_by_name_and_get_the_gradient_of_the_quantile():
    lower, upper = np.array([-1.0, 0.0]), np.array([0.5, 2.0])

    def draw(lower, upper):
        return na.truncated_normal(KEY, {"a": 2, "b": 2}, lower, upper)

    bounds = t(lower, "b", float), t(upper, "a", float)
    x = draw(*bounds).to_numpy("a", "b")
    u = np.asarray(jax.random.uniform(KEY, (2, 2)))
    np.testing.assert_allclose(x, stats.truncnorm.ppf(u, lower, upper[:, None]), atol=1e-5)
    by_lower, by_upper = jax.jit(na.grad(lambda xs: draw(*xs).sum()))(bounds)
    density = stats.norm.pdf
    close(by_lower, ((1 - u) / density(x)).sum(0) * density(lower), rtol=1e-4)
    close(by_upper, (u / density(x)).sum(1) * density(upper), rtol=1e-4)


def test_traced_bounds_out_of_order_give_nan():
    drawn = jax.jit(lambda upper: na.truncated_normal(KEY, {"i": 2}, 0, upper))(t([1.0, -1.0]))
    assert drawn.isnan().to_list() == [False, True]


def test_permutation(run):
    close(run(lambda key: na.permutation(key, "i", 9), KEY), jax.random.permutation(KEY, 9), "i")


def with_our_noise(logits, tau, hard):
    """PyTorch's own function, with its draw and ours exchanged through the logits."""
    ours = torch.tensor(np.asarray(jax.random.gumbel(KEY, logits.shape)))
    torch.manual_seed(0)
    theirs = -torch.empty_like(logits).exponential_().log()
    torch.manual_seed(0)
    return torch.nn.functional.gumbel_softmax(logits + ours - theirs, tau, hard, dim=0)


LOGITS = given([[1, 0, -INF], [1, 0, 2], [-2, 0, 0.5]], "choice row")
TestGumbelSoftmax = parity_tests(
    [
        Case(
            f"hard={hard}",
            lambda x, tau, hard=hard: na.gumbel_softmax(KEY, x, "choice", tau=tau, hard=hard),
            lambda x, tau, hard=hard: with_our_noise(x, tau, hard),
            [LOGITS, constant(uniform("row", low=0.5))],
            shuffle=False,
        )
        for hard in (False, True)
    ]
)


def test_a_hard_draw_is_exactly_one_hot_unless_it_reads_nan():
    logits = t([[0, 1], [NAN, 0]], "row choice", "bfloat16")
    drawn = na.gumbel_softmax(KEY, logits, "choice", hard=True)
    assert drawn.dtype == "bfloat16"
    assert sorted(drawn[{"row": 0}].to_list()) == [0, 1]
    assert drawn[{"row": 1}].isnan().to_list() == [True, True]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: na.truncated_normal(KEY, MANY, 1, 1), ValueError, "lower < upper"),
        (lambda: na.truncated_normal(KEY, MANY, NAN, 1), ValueError, "lower to be a number"),
        (lambda: na.truncated_normal(KEY, MANY, t([0], "j"), 1), na.AxisError, "not 'j'"),
        (lambda: na.gumbel(MANY, KEY), TypeError, r"order is gumbel\(key, shape\)"),
        (lambda: na.gumbel(KEY, MANY, dtype=int), TypeError, "draws floats"),
        (lambda: na.exponential(KEY, MANY, rate=0), ValueError, "positive"),
        (lambda: na.permutation(KEY, "i", -1), ValueError, "at least 0"),
        (lambda: na.gumbel_softmax(KEY, t([1.0]), "j"), na.AxisError, "no axis 'j'"),
        (lambda: na.gumbel_softmax(KEY, t([1.0]), "i", tau=0), ValueError, "positive"),
        (lambda: na.gumbel_softmax(KEY, t([1.0]), "i", tau=t([1.0])), na.AxisError, "not 'i'"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
