"""Every recipe's indices, labels and masks: in each integer dtype, and with bad values."""

import inspect
import itertools
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

import named_axis as na
from named_axis.testing import assert_close
from tests.calls import Input, Recipe, floats, index, mask, of_floats
from tests.losses import recipes as losses
from tests.named_axis import recipes as ops
from tests.nn import recipes as layers

pytestmark = pytest.mark.optimised

DTYPES = {32: ("int8", "uint8", "int16", "uint16", "int32", "uint32"), 64: ("int64", "uint64")}
WITH_GRADIENTS = "uint8", "int32", "int64"
"""A backward pass in every dtype would double the time that compiling takes."""

LIMIT = 2**8 + 2
"""In 8 bits it wraps round to 2, which lies among the indices that recipes draw."""

# Wrapped round, most would be the default ignore_index, the end of a list of labels, or valid.
BAD_INDICES = {
    32: (
        np.int32(-7),
        np.int32(LIMIT + 1),
        np.uint16(2**16 - 100),
        np.uint32(2**32 - 100),
        np.uint32(2**32 - 1),
    ),
    64: (np.int64(2**32 + 1), np.uint64(2**64 - 100)),
}


def _written(index):
    return na.zeros({"a": LIMIT}).at[{"a": index}].add(1.0)


# Where the limit is an argument, and not the extent of an operand.
INDEX, VALUES = Input("a", index), Input("a")
WITH_LIMITS = [
    Recipe(na.one_hot, INDEX, "class", LIMIT),
    Recipe(na.scatter_add, VALUES, "a", INDEX, "bucket", LIMIT),
    Recipe(na.bincount, INDEX, "bucket", LIMIT),
    Recipe(na.max_unpool, VALUES, "a", INDEX, LIMIT),
    Recipe(na.narrow, VALUES, "a", Input("", index), 1),
    Recipe(_written, INDEX),
]
RECIPES = [*ops.RECIPES, *losses.RECIPES, *layers.RECIPES]


def _dtype_of(each):
    return each.draw(np.random.default_rng(0)).dtype


def _places(recipe, dtype):
    """Which of a recipe's inputs are drawn in a dtype: int32 for indices, and bool for masks."""
    return [i for i, each in enumerate(recipe.inputs) if _dtype_of(each) == dtype]


def _with_mask(recipe):
    """The recipe with a mask that any op accepts, one without axes, if its op takes one."""
    signature = inspect.signature(recipe.op)
    given = signature.bind(*recipe.args, **recipe.kwargs).arguments
    if "mask" not in signature.parameters or "mask" in given:
        return recipe
    return Recipe(recipe.op, *recipe.args, **recipe.kwargs, mask=Input("", mask))


def _masked_recipes():
    """Each recipe that has a mask, and one for each op that takes a mask but has no such recipe."""
    found = [recipe for recipe in RECIPES if _places(recipe, bool)]
    for recipe in map(_with_mask, RECIPES):
        if _places(recipe, bool) and all(recipe.op is not each.op for each in found):
            found.append(recipe)
    return found


INDEXED = [recipe for recipe in (*RECIPES, *WITH_LIMITS) if _places(recipe, np.int32)]


def _long_example(recipe):
    """Operands in which the axes that the call names, and no integers have, are ``LIMIT`` long."""
    named = {each for each in recipe.args if isinstance(each, str)}
    long = named - {name for i in _places(recipe, np.int32) for name in recipe.inputs[i].shape}
    stretched = [
        replace(each, axes=" ".join(f"{a}={LIMIT}" if a in long else a for a in each.axes.split()))
        for each in recipe.inputs
    ]
    rng = np.random.default_rng(0)
    operands = [each.draw(rng) for each in stretched]
    try:
        jax.eval_shape(recipe, *operands)
    except na.AxisError:  # Its other arguments fix those extents.
        return recipe.example()
    return operands


def _changed(operands, places, change):
    """The operands, with ``change`` applied on the host to the values of some."""
    return [
        na.Tensor(change(np.asarray(x)), x.names) if i in places else x
        for i, x in enumerate(operands)
    ]


def _result_and_gradients(recipe, operands):
    def total(varied):
        return sum(y.array.real.sum() for y in of_floats(recipe, operands)(*varied))

    result = recipe(*operands)
    if not floats(operands) or not floats(result):
        return result, ()
    return result, jax.grad(total)(floats(operands))


def _is_refused(recipe, operands):
    """Whether the call raises when it can read the values."""
    try:
        recipe(*operands)
    except (IndexError, ValueError):
        return True
    return False


def _has_trace(tree):
    """Whether some value is NaN, or the invalid value of another dtype."""

    def is_marked(values):
        if values.dtype.kind in "fc":
            return np.isnan(values).any()
        if values.dtype.kind == "i":
            return (values == np.iinfo(values.dtype).min).any()
        return not values.any()

    return any(is_marked(np.asarray(leaf)) for leaf in jax.tree.leaves(tree))


def _as_dtype(operands, places, dtype):
    return _changed(operands, places, lambda values: values.astype(dtype))


@pytest.mark.parametrize("bits", DTYPES)
@pytest.mark.parametrize("recipe", INDEXED, ids=repr)
def test_indices_in_every_dtype_are_right_or_leave_a_trace(recipe, bits):
    places = _places(recipe, np.int32)

    @jax.jit
    def program(typed):
        return {
            name: _result_and_gradients(recipe, each)
            if name in WITH_GRADIENTS
            else (recipe(*each),)
            for name, each in typed.items()
        }

    with jax.enable_x64(bits == 64):
        operands = _long_example(recipe)
        typed = {name: _as_dtype(operands, places, name) for name in DTYPES[bits]}
        outcomes = program(typed)
        expected = outcomes[f"int{bits}"]
        assert not _has_trace(floats(expected))
        for outcome in outcomes.values():
            assert_close(outcome, expected[: len(outcome)], rtol=1e-5, atol=1e-5)

        # The same program, so that bad values cost no compilation.
        for place, bad in itertools.product(places, BAD_INDICES[bits]):
            name = bad.dtype.name
            spoilt = _changed(typed[name], [place], partial(np.full_like, fill_value=bad))
            if not _is_refused(recipe, spoilt):
                continue
            outcome = program(typed | {name: spoilt})[name]
            assert all(_has_trace(part) for part in outcome if jax.tree.leaves(part)), bad


@pytest.mark.parametrize("recipe", [each for each in RECIPES if _places(each, bool)], ids=repr)
def test_a_mask_may_have_any_integer_dtype(recipe):
    with jax.enable_x64():
        operands = recipe.example()
        places = _places(recipe, bool)
        typed = [_as_dtype(operands, places, name) for name in (*DTYPES[32], *DTYPES[64])]
        expected, *results = jax.jit(lambda each: [recipe(*x) for x in each])([operands, *typed])
        for result in results:
            assert_close(result, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("recipe", _masked_recipes(), ids=repr)
def test_an_inverted_int_mask_leaves_a_trace_unless_any_number_will_do(recipe):
    for place in _places(recipe, bool):
        operands = _changed(recipe.example(), [place], lambda v: ~v.astype(np.int32))
        result, gradients = jax.jit(lambda each: _result_and_gradients(recipe, each))(operands)
        if _is_refused(recipe, operands):
            assert _has_trace(result)
            assert all(_has_trace(each) for each in gradients[:1])
        else:
            assert "mask" not in inspect.signature(recipe.op).parameters
            truths = _changed(operands, [place], lambda v: v != 0)
            assert_close(result, recipe(*truths))
