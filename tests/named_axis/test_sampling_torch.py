"""``categorical`` draws from what the logits warpers of ``transformers`` leave."""

import jax
import numpy as np
import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

import named_axis as na
from named_axis.kernels import tuning
from named_axis.kernels.cpu.sorting import quantile_by_bisection
from tests.helpers import INF, rand

KEY = jax.random.key(0)


def warped(logits, temperature=1.0, top_k=None, top_p=None):
    scores = TemperatureLogitsWarper(temperature)(None, torch.tensor(logits))
    if top_k is not None:
        scores = TopKLogitsWarper(top_k)(None, scores)
    if top_p is not None:
        scores = TopPLogitsWarper(top_p)(None, scores)
    return scores.numpy()


def rows():
    """Rows without ties, with many, with nothing else, and with ``-inf``; each is drawn often."""
    plain = rand(n=8, v=10).to_numpy()
    kinds = [plain, plain.round(), np.zeros_like(plain), np.where(plain < 0, -INF, plain.round())]
    return np.tile(np.concatenate(kinds), (60, 1))


@pytest.mark.parametrize("forms", [(), (quantile_by_bisection,)], ids=["sort", "bisect"])
@pytest.mark.parametrize("top_k", [None, 4])
def test_top_p(top_k, forms):
    logits = rows()
    for temperature in (0.5, 3.0):
        for top_p in (0.0, 0.3, 0.5, 0.8, 0.9, 1.0):
            options = dict(temperature=temperature, top_k=top_k, top_p=top_p)
            with tuning.force(*forms):
                drawn = na.categorical(KEY, na.Tensor(logits, ("n", "v")), "v", **options)
            expected = jax.random.categorical(KEY, warped(logits, **options))
            np.testing.assert_array_equal(drawn.to_numpy(), expected, str(options))


@pytest.mark.parametrize("top_k", [1, 3, 99])
def test_top_k_along_the_first_axis(top_k):
    logits = rows()
    drawn = na.categorical(KEY, na.Tensor(logits.T, ("v", "n")), "v", top_k=top_k)
    expected = jax.random.categorical(KEY, warped(logits, top_k=top_k).T, 0)
    np.testing.assert_array_equal(drawn.to_numpy(), expected)


def test_traced_options_for_each_row_of_a_large_vocabulary():
    logits = rand(n=4, v=49152).astype("bfloat16") * 3
    temperatures, shares = [0.5, 0.7, 1.0, 2.0], [0.9, 0.5, 0.1, 0.02]

    @jax.jit
    def draw(temperature, top_p):
        return na.categorical(KEY, logits, "v", temperature=temperature, top_k=5000, top_p=top_p)

    each = zip(logits.astype(float).to_numpy(), temperatures, shares, strict=True)
    scores = np.concatenate([warped(row[None], t, 5000, p) for row, t, p in each])
    drawn = draw(na.Tensor(temperatures, "n"), na.Tensor(shares, "n"))
    np.testing.assert_array_equal(drawn.to_numpy(), jax.random.categorical(KEY, scores))
