"""Every layer has a recipe, and so gets the table-driven tests."""

from flax import nnx

from named_axis import nn
from tests.nn.recipes import RECIPES


def test_every_layer_has_a_recipe():
    classes = [each for name in nn.__all__ if isinstance(each := getattr(nn, name), type)]
    layers = {cls for cls in classes if issubclass(cls, nnx.Module) and "__call__" in dir(cls)}
    covered = {base for recipe in RECIPES for base in recipe.op.layer.__mro__}
    assert nn.LSTM in layers
    assert layers - covered == set()
