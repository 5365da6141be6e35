"""The spelling that each pointer gives does what the habit does in its own library."""

import re

import jax
import numpy as np
import pytest
import torch
import xarray as xr

import named_axis as na
from named_axis.core import hints

X = np.array([[0.9, -0.2], [-0.2, 0.5]], np.float32)
Y = np.array([[0.1, 0.7], [-0.4, 0.3]], np.float32)
AXES = ("row", "col")

# What the spellings leave to the user.
OURS = dict(
    na=na,
    x=na.Tensor(X, AXES),
    y=na.Tensor(Y, AXES),
    mask=na.Tensor(Y > 0, AXES),
    keep=na.Tensor([False, True], "row"),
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
    d=xr.DataArray(X, dims=AXES),
    index=torch.tensor([1]),
)

# For each group of habits with one spelling, one of them at work.
HABITS = {
    "T": "x.T",
    "movedim": "x.movedim(0, 0)",
    "view": "x.view(4)",
    "flatten": "x.flatten()",
    "unflatten": "x.unflatten(0, (1, 2))",
    "expand_dims": "np.expand_dims(a, 0)",
    "expand_as": "x.expand_as(y)",
    "repeat": "x.repeat(2, 1)",
    "unbind": "x.unbind(0)",
    "sel": "d.sel(row=1)",
    "index_select": "x.index_select(0, index)",
    "masked_select": "x.masked_select(torch.tensor([[False], [True]]))[None]",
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
    "randperm": lambda x: sorted(x.to_list()) == [0, 1],
    "empty": lambda x: x.shape == {"new": 4},
}


def spelling(habit):
    with pytest.raises(AttributeError) as caught:
        getattr(OURS["x"] if habit in hints.ATTRIBUTES else na, habit)
    return re.search("Use `(.*?)`", str(caught.value))[1]


@pytest.mark.parametrize("habit", HABITS)
def test_the_values_are_those_of_the_habit(habit):
    ours, theirs = eval(spelling(habit), dict(OURS)), eval(HABITS[habit], dict(THEIRS))
    if habit == "T":  # The values are symmetric.
        assert ours.names == AXES[::-1]
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, strict=True)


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
