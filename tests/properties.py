"""What must hold of any named function, checked from a ``Recipe`` for one call to it.

Every new layout costs a compilation, so each check draws few: ``PROPERTY_EXAMPLES`` asks for more.
"""

import os
import zlib
from collections import Counter

import hypothesis
import jax
import numpy as np
import pytest
from hypothesis import strategies as st

import named_axis as na
from named_axis.testing import assert_close
from tests.calls import BATCH, EXTENT, Recipe, nested, tensors_in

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


def _assert_same(actual, expected):
    assert [x.dtype for x in tensors_in(actual)] == [x.dtype for x in tensors_in(expected)]
    assert_close(actual, expected, rtol=1e-5, atol=1e-5)


def _reordered(draw, x):
    """``x`` in another order, made on the host. Hypothesis tries the reverse first."""
    order = draw(st.permutations(x.names[::-1]), label="order")
    return na.Tensor(np.asarray(x).transpose([x.names.index(name) for name in order]), order)


def stored_order(recipe, draw):
    """The order in which operands store their axes does not change the result."""
    operands = recipe.example(draw(_SEEDS, label="seed"))
    assert any(x.ndim > 1 for x in operands), "There is nothing to reorder."
    expected = recipe(*operands)
    assert all(np.isfinite(np.asarray(x)).any() for x in tensors_in(expected)), "Nothing is finite."
    _assert_same(recipe(*(_reordered(draw, x) for x in operands)), expected)


def extra_axis(recipe, draw):
    """With an axis that the call does not mention, the result is that of each slice in turn."""
    choices = {"maybe": st.booleans(), "always": st.just(True), "never": st.just(False)}
    carried = [True, *(draw(choices[each.extra], label="carries it") for each in recipe.inputs[1:])]
    seed = draw(_SEEDS, label="seed")
    first = recipe.example(seed)
    slices = [
        [new if carries else old for new, old, carries in zip(fresh, first, carried, strict=True)]
        for fresh in (recipe.example(seed + i) for i in range(EXTENT))
    ]
    operands = [
        _stacked(column, draw(st.integers(0, column[0].ndim), label="position"))
        if carries
        else column[0]
        for column, carries in zip(zip(*slices, strict=True), carried, strict=True)
    ]
    results = [tensors_in(recipe(*each)) for each in slices]
    expected = [_stacked(column, 0) for column in zip(*results, strict=True)]
    _assert_same(tensors_in(recipe(*operands)), expected)


def _stacked(xs, position):
    """Like ``na.stack``, which is itself under test."""
    names = (*xs[0].names[:position], _EXTRA, *xs[0].names[position:])
    return na.Tensor(np.stack([np.asarray(x) for x in xs], position), names)


def eager_equals_jit(recipe, draw):
    """With every operand traced, the values, the dtypes and the stored order are the same."""
    operands = recipe.example(draw(_SEEDS, label="seed"))
    traced, eager = jax.jit(recipe)(*operands), recipe(*operands)
    assert jax.tree.structure(traced) == jax.tree.structure(eager)
    _assert_same(traced, eager)


def wrong_name(recipe, draw):
    """Misspelling, in any one operand, an axis that is mentioned or shared is an ``AxisError``."""
    operands = recipe.example()
    uses = Counter(name for x in operands for name in x.names)
    uses.update(x for x in nested((recipe.args, [*recipe.kwargs.values()])) if isinstance(x, str))
    needed = [
        (i, name)
        for i, x in enumerate(operands)
        for name in x.names
        if uses[name] > 1 and name != BATCH
    ]
    assert needed, "There is nothing to misspell."
    suffix = draw(st.text("_2sé", min_size=1, max_size=2), label="suffix")
    for i, name in needed:
        with pytest.raises(na.AxisError):
            recipe(*operands[:i], operands[i].rename(name, name + suffix), *operands[i + 1 :])


PROPERTIES = {f.__name__: f for f in (stored_order, extra_axis, eager_equals_jit, wrong_name)}


def check(recipe: Recipe, name: str) -> None:
    """Check one property. From an exempt recipe it demands a failure, so no exemption is idle."""
    assert set(recipe.exemptions) <= set(PROPERTIES)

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
