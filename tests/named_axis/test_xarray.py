"""Labels on the way in from xarray, coordinates on the way out, and a DataArray as an index."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import named_axis as na
from named_axis import AxisError
from tests.helpers import close

DAYS = pd.date_range("2001-01-01", periods=3)
VALUES = np.float32([[0, 1, 2], [3, np.nan, 5], [6, 7, 8]])
FIELD = xr.DataArray(VALUES, {"time": DAYS, "lat": [60.0, 0.0, -60.0]}, ("time", "lat"))
SHUFFLED = FIELD.isel(time=[1, 2, 0], lat=[2, 0, 1]).T


def row(labels):
    return xr.DataArray(np.arange(len(labels)), {"i": labels}, "i")


def test_a_pytree_takes_the_order_of_what_was_written_first():
    data = {"z": FIELD, "a": [xr.Dataset({"v": SHUFFLED, "w": SHUFFLED.lat}), None]}
    found = na.from_xarray(data)
    close(found["z"], VALUES, "time lat")
    close(found["a"][0]["v"], VALUES, "time lat")
    close(found["a"][0]["w"], [60, 0, -60], "lat")
    back = na.to_xarray(found, like=data)
    xr.testing.assert_equal(back["z"], FIELD)
    xr.testing.assert_equal(back["a"][0], xr.Dataset({"v": FIELD.T, "w": FIELD.lat}))


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "c", "a"],
        [1.5, np.nan, 0.0],
        DAYS,
        DAYS.tz_localize("UTC"),
        pd.interval_range(0, 3),
        pd.CategoricalIndex(["b", "c", "a"]),
    ],
)
def test_labels_of_any_type_are_reordered(labels):
    first = row(labels)
    assert na.from_xarray((first, first[[2, 0, 1]]))[1].to_list() == [0, 1, 2]


def test_the_unit_of_a_datetime_does_not_count():
    found = na.from_xarray([row(DAYS.as_unit("s")), row(DAYS.as_unit("ns"))[::-1]])
    assert found[1].to_list() == [0, 1, 2]


def test_a_multi_index_goes_by_the_names_of_its_levels():
    grid = xr.DataArray([[0, 1], [2, 3]], {"y": [0, 1], "x": [0, 1]}, ("y", "x"))
    cells = grid.stack(cell=("y", "x"))
    both = cells, grid.stack(cell=("x", "y"))
    _, found = na.from_xarray(both)
    assert found.to_list() == [0, 1, 2, 3]
    for like in (cells, both):
        xr.testing.assert_equal(found.to_xarray(like=like).unstack(), grid)
    with pytest.raises(AxisError, match=r"levels \['y', 'x'\] and \['y', 'z'\]"):
        na.from_xarray((cells, grid.rename(x="z").stack(cell=("y", "z"))))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([1, 2, 3], [3, 4, 1], r"first has \[2\].*later one has \[4\]"),
        (range(9), [0], r"\[1, 2, 3, 4, and 4 more\].*\[\]"),
        (["1"], [1], r"\['1'\].*\[1\]"),
        ([0.1], np.float32([0.1]), r"\[0.1\].*\[0.10000000"),
        (DAYS, DAYS.shift(1), "2001-01-01.*2001-01-04"),
        (DAYS, DAYS.tz_localize("UTC"), r"different labels.*\+00:00"),
        (pd.interval_range(0, 2), [0.5, 1.5], "different labels"),
        ([1, 1, 2], [1, 2, 1], r"repeats the labels \[1\]"),
        ([1, 2], [1, 2, 2], r"repeats the labels \[2\]"),
    ],
)
def test_different_labels_are_shown(first, second, message):
    with pytest.raises(AxisError, match=message):
        na.from_xarray((row(first), row(second)))


def test_repeated_labels_in_one_order_and_absent_labels_go_by_position():
    bare = xr.DataArray([0, 1, 2], dims="i")
    for found in na.from_xarray((bare, row([7, 7, 1]), row([7, 7, 1]), bare)):
        assert found.to_list() == [0, 1, 2]
    with pytest.raises(AxisError, match="extents 3 and 2 for 'i'"):
        na.from_xarray((bare, row([1, 2])))
    stations = bare.assign_coords(height=("i", [5.0, np.nan, 9.0]))
    assert na.from_xarray((stations, stations))[1].to_list() == [0, 1, 2]
    with pytest.raises(AxisError, match="coordinate 'height'"):
        na.from_xarray((stations, stations[::-1]))


def test_what_is_not_numeric_or_not_xarrays_is_named():
    for values in (["a", "b", "c"], DAYS, DAYS - DAYS[0]):
        with pytest.raises(TypeError, match=r"'note' has the dtype.*drop_vars"):
            na.from_xarray(xr.Dataset({"v": FIELD, "note": ("time", values)}))
    with pytest.raises(TypeError, match="but got ndarray"):
        na.from_xarray([FIELD, VALUES])
    with pytest.raises(TypeError, match="like needs DataArrays"):
        na.ones({"i": 1}).to_xarray(like=na.ones({"i": 1}))
    with pytest.raises(TypeError, match="needs a Tensor"):
        na.to_xarray({"v": VALUES})
    with pytest.raises(AxisError, match="same extent"):
        na.to_xarray({"a": na.ones({"i": 2}), "b": na.ones({"i": 3})})


def test_like_gives_the_coordinates_that_fit():
    like = FIELD.assign_coords(level=500, zone=("lat", list("nes")), cell=FIELD * 2)
    like.lat.attrs["units"] = "degrees"
    x = na.from_xarray(like)
    xr.testing.assert_identical(x.to_xarray(like=like), like)
    xr.testing.assert_identical(x.sum("time").to_xarray(like=like), like.sum("time", skipna=False))
    assert set(x.isel(lat=slice(2)).to_xarray(like=like).coords) == {"time", "level"}
    assert not na.ones({"level": 2, "zone": 2}).to_xarray(like=like).coords
    assert list(na.to_xarray({"zone": x, "a": x}, like=like).data_vars) == ["zone", "a"]


def test_a_data_array_is_a_mask_or_an_index(run):
    x = na.from_xarray(FIELD)
    north = FIELD.lat >= 0
    picks = xr.DataArray([2, 0, 0], dims="time")
    close(run(lambda x: x.isel(lat=north), x), FIELD.isel(lat=north).values, "time lat")
    close(run(lambda x: x.compress("lat", north), x), VALUES[:, :2], "time lat")
    close(run(lambda x: x.at[{"lat": north}].set(0), x), FIELD.where(~north, 0).values, "time lat")
    close(run(lambda x: x.isel(lat=picks), x), FIELD.isel(lat=picks).values, "time")
    close(run(lambda x: x.gather("lat", picks.rename(time="k")), x), VALUES[:, [2, 0, 0]], "time k")
    close(run(lambda x: x.isel(lat=picks[0]), x), VALUES[:, 2], "time")
    close(run(lambda x: x.isel(lat=xr.DataArray([2, 0])), x), VALUES[:, [2, 0]], "time lat")
    with pytest.raises(TypeError, match="bools with that axis alone"):
        run(lambda x: x.isel(time=north), x)
    with pytest.raises(AxisError, match="time"):
        run(lambda x: x.compress("time", north), x)
    with pytest.raises(IndexError):
        run(lambda x: x.isel(lat=picks + 1), x)
