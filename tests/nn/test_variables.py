"""Whatever is written to a variable is aligned by name, or refused."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import named_axis as na
from named_axis import AxisError, nn
from named_axis.testing import assert_close
from tests.helpers import close, rand

A = rand(r=3, c=3)
VALUES = A.to_numpy()
FLIPPED = A.permute("c", "r")


class Holder(nnx.Module):
    def __init__(self, variable):
        self.p = variable


def deprecated(attribute):
    def write(model, x):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            setattr(model.p, attribute, x)

    return write


def replaced_in_state(model, x):
    state = nnx.state(model)
    nnx.replace_by_pure_dict(state, {"p": x})
    nnx.update(model, state)


def like(model, x):
    return type(model.p)(x, origin="elsewhere")


ROUTES = {
    "tensor": lambda model, x: setattr(model.p, "tensor", x),
    "ellipsis": lambda model, x: model.p.__setitem__(..., x),
    "slice": lambda model, x: model.p.__setitem__(slice(None), x),
    "ellipsis_variable": lambda model, x: model.p.__setitem__(..., like(model, x)),
    "value": deprecated("value"),
    "raw_value": deprecated("raw_value"),
    "set_value": lambda model, x: model.p.set_value(x),
    "set_raw_value": lambda model, x: model.p.set_raw_value(x),
    "replace": lambda model, x: setattr(model, "p", model.p.replace(x)),
    "copy": lambda model, x: setattr(model, "p", model.p.copy(value=x)),
    "copy_from": lambda model, x: model.p.copy_from(like(model, x)),
    "update_from_state": lambda model, x: model.p.update_from_state(like(model, x)),
    "update_state": lambda model, x: nnx.update(model, nnx.state(Holder(like(model, x)))),
    "update_stock": lambda model, x: nnx.update(model, {"p": nnx.Param(x)}),
    "update_pure": lambda model, x: nnx.update(model, {"p": x}),
    "update_mapped": lambda model, x: nnx.update(
        model, jax.tree.map(lambda _: x, nnx.state(model))
    ),
    "replace_by_pure_dict": replaced_in_state,
    "merge": lambda model, x: setattr(model, "p", nnx.merge(nnx.graphdef(model), {"p": x}).p),
}


def test_every_route_aligns(run):
    def write(x):
        results = {}
        for kind in (nn.Param, nn.BatchStat, nn.Buffer):
            for name, route in ROUTES.items():
                model = Holder(kind(na.zeros_like(A), torch_shape=(3, 3)))
                route(model, x)
                assert type(model.p) is kind
                assert (model.p.tensor.names, model.p.torch_shape) == (("r", "c"), (3, 3))
                results[kind.__name__, name] = model.p.get_raw_value()
        return results

    for name, array in run(write, FLIPPED).items():
        assert isinstance(array, jax.Array), name
        np.testing.assert_array_equal(array, VALUES, err_msg=str(name))


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
@pytest.mark.parametrize("wrong", [A.rename("c", "k"), A.expand({"n": 3})], ids=["other", "extra"])
def test_every_route_refuses_other_names(route, wrong):
    model = Holder(nn.Param(A))
    with pytest.raises(AxisError, match="Param"):
        route(model, wrong)
    close(model.p.tensor, VALUES)
    with pytest.raises(AxisError, match="Param"):
        jax.eval_shape(lambda x: route(Holder(nn.Param(A)), x), wrong)


def test_plain_arrays_are_written_by_position_and_keep_the_names():
    model = Holder(nn.Param(na.zeros_like(A)))
    nnx.update(model, {"p": nnx.Param(A.array)})
    model.p[...] += 1
    model.p[jnp.array([0])] = 0
    close(model.p.tensor, (VALUES + 1) * [[0], [1], [1]], "r c")


def test_a_part_is_aligned_with_the_axes_that_it_has(run):
    def write(row, i):
        p = nn.Param(na.zeros({"n": 2, "r": 3, "c": 3}))
        p[...] = row.rename("c", "r")
        p[i] = FLIPPED
        p[0, 1] = row
        p[0, ..., :2, 0] = row.narrow("c", 0, 2).rename("c", "r") * 2
        p[jnp.array([0]), 2] = row.sum()
        return p.tensor

    row = np.array([1.0, 2, 3])
    expected = np.stack([row[:, None] * np.ones(3), VALUES])
    expected[0, 1] = row
    expected[0, :2, 0] = [2, 4]
    expected[0, 2] = 6
    close(run(write, na.Tensor(row, "c"), 1), expected)


def test_what_cannot_be_aligned_is_refused():
    p = nn.Param(A)
    with pytest.raises(AxisError, match=r"\(c=3\) and \(r=3\)"):
        p[0] = rand(r=3)
    with pytest.raises(AxisError, match="ints and slices"):
        p[jnp.arange(3)] = A
    with pytest.raises(AxisError, match="no names"):
        p[...] += FLIPPED
    with pytest.raises(AxisError, match="must match"):
        nnx.update(p, rand(c=3, r=2))
    close(p.tensor, VALUES)


def test_a_model_is_updated_from_a_file_loaded_without_like(tmp_path):
    def make(seed):
        return nn.Linear({"r": 3}, {"c": 3}, rngs=nnx.Rngs(seed))

    saved, model = make(0), make(1)
    saved.weight = nn.Param(saved.weight.tensor.transpose())
    na.save(tmp_path / "model", saved)
    nnx.update(model, na.load(tmp_path / "model"))
    close(model.weight.tensor, np.asarray(saved.weight[...]).T)
    assert_close(model(rand(r=3)), saved(rand(r=3)))


def test_a_model_with_lists_and_none_is_restored_by_either_route(tmp_path):
    def make(seed):
        rngs = nnx.Rngs(seed)
        first = nn.Linear({"r": 3}, {"c": 3}, bias=False, rngs=rngs)
        return nnx.Sequential(first, na.relu, nn.Linear({"c": 3}, {"o": 2}, rngs=rngs))

    saved, updated, x = make(0), make(1), rand(r=3)
    na.save(tmp_path / "model", saved)
    assert_close(na.load(tmp_path / "model", like=make(1))(x), saved(x))
    na.save(tmp_path / "state", nnx.state(saved))
    nnx.update(updated, na.load(tmp_path / "state"))
    assert_close(updated(x), saved(x))


def test_a_cache_is_aligned_too():
    cache = nn.KeyValueCache(na.Shape(r=3, c=3), "r", jnp.float32)
    nnx.update(cache, {"keys": FLIPPED})
    close(cache.keys.tensor, VALUES)


C, OUT, RNGS = {"c": 3}, {"o": 3}, {"rngs": nnx.Rngs(0)}
LAYERS = {
    "Linear": lambda: nn.Linear(C, OUT, **RNGS),
    "Conv": lambda: nn.Conv(C, OUT, {"t": 3}, **RNGS),
    "ConvTranspose": lambda: nn.ConvTranspose(C, OUT, {"t": 3}, **RNGS),
    "LayerNorm": lambda: nn.LayerNorm({"c": 3, "t": 3}, weight_init=jax.random.normal, **RNGS),
    "GRU": lambda: nn.GRU(C, OUT, axis="t", **RNGS),
    "MultiheadAttention": lambda: nn.MultiheadAttention(C, 3, axis="t", **RNGS),
}


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_a_layer_aligns_or_refuses_the_variables_that_it_is_merged_with(make):
    def call(change):
        changed = nnx.map_state(lambda _, p: nn.Param(change(p.tensor)), parameters)
        return nnx.merge(structure, changed, rest)(rand(t=3, c=3))

    structure, parameters, rest = nnx.split(make(), nnx.Param, ...)
    assert_close(*jax.jit(lambda: (call(na.transpose), call(lambda x: x)))())
    with pytest.raises(AxisError):
        jax.eval_shape(lambda: call(lambda x: x.rename(x.names[0], "other")))


def test_gradients_are_aligned_through_a_copy_of_the_state(run):
    def step(gradient):
        model = Holder(nn.Param(A))
        aligned = nnx.clone(nnx.state(model, nnx.Param))
        nnx.update(aligned, nnx.state(Holder(nn.Param(gradient))))
        nnx.Optimizer(model, optax.sgd(0.25), wrt=nnx.Param).update(model, aligned)
        return model.p.tensor

    close(run(step, FLIPPED), 0.75 * VALUES)
    with pytest.raises(AxisError, match="must match"):
        run(step, A.rename("c", "k"))


def test_an_optimizer_given_a_gradient_for_each_example_raises(run):
    def step(gradient):
        model = Holder(nn.Param(A))
        optimizer = nnx.Optimizer(model, optax.sgd(0.25), wrt=nnx.Param)
        with jax.numpy_rank_promotion("allow"):
            optimizer.update(model, nnx.state(Holder(nn.Param(gradient))))

    with pytest.raises(AxisError, match="reduce the gradients"):
        run(step, A.expand({"batch": 2}))


def test_a_stacked_variable_is_assigned_to(run):
    def assign(x):
        p = nnx.vmap(nn.Param)(x.untag("n"))
        p.tensor = p.tensor
        p.tensor = (x * 2).permute("n", "c", "r").untag("n")
        p[1] = FLIPPED
        return p.tensor.tag("n")

    x = rand(n=3, r=3, c=3)
    expected = 2 * x.to_numpy()
    expected[1] = VALUES
    close(run(assign, x), expected)


def test_untagged_tensors_are_realigned(run):
    x = rand(n=3, r=3, c=3)
    flip = jax.vmap(lambda each: each.transpose() * 2)

    def everything(x):
        results = [
            na.scan(lambda carry, _: (flip(carry), None), "t", length=1)(x)[0],
            na.cond(False, lambda x: x, flip, x),
            na.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, flip(s[1])), (0, x))[1],
            na.vjp(lambda x: x, x)[1](flip(x))[0],
            na.jvp(lambda x: x, (x,), (flip(x),))[1],
        ]
        return [each.tag("n") for each in results]

    for result in run(everything, x.untag("n")):
        close(result, 2 * x.to_numpy())
    with pytest.raises(AxisError, match=r"\(\?=3, r=3, c=3\) and \(n=3, r=3, c=3\)"):
        na.scan(lambda carry, _: (carry.tag("n"), None), "t", length=1)(x.untag("n"))
