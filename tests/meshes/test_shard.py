"""``na.shard``, and training on the Auto axes that it gives where no mesh is active."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import named_axis as na
from named_axis import AxisError, nn
from named_axis.testing import assert_close
from tests.helpers import rand
from tests.meshes.helpers import auto, collectives, explicit, parts, put, split
from tests.named_axis.training import batch, start, step, train

pytestmark = pytest.mark.four_devices

# Each mapping, and what one would write by hand for x, up, bias and down.
STRATEGIES = {
    "data parallel": ({"batch": "all"}, (P("all"), P(), P(), P())),
    "fully sharded": ({"batch": "all", "embed": "all"}, (P("all"), P(None, "all"), P(), P("all"))),
    "tensor parallel": ({"hidden": "all"}, (P(), P("all"), P("all"), P(None, "all"))),
}


@pytest.fixture
def mesh():
    return explicit(all=4)


def collectives_of(f, *args):
    return collectives(f.lower(*args).compile().as_text())


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_only_the_mapping_changes(mesh, strategy):
    _, expected = train(start(), batch())
    _, losses = train(*na.shard((start(), batch()), mesh, STRATEGIES[strategy][0]))
    np.testing.assert_allclose(losses, expected, rtol=1e-5)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_collectives_are_those_of_hand_sharded_jax(mesh, strategy):
    mapping, specs = STRATEGIES[strategy]
    state, x = start(), batch()
    model, tx = state[0], optax.adam(1e-2)
    arrays = x.array, model.up[...], model.bias[...], model.down[...]
    plain_x, *params = jax.device_put(
        arrays, tuple(NamedSharding(auto(all=4), spec) for spec in specs)
    )

    @jax.jit
    def plain_step(params, state, x):
        def error(params):
            up, bias, down = params
            hidden = jnp.tanh(jnp.einsum("bse,he->bsh", x, up) + bias[None, None])
            return jnp.square(jnp.einsum("bsh,eh->bse", hidden, down) - x).mean()

        loss, grads = jax.value_and_grad(error)(params)
        updates, state = tx.update(grads, state)
        return optax.apply_updates(params, updates), state, loss

    by_hand = collectives_of(plain_step, params, tx.init(params), plain_x)
    assert by_hand
    assert collectives_of(step, *na.shard((state, x), mesh, mapping)) == by_hand


def test_a_transformer_trains_on_a_two_by_two_mesh():
    def begin():
        layer = nn.TransformerEncoderLayer(
            {"embed": 8}, 2, 16, axis="seq", dropout=0, rngs=nnx.Rngs(0)
        )
        return (layer, nnx.Optimizer(layer, optax.sgd(0.1, 0.9), wrt=nnx.Param)), batch()

    mesh = jax.make_mesh((2, 2), ("data", "model"))
    state, x = na.shard(begin(), mesh, {"batch": "data", "head": "model", "hidden": "model"})
    assert parts(state[0].self_attn.in_proj_weight.tensor)["head"] == 1
    assert "all-gather" not in collectives_of(step, state, x)
    np.testing.assert_allclose(train(state, x)[1], train(*begin())[1], rtol=1e-5)


@pytest.mark.parametrize("tx", [optax.adam(0.1), optax.adafactor(0.1, min_dim_size_to_factor=4)])
def test_moments_follow_their_weights_and_the_original_stays(mesh, tx):
    state = start(tx=tx)
    model, optimizer = sharded = na.shard(state, mesh, {"hidden": "all"})
    assert parts(model.up.tensor) == {"hidden": 8, "embed": 8}
    assert parts(state[0].up.tensor) == {"hidden": 32, "embed": 8}
    for moment in jax.tree.leaves(optimizer):
        assert moment.shape != (32, 8) or moment.addressable_shards[0].data.shape == (8, 8)
    with jax.numpy_rank_promotion("allow"):
        np.testing.assert_allclose(train(sharded, batch())[1], train(state, batch())[1], rtol=1e-5)


def test_under_jit_it_is_a_constraint(mesh):
    y = jax.jit(lambda x: na.shard(x * 2, mesh, {"embed": "all"}))(batch())
    assert parts(y) == {"batch": 16, "seq": 3, "embed": 2}


def test_ops_run_along_a_sharded_axis(mesh):
    x = rand(i=8, j=2)

    def ops(x):
        return x.sort("i"), x.gather("i", [7, 0]), x.contract(x.rename("j", "k"), "i")

    assert_close(ops(na.shard(x, mesh, {"i": "all"})), ops(x))


def test_a_checkpoint_takes_the_sharding_of_like(mesh, tmp_path):
    na.save(tmp_path / "state", na.shard(start(1), mesh, {"embed": "all"}))
    model, _ = na.load(tmp_path / "state", na.shard(start(), mesh, {"hidden": "all"}))
    assert parts(model.up.tensor) == {"hidden": 8, "embed": 8}
    assert_close(model.up.tensor, start(1)[0].up.tensor)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"btach": "all"}, "Did you mean 'batch'"),
        ({"batch": "al"}, "Did you mean 'all'"),
        ({"seq": "all"}, "cannot split 'seq'"),
    ],
)
def test_a_bad_mapping_is_refused(mesh, mapping, message):
    with pytest.raises(AxisError, match=message):
        na.shard(batch(), mesh, mapping)


def test_a_mesh_that_is_not_active_is_auto_so_that_plain_jax_runs(mesh, run):
    x = rand(i=8, j=2)

    def plain(x):
        array = na.shard(x, mesh, {"i": "all"}).array
        return jax.grad(lambda a: (jnp.sort(a, 0).T @ a).sum())(array)

    expected = jax.grad(lambda a: (jnp.sort(a, 0).T @ a).sum())(x.array)
    for source in (x, put(x, mesh, i="all")):
        np.testing.assert_allclose(run(plain, source), expected, rtol=1e-5)


def test_an_active_mesh_stays_explicit(mesh, run):
    x = batch()
    with jax.set_mesh(mesh):
        y = run(lambda x: na.shard(x, mesh, {"batch": "all"}), x)
        z = run(lambda x: na.shard(x, mesh, {"embed": "all"}), y)
    assert (split(y), split(z)) == ({"batch": "all"}, {"embed": "all"})
    assert_close(z, x)


def test_an_active_mesh_may_have_axes_of_both_types(run):
    mesh = jax.make_mesh((2, 2), ("data", "model"), (AxisType.Explicit, AxisType.Auto))
    x = batch()
    with jax.set_mesh(mesh):
        y = run(lambda x: na.shard(x, mesh, {"batch": "data", "embed": "model"}), x)
        z = y.sort("batch")
    assert split(y) == split(z) == {"batch": "data"}
    assert parts(y) == {"batch": 8, "seq": 3, "embed": 4}
    assert_close(z, x.sort("batch"))


def test_another_mesh_than_the_active_one_is_refused(mesh):
    x = batch()
    with jax.set_mesh(explicit(data=4)), pytest.raises(ValueError, match="the active one is"):
        na.shard(x, mesh, {"batch": "all"})


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_training_resumes_from_a_checkpoint_under_an_explicit_mesh(mesh, strategy, tmp_path):
    _, expected = train(start(), batch(), steps=4)
    with jax.set_mesh(mesh):
        (state, like), x = na.shard(((start(), start(1)), batch()), mesh, STRATEGIES[strategy][0])
        state, before = train(state, x, steps=2)
        na.save(tmp_path / "state", state)
        state, after = train(na.load(tmp_path / "state", like), x, steps=2)
    assert split(state[0].up.tensor) == split(like[0].up.tensor)
    np.testing.assert_allclose(before + after, expected, rtol=1e-5)
