"""``weight=`` on mean, var and std."""

import jax
import numpy as np
import pytest
import xarray as xr

import named_axis as na
from named_axis import AxisError
from tests.helpers import close, t

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 4, 4)).astype(np.float32)
W = np.float32([0.5, 0, 2, 1.25])
KEEP = np.array([[1, 1, 0, 1], [0, 1, 1, 1], [1, 0, 1, 1], [1, 1, 1, 0]], bool)
NAMES = "lon time lat"
OPS = pytest.mark.parametrize("op", ["mean", "var", "std"])


def test_they_are_xarrays_with_a_mask_for_nan(run):
    field = xr.DataArray(np.where(KEEP, X, np.nan), dims=NAMES.split())
    theirs = field.weighted(xr.DataArray(W, dims="lat"))
    axes = ("lat", "lon")

    def ours(x, weight):
        options = dict(weight=weight, mask=~x.isnan())
        return x.mean(axes, **options), x.var(axes, 0, **options), x.std(axes, 0, **options)

    found = run(ours, na.from_xarray(field), t(W, "lat"))
    for value, op in zip(found, (theirs.mean, theirs.var, theirs.std), strict=True):
        close(value, op(axes).values, "time")


@OPS
def test_values_and_gradients_are_numpys(op):
    def expected(x, w):
        if op == "mean":
            return np.average(x[:3], weights=w[:3])
        return np.cov(x[:3], aweights=w[:3], ddof=1) ** (1 if op == "var" else 0.5)

    def ours(x, w):
        return getattr(x, op)("i", weight=w, mask=t([True, True, True, False])).scalar()

    x, w = np.array([1.0, -2.0, 0.5, np.nan]), W.astype(float)
    value, (of_x, of_w) = jax.jit(jax.value_and_grad(ours, (0, 1)))(t(x), t(w))
    centre, steps = expected(x, w), np.eye(4) * 1e-7
    np.testing.assert_allclose(value, centre, rtol=1e-5)
    close(of_x, [(expected(x + step, w) - centre) / 1e-7 for step in steps], atol=1e-5)
    close(of_w, [(expected(x, w + step) - centre) / 1e-7 for step in steps], atol=1e-5)


@pytest.mark.parametrize(
    ("x", "w"),
    [
        ([1e7, 1e7 + 1, 1e7 + 3], [1, 2, 3]),
        ([1e30, -2e30, 0], [1e-30, 2e-30, 3e-30]),
        ([1e-30, -2e-30, 0], [1e30, 2e30, 3e30]),
        ([1, 2, 4], [1e-9, 1, 1e-9]),
        ([1e30, 2, 4], [0, 1, 1]),
        ([0.1, 0.1, 0.1], [0.3, 0.7, 0.9]),
    ],
)
def test_no_digits_are_lost(x, w):
    x, w = np.float32(x), np.float32(w)
    expected = np.cov(x.astype(float) - x[1], aweights=w.astype(float)) ** 0.5
    close(t(x).std(weight=t(w)), expected, atol=0)


def test_dtypes():
    close(t([2**30, 2**30 + 2]).var(weight=t([True, True])), 2)
    close(t([1j, 3]).var(weight=t([3, 1]), correction=0), np.var([1j, 1j, 1j, 3]))
    half = na.full({"i": 4096}, 100, dtype="float16")
    assert half.mean(weight=half).dtype == half.var(weight=2.0).dtype == "float16"
    assert half.mean(weight=half).item() == 100


def test_too_little_weight_gives_nan_and_spoils_no_other_gradient():
    close(t([1.0, 2.0, 4.0]).var(weight=t([0, 0.3, 0.0])), np.nan)
    close(t([np.nan, 2.0, 4.0]).mean(weight=t([0, 1.0, 1.0])), np.nan)
    close(na.ones({"i": 0}).var(weight=1), np.nan)
    x, keep = t([[1.0, 3.0], [5.0, 9.0]], "row i"), t([True, False], "row")

    def first_row(w):
        both = x.mean("i", weight=w, mask=keep) + x.var("i", weight=w, mask=keep)
        return both.isel(row=0).scalar(), both

    gradient, both = jax.jit(jax.grad(first_row, has_aux=True))(t([1.0, 1.0]))
    close(both, [4, np.nan])
    close(gradient, [-0.5, 0.5])


@OPS
def test_bad_weights_are_refused(op):
    def call(weight):
        return getattr(t([1.0, 2.0, 4.0]), op)("i", weight=weight)

    jitted = jax.jit(call)
    for bad in (-0.5, np.inf, np.nan):
        with pytest.raises(ValueError, match="weight to be finite and at least 0"):
            call(t([1.0, bad, 1.0]))
        close(jitted(t([1.0, bad, 1.0])), np.nan)
    with pytest.raises(AxisError, match="a weight"):
        call(t([1.0, 1.0, 1.0], "j"))
    with pytest.raises(TypeError, match="complex"):
        call(t([1j, 1, 1]))
    with pytest.raises(TypeError, match="from_xarray"):
        call(xr.DataArray([1, 1, 1], dims="i"))


def test_float32_latitudes_may_reach_the_poles(run):
    area = np.cos(np.radians(np.float32([90, 60, 0, -90])))
    assert area.min() < 0
    close(run(lambda w: t([9.0, 1.0, 4.0, 9.0]).mean(weight=w), t(area)), 3)


def test_a_dataarray_is_a_mask_by_name(run):
    x, north = t([[1.0, 2.0], [5.0, 8.0]], "lat time"), xr.DataArray([True, False], dims="lat")
    close(run(lambda x: x.sum("lat", mask=north), x), [1, 2])
    close(run(lambda x: x.mean("lat", mask=north, weight=2.0), x), [1, 2])
