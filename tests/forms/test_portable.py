"""Within ``na.portable()``, every op and its gradient are made of JAX's ordinary primitives."""

import re

import jax
import pytest

import named_axis as na
from named_axis.kernels import holding
from tests.losses import recipes as losses
from tests.lowered import with_gradient
from tests.named_axis import recipes as ops

UNUSUAL = re.compile("platform_index|optimization_barrier|custom_vmap|linear_map|grouped_product")


def unusual_primitives(recipe):
    return set(UNUSUAL.findall(str(jax.make_jaxpr(with_gradient(recipe))(*recipe.example()))))


@pytest.mark.parametrize("recipe", [*ops.RECIPES, *losses.RECIPES], ids=repr)
def test_an_op_has_no_platform_switch_barrier_or_primitive_of_ours(recipe, monkeypatch):
    """Except for the barrier without which a comparison of floats can miss its winner."""
    monkeypatch.setattr(holding, "_barrier", lambda arrays: arrays)
    with na.portable():
        assert unusual_primitives(recipe) == set()


def test_the_barrier_that_stays_has_no_platform_switch():
    with na.portable():
        found = unusual_primitives(next(each for each in ops.RECIPES if each.op is na.sort))
    assert found == {"optimization_barrier"}


def test_a_tuned_form_is_caught():
    assert unusual_primitives(next(each for each in ops.RECIPES if each.op is na.conv))
