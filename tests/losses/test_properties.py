"""The rules of names hold for every loss, and the docs' lists of losses are complete."""

import pytest

from tests.losses.recipes import LOSSES, RECIPES
from tests.properties import PROPERTIES, check, check_jvp_table


def test_every_loss_has_a_recipe():
    covered = {recipe.op for recipe in RECIPES}
    assert {"cross_entropy", "ctc_loss", "categorical_accuracy"} <= set(LOSSES)
    assert [name for name, loss in LOSSES.items() if loss not in covered] == []


@pytest.mark.parametrize("name", PROPERTIES)
@pytest.mark.parametrize("recipe", RECIPES, ids=repr)
def test_property(recipe, name):
    check(recipe, name)


def test_the_docs_list_exactly_the_losses_that_need_our_jvp():
    check_jvp_table("## Losses that need `na.jvp`", LOSSES, RECIPES)
