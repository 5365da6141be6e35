"""Sharding tests. ``test_sharding.py`` runs them in a process that simulates four devices."""

import re
from collections import Counter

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
from tests.named_axis.training import batch, start, step, train

MESH = jax.make_mesh((4,), ("all",))
AUTO = jax.make_mesh((4,), ("all",), (AxisType.Auto,))

# Each mapping, and what one would write by hand for x, up, bias and down.
STRATEGIES = {
    "data parallel": ({"batch": "all"}, (P("all"), P(), P(), P())),
    "fully sharded": ({"batch": "all", "embed": "all"}, (P("all"), P(None, "all"), P(), P("all"))),
    "tensor parallel": ({"hidden": "all"}, (P(), P("all"), P("all"), P(None, "all"))),
}


def collectives(f, *args):
    text = f.lower(*args).compile().as_text()
    kinds = "all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute"
    return Counter(re.findall(rf" ({kinds})(?:-start)?\(", text))


def parts(x):
    """The shape of the piece on one device."""
    return dict(zip(x.names, x.array.addressable_shards[0].data.shape, strict=True))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_only_the_mapping_changes(strategy):
    _, expected = train(start(), batch())
    _, losses = train(*na.shard((start(), batch()), MESH, STRATEGIES[strategy][0]))
    np.testing.assert_allclose(losses, expected, rtol=1e-5)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_collectives_are_those_of_hand_sharded_jax(strategy):
    mapping, specs = STRATEGIES[strategy]
    state, x = start(), batch()
    model, tx = state[0], optax.adam(1e-2)
    arrays = x.array, model.up[...], model.bias[...], model.down[...]
    plain_x, *params = jax.device_put(arrays, tuple(NamedSharding(AUTO, spec) for spec in specs))

    @jax.jit
    def plain_step(params, state, x):
        def error(params):
            up, bias, down = params
            hidden = jnp.tanh(jnp.einsum("bse,he->bsh", x, up) + bias[None, None])
            return jnp.square(jnp.einsum("bsh,eh->bse", hidden, down) - x).mean()

        loss, grads = jax.value_and_grad(error)(params)
        updates, state = tx.update(grads, state)
        return optax.apply_updates(params, updates), state, loss

    by_hand = collectives(plain_step, params, tx.init(params), plain_x)
    assert by_hand
    assert collectives(step, *na.shard((state, x), MESH, mapping)) == by_hand


def test_a_transformer_trains_on_a_two_by_two_mesh():
    def begin():
        layer = nn.TransformerEncoderLayer(
            {"embed": 8}, 2, 16, axis="seq", dropout=0, rngs=nnx.Rngs(0)
        )
        return (layer, nnx.Optimizer(layer, optax.sgd(0.1, 0.9), wrt=nnx.Param)), batch()

    mesh = jax.make_mesh((2, 2), ("data", "model"))
    state, x = na.shard(begin(), mesh, {"batch": "data", "head": "model", "hidden": "model"})
    assert parts(state[0].self_attn.in_proj_weight.tensor)["head"] == 1
    assert "all-gather" not in collectives(step, state, x)
    np.testing.assert_allclose(train(state, x)[1], train(*begin())[1], rtol=1e-5)


@pytest.mark.parametrize("tx", [optax.adam(0.1), optax.adafactor(0.1, min_dim_size_to_factor=4)])
def test_moments_follow_their_weights_and_the_original_stays(tx):
    state = start(tx=tx)
    model, optimizer = sharded = na.shard(state, MESH, {"hidden": "all"})
    assert parts(model.up.tensor) == {"hidden": 8, "embed": 8}
    assert parts(state[0].up.tensor) == {"hidden": 32, "embed": 8}
    for moment in jax.tree.leaves(optimizer):
        assert moment.shape != (32, 8) or moment.addressable_shards[0].data.shape == (8, 8)
    with jax.numpy_rank_promotion("allow"):
        np.testing.assert_allclose(train(sharded, batch())[1], train(state, batch())[1], rtol=1e-5)


def test_under_jit_it_is_a_constraint():
    y = jax.jit(lambda x: na.shard(x * 2, MESH, {"embed": "all"}))(batch())
    assert parts(y) == {"batch": 16, "seq": 3, "embed": 2}


def test_ops_run_along_a_sharded_axis():
    x = rand(i=8, j=2)

    def ops(x):
        return x.sort("i"), x.gather("i", [7, 0]), x.contract(x.rename("j", "k"), "i")

    assert_close(ops(na.shard(x, MESH, {"i": "all"})), ops(x))


def test_a_checkpoint_takes_the_sharding_of_like(tmp_path):
    na.save(tmp_path / "state", na.shard(start(1), MESH, {"embed": "all"}))
    model, _ = na.load(tmp_path / "state", na.shard(start(), MESH, {"hidden": "all"}))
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
def test_a_bad_mapping_is_refused(mapping, message):
    with pytest.raises(AxisError, match=message):
        na.shard(batch(), MESH, mapping)


def test_an_active_explicit_mesh_is_refused_with_the_fix():
    x = batch()
    with jax.set_mesh(MESH), pytest.raises(ValueError, match="AxisType.Auto"):
        na.shard(x, MESH, {"batch": "all"})
