"""Masks, statistics, running ops and matrices, at ties, zeros, infinities and NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import named_axis as na
from tests import parity
from tests.helpers import INF, NAN, close, t, value_and_gradient
from tests.parity import Case, given, normal, tied

FINITE = given([[1, 1, 1, 1.0], [0, 2, 0, 2], [3, 0, -1, 2], [2, -1, 2, -1]], "row i")
INFINITE = given([[-INF, -INF, 1, 2], [1, INF, 0, INF], [INF, -INF, 2, 2]], "row i")
MISSING = given([[1, NAN, 2, -NAN], [NAN, 3, 3, 0], [1, 2, 2, NAN], [2, 1, 2, 1]], "row i")
PADDED = given([[NAN, 0.1, 0.1, 0.1], [1, INF, 2, 4], [3, -1, -INF, NAN]], "row i")
KEEP = given(np.isfinite(PADDED.values), "row i")
INTERPOLATIONS = "linear", "lower", "higher", "midpoint", "nearest"
REDUCTIONS = "sum", "mean", "var", "std", "logsumexp"


def each(names, x, out, **options):
    """A case for some methods that have PyTorch's name, along ``i``, which is the last axis."""
    return Case(
        f"{names} of {x.values[0].tolist()} {options}",
        lambda x: [getattr(x, name)("i") for name in names.split()],
        lambda x: [getattr(x, name)(dim=-1) for name in names.split()],
        [x],
        "|".join([out] * len(names.split())),
        **options,
    )


def choosing(name, x):
    return Case(
        f"choosing among {name}",
        lambda x: (x.cummax("i"), x.cummin("i"), x.median("i"), x.median()),
        lambda x: (x.cummax(1), x.cummin(1), x.median(1).values, x.median()),
        [x],
        "row i|row i|row i|row i|row|",
    )


def masked(dtype):
    """PyTorch is given only the values that are kept."""

    def theirs(x, keep):
        rows = [row[kept] for row, kept in zip(x, keep, strict=True)]
        reduced = [torch.stack([getattr(row, name)(0) for row in rows]) for name in REDUCTIONS]
        weights = torch.cat([row.softmax(0) for row in rows])
        logs = torch.cat([row.log_softmax(0) for row in rows])
        return (
            *reduced,
            torch.zeros_like(x).masked_scatter(keep, weights),
            torch.full_like(x, -INF).masked_scatter(keep, logs),
        )

    names = (*REDUCTIONS, "softmax", "log_softmax")
    return Case(
        f"masked {dtype}",
        lambda x, keep: [getattr(x, name)("i", mask=keep) for name in names],
        theirs,
        [PADDED, KEEP],
        "row|" * len(REDUCTIONS) + "row i|row i",
        dtype=dtype,
        gradient=dtype != "bfloat16",
    )


def quantiles(name, x, **options):
    return Case(
        f"quantiles of {name}",
        lambda x, q: [x.quantile(q, "i", interpolation=how) for how in INTERPOLATIONS],
        lambda x, q: [x.quantile(q, 1, interpolation=how) for how in INTERPOLATIONS],
        [x, given([0, 0.25, 0.5, 0.9, 1], "q")],
        "|".join(["q row"] * len(INTERPOLATIONS)),
        **options,
    )


CASES = [
    masked("float32"),
    masked("float64"),
    masked("bfloat16"),
    choosing("ties", FINITE),
    choosing("infinities", INFINITE),
    choosing("NaN", MISSING),
    choosing("ints", given([[1, 3, 3, 0]], "row i")),
    quantiles("ties", FINITE),
    quantiles("NaN", MISSING, gradient=False),
    each("cumprod", FINITE, "row i", second_order=True),
    each("logcumsumexp", normal("row i=5", scale=30), "row i", second_order=True),
    each("cumprod logcumsumexp diff", INFINITE, "row i", gradient=False),
    each("nansum nanmean count_nonzero", MISSING, "row"),
    each("nansum nanmean count_nonzero", normal("row i=0"), "row"),
    each("cumprod logcumsumexp", normal("row i=0"), "row i"),
    each("cumprod", given(np.int8([[100, 100, -3]]), "row i"), "row i"),
    Case(
        "bools",
        lambda x: (x.diff("i"), x.cummax("i"), x.tril(("row", "i")), x.cumprod("i")),
        lambda x: (x.diff(), x.cummax(1), x.tril(), x.cumprod(1)),
        [parity.bools("row i=5")],
        "|".join(["row i"] * 5),
    ),
    Case(
        "matrices",
        lambda x: (
            x.tril(("row", "i"), -1),
            x.triu(("row", "i"), 2),
            x.diag_embed("i", ("i", "col"), offset=2),
            x.trace(("row", "i")),
        ),
        lambda x: (x.tril(-1), x.triu(2), x.diag_embed(2), x.trace()),
        [given([[1, NAN, 2, INF], [-INF, 3, NAN, 0], [1, 2, 2, NAN]], "row i")],
        "row i|row i|row i col|",
    ),
    Case(
        "a q and a dx for each row",
        lambda x, q: (x.quantile(q, "i"), x.trapezoid("i", dx=q)),
        lambda x, q: (x.quantile(q, 1).diagonal(), torch.trapezoid(x) * q),
        [tied("row i"), given([0.1, 0.6, 0.9], "row")],
        "row|row",
    ),
]

TestParity = parity.parity_tests(CASES, eager_step=len(CASES))


def test_a_group_with_nothing_kept_has_no_gradient():
    expected = dict(sum=0, mean=NAN, var=NAN, std=NAN, logsumexp=-INF, softmax=0, log_softmax=-INF)

    @jax.jit
    def results(x, keep):
        return {
            name: value_and_gradient(lambda x, name=name: getattr(x, name)("i", mask=keep))(x)
            for name in expected
        }

    for name, (y, gradient) in results(t([1.0, NAN]), t([False, False])).items():
        close(y, np.full(y.array.shape, expected[name]))
        close(gradient, [0, 0])


def test_a_masked_variance_of_complex_numbers_and_of_ints():
    keep = t([True, False, True, True])
    for values in (np.complex64([1 + 2j, NAN, 3, -1j]), np.int32([1, 9, 3, 4])):
        y = t(values).var("i", mask=keep)
        assert y.dtype == jnp.float32
        close(y, values[[0, 2, 3]].var(ddof=1))


def test_minus_infinity_adds_nothing_to_logcumsumexp():
    x = t([-INF, -INF, 0.0, -INF, -INF, -INF, 0.0])
    y, gradient = jax.jit(value_and_gradient(lambda x: x.logcumsumexp("i")))(x)
    close(y, [-INF, -INF, 0, 0, 0, 0, np.log(2)])
    close(gradient, [0, 0, 4.5, 0, 0, 0, 0.5])


def test_logcumsumexp_along_a_free_axis():
    network = na.record(lambda x: x.logcumsumexp("i"), t([0.0, 0.0]), dynamic="i")
    close(network.run(t([0.0, 0.0, 0.0])).output, np.log([1, 2, 3]))


def test_a_quantile_beside_an_infinity_is_the_limit_and_a_traced_bad_q_gives_nan():
    q = t([0, 0.1, 0.5, 0.9, 1, -0.1, 1.1, NAN], "q")
    close(jax.jit(na.quantile)(t([INF, 2.0, -INF]), q), [-INF, -INF, 2, INF, INF, NAN, NAN, NAN])


def test_a_diagonal_may_be_traced_and_differ_by_example():
    x = na.ones({"batch": 2, "row": 2, "col": 2})
    y = jax.jit(lambda k: x.tril(("row", "col"), k))(t([-1, 0], "batch"))
    close(y, [np.tri(2, k=-1), np.tri(2)])
    close(x.tril(("row", "col"), 2**40), np.ones((2, 2, 2)))


def test_eye():
    close(na.eye({"row": 2, "col": 3}), torch.eye(2, 3).numpy(), "row col")
    shifted = na.eye({"row": 3, "col": 3}, offset=-1, dtype=bool)
    assert shifted.dtype == bool
    close(shifted, np.eye(3, k=-1), "row col")


X = na.ones({"a": 2, "b": 2})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: X.sum("a", mask=t([True], "c")), na.AxisError, "sum got a mask of shape"),
        (lambda: X.softmax("a", mask=t([2, 0], "a")), ValueError, "bool, or 0 and 1"),
        (lambda: na.ones({"a": 0}).median("a"), na.AxisError, "'a' is empty"),
        (lambda: t([1j]).median(), TypeError, "complex"),
        (lambda: t([1j]).cummax("i"), TypeError, "complex"),
        (lambda: X.quantile(50, "a"), ValueError, "q to be between 0 and 1"),
        (lambda: X.quantile([0.5], "a"), TypeError, "Tensor or a scalar"),
        (lambda: X.quantile(t([0.1, 0.2], "a"), "a"), na.AxisError, "reduces 'a'"),
        (lambda: X.quantile(t([0.1], "b"), "a"), na.AxisError, "same extent"),
        (lambda: X.quantile(0.5, interpolation="low"), ValueError, "interpolation"),
        (lambda: X.cumprod(("a", "b")), TypeError, "an axis name"),
        (lambda: X.diff("a", -1), ValueError, "at least 0"),
        (lambda: X.trapezoid("a", dx=X), na.AxisError, "pass points="),
        (lambda: X.trapezoid("a", dx=1, points=X), TypeError, "both dx and points"),
        (lambda: X.trapezoid("a", points=t([0, 1], "b")), na.AxisError, "no axis 'a'"),
        (lambda: X.tril("a"), na.AxisError, "two axes"),
        (lambda: X.triu(("a", "b"), 0.5), TypeError, "integers"),
        (lambda: X.trace(("a", "a")), na.AxisError, "twice"),
        (lambda: X.diag_embed("a", ("b", "c")), na.AxisError, "'b' twice"),
        (lambda: na.eye({"a": 2}), na.AxisError, "two axes"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()
