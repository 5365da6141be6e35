"""Forcing a tuned form at a small size, to compare it with the plain kernel."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import named_axis as na
from named_axis.kernels import tuning
from named_axis.testing import assert_close
from tests.helpers import INF, NAN, rand


class Case(NamedTuple):
    """A call in which a form is valid. Each test file of this folder has a list ``CASES``."""

    form: Callable
    call: Callable
    shapes: list[dict]
    """The call gets a random Tensor of each, and is differentiated with respect to all."""
    within: tuple[Callable, ...] = ()
    """The forms through which alone this one is reached."""
    block: int | None = None
    """A block small enough that the form's loop takes several steps, the last one short."""
    prepare: Callable = lambda x: x
    """Applied to each operand beforehand."""
    tolerance: float = 1e-5

    def __str__(self):
        return self.form.__name__


def every_case():
    """The cases of all the test files of this folder."""
    files = sorted(Path(__file__).parent.glob("test_*.py"))
    modules = [importlib.import_module(f"tests.forms.{path.stem}") for path in files]
    return [case for module in modules for case in getattr(module, "CASES", ())]


def awkward(x):
    """With ties, a row or two of ``-inf``, and one NaN."""
    values = x.to_numpy().round()
    values[values < -1] = -INF
    values[1, ..., :2] = -INF
    values.flat[2] = NAN
    return na.Tensor(values, x.names)


def half(x):
    return x.astype(jnp.bfloat16)


def value_and_gradient(case, forms):
    """The case as a function of its operands, with only these forms in use."""

    def loss(operands):
        value = case.call(*operands)
        leaves = [x for x in jax.tree.leaves(value) if jnp.issubdtype(x.dtype, jnp.floating)]
        weighted = [x.ravel() * np.cos(np.arange(x.size, dtype=np.float32)) for x in leaves]
        return sum((x.sum() for x in weighted), 0.0), value

    def run(operands):
        with tuning.force(*forms, block=case.block):
            gradient, value = jax.grad(loss, has_aux=True)(operands)
            # Undifferentiated, a kernel with a derivative rule may take another path.
            return case.call(*operands), value, gradient

    return jax.jit(run)


def assert_agrees_with_the_plain_kernel(case):
    operands = [case.prepare(rand(seed, **shape)) for seed, shape in enumerate(case.shapes)]
    tuned = value_and_gradient(case, (*case.within, case.form))
    without = value_and_gradient(case, case.within)
    plain = value_and_gradient(case, ()) if case.within else without
    assert tuned.lower(operands).as_text() != without.lower(operands).as_text()
    assert_close(tuned(operands), plain(operands), rtol=case.tolerance, atol=case.tolerance)
