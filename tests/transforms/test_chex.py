"""Each row of the tables of chex's assertions in the docs does what it says."""

import re

import chex
import jax
import numpy as np
import pytest

import named_axis as na
from tests.helpers import ROOT

X = na.Tensor(np.arange(6, dtype=np.float32).reshape(2, 3), ("batch", "embed"))
WRONG = na.Tensor(np.full((5, 3, 1), np.nan, np.float16), ("batch", "embed", "extra"))
PAGE = (ROOT / "docs" / "transforms.md").read_text(encoding="utf-8")
ROWS = [line.split("|")[1:-1] for line in PAGE.splitlines() if line.startswith("| `chex.")]


def calls(cell):
    return re.findall("`(.*?)`", cell)


def run(call, x):
    eval(call, dict(chex=chex, testing=na.testing, x=x, y=X.transpose(), same=X))


def with_verdict(verdict):
    return [call for row in ROWS if row[1].strip() == verdict for call in calls(row[0])]


TAKE_TENSORS = [call for row in ROWS if len(row) == 2 for call in calls(row[0])]
ADVISED = [call for row in ROWS for call in calls(row[-1])]


@pytest.mark.parametrize("call", TAKE_TENSORS + ADVISED)
def test_it_passes_a_right_tensor_and_fails_a_wrong_one(call):
    run(call, X)
    with pytest.raises((AssertionError, na.AxisError)):
        run(call, WRONG)


@pytest.mark.parametrize("call", TAKE_TENSORS + ADVISED)
def test_stored_order_matters_only_to_trees(call):
    if "assert_trees" in call:
        with pytest.raises(AssertionError, match="tree structs"):
            run(call, X.transpose())
    else:
        run(call, X.transpose())


@pytest.mark.parametrize("call", with_verdict("fails"))
def test_those_that_fail(call):
    with pytest.raises((AssertionError, KeyError, TypeError)):
        run(call, X)


@pytest.mark.parametrize("call", with_verdict("reads stored order"))
def test_those_that_read_stored_order(call):
    run(call, X)
    with pytest.raises(AssertionError):
        run(call, X.transpose())


def test_every_row_is_run():
    tested = TAKE_TENSORS + with_verdict("fails") + with_verdict("reads stored order")
    assert ROWS
    assert sorted(tested) == sorted(call for row in ROWS for call in calls(row[0]))


def test_placement_is_that_of_the_array():
    chex.assert_tree_is_on_device(X, device=X.device)
    chex.assert_tree_is_on_host(jax.device_get(X), allow_cpu_device=False)
    with pytest.raises(AssertionError):
        chex.assert_tree_is_on_host(X, allow_cpu_device=False)
