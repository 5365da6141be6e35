"""Writes out of range, ``mask=`` on the scatters, positions from the end, and too small a size."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from tests.helpers import INF, NAN, close, t, value_and_gradient

INT_MIN = np.iinfo(np.int32).min
ROW = t([10.0, 20.0, 30.0], "k")

# Stored in different orders. The second row has a bad index, whose value is NaN.
VALUES = t([[1.0, 2.0, 4.0], [3.0, NAN, 5.0]], "b i")
INDEX = t([[0, 1], [2, 7], [0, 0]], "i b")
START = t([[2.0, 2.0, 2.0], [2.0, 2.0, 2.0]], "b k")

REDUCTIONS = {"sum": np.sum, "mean": np.mean, "prod": np.prod, "amax": np.max, "amin": np.min}
UPDATES = {"add": np.sum, "multiply": np.prod, "max": np.max, "min": np.min}


def by_loop(reduce, start=()):
    """Each bucket of the values whose index is in range. An empty one is 0."""
    rows = zip(VALUES.to_numpy("b", "i"), INDEX.to_numpy("b", "i"), strict=True)
    buckets = [[[*start, *row[index == k]] for k in range(3)] for row, index in rows]
    return [[reduce(bucket) if bucket else 0 for bucket in row] for row in buckets]


def reducing(how):
    return lambda x, index, **mask: x.scatter_reduce("i", index, "k", 3, how, **mask)


def updating(how):
    return lambda x, index, **mask: getattr(START.at[{"k": index}], how)(x, **mask)


SCATTERS = {
    **{how: (reducing(how), by_loop(f)) for how, f in REDUCTIONS.items()},
    **{f"at-{how}": (updating(how), by_loop(f, [2.0])) for how, f in UPDATES.items()},
    "scatter_add": (
        lambda x, index, **mask: x.scatter_add("i", index, "k", 3, **mask),
        by_loop(np.sum),
    ),
    "max_unpool": (
        lambda x, index, **mask: x.max_unpool("i", index, 3, **mask).rename("i", "k"),
        by_loop(lambda bucket: bucket[-1]),
    ),
}


@pytest.mark.parametrize("name", SCATTERS)
def test_a_bad_index_raises_or_spoils_its_own_row_unless_it_is_masked(name):
    scatter, expected = SCATTERS[name]
    with pytest.raises(IndexError, match="index 7"):
        scatter(VALUES, INDEX)
    with pytest.raises(IndexError, match="index 7"):
        scatter(VALUES, INDEX, mask=t([False, True, True]))
    close(scatter(VALUES, INDEX, mask=~VALUES.isnan()), expected, "b k")

    @jax.jit
    def traced(x, index):
        return (
            value_and_gradient(lambda x: scatter(x, index))(x.nan_to_num(1.0)),
            value_and_gradient(lambda x: scatter(x, index, mask=index < 3))(x),
        )

    (spoilt, spoilt_gradient), (masked, gradient) = traced(VALUES, INDEX)
    close(spoilt[{"b": 0}], expected[0])
    assert np.isnan(spoilt.to_numpy("b", "k")[1, -1 if name.startswith("at-") else 0 :]).all()
    assert spoilt_gradient[{"b": 1, "i": 1}].isnan()
    close(masked, expected, "b k")
    close(gradient[{"b": 0}], spoilt_gradient[{"b": 0}].to_list())
    assert gradient[{"b": 1, "i": 1}].item() == 0


def test_a_mask_may_have_axes_that_the_index_lacks(run):
    def masked(x, keep):
        return (
            x.scatter_add("i", [0, -1, 0], "k", 2, mask=keep),
            START.at[{"k": [0, -1, 1]}].set(x.rename("i", "k"), mask=keep.rename("i", "k")),
            x.segment_softmax("i", [0, -1, 0], 2, mask=keep),
            x.at[{"i": slice(None)}].multiply(x, mask=keep),
        )

    summed, written, shares, squared = run(masked, VALUES, t([[1, 0], [0, 0], [1, 1]], "i b"))
    close(summed, [[5, 0], [5, 0]], "b k")
    close(written, [[1, 4, 2], [2, 5, 2]], "b k")
    close(shares, [[1 / (1 + np.e**3), 0, 1 / (1 + np.e**-3)], [0, 0, 1]], "b i")
    close(squared, [[1, 2, 16], [3, NAN, 25]], "b i")


def test_a_masked_value_is_no_tie(run):
    def raised(x):
        return ROW.at[{"k": t([0, 0, 2])}].max(x, mask=t([True, False, False]))

    close(run(value_and_gradient(raised), t([50.0, 50.0, 50.0]))[1], [1, 0, 0])


def test_bincount_and_slice_scatter_take_a_mask(run):
    def masked(index, start):
        keep = start + na.arange("k", 2) < 3
        window = ROW.slice_scatter(t([7.0, 8.0], "k"), "k", start, mask=keep)
        return na.bincount(index, "k", 3, mask=index < 3), window

    counts, window = run(masked, INDEX, 2)
    close(counts, [3, 1, 1])
    close(window, [10, 20, 7])


def test_a_mask_is_checked():
    with pytest.raises(na.AxisError, match="a mask"):
        ROW.at[{"k": t([0, 1])}].add(1, mask=t([True, True], "j"))
    checked = na.check_values(lambda x, index, n: reducing("sum")(x, index, mask=index < n))
    close(checked(VALUES, INDEX, 3), by_loop(np.sum), "b k")
    with pytest.raises(IndexError, match="index 7"):
        checked(VALUES, INDEX, 8)


FROM_THE_END = [
    (lambda i: ROW[{"k": i}], 20),
    (lambda i: ROW.select("k", i), 20),
    (lambda i: ROW.narrow("k", i, 2), [20, 30]),
    (lambda i: ROW.at[{"k": i}].set(0), [10, 0, 30]),
    (lambda i: ROW.slice_scatter(t([7.0], "k"), "k", i), [10, 7, 30]),
]


@pytest.mark.parametrize("kind", [int, np.int8, jnp.int32])
@pytest.mark.parametrize(("f", "expected"), FROM_THE_END)
def test_a_negative_scalar_counts_from_the_end_even_if_traced(f, expected, kind):
    close(f(kind(-2)), expected)
    close(jax.jit(f)(kind(-2)), expected)
    with pytest.raises(IndexError, match="-4"):
        f(kind(-4))
    assert jax.jit(f)(kind(-4)).isnan().any()


SIZED = [
    (lambda x: x.compress("i", x > 0, size=2), [[3, 3], [NAN] * 2]),
    (lambda x: x.nonzero("i", over="i", size=2)["i"], [[0, 2], [INT_MIN] * 2]),
    (lambda x: x.unique("i", size=2), [[0, 3], [NAN] * 2]),
    (lambda x: x.repeat_interleave("i", (x > 0).astype(int), size=2), [[3, 3], [NAN] * 2]),
]


@pytest.mark.parametrize(("f", "traced"), SIZED)
def test_too_small_a_size_raises_or_spoils_its_row(f, traced):
    x = t([[3.0, 1.0], [0.0, 2.0], [3.0, 3.0]], "i b")
    for call in (f, na.check_values(f)):
        with pytest.raises(ValueError, match="found 3 entries, but size is 2"):
            call(x)
    close(jax.jit(f)(x), traced, "b i")


@pytest.mark.parametrize("row", [[1, 3, 2], [NAN, 1, 2], [-1, -1.001, 0], [INF, 0, INF]])
def test_searchsorted_refuses_values_out_of_order(row):
    def search(x):
        return x.searchsorted(2, "i")

    x = t([[1, 2, 3], row], "b i").permute("i", "b")
    with pytest.raises(ValueError, match="ascend along 'i'"):
        search(x)
    close(jax.jit(search)(x), [1, INT_MIN])


def test_searchsorted_accepts_the_rounding_of_a_cumsum_and_nan_at_the_end(run):
    edges = t([-INF, 0.5, np.nextafter(np.float32(0.5), 0), 1.0, INF, NAN, NAN])
    close(run(lambda x: x.searchsorted(0.7, "i"), edges), 3)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.pad_zeros("i", 0, 1023).cummax("i")[0],
        lambda x: na.zeros({"j": 1024, "i": 1}, dtype=x.dtype).at[...].set(x),
        lambda x: na.zeros({"j": 1024, "i": 1}, dtype=x.dtype).at[{"i": [0]}].max(x),
        lambda x: na.zeros({"j": 1024, "i": 1}, dtype=x.dtype).slice_scatter(x, "i"),
    ],
)
def test_a_value_that_is_read_1024_times_has_that_gradient_in_bfloat16(f):
    close(jax.jit(na.grad(lambda x: f(x).sum()))(t([1.0], dtype=jnp.bfloat16)), [1024])
