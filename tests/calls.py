"""A description of one call to a named function, from which the table-driven tests are made.

A ``Recipe`` is written like the call, with an ``Input`` in place of each Tensor::

    recipe = Recipe(na.masked_softmax, Input("batch a"), "a", Input("a", mask))
    recipe(*recipe.example())

``make gpu`` reads these too, so nothing here needs pytest or Hypothesis.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

import named_axis as na

EXTENT = 4
"""With equal extents, an op that mixes two axes up gives wrong values, and no shape error."""

BATCH = "batch"
"""The one name that operands may share without having to: it is never misspelt."""


def real(rng, shape):
    """Halves from -3 to 3, so that ties, zeros and kinks are common."""
    return rng.integers(-6, 7, shape).astype(np.float32) / 2


def complex_valued(rng, shape):
    return (real(rng, shape) + 1j * real(rng, shape)).astype(np.complex64)


def positive(rng, shape):
    return rng.integers(1, 7, shape).astype(np.float32) / 2


def probability(rng, shape):
    return rng.integers(1, 8, shape).astype(np.float32) / 8


def index(rng, shape):
    return rng.integers(0, EXTENT, shape, np.int32)


def sign(rng, shape):
    return rng.choice(np.float32([-1, 1]), shape)


def mask(rng, shape):
    """Bools, of which at least one is true."""
    draws = rng.random(shape)
    return draws >= min(0.5, draws.max())


@dataclass(frozen=True)
class Input:
    """A Tensor to be drawn: ``Input("batch y=3")`` has the extents ``EXTENT`` and 3.

    ``kind(rng, shape)`` gives its values. ``extra`` says whether it takes an extra axis when the
    recipe's first operand does.
    """

    axes: str
    kind: Callable = real
    extra: Literal["maybe", "always", "never"] = "maybe"

    @property
    def shape(self) -> dict[str, int]:
        entries = (entry.partition("=") for entry in self.axes.split())
        return {name: int(extent or EXTENT) for name, _, extent in entries}

    def draw(self, rng) -> na.Tensor:
        return na.Tensor(self.kind(rng, tuple(self.shape.values())), tuple(self.shape))


def nested(argument) -> Iterator:
    """What is inside nested arguments, with the keys of mappings."""
    if isinstance(argument, Mapping):
        argument = list(argument.items())
    if isinstance(argument, list | tuple):
        for each in argument:
            yield from nested(each)
    else:
        yield argument


def tensors_in(result) -> list[na.Tensor]:
    return jax.tree.leaves(result, is_leaf=lambda x: isinstance(x, na.Tensor))


def _filled(argument, operands: Iterator):
    if isinstance(argument, Mapping):
        return {key: _filled(value, operands) for key, value in argument.items()}
    if type(argument) in (list, tuple):
        return type(argument)(_filled(each, operands) for each in argument)
    return next(operands) if isinstance(argument, Input) else argument


class Recipe:
    """A call of ``op``, as a function of the Tensors that take the places of its ``inputs``."""

    def __init__(self, op: Callable, /, *args, **kwargs):
        self.op, self.args, self.kwargs = op, args, kwargs
        self.exemptions: dict[str, str] = {}
        self.reference: Callable | None = None
        self.out: str | None = None

    def __call__(self, *operands):
        args, kwargs = _filled((self.args, self.kwargs), iter(operands))
        return self.op(*args, **kwargs)

    def __repr__(self):
        return "-".join([self.op.__name__, *self.kwargs])

    @cached_property
    def inputs(self) -> list[Input]:
        return [leaf for leaf in nested((self.args, self.kwargs)) if isinstance(leaf, Input)]

    def example(self, seed: int = 0) -> list[na.Tensor]:
        """Operands that the call accepts, one for each of ``inputs``."""
        rng = np.random.default_rng(seed)
        return [each.draw(rng) for each in self.inputs]

    def like(self, reference: Callable, out: str | None = None) -> "Recipe":
        """The same recipe, with the PyTorch code whose values and gradients it must give.

        ``reference(torch, *tensors)`` gets a tensor for each of ``inputs``. ``out`` names the axes
        of its results, with ``|`` between results; by default they are the first input's.
        """
        recipe = copy.copy(self)
        recipe.reference, recipe.out = reference, out
        return recipe

    def exempt(self, **reasons: str) -> "Recipe":
        """The same recipe, with the reason why each of these properties has no meaning for it."""
        recipe = copy.copy(self)
        recipe.exemptions = self.exemptions | reasons
        return recipe


def floats(tree) -> list[na.Tensor]:
    """The Tensors among operands or results that can have a derivative."""
    return [x for x in tensors_in(tree) if jnp.issubdtype(x.dtype, jnp.inexact)]


def is_complex(x) -> bool:
    return jnp.issubdtype(x.dtype, jnp.complexfloating)


def drawn_like(x, draw: Callable) -> np.ndarray:
    """``draw(shape)`` for the array ``x``, and again for the imaginary parts if it has them."""
    values = draw(x.shape)
    return np.asarray(values + 1j * draw(x.shape) if is_complex(x) else values)


def of_floats(recipe: Recipe, operands) -> Callable:
    """The call as a function from ``floats(operands)`` to the floats of its result."""

    def call(*varied):
        replacements = iter(varied)
        return floats(recipe(*(next(replacements) if floats(x) else x for x in operands)))

    return call
