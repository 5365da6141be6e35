"""A NaN that an op reads survives the sum or mean that XLA fuses it with."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis import losses, semirings
from named_axis.core import registry
from tests.calls import Input, Recipe, floats, is_complex
from tests.seams.enlarged import RECIPES, THRESHOLD, enlarged

pytestmark = pytest.mark.optimised

POSITIONS = 6
"""How many elements of each operand are tried, one at a time."""


def argument_names(recipe):
    """For each of the recipe's inputs, the argument that it is in."""
    bound = inspect.signature(recipe.op).bind(*recipe.args, **recipe.kwargs)
    return [name for name, value in bound.arguments.items() for _ in Recipe(None, value).inputs]


def with_element(x, position, value):
    array = np.array(x)
    array.flat[position] = complex(value, value) if is_complex(x) else value
    return na.Tensor(array, x.names)


def losing_nan(call, operands, reduction):
    """The numbers of the operands in which a NaN leaves finite a result that reads its place.

    A result reads a place if a far larger or a far smaller number there changes it.
    """
    program = jax.jit(lambda *xs: [reduction(y) for y in floats(call(*xs))])

    def totals(i, position, value):
        changed = with_element(operands[i], position, value)
        return np.array([y.item() for y in program(*operands[:i], changed, *operands[i + 1 :])])

    usual = np.array([y.item() for y in program(*operands)])
    assert not np.isnan(usual).any(), "It is NaN already."

    def loses(i, position):
        finite = ~np.isnan(totals(i, position, np.nan))
        return finite.any() and any(
            (finite & (totals(i, position, value) != usual)).any() for value in (-1e4, 1e4)
        )

    def positions(x):
        return np.linspace(0, np.asarray(x).size - 1, POSITIONS).astype(int)

    return {
        i for i, x in enumerate(operands) if floats(x) and any(loses(i, p) for p in positions(x))
    }


def check(recipe, skips_nan):
    """Just the arguments that are said to skip NaN lose it, so no exemption is idle."""
    names = argument_names(recipe)
    small = {names[i] for i in losing_nan(recipe, recipe.example(), na.sum)}
    large = {names[i] for i in losing_nan(*enlarged(recipe), na.mean)}
    assert small | large == set(skips_nan) & set(names), f"{small} if small, {large} if large"


@pytest.mark.parametrize("recipe", RECIPES, ids=repr)
def test_nan_survives_a_sum_or_a_mean(recipe):
    entry = registry.entry_of(recipe.op)
    operands = recipe.example()
    if floats(operands) and floats(jax.eval_shape(recipe, *operands)):
        check(recipe, entry.skips_nan if entry else ())
    else:
        assert not (entry and entry.skips_nan), "No float goes in, or none comes out."


def test_a_recipe_tries_every_argument_that_skips_nan():
    for op in registry.all_ops():
        rows = [recipe for recipe in RECIPES if recipe.op is op.function]
        assert set(op.skips_nan) <= {name for row in rows for name in argument_names(row)}, op


def test_a_nan_lost_only_when_large_is_caught():
    def faulty(x):
        return na.where(x.isnan(), 0, x) if "extra" in x.names else x

    with pytest.raises(AssertionError, match="if large"):
        check(Recipe(faulty, Input("batch a")), skips_nan=())


def test_an_idle_exemption_is_caught():
    with pytest.raises(AssertionError, match="if large"):
        check(Recipe(na.neg, Input("batch a")), skips_nan=("x",))


# What is built on a maximum, with no weight or broadcast to keep it out of the fusion.
ON_A_MAXIMUM = {
    "maximum": lambda x, other: x.maximum(other),
    "minimum-rhs": lambda x, other: other.minimum(x),
    "clamp-min": lambda x, other: other.clamp(min=x),
    "relu6": lambda x, other: x.relu6(),
    "at-max": lambda x, other: x.at[{"i": slice(None)}].max(other),
    "gelu": lambda x, other: x.gelu(),
    "gelu-gradient": lambda x, other: na.grad(lambda x: x.gelu().sum())(x),
    "amax": lambda x, other: x.amax(),
    "amin": lambda x, other: x.amin(),
    "binary_cross_entropy": lambda x, other: losses.binary_cross_entropy(x, other),
    "gaussian_nll_loss": lambda x, other: losses.gaussian_nll_loss(other, other, x),
    "log-product": lambda x, other: x.contract(other, "i", semiring=semirings.LOG),
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
@pytest.mark.parametrize("name", ON_A_MAXIMUM)
def test_nan_survives_in_every_dtype(name, dtype):
    program = jax.jit(lambda x, other: ON_A_MAXIMUM[name](x, other).sum())
    with jax.enable_x64(dtype == "float64"):
        x = na.Tensor(np.full(THRESHOLD + 1, 0.5, jnp.dtype(dtype)), "i")
        assert np.isfinite(program(x, x).item())
        for position in (0, 77, THRESHOLD):
            for nan in (np.nan, -np.nan):
                assert np.isnan(program(with_element(x, position, nan), x).item())


@pytest.mark.parametrize(("how", "slopes"), [("max", [0, 0.5, 1]), ("min", [1, 0.5, 0])])
def test_an_update_of_a_slice_shares_the_gradient_at_a_tie(how, slopes):
    x = na.Tensor([0.0, 1.0, 2.0], "i")
    gradient = jax.jit(na.grad(lambda x: getattr(x.at[{"i": slice(None)}], how)(1.0).sum()))(x)
    assert gradient.to_list() == slopes


@pytest.mark.parametrize("inner", [2, 3, 64])
@pytest.mark.parametrize("add", [jnp.maximum, lambda a, b: jnp.where((a > b) | jnp.isnan(a), a, b)])
def test_nan_survives_a_semiring_with_a_maximum_as_the_docs_advise(add, inner):
    semiring = na.Semiring(add, jnp.add, -np.inf, 0)
    program = jax.jit(lambda a, b: a.contract(b, "k", semiring).sum())
    a, b = na.ones({"row": 128, "k": inner}), na.ones({"k": inner, "col": 128})
    assert program(a, b).item() == 2 * 128 * 128
    for position in (0, inner - 1):
        assert np.isnan(program(with_element(a, position, np.nan), b).item())
