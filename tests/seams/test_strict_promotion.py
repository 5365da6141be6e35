"""No op, loss or layer mixes dtypes of its own accord."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.calls import Input, Recipe, floats, is_complex, of_floats
from tests.losses import recipes as losses
from tests.named_axis import recipes as ops
from tests.nn import recipes as layers


def _masked_mean(recipe):
    """The same loss, averaged under an int mask."""
    keep = Input("", lambda rng, shape: np.ones(shape, np.uint8))
    return Recipe(recipe.op, *recipe.args, **recipe.kwargs | {"mask": keep, "reduction": "mean"})


REDUCIBLE = [
    recipe
    for recipe in losses.RECIPES
    if "reduction" in inspect.signature(recipe.op).parameters and "batch_axis" not in recipe.kwargs
]
RECIPES = [*ops.RECIPES, *losses.RECIPES, *map(_masked_mean, REDUCIBLE), *layers.RECIPES]


def _in_bfloat16(x):
    return x.astype(jnp.bfloat16) if floats(x) and not is_complex(x) else x


# bfloat16 computes in float32, so it meets every cast that float32 does.
@pytest.mark.parametrize("recipe", RECIPES, ids=repr)
def test_value_and_gradient_trace_under_strict_promotion(recipe):
    def value_and_gradient(operands):
        operands = [_in_bfloat16(x) for x in operands]
        results, pullback = jax.vjp(of_floats(recipe, operands), *floats(operands))
        return pullback(results)

    with jax.numpy_dtype_promotion("strict"):
        gradients = jax.eval_shape(value_and_gradient, recipe.example())
    for gradient, x in zip(gradients, floats(recipe.example()), strict=True):
        assert gradient.dtype == (x.dtype if is_complex(x) else jnp.bfloat16)
