"""Every op, loss and layer gives the value and gradient of one device, on each kind of mesh."""

from collections import Counter
from contextlib import nullcontext
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

import named_axis as na
from named_axis.testing import assert_close
from tests.calls import BATCH, EXTENT, floats, is_complex
from tests.losses import recipes as losses
from tests.meshes.helpers import explicit, gathers, put, spec, split
from tests.named_axis import recipes as ops
from tests.nn import recipes as layers

pytestmark = pytest.mark.four_devices

RECIPES = [*ops.RECIPES, *losses.RECIPES, *layers.RECIPES]
DEVICES = 4

NEEDS_THE_WHOLE_BATCH = {
    "reshape": "It drops the old names, and new axes are replicated.",
}


def tensors(tree):
    return jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, na.Tensor))


def with_gradients(f, *operands, mesh=None):
    """The results, and the gradient of each float operand. The cotangents follow the values.

    ``mesh`` is active for the backward pass, where eagerly JAX needs it to make zeros.
    """

    def call(varied):
        replacements = iter(varied)
        results = tensors(f(*(next(replacements) if floats(x) else x for x in operands)))
        return floats(results), results

    values, pullback, results = jax.vjp(call, floats(operands), has_aux=True)
    with jax.set_mesh(mesh) if mesh else nullcontext():
        return results, *pullback(jax.tree.map(_cotangent, values))


@jax.jit
def _cotangent(y):
    if is_complex(y):
        return jax.lax.complex(_cotangent(y.real), _cotangent(y.imag))
    return 2 + jnp.clip(y, -1, 1)


def joined(xs, axis):
    """Like ``na.concat``, or for a new axis ``na.stack``, which are themselves under test."""
    arrays, names = [np.asarray(x) for x in xs], xs[0].names
    if axis in names:
        return na.Tensor(np.concatenate(arrays, names.index(axis)), names)
    return na.Tensor(np.stack(arrays), (axis, *names))


def assert_same(actual, expected):
    assert [x.dtype for x in tensors(actual)] == [x.dtype for x in tensors(expected)]
    assert_close(jax.device_get(actual), jax.device_get(expected), rtol=1e-4, atol=1e-4)


class Case:
    """A recipe with a batch axis, and its program for one device."""

    def __init__(self, recipe):
        self.recipe = recipe
        names = {name for each in recipe.inputs for name in each.shape}
        self.batch = "n" if recipe in losses.RECIPES and "n" in names else BATCH
        self.lacks_batch = self.batch not in names
        self.step = partial(with_gradients, recipe)
        self.on_one_device = jax.jit(self.step)

    def operands(self, seed=0):
        """Where the recipe has no batch, it is added as the second axis: folding it would show."""
        operands = self.recipe.example(seed)
        if not self.lacks_batch:
            return operands
        slices = [self.recipe.example(seed * EXTENT + i) for i in range(EXTENT)]
        for i, each in enumerate(self.recipe.inputs):
            if i == 0 or each.extra != "never":
                names = operands[i].names
                array = np.stack([np.asarray(row[i]) for row in slices], min(1, len(names)))
                operands[i] = na.Tensor(array, (*names[:1], self.batch, *names[1:]))
        return operands

    def acted_on(self):
        """The axis of the first operand that the call mentions or shares most, the batch aside."""
        arguments = jax.tree.leaves((self.recipe.args, self.recipe.kwargs))
        uses = Counter(each for each in arguments if isinstance(each, str))
        uses.update(name for each in self.recipe.inputs for name in each.shape)
        shape = self.recipe.inputs[0].shape
        even = [name for name in shape if name != self.batch and shape[name] % 2 == 0]
        return max(even, key=uses.get, default=None)


@pytest.fixture(scope="module")
def case(recipe):
    return Case(recipe)


def pytest_generate_tests(metafunc):
    metafunc.parametrize("recipe", RECIPES, ids=repr, scope="module")


def test_inside_shard_map(case):
    """Each device gets a whole example, so even a call that reduces over the batch compares."""
    first = case.operands()
    batched = [case.batch in x.names for x in first]
    blocks = [
        [x if has else shared for x, shared, has in zip(each, first, batched, strict=True)]
        for each in map(case.operands, range(DEVICES))
    ]
    columns = zip(zip(*blocks, strict=True), batched, strict=True)
    operands = [joined(column, case.batch) if has else column[0] for column, has in columns]

    def on_block(*block):
        return [y.unsqueeze("device", 0) for y in tensors(case.recipe(*block))]

    mesh, mapping = explicit(data=DEVICES), {case.batch: "data"}
    in_specs = tuple(spec(x, mapping) for x in operands)
    mapped = jax.shard_map(on_block, in_specs=in_specs, out_specs=PartitionSpec("data"))
    operands = [put(x, mesh, **mapping) for x in operands]
    with jax.set_mesh(mesh):
        actual = jax.jit(partial(with_gradients, mapped))(*operands)

    def total(column):
        if case.batch in column[0].names:
            return joined(column, case.batch)
        return na.Tensor(np.sum([np.asarray(x) for x in column], 0), column[0].names)

    results, gradients = zip(*(case.on_one_device(*block) for block in blocks), strict=True)
    stacked = [joined(column, "device") for column in zip(*results, strict=True)]
    assert_same(actual, (stacked, [total(column) for column in zip(*gradients, strict=True)]))


def test_under_an_explicit_mesh_the_batch_is_never_gathered(case):
    mesh, mapping = explicit(data=DEVICES), {case.batch: "data"}
    operands = [put(x, mesh, **mapping) for x in case.operands()]
    compiled = jax.jit(case.step, keep_unused=True).lower(*operands).compile()
    actual = compiled(*operands)
    assert_same(actual, case.on_one_device(*case.operands()))
    for y in tensors(actual):
        assert split(y) == (mapping if case.batch in y.names else {})
    assert bool(gathers(compiled)) == (repr(case.recipe) in NEEDS_THE_WHOLE_BATCH)


def test_eagerly_along_a_sharded_axis_with_no_active_mesh(case):
    mesh, axis = explicit(data=2, model=2), case.acted_on()

    def placed(x):
        divides = axis in x.names and x.extent(axis) % 2 == 0
        return put(x, mesh, **{case.batch: "data"}, **({axis: "model"} if divides else {}))

    operands = case.operands()
    assert_same(case.step(*map(placed, operands), mesh=mesh), case.on_one_device(*operands))
