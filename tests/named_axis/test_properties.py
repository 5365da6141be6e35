"""The rules of names hold for every op, and the docs' lists of ops are complete."""

import re

import jax
import pytest

import named_axis as na
from tests.helpers import ROOT
from tests.named_axis.recipes import OPS, RECIPES
from tests.properties import FAILURES, PROPERTIES, Input, Recipe, check, floats, of_floats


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


def _tabulated(page, heading):
    """The names that open a code span in the first column of the tables after a heading."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8").split(f"{heading}\n")[1]
    cells = [line.split("|")[1] for line in text.splitlines() if line.startswith("|")]
    return {name for cell in cells for name in re.findall(r"`(\w+)[^`]*`", cell)}


def test_the_reference_lists_every_op():
    assert set(OPS) - _tabulated("ops.md", "# Ops") == set()


def _crosses(jvp, recipe):
    """Whether ``jvp`` can differentiate the call. A refusal comes while lowering."""
    operands = recipe.example()
    f = of_floats(recipe, operands)
    traced = jax.jit(lambda *xs: jvp(f, xs, xs)).trace(*floats(operands))
    try:
        traced.lower(lowering_platforms=("cpu",))
    except TypeError as error:
        if "custom_vjp" not in str(error):
            raise
        return False
    return True


def test_the_docs_list_exactly_the_ops_that_need_our_jvp():
    refused = [recipe for recipe in RECIPES if not _crosses(jax.jvp, recipe)]
    names = {name for name, op in OPS.items() if any(recipe.op is op for recipe in refused)}
    assert names == _tabulated("departures.md", "## Ops that need `na.jvp`")
    assert [recipe for recipe in refused if not _crosses(na.jvp, recipe)] == []
