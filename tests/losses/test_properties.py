"""The rules of names hold for every loss."""

import pytest

from tests.losses.recipes import LOSSES, RECIPES
from tests.properties import PROPERTIES, check


def test_every_loss_has_a_recipe():
    covered = {recipe.op for recipe in RECIPES}
    assert {"cross_entropy", "ctc_loss", "categorical_accuracy"} <= set(LOSSES)
    assert [name for name, loss in LOSSES.items() if loss not in covered] == []


@pytest.mark.parametrize("name", PROPERTIES)
@pytest.mark.parametrize("recipe", RECIPES, ids=repr)
def test_property(recipe, name):
    check(recipe, name)
