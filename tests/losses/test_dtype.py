"""``dtype=`` gives a loss of half-precision inputs without rounding it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from named_axis import losses
from tests.calls import Recipe, floats
from tests.helpers import close, rand, t
from tests.losses.recipes import METRICS, RECIPES


@pytest.mark.parametrize("recipe", [each for each in RECIPES if each not in METRICS], ids=repr)
def test_it_is_the_loss_of_the_widened_inputs(recipe):
    in_float32 = Recipe(recipe.op, *recipe.args, **recipe.kwargs, dtype=jnp.float32)
    wide = recipe.example()  # Half precision holds these values exactly.
    half = [x.astype(jnp.bfloat16) if floats(x) else x for x in wide]
    assert {y.dtype for y in floats(jax.eval_shape(recipe, *half))} == {np.dtype(jnp.bfloat16)}
    actual, expected = jax.jit(lambda a, b: (in_float32(*a), recipe(*b)))(half, wide)
    for y, wanted in zip(floats(actual), floats(expected), strict=True):
        assert y.dtype == jnp.float32
        close(y, wanted.to_numpy())


def test_a_sum_beyond_the_range_of_float16():
    x = t([200.0, 200.0], dtype=jnp.float16)
    loss, gradient = jax.value_and_grad(
        lambda x: losses.squared_error(x, 0, reduction="sum", dtype=jnp.float32).array
    )(x)
    assert (loss, gradient.dtype, gradient.to_list()) == (80000, jnp.float16, [400, 400])


@pytest.mark.parametrize("soft", [False, True])
def test_logits_are_not_rounded(soft):
    x, weight = rand(n=3, e=8).astype(jnp.bfloat16), rand(1, v=5, e=8).astype(jnp.bfloat16)
    labels = t([0, 4, 2], "n")
    targets = labels.one_hot("v", 5) if soft else labels
    loss = losses.linear_cross_entropy_with_logits(x, weight, None, "e", targets, "v", dtype=float)
    logits = x.to_numpy().astype(float) @ weight.to_numpy().astype(float).T
    close(loss, np.log(np.exp(logits).sum(1)) - logits[range(3), [0, 4, 2]])


def test_float64_is_computed_in_float64():
    with jax.enable_x64():
        x = t([0.0, 0.0, 0.0], dtype=jnp.float32)
        close(losses.cross_entropy(x, t(0, ""), "i", dtype=jnp.float64), np.log(3), None, 1e-14, 0)


def test_only_a_float_dtype_is_taken():
    with pytest.raises(TypeError, match="squared_error needs dtype to be a float dtype"):
        losses.squared_error(t([1.0]), 0, dtype=int)
