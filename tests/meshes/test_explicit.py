"""Under an Explicit mesh, sharding follows names: in ops, and in all that runs no kernel."""

from contextlib import nullcontext

import jax
import jax.numpy as jnp
import optax
import pytest
from flax import nnx
from jax.sharding import PartitionSpec

import named_axis as na
from named_axis import nn
from named_axis.kernels import tuning
from named_axis.kernels.cpu.matrix_products import folded
from named_axis.kernels.cpu.planar_convolution import by_phases
from named_axis.testing import assert_close
from tests.helpers import rand
from tests.meshes.helpers import auto, explicit, gathers, put, split

pytestmark = pytest.mark.four_devices

BY_BATCH = {"batch": "data"}


@pytest.fixture(params=["active", "inactive"])
def mesh(request):
    mesh = explicit(data=2, model=2)
    with jax.set_mesh(mesh) if request.param == "active" else nullcontext():
        yield mesh


def same(actual, expected):
    assert_close(jax.device_get(actual), jax.device_get(expected), rtol=1e-5, atol=1e-5)


def test_a_result_is_sharded_as_its_names_are(mesh, run):
    x = put(rand(batch=4, e=4), mesh, batch="data", e="model")
    weight = put(rand(o=4, e=4), mesh, o="data")
    bias = put(rand(e=4), mesh, e="data")

    def results(x, weight, bias):
        return {
            "survives": x.sort("e"),
            "renamed": x.rename("e", "f").cumsum("f"),
            "new": x.sum("e").expand({"e": 2}),
            "divides": x.narrow("e", 0, 2),
            "does not divide": x.narrow("e", 0, 3),
            "leftmost": x.contract(weight, "e"),
            "swapped": weight.contract(x, "e"),
            "widest": bias + x,
            "like": bias.sum().broadcast_like(x),
        }

    both = {"batch": "data", "e": "model"}
    assert {name: split(y) for name, y in run(results, x, weight, bias).items()} == {
        "survives": both,
        "renamed": {"batch": "data", "f": "model"},
        "new": BY_BATCH,
        "divides": both,
        "does not divide": BY_BATCH,
        "leftmost": BY_BATCH,
        "swapped": {"o": "data"},
        "widest": both,
        "like": both,
    }


def test_new_names_compile_nothing(mesh, compilations):
    x = put(rand(batch=4, e=4), mesh, e="model")
    x.sort("e")
    compilations.clear()
    assert split(x.rename({"batch": "p", "e": "q"}).sort("q")) == {"q": "model"}
    assert compilations == []


def _scan(axis):
    def f(x):
        start = na.zeros(x.shape.without(axis))
        return na.scan(lambda total, each: (total.tanh() + each, total), axis)(start, x)

    return f


def _decode(x):
    cache = nn.KeyValueCache(na.Shape(batch=4, t=8), "t", jnp.float32)
    cache.append(x, -x)
    return cache.append(2 * x, x)


def _key():
    return jax.random.key(0)


OUTSIDE_KERNELS = {
    "like": lambda x: (na.zeros_like(x), na.ones_like(x, dtype=int), x.detach()),
    "draws": lambda x: (
        na.bernoulli(_key(), x.sigmoid()),
        na.categorical(_key(), x, "t"),
        na.randint(_key(), x.shape, 0, (x > 0).astype(int) + 2),
    ),
    "untagged": lambda x: x.untag("batch").astype(jnp.float16).tag("batch"),
    "vmap": lambda x: na.vmap(lambda a, b: a.sort("t") * b, "batch")(x, na.arange("batch", 4)),
    "scan along time": _scan("t"),
    "scan along the batch": _scan("batch"),
    "cond": lambda x: na.cond(x.sum() > 0, na.neg, lambda x: na.ones(x.shape), x),
    "while_loop": lambda x: na.while_loop(
        lambda s: s[0].sum() < 20, lambda s: (s[0] + s[1].abs(), s[1]), (na.zeros(x.shape), x)
    ),
    "lift": lambda x: na.lift(jnp.sort, ["t"], "t")(x),
    "grad": lambda x: na.grad(lambda x: (x.softmax("t") * x.floor()).sum())(x),
    "cache": _decode,
}


@pytest.mark.parametrize("name", OUTSIDE_KERNELS)
def test_what_runs_no_kernel_gives_the_values_of_one_device(mesh, run, name):
    f, x = OUTSIDE_KERNELS[name], rand(t=4, batch=4)
    actual = run(lambda x: (x, f(x)), put(x, mesh, batch="data", t="model"))[1]
    with jax.set_mesh(None):
        same(actual, f(rand(t=4, batch=4)))


def test_a_scan_from_zeros_does_not_gather_the_batch(mesh):
    x = put(rand(t=4, batch=4), mesh, **BY_BATCH)
    assert not gathers(jax.jit(_scan("t")).lower(x).compile())
    assert split(na.zeros_like(x)) == BY_BATCH


def test_backward_gives_a_gradient_that_is_sharded_as_its_leaf(mesh):
    def gradient(x):
        x = x.with_grad()
        (x.sort("t").cumsum("t").sum() + x.floor().sum()).backward()
        x.square().backward(na.ones(x.shape))
        return x.grad

    x = rand(t=4, batch=4)
    actual = gradient(put(x, mesh, batch="data", t="model"))
    assert split(actual) == {"batch": "data", "t": "model"}
    same(actual, gradient(x))


def test_values_are_checked(mesh):
    labels = put(na.arange("batch", 4), mesh, **BY_BATCH)
    with pytest.raises(IndexError, match="below 3"):
        labels.one_hot("class", 3)


def test_a_transformer_takes_an_optimizer_step():
    def loss_after_a_step(place):
        layer = nn.TransformerEncoderLayer({"e": 4}, 2, 8, axis="t", rngs=nnx.Rngs(0))
        optimizer = nnx.Optimizer(layer, optax.sgd(0.1, 0.9), wrt=nnx.Param)

        @nnx.jit
        def step(layer, optimizer, x):
            loss, grads = nnx.value_and_grad(lambda m: (m(x) * x).mean().scalar())(layer)
            optimizer.update(layer, grads)
            return loss

        arguments = place((layer, optimizer, rand(t=3, batch=4, e=4)))
        return [float(step(*arguments)) for _ in range(2)]

    expected = loss_after_a_step(lambda tree: tree)
    mesh, mapping = explicit(data=2, model=2), BY_BATCH | {"head": "model", "hidden": "model"}
    with jax.set_mesh(mesh):
        actual = loss_after_a_step(lambda tree: na.shard(tree, mesh, mapping))
    assert actual == pytest.approx(expected, rel=1e-4)


def test_an_array_that_is_known_to_be_whole_keeps_its_fast_lowering(monkeypatch):
    chosen = []

    def telling_bound(form, *arguments, bound=tuning.Form.bound):
        chosen.append(form.function)
        return bound(form, *arguments)

    def folds(call, x, form=folded):
        jax.clear_caches()
        chosen.clear()
        call(x)
        return form in chosen

    def product(x):
        return x.unsqueeze("to_fold", 1).contract(x.rename("batch", "other"), "e")

    monkeypatch.setattr(tuning.Form, "bound", telling_bound)
    x, mesh = rand(batch=8, e=4), explicit(data=4)
    traced = jax.jit(product).trace
    by_batch = PartitionSpec("data")
    in_blocks = jax.shard_map(product, mesh=mesh, in_specs=by_batch, out_specs=by_batch)
    assert folds(product, x)
    assert folds(product, put(x, auto(data=4)))
    assert folds(traced, x)
    assert folds(traced, put(x, mesh))
    assert folds(jax.jit(in_blocks).trace, put(x, mesh, **BY_BATCH))
    assert not folds(product, put(x, auto(data=4), **BY_BATCH))
    assert not folds(traced, put(x, mesh, **BY_BATCH))
    assert not folds(traced, put(x, auto(data=4)))

    def backward(x):
        weight = rand(o=2, e=4, batch=3).with_grad()
        x.conv(weight, "batch", "e", "o", stride=2).sum().backward()

    assert folds(backward, x, by_phases)  # Only the backward pass has a dilated input.


def test_named_keeps_every_batch_axis_sharded(mesh):
    layer = nn.Named(jnp.tanh, "embed", "embed")
    x = rand(time=3, batch=4, embed=2, head=2)
    sharded = put(x, mesh, batch="data", head="model")
    assert split(layer(sharded)) == {"batch": "data", "head": "model"}
    assert_close(layer(sharded), sharded.tanh())


def test_vmap_replicates_an_axis_that_asks_for_the_mapped_mesh_axis(mesh, run):
    weight, x = rand(member=4, e=2), rand(batch=4, e=2)
    operands = put(weight, mesh, member="data"), put(x, mesh, batch=("data", "model"))
    result = run(na.vmap(lambda weight, x: weight @ x, "member"), *operands)
    assert split(result) == {"member": "data", "batch": "model"}
    same(result, na.Tensor(weight.to_numpy() @ x.to_numpy().T, ("member", "batch")))


def test_per_example_gradients_of_weights_that_lie_on_no_mesh(run):
    layer, x = nn.Linear({"e": 2}, {"o": 4}, rngs=nnx.Rngs(0)), rand(batch=4, e=2)
    gradients = na.vmap(na.grad(lambda layer, x: layer(x).square().sum()), "batch")
    with jax.set_mesh(mesh := explicit(data=4)):
        result = run(gradients, layer, put(x, mesh, **BY_BATCH)).weight.tensor
    assert split(result) == BY_BATCH
    same(result, gradients(layer, x).weight.tensor)


def test_vmap_replicates_the_weights_of_a_fully_sharded_layer():
    layer, x = nn.Linear({"e": 2}, {"o": 4}, rngs=nnx.Rngs(0)), rand(batch=4, e=2)
    mapped = na.vmap(lambda layer, x: layer(x), "batch")
    with jax.set_mesh(mesh := explicit(data=4)):
        result = jax.jit(mapped)(*na.shard((layer, x), mesh, {"batch": "data", "o": "data"}))
    assert split(result) == BY_BATCH
    same(result, layer(x))
