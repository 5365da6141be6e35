"""The options of ``categorical`` at their limits, and beyond."""

import jax
import pytest

import named_axis as na
from tests.helpers import NAN, t

KEY = jax.random.key(0)
LOGITS = t([[0.0, 5, 5, 1], [0, -1, -2, -3], [0, NAN, 0, 0]], "n v")


def draw(temperature=1, top_p=None, logits=LOGITS, **options):
    return na.categorical(KEY, logits, "v", temperature=temperature, top_p=top_p, **options)


@pytest.mark.parametrize("temperature", [0, 1e-38])
def test_a_temperature_of_zero_takes_the_first_largest(temperature):
    assert draw(temperature, 0.1, LOGITS[{"n": 0}]).item() == 1
    assert jax.jit(draw)(temperature, 0.1, LOGITS[{"n": 0}]).item() == 1


def test_a_bad_row_or_a_bad_traced_option_gives_minus_one():
    assert jax.jit(lambda x: draw(0, logits=x))(LOGITS).to_list() == [1, 0, -1]
    traced = jax.jit(draw)
    assert traced(0.0, 0.5, LOGITS).to_list() == [1, 0, -1]
    for options in [(-1.0, 0.5), (NAN, 0.5), (1.0, 1.5), (1.0, -0.5), (1.0, NAN)]:
        assert traced(*options, LOGITS).to_list() == [-1, -1, -1]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (dict(temperature=-1), ValueError, "temperature to be finite and at least 0"),
        (dict(temperature=None), TypeError, "temperature to be a number"),
        (dict(temperature=t([1.0] * 4, "v")), na.AxisError, "temperature"),
        (dict(top_p=1.5), ValueError, "top_p to be between 0 and 1"),
        (dict(top_p=t([1.0], "other")), na.AxisError, "top_p"),
        (dict(top_k=0), ValueError, "top_k to be at least 1"),
        (dict(top_k=0.5), TypeError, "top_k to be an int"),
    ],
)
def test_a_bad_option_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        draw(logits=LOGITS[{"n": 0}], **options)


def test_an_empty_axis_is_refused(run):
    with pytest.raises(na.AxisError, match="'v' is empty"):
        run(lambda logits: draw(logits=logits), na.zeros({"v": 0}))
