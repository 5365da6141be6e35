"""The rules of names hold for every op."""

import jax
import pytest

import named_axis as na
from tests.calls import Input, Recipe, floats
from tests.named_axis.recipes import OPS, RECIPES
from tests.properties import FAILURES, PROPERTIES, check


def test_every_op_has_a_recipe():
    covered = {recipe.op for recipe in RECIPES}
    assert {"relu", "conv", "attention"} <= set(OPS)
    assert [name for name, op in OPS.items() if op not in covered] == []


@pytest.mark.parametrize("name", PROPERTIES)
@pytest.mark.parametrize("recipe", RECIPES, ids=repr)
def test_property(recipe, name):
    check(recipe, name)


@pytest.mark.parametrize("op", [na.max, na.min, na.max_pool, na.adaptive_max_pool])
def test_stored_order_does_not_decide_who_gets_a_tied_gradient(op):
    for recipe in (recipe for recipe in RECIPES if recipe.op is op):
        gradient = na.grad(lambda x, recipe=recipe: floats(recipe(x))[0].sum())
        check(Recipe(jax.jit(gradient), *recipe.inputs), "stored_order")


def _is_traced(x):
    return isinstance(x.array, jax.core.Tracer)


FAULTS = {
    "stored_order": lambda x, axis: x.cumsum(x.names[0]),
    "extra_axis": lambda x, axis: x - x.mean(),
    "eager_equals_jit": lambda x, axis: x + _is_traced(x),
    "wrong_name": lambda x, axis: x.sum(axis) if axis in x.names else x,
}


@pytest.mark.parametrize("name", PROPERTIES)
def test_a_property_catches_a_faulty_op(name):
    with pytest.raises(FAILURES):
        check(Recipe(FAULTS[name], Input("batch a"), "a"), name)


def test_a_needless_exemption_fails():
    with pytest.raises(pytest.fail.Exception):
        check(Recipe(na.sum, Input("batch a"), "a").exempt(wrong_name="None."), "wrong_name")
