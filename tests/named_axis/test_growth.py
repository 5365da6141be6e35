"""Work and memory grow as the job does."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis.display.summary import pooled
from tests.helpers import close, rand, t


@pytest.mark.parametrize("show", [na.Tensor.to_html, repr])
@pytest.mark.parametrize("shape", [{"i": 2**25}, {"a": 2, "b": 2**24}])
def test_showing_a_tensor_does_not_copy_it(show, shape):
    x = na.zeros(shape, dtype=jnp.bfloat16)
    np.asarray(x)
    tracemalloc.start()
    show(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.array.nbytes * 0.75


def test_a_long_strip_is_pooled_in_whole_blocks():
    values = np.arange(3_000_001)
    means, (_, width) = pooled(values[None], 256)
    expected = [values[i : i + width].mean() for i in range(0, values.size, width)]
    np.testing.assert_allclose(means, [expected])


@pytest.mark.parametrize("shape", [(100,), (5, 20), (4, 30), (3, 9, 4), (2, 3)])
def test_bfloat16_prints_as_float32_does(shape):
    x = na.Tensor(np.arange(np.prod(shape)).reshape(shape), list("abc"[: len(shape)]), float)
    assert repr(x.astype(jnp.bfloat16)) == repr(x).replace("float32", "bfloat16")


def test_no_kernel_takes_or_gives_thousands_of_arrays():
    def round_trip(x):
        rows = x.unstack("n")
        return na.stack(rows, "n"), na.concat(rows, "i")

    equations = jax.make_jaxpr(round_trip)(na.zeros({"n": 3000, "i": 2})).eqns
    assert max(len(each.invars) + len(each.outvars) for each in equations) < 100


def test_many_pieces_keep_their_values(run):
    x = rand(a=2, n=130, b=2)
    values = x.to_numpy()

    def round_trip(x):
        rows = list(x.unstack("n"))
        rows[64] = rows[64].permute("b", "a")
        return rows[-1], na.stack(rows, "n", -1), na.concat(rows, "b")

    last, stacked, joined = run(round_trip, x)
    close(last, values[:, -1])
    close(stacked, values.transpose(0, 2, 1))
    close(joined, values.reshape(2, -1))


def test_many_pieces_keep_their_gradients():
    w = na.zeros({"n": 130}).with_grad()
    (na.stack(w.unstack("n")[::-1], "n") * na.arange("n", 130)).sum().backward()
    close(w.grad, np.arange(130)[::-1])


def test_many_pieces_are_rounded_once():
    pieces = [t([257]), *[t([0], dtype=jnp.bfloat16)] * 64, t([0.0])]
    assert na.concat(pieces, "i").to_list()[0] == 257
