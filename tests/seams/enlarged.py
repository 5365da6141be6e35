"""Every recipe at a size where XLA fuses differently."""

import math

import jax
import numpy as np

import named_axis as na
from tests.calls import floats
from tests.losses import recipes as losses
from tests.named_axis import recipes as ops
from tests.nn import recipes as layers

RECIPES = [*ops.RECIPES, *losses.RECIPES, *layers.RECIPES]

THRESHOLD = 4096
"""From this many elements, XLA's CPU backend hands a reduction and what feeds it to YNNPACK."""

_EXTRA = "extra"


def _size(x):
    return math.prod(x.shape.values())


def _with_extra_axis(each, example, copies, rng):
    """Floats are drawn afresh. Masks and indices repeat, so that the call still accepts them."""
    shape = (copies, *each.shape.values())
    values = (
        each.kind(rng, shape) if floats(example) else np.broadcast_to(np.asarray(example), shape)
    )
    return na.Tensor(values, (_EXTRA, *example.names))


def enlarged(recipe):
    """The call and operands for it, such that the first operand and every result are large."""
    small = recipe.example()
    results = floats(jax.eval_shape(recipe, *small))
    copies = math.ceil(THRESHOLD / min(map(_size, [small[0], *results])))
    rng = np.random.default_rng(0)
    operands = [
        _with_extra_axis(each, x, copies, rng) if i == 0 or each.extra != "never" else x
        for i, (each, x) in enumerate(zip(recipe.inputs, small, strict=True))
    ]
    if "extra_axis" in recipe.exemptions:
        try:
            jax.eval_shape(recipe, *operands)
        except na.AxisError:  # Its arguments list every axis.
            return na.vmap(recipe, _EXTRA), operands
    return recipe, operands
