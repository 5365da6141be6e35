"""The test rows, grown to a size."""

import inspect
import itertools
import math
from collections import Counter
from dataclasses import dataclass

import jax
import numpy as np

import named_axis as na
from benchmarks._sweep.peers import REWRITTEN
from named_axis.core import registry
from tests import calls
from tests.losses import recipes as losses
from tests.named_axis import recipes as ops

TIED = {"col": "row", "a_in": "a", "h_in": "h"}
"""Axes that take the extent of another."""

PRODUCTS = "attention contraction convolution einsum grouped linear recurrence vocabularies cdist"
"""Their work is the product of all extents, which is kept to 16 times the size."""

COSTLY = "linalg multi_label_margin_loss gammainc gammaincc zeta polygamma"
"""They do much work for each element, so they get a sixteenth of the size."""

WITHOUT_TIES = {
    calls.real: lambda rng, shape: rng.standard_normal(shape, np.float32),
    calls.positive: lambda rng, shape: 0.5 + 2.5 * rng.random(shape, np.float32),
    calls.probability: lambda rng, shape: 0.1 + 0.8 * rng.random(shape, np.float32),
}
"""The tests' draws have few values, so that ties are common. Those would flatter a sort."""


@dataclass(frozen=True)
class Row:
    label: str
    recipe: calls.Recipe
    words: set[str]
    """What selects it: its label, its op, its family and its namespace."""
    constants: list[calls.Input]
    """The inputs that get no gradient, such as targets."""

    def is_among(self, words):
        return not self.words.isdisjoint(words)


def _constants(op):
    """A loss has no gradient by its targets, nor by the weights of its terms."""
    if op.namespace != "losses":
        return op.constants
    weight = "class_weight" if op.module.endswith("vocabularies") else "weight"
    return "targets", "pos_weight", "alpha", weight


def all_rows():
    seen = Counter()
    for recipe in (*ops.RECIPES, *losses.RECIPES):
        name = repr(recipe)
        seen[name] += 1
        label = name if seen[name] == 1 else f"{name}-{seen[name]}"
        op = registry.entry_of(recipe.op)
        words = {label, *op.names, op.module.split(".")[-1].lstrip("_"), op.namespace}
        arguments = inspect.signature(recipe.op).bind(*recipe.args, **recipe.kwargs).arguments
        constants = [arguments.get(name) for name in _constants(op)]
        yield Row(label, REWRITTEN.get(label, recipe), words, constants)


def _shapes(row, extents):
    """The shape of each input. An extent that the row spells out stays."""

    def extent(each, name):
        is_fixed = name not in each.axes.split()
        return each.shape[name] if is_fixed else extents.get(TIED.get(name, name), calls.EXTENT)

    return [{name: extent(each, name) for name in each.shape} for each in row.recipe.inputs]


def _elements(row, examples, extents):
    """The size of the largest operand or result. Raises if the op refuses these extents."""
    shapes = _shapes(row, extents)
    abstract = [
        jax.ShapeDtypeStruct(tuple(shape.values()), x.dtype)
        for shape, x in zip(shapes, examples, strict=True)
    ]
    results = jax.eval_shape(lambda *arrays: called(row, arrays), *abstract)
    work = math.prod(extents.values()) // 16 if row.is_among(PRODUCTS.split()) else 0
    return max(work, *(x.size for x in (*abstract, *results)))


def _extents(row, examples, names, size, rng):
    """Even extents in random proportions, all different, that give about ``size`` elements."""
    proportions = 2 ** rng.uniform(-1.5, 1.5, len(names))
    rank = max(sum(TIED.get(name, name) in names for name in x.names) for x in examples)
    scale = size ** (1 / rank)
    for _ in range(4):
        extents = {}
        for name, proportion in zip(names, proportions, strict=True):
            even = itertools.count(2 * max(3, round(scale * proportion / 2)), 2)
            extents[name] = next(n for n in even if n not in extents.values())
        excess = _elements(row, examples, extents) / size
        if 0.7 < excess < 1.4:
            break
        scale /= excess ** (1 / max(rank, len(names)))
    return extents


def _draw(each, shape, extents, rng):
    if each.kind is calls.index:
        limit = next((extents[name] for name in "vca" if name in extents), calls.EXTENT)
        return rng.integers(0, limit, shape, np.int32)
    return WITHOUT_TIES.get(each.kind, each.kind)(rng, shape)


def called(row, arrays):
    """The row's results, from and to plain arrays."""
    named = zip(arrays, row.recipe.inputs, strict=True)
    return jax.tree.leaves(row.recipe(*(na.Tensor(x, tuple(each.shape)) for x, each in named)))


def grown(row, size, rng):
    """Extents and NumPy operands, with as many axes grown as the op allows."""
    size = size // 16 if row.is_among(COSTLY.split()) else size
    examples = row.recipe.example()
    spelt = [name for each in row.recipe.inputs for name in each.axes.split()]
    free = sorted({TIED.get(name, name) for name in spelt if "=" not in name})
    for count in range(len(free), 0, -1):
        for names in itertools.combinations(free, count):
            try:
                extents = _extents(row, examples, names, size, rng)
            except ValueError:
                continue
            shapes = zip(row.recipe.inputs, _shapes(row, extents), strict=True)
            return extents, [_draw(x, tuple(shape.values()), extents, rng) for x, shape in shapes]
    raise ValueError(f"No axis of {row.label} can grow. Add it to REWRITTEN.")
