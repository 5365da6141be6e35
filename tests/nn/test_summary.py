"""``nn.summary`` lists shapes and counts from a call that is only traced."""

import jax
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn

EMBED = {"embed": 8}
TOKENS = na.zeros({"batch": 2, "time": 5}, dtype=int)


class Model(nnx.Module):
    def __init__(self, vocab=10):
        def layer(rngs):
            return nnx.Sequential(nn.Linear(EMBED, EMBED, rngs=rngs), nn.Dropout(0.5, rngs=rngs))

        rngs = nnx.Rngs(0)
        self.words = nn.Embedding({"vocab": vocab}, EMBED, rngs=rngs)
        self.layers = nn.Stack(layer, {"layer": 3}, rngs=rngs)
        self.norm = nn.BatchNorm(EMBED)
        self.head = nn.Linear(EMBED, {"vocab": vocab}, bias=False, rngs=rngs)
        self.head.weight = self.words.weight
        self.unused = nn.PReLU()

    def __call__(self, tokens, cache=None, *, pool=False):
        x = self.norm(self.layers(self.norm(self.words(tokens))))
        if cache is not None:
            cache.append(x, x)
        return self.head(x.mean("time") if pool else x)


def test_the_table():
    expected = """
        Module      Kind        Output                               Parameters
        (model)     Model       (batch=2, vocab=10)                         313
        words       Embedding   (batch=2, time=5, embed=8)                   80
        norm        BatchNorm   (batch=2, time=5, embed=8), 2 calls          16
        layers      Stack       (batch=2, time=5, embed=8)                  216
        layers.*    Sequential  (batch=2, time=5, embed=8)                  216
        layers.*.0  Linear      (batch=2, time=5, embed=8)                  216
        layers.*.1  Dropout     (batch=2, time=5, embed=8)                    0
        head        Linear      (batch=2, vocab=10)                          80  tied to words
        unused      PReLU                                                     1
        313 parameters in 1,252 bytes."""
    summary = nn.summary(Model(), TOKENS, pool=True)
    assert str(summary).splitlines() == [line.strip() for line in expected.splitlines()[1:]]
    assert summary.parameters == 10 * 8 + 3 * (8 * 8 + 8) + 2 * 8 + 1
    assert summary.rows[0].shapes == [na.Shape(batch=2, vocab=10)]


def test_no_state_changes():
    model, cache = Model(), nn.KeyValueCache({**TOKENS.shape, **EMBED}, "time")
    structure, before = nnx.split(nnx.clone((model, cache)))
    nn.summary(model, TOKENS, cache)
    assert nnx.graphdef((model, cache)) == structure
    na.testing.assert_close(nnx.state((model, cache)), before, rtol=0, atol=0)


def test_a_model_and_an_input_too_large_to_exist():
    model = nnx.eval_shape(lambda: Model(vocab=10**9))
    tokens = jax.eval_shape(lambda: na.zeros({"time": 10**6}, dtype=int))
    summary = nn.summary(model, tokens)
    assert summary.parameters == 8 * 10**9 + 233
    assert summary.rows[0].shapes == [na.Shape(time=10**6, vocab=10**9)]


def test_several_results_and_plain_arrays():
    lstm = nn.LSTM(EMBED, {"hidden": 3}, axis="time", rngs=nnx.Rngs(0))
    assert len(nn.summary(lstm, na.zeros({"time": 5, **EMBED})).rows[0].shapes) == 3
    named = nn.Named(nnx.Linear(8, 2, rngs=nnx.Rngs(0)), "embed", "class")
    rows = nn.summary(named, na.zeros({"time": 5, **EMBED})).rows
    assert rows[1] == ("module", "Linear", [(5, 2)], 18)


def test_a_function_is_refused():
    with pytest.raises(TypeError, match=r"summary needs an nnx\.Module that can be called"):
        nn.summary(na.relu, TOKENS)
