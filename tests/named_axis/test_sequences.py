"""``pad_sequence``. Its test row compares it with PyTorch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from tests.helpers import close, rand, t


def left_padded(rows):
    return na.pad_sequence(rows, "i", "batch", multiple=4, side="left", value=-1)


def recorded(rows):
    def f(x):
        return left_padded([x[{"i": slice(len(row.to_list()))}] for row in rows[:-1]] + [x])

    return na.record(f, t([0.0]), dynamic="i").run(rows[-1]).output


@pytest.mark.parametrize("call", [left_padded, jax.jit(left_padded), recorded])
def test_left_padding_to_a_multiple(call):
    rows = [t([1, 2]), t([], dtype=int), t([1.0, 2.0, 3.0, 4.0, 5.5])]
    padded, mask = call(rows)
    expected = np.array([[-1] * (8 - x.size) + x.to_list() for x in rows])
    close(padded, expected, "batch i")
    assert (padded.dtype, mask.dtype) == (np.float32, bool)
    assert mask.names == ("batch", "i")
    assert mask.to_list() == (expected > 0).tolist()


def test_new_lengths_compile_nothing(compilations):
    batches = [[rand(i=n, c=2), rand(c=2, i=7)] for n in (3, 8, 13)]
    batches.append([x.astype(jnp.bfloat16).to("cpu") for x in batches[0]])
    compilations.clear()
    results = [left_padded(rows) for rows in batches]
    assert not compilations
    for rows, (padded, mask) in zip(batches, results, strict=True):
        assert padded.dtype == rows[0].dtype
        assert padded.array.committed == mask.array.committed == rows[0].array.committed
        np.testing.assert_array_equal(padded.to_numpy()[1, -7:], rows[1].to_numpy().T)


@pytest.mark.parametrize(
    ("rows", "options", "error", "message"),
    [
        ([], {}, ValueError, "at least one"),
        ([[1]], {"batch": "i"}, na.AxisError, "'i'"),
        ([[1]], {"multiple": 0}, ValueError, "multiple to be at least 1"),
        ([[1]], {"side": "both"}, ValueError, "side to be one of"),
        ([[1]], {"value": 0.5}, TypeError, "cut a float"),
        ([[1]], {"value": 2**40}, ValueError, "cannot hold"),
    ],
)
def test_bad_arguments(rows, options, error, message):
    with pytest.raises(error, match=f"pad_sequence.*{message}"):
        na.pad_sequence(map(t, rows), "i", **{"batch": "batch"} | options)
