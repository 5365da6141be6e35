"""Plain forward mode agrees with reverse mode on every op, loss, layer and tuned form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis.kernels import tuning
from named_axis.kernels.gpu.attention import by_cudnn
from tests.calls import floats, is_complex, of_floats
from tests.forms.cases import every_case
from tests.helpers import rand
from tests.losses.recipes import RECIPES as LOSS_RECIPES
from tests.named_axis.recipes import RECIPES as OP_RECIPES
from tests.nn.recipes import RECIPES as LAYER_RECIPES

RECIPES = [*OP_RECIPES, *LOSS_RECIPES, *LAYER_RECIPES]


def projected(call, operands):
    """The call as a function from a step for each float operand, along some ``v``, to ``<u, y>``.

    Forward mode gives its gradient as ``<u, J v>``, and reverse mode as ``<J.T u, v>``.
    """
    f = of_floats(call, operands)

    def direction(x):
        waves = np.exp(1j * np.arange(x.size)).reshape(x.array.shape)
        return (waves if is_complex(x) else waves.real).astype(x.dtype)

    def project(steps, xs):
        moved = [
            na.Tensor(x.array + step.astype(x.dtype) * direction(x), x.names)
            for x, step in zip(xs, steps, strict=True)
        ]
        products = ((y.array * direction(y)).real.sum(dtype=np.float32) for y in f(*moved))
        return sum(products, jnp.zeros(()))

    return jax.jit(project)


def check_modes_agree(call, operands, tolerance=1e-5):
    xs = floats(operands)
    steps = np.zeros(len(xs), np.float32)
    f = projected(call, operands)

    def both(steps, xs):
        return jax.jacfwd(f)(steps, xs), jax.grad(f)(steps, xs)

    forward, reverse = jax.jit(both)(steps, xs)
    for y in floats(jax.eval_shape(call, *operands)):  # A tangent is rounded as its result is.
        tolerance = max(tolerance, float(jnp.finfo(y.dtype).eps))
    scale = max(np.abs(reverse).max(), 1)  # Each is a long sum, whose terms may cancel.
    np.testing.assert_allclose(forward, reverse, 0, tolerance * scale, equal_nan=False)
    # Squared, so that the cotangent which enters the backward pass has a tangent too.
    jax.jit(jax.hessian(lambda steps, xs: f(steps, xs) ** 2)).lower(steps, xs)


@pytest.mark.parametrize("recipe", [r for r in RECIPES if floats(r.example())], ids=repr)
def test_a_recipe_has_both_modes(recipe):
    check_modes_agree(recipe, recipe.example())


@pytest.mark.parametrize(
    "case", [case for case in every_case() if case.form is not by_cudnn], ids=str
)
def test_a_tuned_form_has_both_modes(case):
    operands = [case.prepare(rand(seed, **shape)) for seed, shape in enumerate(case.shapes)]
    with tuning.force(*case.within, case.form, block=case.block):
        check_modes_agree(case.call, operands, case.tolerance)
