"""The spelling that each pointer gives does what the habit does in its own library."""

import math
import re

import jax
import numpy as np
import pytest
import torch
import xarray as xr
from flax import nnx

import named_axis as na
from named_axis.core import hints

X = np.array([[0.9, 0.2], [0.4, 0.5]], np.float32)  # Square, so a wrong order is no error.
Y = np.array([[0.1, 0.7], [-0.4, 0.3]], np.float32)
AXES = ("row", "col")

# What the spellings leave to the user.
OURS = dict(
    na=na,
    math=math,
    data_array=xr.DataArray(X, {"row": [1, 0]}, AXES),
    label=1,
    q=0.3,
    group_index=[0, 0],
    x=na.Tensor(X, AXES),
    y=na.Tensor(Y, AXES),
    mask=na.Tensor(Y > 0, AXES),
    data=X,
    names=AXES,
    axes=AXES,
    axis="row",
    other_axis="col",
    new_axis="new",
    shape={"new": 4},
    parts={"one": 1, "two": 2},
    index=[1],
    key=jax.random.key(0),
    dtype="int8",
    **dict(i=1, k=1, n=2, low=0.0, high=0.6, value=7.0),
)
THEIRS = dict(
    np=np,
    torch=torch,
    x=torch.tensor(X),
    y=torch.tensor(Y),
    a=X,
    d=xr.DataArray(X, {"row": [1, 0]}, AXES),
    index=torch.tensor([1]),
)

BINARY_SPECIAL = ["gammainc", "gammaincc", "xlog1py", "xlogy", "zeta"]
UNARY_SPECIAL = sorted({*na.special.__all__} - {*BINARY_SPECIAL, "lgamma", "polygamma"})

# For each group of habits with one spelling, one of them at work.
HABITS = {
    "T": "x.T",
    "movedim": "x.T.movedim(0, 1)",
    "view": "x.view(4)",
    "flatten": "x.flatten()",
    "unflatten": "x.unflatten(0, (1, 2))",
    "expand_dims": "np.expand_dims(a, 0)",
    "expand_as": "x.expand_as(y)",
    "repeat": "x.repeat(2, 1)",
    "unbind": "x.unbind(0)",
    "sel": "d.sel(row=1)",
    "iloc": "d.isel(row=1)",
    "rolling": "d.rolling(row=2).mean()",
    "groupby": "d.assign_coords(group=('row', [0, 0])).groupby('group').mean()",
    "shift": "d.shift(row=1)",
    "index_select": "x.index_select(0, index)",
    "masked_select": "x.masked_select(y > 0)",
    "scatter": "x.scatter(0, torch.tensor([[1, 1]]), 7.0)",
    "index_add": "x.index_add(0, index, torch.full((1, 2), 7.0))",
    "clip": "x.clip(0, 0.6)",
    "clamp_min": "x.clamp_min(0)",
    "clamp_max": "x.clamp_max(0.6)",
    "topk": "x.topk(1, 0)",
    "dot": "d.dot(d.copy(data=y.numpy()), dim='row')",
    "power": "np.power(a, 2)",
    "absolute": "x.absolute()",
    "arcsin": "x.arcsin()",
    "arccos": "x.arccos()",
    "arctan": "x.arctan()",
    "logsigmoid": "torch.nn.functional.logsigmoid(x)",
    "isnull": "d.isnull()",
    "fillna": "d.fillna(7.0)",
    "equal": "x.equal(y)",
    "where": "x.where(y > 0, y)",
    "cat": "torch.cat([x, y])",
    "det": "x.det()",
    "inverse": "x.inverse()",
    "cholesky": "torch.linalg.cholesky(x)",
    "copy": "a.copy()",
    "numel": "x.numel()",
    "numpy": "x.numpy()",
    "data": "d.data",
    "tolist": "x.tolist()",
    "dim": "x.dim()",
    "nbytes": "x.nbytes",
    "cpu": "x.cpu()",
    "contiguous": "x.contiguous()",
    "new_zeros": "x.new_zeros(4)",
    "new_ones": "x.new_ones(4)",
    "zero_": "x.clone().zero_()",
    "fill_": "x.clone().fill_(7.0)",
    "as_tensor": "torch.as_tensor(a)",
    "lgamma": "x.lgamma()",
    "polygamma": "x.polygamma(2)",
    **{name: f"torch.special.{name}(x)" for name in UNARY_SPECIAL},
    **{name: f"torch.special.{name}(x, y)" for name in BINARY_SPECIAL},
}

# Those whose point is not their values.
PROPERTIES = {
    "dims": lambda names: names == THEIRS["d"].dims,
    "sizes": lambda shape: shape == dict(THEIRS["d"].sizes),
    "sharding": lambda sharding: isinstance(sharding, jax.sharding.Sharding),
    "float": lambda x: x.dtype == "float32",
    "double": lambda x: x.dtype == "float64",
    "half": lambda x: x.dtype == "float16",
    "bfloat16": lambda x: x.dtype == "bfloat16",
    "long": lambda x: x.dtype == "int32",
    "bool": lambda x: x.dtype == "bool",
    "type": lambda x: x.dtype == "int8",
    "type_as": lambda x: x.dtype == Y.dtype,
    "requires_grad_": lambda x: x.requires_grad,
    "randn": lambda x: x.shape == {"new": 4},
    "rand": lambda x: ((x >= 0) & (x < 1)).all(),
    "randn_like": lambda x: x.shape == OURS["x"].shape and x.dtype == X.dtype,
    "rand_like": lambda x: x.shape == OURS["x"].shape and ((x >= 0) & (x < 1)).all(),
    "randperm": lambda x: sorted(x.to_list()) == [0, 1],
    "empty": lambda x: x.shape == {"new": 4},
}


POSITIVE = dict(x=na.Tensor(X + 1, AXES), y=na.Tensor(Y + 1, AXES))
INPUTS = {
    "shift": dict(n=1),
    "groupby": dict(n=1),
    "cholesky": dict(x=na.Tensor(X @ X.T, AXES)),
    **dict.fromkeys(BINARY_SPECIAL, POSITIVE),
}
ORDERS = {"inverse": AXES[::-1]}  # As its hint says.


def spelling(habit):
    with pytest.raises(AttributeError) as caught:
        getattr(OURS["x"] if habit in hints.ATTRIBUTES else na, habit)
    return re.search("Use `(.*?)`", str(caught.value))[1]


@pytest.mark.parametrize("habit", HABITS)
def test_the_values_are_those_of_the_habit(habit):
    scope = OURS | INPUTS.get(habit, {})
    theirs = THEIRS | {name: torch.tensor(scope[name].to_numpy()) for name in "xy"}
    assert_same(eval(spelling(habit), scope), eval(HABITS[habit], theirs), ORDERS.get(habit))


def assert_same(ours, theirs, order=None):
    """Read a matrix by its names, as the next op would, and not in its stored order."""
    if isinstance(ours, na.Tensor) and set(ours.names) == set(AXES):
        ours = ours.to_numpy(order or AXES)
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, strict=True)


def advice(call, scope):
    """The spellings in the error of a call."""
    with pytest.raises((AttributeError, TypeError)) as caught:
        eval(call, dict(scope))
    return re.findall("`(.*?)`", str(caught.value))


# A call, which of the spellings in its error to follow, what to do with it, and what was meant.
@pytest.mark.parametrize(
    ("call", "which", "use", "meant"),
    [
        ("x.T", 0, "x + {}", "x + x.T"),
        ("x.mT", 0, "x - {}", "x - x.mT"),
        ("x.swapaxes('row', 'col')", 0, "x * {}", "a * a.swapaxes(0, 1)"),
        ("x.transpose(-2, -1)", 0, "x + {}", "x + x.transpose(-2, -1)"),
        ("x.permute(1, 0)", 0, "x + {}", "x + x.permute(1, 0)"),
        ("x.T", 1, "(lambda y: {})(y.rename('col', 'new'))", "x.T @ y"),
        ("x.T", 2, "(lambda names: {})(axes[::-1])", "x.T"),
        ("x.shift(row=-1)", 1, "(lambda n: {})(1)", "d.shift(row=-1)"),
        ("na.equal", 1, "{}", "np.equal(a, y.numpy())"),
        ("x.data", 1, "{}", "x.data"),
        ("x.clip_(0, 0.6)", 0, "{}", "x.clone().clip_(0, 0.6)"),
        ("x.median(dim='row')", 0, "{}", "d.median('row')"),
        ("np.max(x)", 1, "(lambda x: {})(x / (x > 0.3))", "np.max(a, 0) * [1, np.inf]"),
        ("x.min(dim='row')", 0, "(lambda x: {})(-x / (x > 0.3))", "(-x / (x > 0.3)).min(0)[0]"),
    ],
)
def test_the_advice_gives_what_was_meant(call, which, use, meant):
    scope = OURS | dict(np=np)
    assert_same(eval(use.format(advice(call, scope)[which]), scope), eval(meant, dict(THEIRS)))


@pytest.mark.parametrize("name", hints.WITHOUT_NAN)
def test_skipna(name):
    values = np.array([[0.5, np.nan], [np.nan, 3.0], [-2.0, 1.5], [4.0, 0.25]], np.float32)
    scope = OURS | dict(x=na.Tensor(values, AXES))
    arguments = "0.3, 'row'" if name == "quantile" else "'row'"
    call = f"x.{name}({arguments}, skipna=True)"
    meant = eval(call, dict(x=xr.DataArray(values, dims=AXES)))
    assert_same(eval(advice(call, scope)[0], scope), meant)


@pytest.mark.parametrize("name", ["var", "std"])
def test_numpys_variance(name):
    with pytest.raises(TypeError, match="pass correction=0"):
        getattr(np, name)(OURS["x"])
    assert_same(getattr(OURS["x"], name)(correction=0), getattr(np, name)(X))


@pytest.mark.parametrize("name", ["GELU", "ReLU", "LeakyReLU", "SiLU", "Sigmoid", "Tanh"])
def test_an_activation_layer(name):
    (ours,) = advice(f"na.nn.{name}", OURS)
    assert_same(eval(ours, dict(OURS))(OURS["y"]), getattr(torch.nn, name)()(THEIRS["y"]))


def test_the_layers_whose_counterparts_need_an_option():
    with pytest.raises(AttributeError, match='reduction="mean"'):
        na.nn.CrossEntropyLoss()
    ours = na.losses.cross_entropy(OURS["x"], na.Tensor([1, 0], "row"), "col", reduction="mean")
    assert_same(ours, torch.nn.CrossEntropyLoss()(THEIRS["x"], torch.tensor([1, 0])))
    with pytest.raises(AttributeError, match="shared="):
        na.nn.Dropout1d()
    kept = na.nn.Dropout(0.5, shared="col", rngs=nnx.Rngs(0))(na.ones({"row": 16, "col": 4}))
    assert set(kept.sum("col").to_list()) == {0, 8}


@pytest.mark.parametrize("habit", PROPERTIES)
def test_the_result_is_what_the_habit_is_for(habit):
    with jax.enable_x64(habit == "double"):
        assert PROPERTIES[habit](eval(spelling(habit), dict(OURS)))


def test_cuda_asks_for_that_platform():
    if jax.default_backend() == "gpu":
        assert eval(spelling("cuda"), dict(OURS)).device.platform == "gpu"
    else:
        with pytest.raises((ValueError, RuntimeError), match="cuda"):
            eval(spelling("cuda"), dict(OURS))


def test_every_spelling_is_run():
    run = set(map(spelling, [*HABITS, *PROPERTIES, "cuda"]))
    assert set(map(spelling, [*hints.ATTRIBUTES, *hints.FUNCTIONS])) == run
