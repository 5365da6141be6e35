"""Eager autograd, adjoints and recording work for every op and loss in the public API."""

from functools import partial

import jax
import numpy as np
import pytest

import named_axis as na
from named_axis.testing import assert_close
from tests.calls import BATCH, drawn_like, floats, of_floats
from tests.losses import recipes as losses
from tests.named_axis import recipes as ops
from tests.named_axis.recipes.linalg import NOT_ON_TPU

RECIPES = [*ops.RECIPES, *losses.RECIPES]


def has_gradient(recipe):
    operands = recipe.example()
    return bool(floats(operands) and floats(jax.eval_shape(recipe, *operands)))


def weights(y):
    draw = partial(np.random.default_rng(0).uniform, 0.5, 1.5)
    return na.Tensor(drawn_like(y._array, draw), y.names, y.dtype)


@pytest.mark.parametrize("recipe", RECIPES, ids=repr)
def test_backward_agrees_with_grad(recipe):
    operands = recipe.example()
    f, inputs = of_floats(recipe, operands), floats(operands)
    leaves = [x.with_grad() for x in inputs]
    if not has_gradient(recipe):
        assert not any(y.requires_grad for y in f(*leaves))
        return

    def loss(xs):
        return sum((y * weights(y)).real.sum() for y in f(*xs))

    loss(leaves).backward()
    found = [na.zeros_like(x) if x.grad is None else x.grad for x in leaves]
    conjugates = [x.conj() if x.dtype.kind == "c" else x for x in found]  # JAX's convention.
    assert_close(conjugates, jax.jit(na.grad(loss))(inputs), rtol=1e-5, atol=1e-5)


def test_exactly_the_ops_with_a_gradient_have_an_adjoint():
    differentiable = {recipe.op for recipe in RECIPES if has_gradient(recipe)}
    for name, op in (ops.OPS | losses.LOSSES).items():
        assert (na.derive(name) is not None) == (op in differentiable), name


@pytest.mark.parametrize("recipe", RECIPES, ids=repr)
def test_it_is_recorded_and_saved_with_its_gradient(recipe, tmp_path):
    network = na.record(lambda *xs: jax.tree.leaves(recipe(*xs)), *recipe.example())
    if recipe.op in NOT_ON_TPU:
        with pytest.raises(NotImplementedError, match="'eig' not found for platform.*tpu"):
            network.save(tmp_path / "op", platforms=("cuda", "tpu"))
        # It lowers for CUDA, as test_accelerators.py shows, but to a call that JAX may not export.
        with pytest.raises(ValueError, match="no compatibility guarantees"):
            network.save(tmp_path / "op", platforms=("cuda",))
    network.save(tmp_path / "op", platforms="cpu")
    assert na.Network.load(tmp_path / "op")._program.gradient is not None


def _passes_a_batch_through(recipe):
    return BATCH in recipe.inputs[0].shape and "extra_axis" not in recipe.exemptions


@pytest.mark.parametrize("recipe", list(filter(_passes_a_batch_through, RECIPES)), ids=repr)
def test_an_axis_that_passes_through_may_be_dynamic(recipe):
    network = na.record(recipe, *recipe.example(), dynamic=BATCH)
    assert "batch=any" in network.describe().split("outputs:")[1]
