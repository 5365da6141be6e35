"""No op loses or invents a winner when XLA computes its input twice, with different rounding.

A norm in front of an op ends in a multiply and an add, which XLA repeats in each fusion that reads
them. The reference is the op on those values read from memory, which is what the other tests
compare with PyTorch.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn, semirings
from tests.calls import floats, real, tensors_in
from tests.helpers import rand
from tests.seams.enlarged import RECIPES, enlarged
from tests.seams.test_readers import weights_for, with_gradients

pytestmark = pytest.mark.optimised


def check(call, operands, place, z, weight, bias):
    """Compare results and gradients, with a norm of ``z`` as the operand at ``place``."""
    cotangents = weights_for(floats(jax.eval_shape(call, *operands)))

    def outputs(y, operands, cotangents):
        return with_gradients(call)([*operands[:place], y, *operands[place + 1 :]], cotangents)

    def both(z, weight, bias, y, *others):
        return outputs(z.layer_norm(weight.names, weight, bias), *others), outputs(y, *others)

    axes = tuple(map(z.names.index, weight.names))
    values = np.asarray(z)
    normed = values - values.mean(axes, keepdims=True)
    normed /= np.sqrt(values.var(axes, keepdims=True) + 1e-5)
    y = na.Tensor(normed * np.asarray(weight) + np.asarray(bias), z.names)
    fused, from_memory = jax.jit(both)(z, weight, bias, y, operands, cotangents)
    for actual, expected in zip(tensors_in(fused), tensors_in(from_memory), strict=True):
        actual, expected = np.asarray(actual), np.asarray(expected)
        if np.issubdtype(expected.dtype, np.inexact):
            np.testing.assert_allclose(actual, expected, rtol=1e-2, atol=1e-3)
        else:
            np.testing.assert_array_equal(actual, expected)


def compares_arrays(call, operands):
    """Whether the results or the gradients compare two arrays, and not just one with a constant."""
    cotangents = weights_for(floats(jax.eval_shape(call, *operands)))
    program = str(jax.make_jaxpr(with_gradients(call))(operands, cotangents))
    arrays = set(re.findall(r"\b([a-z]+):[a-z]+\d+\[\d", program))
    pairs = re.findall(r"= (?:eq|ne|lt|le|gt|ge) ([a-z]+) ([a-z]+)\b", program)
    return any(arrays.issuperset(pair) for pair in pairs)


def places_for_any_float(recipe):
    return [i for i, each in enumerate(recipe.inputs) if each.kind is real and each.shape]


@pytest.mark.parametrize("recipe", list(filter(places_for_any_float, RECIPES)), ids=repr)
def test_a_norm_in_front_changes_no_result_or_gradient(recipe):
    call, operands = enlarged(recipe)
    if not compares_arrays(call, operands):  # Then rounding decides no winner: save a compilation.
        return
    place = places_for_any_float(recipe)[0]
    shape = operands[place].shape
    last = shape.pick(tuple(shape)[-1])
    features = last if min(last.values()) > 2 else shape  # A norm of two values is 1 and -1.
    check(call, operands, place, rand(1, **shape), rand(2, **features), rand(3, **features))


ROWS, WIDTH = 200, 67
BUCKETS = na.Tensor(np.arange(WIDTH) % 3, "i")
OTHER = rand(4, i=WIDTH, col=5)
SCALED_PLUS = na.Semiring(jnp.maximum, lambda a, b: 0.3 * a + 0.7 * b, -np.inf, 0)
KEY = jax.random.key(0)


def bag_of_rows(y, *offsets):
    layer = nn.EmbeddingBag({"i": WIDTH}, {"row": ROWS}, axis="t", mode="max", rngs=nnx.Rngs(0))
    layer.weight.tensor = y
    return layer(na.arange("t", WIDTH), *offsets)


# At the width where XLA rounds differently, and with the options that the recipes do not have.
WINNERS = {
    "scatter_reduce": lambda y: [
        y.scatter_reduce("i", BUCKETS, "k", 3, how) for how in ("amax", "amin")
    ],
    "at-max": lambda y: na.zeros({"row": ROWS, "k": 3}).at[{"k": BUCKETS}].max(y),
    "at-min-target": lambda y: y.at[{"i": BUCKETS}].min(0.1),
    "max": lambda y: [y.max("i"), y.min("row")],
    "max-of-all": lambda y: y.max(),
    "amax": lambda y: [y.amax("i"), y.amin("row")],
    "norm": lambda y: [y.norm("i", np.inf), y.norm("row", -np.inf)],
    "cdist": lambda y: y.cdist(OTHER, "i", np.inf),
    "cummax": lambda y: [y.cummax("i"), y.cummin("row")],
    "median": lambda y: [y.median("i"), y.median()],
    "top_k": lambda y: y.top_k("i", 2),
    "sort": lambda y: [y.sort("i"), y.narrow("i", 0, 9).argsort("i")],
    "maximum": lambda y: y.maximum(y.flip("i")),
    "max_pool": lambda y: [y.max_pool("i", 3), y.max_pool("i", 3, 2), y.adaptive_max_pool("i", 5)],
    "max-plus": lambda y: y.contract(OTHER, "i", semirings.MAX_PLUS),
    "own-semiring": lambda y: y.contract(OTHER, "i", SCALED_PLUS),
    "histogram": lambda y: y.histogram("i", "bin", 3)[0],
    "categorical": lambda y: [
        na.categorical(KEY, y, "i", top_k=1),
        na.categorical(KEY, y, "i", top_p=0.01),
    ],
    "EmbeddingBag": lambda y: [bag_of_rows(y), bag_of_rows(y, na.Tensor([0, 30], "bag"))],
}


@pytest.mark.parametrize("name", WINNERS)
def test_winners_and_their_ties_are_found_after_a_norm(name):
    def with_ties(x):
        return x.gather("i", np.arange(WIDTH) % 48)

    z, weight, bias = map(
        with_ties, (rand(1, row=ROWS, i=WIDTH), *[rand(s, i=WIDTH) for s in (2, 3)])
    )
    check(WINNERS[name], [z], 0, z, weight, bias)


def test_every_bucket_after_a_layer_norm_has_a_winner():
    def total(bias, z, weight):
        return z.layer_norm("i", weight, bias).scatter_reduce("i", BUCKETS, "k", 3, "amax").sum()

    operands = rand(3, i=WIDTH), rand(1, row=ROWS, i=WIDTH), rand(2, i=WIDTH)
    _, gradient = jax.jit(na.value_and_grad(total))(*operands)
    assert gradient.sum().item() == 3 * ROWS


def test_comparisons_are_seen_in_a_gradient_too():
    operands = [rand(row=2, i=3)]
    assert compares_arrays(lambda x: x.amax("i"), operands)
    assert not compares_arrays(na.relu, operands)
