"""What must hold of any named function, checked from a description of one call to it.

A ``Recipe`` is written like the call, with an ``Input`` in place of each Tensor::

    recipe = Recipe(na.masked_softmax, Input("batch a"), "a", Input("a", mask))
    recipe(*recipe.example())    # The call itself, with no Hypothesis.
    check(recipe, "stored_order")

Every new layout costs a compilation, so each check draws few: ``PROPERTY_EXAMPLES`` asks for more.
"""

import copy
import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st

import named_axis as na
from named_axis.testing import assert_close

EXTENT = 4
"""With equal extents, an op that mixes two axes up gives wrong values, and no shape error."""

BATCH = "batch"
"""The one name that operands may share without having to: it is never misspelt."""

FAILURES = AssertionError, pytest.fail.Exception
"""What a property that does not hold raises."""

_EXTRA = "extra"
_SETTINGS = hypothesis.settings(
    max_examples=int(os.environ.get("PROPERTY_EXAMPLES", 3)),
    derandomize=True,
    database=None,
    deadline=None,
    phases=[hypothesis.Phase.generate],  # Shrinking would compile at every step.
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
_SEEDS = st.integers(0, 2**32 - 1)


def real(rng, shape):
    """Halves from -3 to 3, so that ties, zeros and kinks are common."""
    return rng.integers(-6, 7, shape).astype(np.float32) / 2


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


def _leaves(argument) -> Iterator:
    """What is inside nested arguments, with the keys of mappings."""
    if isinstance(argument, Mapping):
        argument = list(argument.items())
    if isinstance(argument, list | tuple):
        for each in argument:
            yield from _leaves(each)
    else:
        yield argument


def _tensors(result) -> list[na.Tensor]:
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
        return [leaf for leaf in _leaves((self.args, self.kwargs)) if isinstance(leaf, Input)]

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
        assert set(reasons) <= set(PROPERTIES)
        recipe = copy.copy(self)
        recipe.exemptions = self.exemptions | reasons
        return recipe


def floats(tree) -> list[na.Tensor]:
    """The Tensors among operands or results that can have a derivative."""
    return [x for x in _tensors(tree) if jnp.issubdtype(x.dtype, jnp.inexact)]


def of_floats(recipe: Recipe, operands) -> Callable:
    """The call as a function from ``floats(operands)`` to the floats of its result."""

    def call(*varied):
        replacements = iter(varied)
        return floats(recipe(*(next(replacements) if floats(x) else x for x in operands)))

    return call


def _assert_same(actual, expected):
    assert [x.dtype for x in _tensors(actual)] == [x.dtype for x in _tensors(expected)]
    assert_close(actual, expected, rtol=1e-5, atol=1e-5)


def _reordered(draw, x):
    """``x`` in another order, made on the host. Hypothesis tries the reverse first."""
    order = draw(st.permutations(x.names[::-1]), "order")
    return na.Tensor(np.asarray(x).transpose([x.names.index(name) for name in order]), order)


def stored_order(recipe, draw):
    """The order in which operands store their axes does not change the result."""
    operands = recipe.example(draw(_SEEDS, "seed"))
    assert any(x.ndim > 1 for x in operands), "There is nothing to reorder."
    expected = recipe(*operands)
    assert all(np.isfinite(np.asarray(x)).any() for x in _tensors(expected)), "Nothing is finite."
    _assert_same(recipe(*(_reordered(draw, x) for x in operands)), expected)


def extra_axis(recipe, draw):
    """With an axis that the call does not mention, the result is that of each slice in turn."""
    choices = {"maybe": st.booleans(), "always": st.just(True), "never": st.just(False)}
    carried = [True, *(draw(choices[each.extra], "carries it") for each in recipe.inputs[1:])]
    seed = draw(_SEEDS, "seed")
    first = recipe.example(seed)
    slices = [
        [new if carries else old for new, old, carries in zip(fresh, first, carried, strict=True)]
        for fresh in (recipe.example(seed + i) for i in range(EXTENT))
    ]
    operands = [
        _stacked(column, draw(st.integers(0, column[0].ndim), "position")) if carries else column[0]
        for column, carries in zip(zip(*slices, strict=True), carried, strict=True)
    ]
    results = [_tensors(recipe(*each)) for each in slices]
    expected = [_stacked(column, 0) for column in zip(*results, strict=True)]
    _assert_same(_tensors(recipe(*operands)), expected)


def _stacked(xs, position):
    """Like ``na.stack``, which is itself under test."""
    names = (*xs[0].names[:position], _EXTRA, *xs[0].names[position:])
    return na.Tensor(np.stack([np.asarray(x) for x in xs], position), names)


def eager_equals_jit(recipe, draw):
    """With every operand traced, the values, the dtypes and the stored order are the same."""
    operands = recipe.example(draw(_SEEDS, "seed"))
    traced, eager = jax.jit(recipe)(*operands), recipe(*operands)
    assert jax.tree.structure(traced) == jax.tree.structure(eager)
    _assert_same(traced, eager)


def wrong_name(recipe, draw):
    """Misspelling, in any one operand, an axis that is mentioned or shared is an ``AxisError``."""
    operands = recipe.example()
    uses = Counter(name for x in operands for name in x.names)
    uses.update(x for x in _leaves((recipe.args, [*recipe.kwargs.values()])) if isinstance(x, str))
    needed = [
        (i, name)
        for i, x in enumerate(operands)
        for name in x.names
        if uses[name] > 1 and name != BATCH
    ]
    assert needed, "There is nothing to misspell."
    suffix = draw(st.text("_2sé", min_size=1, max_size=2), "suffix")
    for i, name in needed:
        with pytest.raises(na.AxisError):
            recipe(*operands[:i], operands[i].rename(name, name + suffix), *operands[i + 1 :])


PROPERTIES = {f.__name__: f for f in (stored_order, extra_axis, eager_equals_jit, wrong_name)}


def check(recipe: Recipe, name: str) -> None:
    """Check one property. From an exempt recipe it demands a failure, so no exemption is idle."""

    @hypothesis.seed(zlib.crc32(repr(recipe).encode()))  # Or all recipes would get the same draws.
    @_SETTINGS
    @hypothesis.given(st.data())
    def holds(data):
        PROPERTIES[name](recipe, data.draw)

    if name in recipe.exemptions:
        with pytest.raises((*FAILURES, na.AxisError)):
            holds()
    else:
        holds()
