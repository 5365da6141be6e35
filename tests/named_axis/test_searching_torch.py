"""Searching, repeating and segments at ties, zeros, infinities and NaN, and their errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import named_axis as na
from tests.helpers import INF, NAN, close, t, value_and_gradient
from tests.parity import Case, constant, given, normal, parity_tests

REDUCTIONS = "sum", "mean", "prod", "amax", "amin"
# A bucket each for a tie, one zero, two zeros and a single value. Bucket 2 is empty.
TIED = given([2.0, 0.0, 2.0, 3.0, -1.0, 0.0, 0.0, 5.0, -4.0])
BUCKETS = given([0, 1, 0, 1, 0, 3, 3, 3, 4])
EXTREME = given([-INF, -INF, INF, INF, 1.0, -INF, 2.0, 1e4, -1e4])
PAIRS = given([0, 0, 1, 1, 1, 3, 3, 4, 4])
SPECIAL = given([NAN, INF, -INF, -0.0, 0.0, 1.0, 0.5, 1.0])
YX = "y", "x"


def segments(name, reductions, x, index, **options):
    def ours(x, index):
        return [x.scatter_reduce("i", index, "i", 5, how) for how in reductions]

    def theirs(x, index):
        start = torch.full((5,), 77, dtype=x.dtype)
        ys = [start.scatter_reduce(0, index, x, how, include_self=False) for how in reductions]
        return [y.where(y != 77, 0) for y in ys]

    return Case(name, ours, theirs, [x, index], "|".join("i" * len(reductions)), **options)


def softmax_of_each(x, index):
    y = torch.zeros_like(x)
    for segment in index.unique():
        y[index == segment] = x[index == segment].softmax(0)
    return y


def weighted_histogram(x, edges, weight):
    """PyTorch's has no gradient, but it is linear in the weights."""
    unit = [torch.histogram(x, edges, weight=row)[0] for row in torch.eye(len(x))]
    return weight @ torch.stack(unit)


CASES = [
    segments("ties and zeros", REDUCTIONS, TIED, BUCKETS),
    segments("bfloat16", ["mean"], given([1.5] * 999), given([1] * 999), dtype="bfloat16"),
    segments("infinities", ("amax", "amin"), EXTREME, PAIRS),
    segments(
        "nan", REDUCTIONS, given([1.0, NAN, 2.0, NAN, 3.0]), given([0, 0, 0, 1, 4]), gradient=False
    ),
    segments("ints", ("sum", "prod", "amax", "amin"), given([-2, -3, 4]), given([0, 0, 3])),
    Case(
        "segment_softmax",
        lambda x, index: x.segment_softmax("i", index, 5),
        softmax_of_each,
        [given([1e4, -INF, 1e4, 3.0, -1.0, -1e4, -1e4, -1e4, 7.0]), BUCKETS],
        second_order=True,
    ),
    Case(
        "searchsorted",
        lambda x, v: [x.searchsorted(v, "i", right=right) for right in (False, True)],
        lambda x, v: [torch.searchsorted(x, v, right=right) for right in (False, True)],
        [given([-INF, 0.0, 0.0, 1.0, 1.0, INF]), SPECIAL],
        "i|i",
    ),
    Case("isin", na.isin, torch.isin, [SPECIAL, given([0.0, NAN, INF, 0.5, 0.0])]),
    Case(
        "histogram",
        lambda x, edges, weight: x.histogram("i", "bin", edges, weight=weight)[0],
        weighted_histogram,
        [
            given(SPECIAL.values[1:], constant=True),
            given([0.0, 0.5, 1.0], "bin", True),
            normal("i=7"),
        ],
        "bin",
    ),
    Case(
        "histogram of one value",
        lambda x: x.histogram(YX, "bin", 4, density=True),
        lambda x: x.histogram(4, density=True),
        [constant(given(np.full((2, 3), 2.0), "y x"))],
        "bin|bin",
    ),
    Case(
        "pad and roll",
        lambda x: [
            x.pad(YX, (1, -1), {"x": 2}, value=1.5),
            x.pad(YX, 2, (0, 1), mode="reflect"),
            x.roll(YX, (1, na.Tensor(-4))),
            x.roll(YX, {"x": 1}),
        ],
        lambda x: [
            F.pad(x, (-1, 2, 1, 0), value=1.5),
            F.pad(x, (2, 1, 2, 0), mode="reflect"),
            x.roll((1, -4), (1, 2)),
            x.roll(1, 2),
        ],
        [normal("c y x")],
        "c y x|c y x|c y x|c y x",
    ),
]
TestParity = parity_tests(CASES, eager_step=5)


def test_sizes_are_read_from_the_values_eagerly():
    values = torch.tensor([[NAN, 0.0, 2.0], [-0.0, INF, 2.0]])
    x = t(values.numpy(), "y x")
    found = x.nonzero("hit")
    close(na.stack(found.values(), "axis"), values.nonzero(), "hit axis")
    close(x[found], values[values != 0])
    close(x.compress("x", [1, 0, 1]), values[:, [True, False, True]])
    close(x.repeat_interleave("x", [2, 0, 1]), values.repeat_interleave(torch.tensor([2, 0, 1]), 1))


def test_sizes_are_read_under_an_eager_grad_and_from_constants_under_jit():
    def f(x):
        return na.concat([x[x.nonzero("i")], x.compress("i", x > 0), x.unique("i")], "i")

    x, keep = t([2.0, 0.0, -1.0, 2.0]), t([0, 1, 1, 0])
    value, gradient = value_and_gradient(f)(x)
    close(value, [2, -1, 2, 2, 2, -1, 0, 2])
    close(gradient, [3, 1, 2, 2])
    close(jax.jit(lambda x: x.compress("i", keep).repeat_interleave("i", [1, 2]))(x), [0, -1, -1])


def test_unique_gives_what_the_array_api_does():
    values = np.float32([[NAN, 1, -0.0, INF], [0, 1, NAN, 1]])
    everything = dict(return_index=True, return_inverse=True, return_counts=True)
    found, first, inverse, counts = t(values.T, "x y").unique(YX, "value", **everything)
    expected = np.unique_all(values)
    close(found, expected.values)
    close(first, expected.indices)
    close(inverse, expected.inverse_indices, "y x")
    close(counts, expected.counts)


def test_unique_rows():
    values = torch.tensor([[1, 5], [0, 9], [1, 5], [1, 2]])
    returns = dict(return_inverse=True, return_counts=True)
    found = t(values.numpy().T, "xy point").unique("point", within="xy", **returns)
    rows, inverse, counts = values.unique(dim=0, **returns)
    assert [y.to_list() for y in found] == [rows.T.tolist(), inverse.tolist(), counts.tolist()]


@pytest.mark.parametrize(("values", "size"), [([], 0), ([], 4), ([3, 0, 3], 2), ([3, 0, 3], 4)])
def test_a_result_is_filled_up_to_its_size(values, size):
    def f(x):
        return [
            x.compress("i", x > 0, size=size, fill_value=9),
            x.nonzero("i", size=size)["i"],
            x.repeat_interleave("i", x // 3, size=size),
            *x.unique("i", size=size, fill_value=9, return_index=True, return_counts=True),
        ]

    x = np.int32(values)
    full = x[x > 0], x.nonzero()[0], x.repeat(x // 3), *np.unique(x, True, False, True)
    for y, whole, fill in zip(jax.jit(f)(t(x)), full, (9, -1, 0, 9, -1, 0), strict=True):
        assert y.to_list() == [*whole, *[fill] * size][:size]


def test_a_padding_edge_is_nan_alone_and_can_be_masked():
    def f(x, index):
        shares = x.segment_softmax("i", index, 2)
        return shares, na.grad(
            lambda x: na.where(index >= 0, x.segment_softmax("i", index, 2), 0).sum()
        )(x)

    shares, gradient = jax.jit(f)(t([1.0, 500.0, 1.0]), t([0, -1, 0]))
    close(shares, [0.5, NAN, 0.5])
    close(gradient, [0, 0, 0])


@pytest.mark.optimised
@pytest.mark.parametrize(("bins", "size"), [(6, 50), (10, 50), (40, 60_000)])
def test_values_on_the_edges_fall_in_pytorchs_bins(run, bins, size):
    values = np.random.default_rng(0).normal(size=size).round(1).astype(np.float32)
    for span in (-3.0, 3.0), (-1.0, 1.0), (0.1, 0.7), None:
        ours = run(lambda x, span=span: x.histogram("i", "bin", bins, range=span), t(values, "i"))
        theirs = torch.histogram(torch.tensor(values), bins, range=span)
        assert [each.to_list() for each in ours] == [each.tolist() for each in theirs]


def test_a_nan_reaches_its_own_histogram_only():
    counts, edges = t([[0.0, NAN], [0.0, 2.0]], "row i").histogram("i", "bin", 2, range=(0, 2))
    close(counts, [[NAN, NAN], [1, 1]], "row bin")
    close(edges, [0, 1, 2])


@pytest.mark.parametrize(("extent", "count"), [(0, 2), (5, 4), (2, 3), (130, 65)])
def test_chunk_makes_as_many_pieces_as_pytorch(extent, count):
    pieces = na.arange("i", extent).chunk("i", count)
    assert [y.to_list() for y in pieces] == [y.tolist() for y in torch.arange(extent).chunk(count)]


def test_isel_takes_an_axis_called_x():
    close(t([[1, 2], [3, 4]], "y x").isel(x=0), [1, 3])


def test_full_like_keeps_the_dtype_and_gives_its_value_a_gradient():
    x = na.zeros({"y": 2, "x": 3}, dtype=jnp.bfloat16)
    for value in (2, na.Tensor(2.0)):
        filled = na.full_like(x, value)
        assert (filled.names, filled.dtype) == (x.names, x.dtype)
        close(filled, np.full((2, 3), 2))
    assert na.grad(lambda value: na.full_like(x, value).sum())(na.Tensor(2.0)).item() == 6


def traced(f):
    return lambda x: jax.jit(f)(x.isel(y=0))


ERRORS = [
    (traced(lambda x: x.nonzero("hit")), TypeError, "nonzero cannot read.*size="),
    (traced(lambda x: x.unique("x")), TypeError, "unique cannot read.*size="),
    (traced(lambda x: x.compress("x", x > 0)), TypeError, "compress cannot read.*size="),
    (traced(lambda x: x.repeat_interleave("x", x)), TypeError, "cannot read.*size="),
    (traced(lambda x: x[{"x": x > 0}]), TypeError, r"compress\(\) with size="),
    (lambda x: x.compress("x", x > 0), na.AxisError, "each position of 'y'.*size="),
    (lambda x: x.compress("x", [True]), na.AxisError, "same extent"),
    (lambda x: x.compress("x", [0, 2, 1]), ValueError, "0 and 1"),
    (lambda x: x.compress("x", [0, 1, 1], fill_value=0.5), TypeError, "cut a float"),
    (lambda x: x.nonzero("y", over="x", size=1), na.AxisError, "'y' twice"),
    (lambda x: x.unique("x"), na.AxisError, "within="),
    (lambda x: x.unique(YX), TypeError, "needs output"),
    (lambda x: x.unique("x", within="x"), na.AxisError, "'x' twice"),
    (lambda x: x.repeat_interleave("x", [1, -1, 1]), ValueError, "at least 0"),
    (lambda x: x.repeat_interleave("x", [1.0, 1.0, 1.0]), TypeError, "integers"),
    (lambda x: x.repeat_interleave("x", 2, size=6), TypeError, "size only"),
    (lambda x: x.tile("x", -1), ValueError, "at least 0"),
    (lambda x: x.chunk("x", [1, 1]), na.AxisError, "add up"),
    (lambda x: x.chunk("x", 0), ValueError, "at least 1"),
    (lambda x: x.isel(z=0), na.AxisError, "no axis 'z'"),
    (lambda x: x.pad(YX, (1, 2, 3), 0), na.AxisError, "one before for each"),
    (lambda x: x.roll("x", {"y": 1}), na.AxisError, "shift for 'y'"),
    (lambda x: x.histogram("x", "bin", [1, 0]), ValueError, "ascend"),
    (lambda x: x.histogram("x", "bin", [1]), na.AxisError, "two edges"),
    (lambda x: x.histogram("x", "bin", [0, 1], range=(0, 1)), TypeError, "range only"),
    (lambda x: x.histogram("x", "bin", range=(1, 0)), ValueError, "low <= high"),
    (lambda x: x.searchsorted(2**40, "x"), ValueError, "cannot hold"),
    (lambda x: x.isin(np.eye(2)), na.AxisError, "no names"),
    (lambda x: x.scatter_reduce("x", [0, 0, 1], "b", 2, "max"), ValueError, "mean 'amax'"),
    (lambda x: x.segment_softmax("x", [0, 0, 2], 2), IndexError, "below 2"),
    (lambda x: na.full_like(x, x), na.AxisError, "scalar"),
    (lambda x: na.full_like(x, 300, dtype="uint8"), ValueError, "cannot hold"),
]


@pytest.mark.parametrize(("call", "error", "message"), ERRORS, ids=[each[2] for each in ERRORS])
def test_an_error_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(t([[1, 0, 2], [3, 0, 0]], "y x"))


@pytest.mark.parametrize("factors", [[2.0, 3, 5], [0.0, 3, 5], [0.0, 3, 0], [0.0, 0, 0]], ids=str)
def test_the_hessian_of_a_scattered_product(factors, run):
    """PyTorch refuses two zeros. The entry at (i, j) is the third factor."""
    index = t([0, 0, 0], "i")
    expected = [[0 if i == j else factors[3 - i - j] for j in range(3)] for i in range(3)]
    for product in (
        lambda x: x.scatter_reduce("i", index, "n", 1, "prod").sum(),
        lambda x: na.ones({"n": 1}).at[{"n": index}].multiply(x).sum(),
    ):
        close(run(na.hessian(product, rename={"i": "j"}), t(factors, "i")), expected)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_value_on_an_edge_is_in_the_bin_above_however_narrow_the_bins_are(offset):
    x = (np.arange(-20, 21) / 10 + offset).astype(np.float32)
    counts, edges = na.Tensor(x, "i").histogram("i", "bin", 120)
    np.testing.assert_array_equal(counts.to_numpy(), np.histogram(x, edges.to_numpy())[0])
