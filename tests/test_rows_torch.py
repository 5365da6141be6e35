"""An op's test row carries its own comparison with PyTorch."""

import pickle
from functools import partial

import jax
import numpy as np
import pytest
import torch

import named_axis as na
from named_axis.core import registry
from tests import parity
from tests.calls import Input, Recipe
from tests.helpers import ROOT
from tests.losses import recipes as losses
from tests.named_axis import recipes as ops

RECIPES = [recipe for recipe in (*ops.RECIPES, *losses.RECIPES) if recipe.reference]


def compare(recipe, dtype, variant):
    inputs = [parity.Input(x.names, np.asarray(x)) for x in recipe.example()]
    theirs = partial(recipe.reference, torch)
    parity.check(parity.Case(repr(recipe), recipe, theirs, inputs, recipe.out, dtype), variant)


@pytest.mark.parametrize("recipe", RECIPES, ids=repr)
def test_values_and_gradients(recipe):
    compare(recipe, "float32", lambda f: f)
    compare(recipe, "float64", jax.jit)


def test_a_wrong_op_is_caught():
    recipe = Recipe(na.gelu, Input("batch a")).like(lambda torch, x: torch.nn.functional.gelu(x))
    with pytest.raises(AssertionError, match="result 0"):
        compare(recipe, "float32", jax.jit)


def test_every_op_is_compared():
    """The ops of the first release have tables of cases instead, in the other ``*_torch.py``."""
    compared = {recipe.op for recipe in RECIPES}
    first = pickle.loads((ROOT / "tests/release/b1b4e49/references.pickle").read_bytes())
    released = {"Tensor.astype", "Tensor.clone", *(path.removeprefix("na.") for path in first)}
    new = [op for op in registry.all_ops() if op.paths[0] not in released]
    assert [op.paths[0] for op in new if op.function not in compared] == []
