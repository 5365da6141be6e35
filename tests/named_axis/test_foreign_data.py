"""Where a Tensor meets NumPy, xarray and other libraries' types."""

import operator
from collections import deque

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import named_axis as na
from named_axis import AxisError, nn
from tests.helpers import close, t

VALUES = np.array([[0.0, 1.0], [2.0, 3.0]], np.float32)
A = t(VALUES, "r c")
FLIPPED = A.permute("c", "r")
CONSTRUCTORS = pytest.mark.parametrize("make", [na.Tensor, na.from_list])


@CONSTRUCTORS
def test_tensors_in_lists_are_aligned(run, make):
    close(run(lambda a, b: make([a, b], ("n", "r", "c")), A, FLIPPED), [VALUES] * 2)
    nested = run(
        lambda a, b: make([(a, b), deque([b, VALUES.T])], ("m", "n", "c", "r")), A, FLIPPED
    )
    close(nested, [[VALUES.T] * 2] * 2)
    close(run(lambda a: make([a.sum(), 1], "n"), A), [6, 1])


@CONSTRUCTORS
def test_xarrays_and_variables_are_aligned(run, make):
    for data in (FLIPPED.to_xarray(), FLIPPED.to_xarray().variable, nn.Param(FLIPPED)):
        close(run(lambda data=data: make(data, ("r", "c"))), VALUES)
        close(run(lambda data=data: make([data, A], ("n", "r", "c"))), [VALUES] * 2)
    close(make(xr.DataArray(VALUES), ("r", "c")), VALUES)


@CONSTRUCTORS
@pytest.mark.parametrize(
    ("data", "names"),
    [([A, A], "n y x"), ([A, A], "r c n"), ([A], "r"), (A.to_xarray(), "r x")],
)
def test_data_is_not_relabelled(run, make, data, names):
    with pytest.raises(AxisError, match="rename"):
        run(lambda: make(data, names.split()))


def test_an_xarray_is_no_operand(run):
    for f in (operator.add, operator.eq, operator.matmul, na.maximum):
        with pytest.raises(TypeError, match="from_xarray"):
            run(lambda x, f=f: f(x, FLIPPED.to_xarray()), A)
    with pytest.raises(AxisError, match="no names"):
        FLIPPED.to_xarray() + A


def test_numpys_elementwise_functions_align():
    for other in (FLIPPED, FLIPPED.to_xarray()):
        assert np.allclose(A, other) is True
        assert np.array_equal(A, other)
        assert np.isclose(a=A, b=other).all()
    assert not np.allclose(A, t(VALUES, "c r"))
    np.testing.assert_array_equal(np.where(A > 1, FLIPPED, -1), [[-1, -1], [2, 3]])
    np.testing.assert_array_equal(np.where(t([True, False], "r"), A, 9), [[0, 1], [9, 9]])


@pytest.mark.parametrize(
    "call",
    [
        lambda: np.stack([A, FLIPPED]),
        lambda: np.concatenate((A, FLIPPED)),
        lambda: np.block([[A, FLIPPED]]),
        lambda: np.vdot(A, FLIPPED),
        lambda: np.average(A, weights=FLIPPED),
        lambda: np.nansum(A, where=t([True, False], "r")),
        lambda: np.allclose(A, t(VALUES, "c k")),
    ],
)
def test_numpys_other_functions_refuse_names_that_do_not_line_up(call):
    with pytest.raises(AxisError, match="to_numpy"):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda a, flipped, row: np.asarray(flipped),
        lambda a, flipped, row: np.dot(a, flipped),
        lambda a, flipped, row: np.einsum("ij,ji", a, flipped),
        lambda a, flipped, row: np.linalg.solve(a, row),
        lambda a, flipped, row: np.linalg.norm(a),
        lambda a, flipped, row: np.stack([a, a, VALUES]),
        lambda a, flipped, row: np.column_stack([a, row]),
        lambda a, flipped, row: np.average(a, axis=0, weights=row),
        lambda a, flipped, row: np.allclose(flipped, VALUES.T),
        lambda a, flipped, row: np.isclose(flipped, row),
        lambda a, flipped, row: np.ndim(a),
        lambda a, flipped, row: xr.DataArray(a, dims=("r", "c")).data,
    ],
)
def test_numpy_calls_that_fit_the_names_see_plain_arrays(call):
    row = t([1.0, 2.0], "r")
    found = call(A, FLIPPED, row)
    expected = call(VALUES, VALUES.T, row.to_numpy())
    assert type(found) is type(expected)
    np.testing.assert_array_equal(found, expected)


def test_numpy_still_reads_a_tensors_own_attributes():
    assert np.shape(A) == A.shape


MASKED = np.ma.masked_equal([1, 0, 1], 0)
MASKED_SCALAR = np.ma.array(1, mask=True)
ROW = t([1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: na.Tensor(MASKED, "i"),
        lambda x: na.Tensor([MASKED, MASKED], ("n", "i")),
        lambda x: na.from_list([1.0, np.ma.masked], "i"),
        lambda x: na.from_slice(MASKED, {"i": 3}),
        lambda x: na.from_strided(MASKED, {"i": 3}, [1]),
        lambda x: na.full({"i": 3}, np.ma.masked),
        lambda x: na.linspace("i", MASKED_SCALAR, 2, 3),
        lambda x: na.normal({"i": 3}, 1, mean=MASKED_SCALAR),
        lambda x: na.bincount(MASKED, "i", 3),
        lambda x: na.testing.assert_close(MASKED, MASKED.data),
        lambda x: x + MASKED_SCALAR,
        lambda x: np.ma.masked * x,
        lambda x: x.clamp(MASKED_SCALAR),
        lambda x: x.gather("i", MASKED),
        lambda x: x.gather("i", [0, MASKED_SCALAR]),
        lambda x: x.scatter_add("i", MASKED, "k", 2),
        lambda x: x[{"i": MASKED_SCALAR}],
        lambda x: x.at[{"i": 0}].set(np.ma.masked),
    ],
)
def test_masked_values_are_refused(run, f):
    with pytest.raises(TypeError, match=r"\.filled\(\)"):
        run(f, ROW)


def test_a_masked_array_that_hides_nothing_is_data(run):
    close(run(lambda: t(np.ma.array([1, 2], mask=False)) + np.ma.array(1)), [2, 3])


@pytest.mark.parametrize("code", [">f2", ">f4", ">f8", ">c8", ">c16", ">i2", ">i4", ">i8", ">u4"])
def test_byte_order_does_not_change_values(run, code):
    data = np.array([2, 0, 1], code)
    native = jax.dtypes.canonicalize_dtype(data.dtype.newbyteorder("="))

    def make():
        made = [
            t(data),
            na.from_slice(data, {"i": 3}),
            na.from_xarray(xr.DataArray(data, dims="i")),
            t(data) + np.array(0, code),
        ]
        return [*made, t(data, dtype=code)] if data.itemsize <= 4 else made

    for x in run(make):
        assert (x.dtype, x.to_list()) == (native, [2, 0, 1])
    if data.dtype.kind in "iu":
        close(run(lambda x: x.gather("i", data), ROW), [3, 1, 2])


BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
REFLECTIONS = {name: f"r{name}" for name in BINARY} | {
    "lt": "gt",
    "le": "ge",
    "gt": "lt",
    "ge": "le",
    "eq": "eq",
    "ne": "ne",
}


@pytest.mark.parametrize(("name", "reflection"), REFLECTIONS.items())
def test_a_foreign_type_gets_its_turn(run, name, reflection):
    foreign = type("Foreign", (), {f"__{reflection}__": lambda self, x: -x})()
    close(run(lambda x: getattr(operator, f"__{name}__")(x, foreign), ROW), [-1, -2, -3])
    for method in (name, reflection):
        assert getattr(ROW, f"__{method}__")(object()) is NotImplemented
        for unnamed in ([1, 2, 3], (1, 2, 3), np.ones(3), jnp.ones(3)):
            with pytest.raises((TypeError, AxisError), match=r"Tensor\(\w+, names\)"):
                getattr(ROW, f"__{method}__")(unnamed)
        with pytest.raises(TypeError, match=r"its \.tensor"):
            getattr(ROW, f"__{method}__")(nn.Param(ROW))
