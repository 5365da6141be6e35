"""The layers under Flax's transforms, and Tensors in Linen."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

import named_axis as na
from named_axis import AxisError, nn
from named_axis.testing import assert_close
from tests.helpers import close, rand, t

X = rand(n=4, t=5, c=8)
C = {"c": 8}


class Everything(nnx.Module):
    def __init__(self, rngs):
        self.conv = nn.Conv(C, C, {"t": 3}, padding=1, rngs=rngs)
        self.norm = nn.BatchNorm(C)
        self.gru = nn.GRU(C, C, axis="t", rngs=rngs)
        self.encoder = nn.TransformerEncoderLayer(C, 2, 8, axis="t", dropout=0, rngs=rngs)
        self.scale = na.full(C, 0.5)

    def __call__(self, x):
        return self.encoder(self.gru(self.norm(self.conv(x)))[0]) * self.scale


def loss(model, x=X):
    return (model(x) - x).square().mean().scalar()


@pytest.fixture(scope="module")
def model():
    return Everything(nnx.Rngs(0))


def test_split_merge_and_remat_change_nothing(model):
    expected = nnx.jit(nnx.value_and_grad(loss))(nnx.clone(model))
    assert_close(
        nnx.jit(nnx.value_and_grad(nnx.remat(loss)))(nnx.merge(*nnx.split(model))), expected
    )


def test_eval_shape_keeps_the_names_and_can_be_filled(model):
    abstract = nnx.eval_shape(lambda: Everything(nnx.Rngs(1)))
    assert abstract.conv.weight.tensor.shape == {"c": 8, "c_in": 8, "t": 3}
    abstract.scale = model.scale
    nn.load_torch_state_dict(abstract, nn.torch_state_dict(model))
    assert_close(nnx.state(abstract, nnx.Param), nnx.state(model, nnx.Param))


def test_a_stack_of_layers_scans_as_a_loop_would_run():
    def make(rngs):
        return nnx.Sequential(nn.Linear(C, C, rngs=rngs), nn.BatchNorm(C), na.tanh)

    layers = nnx.List([make(nnx.Rngs(seed)) for seed in range(3)])
    stack = nnx.vmap(lambda key: make(nnx.Rngs(key)))(jax.random.split(jax.random.key(0), 3))
    nn.load_torch_state_dict(stack, nn.torch_state_dict(nnx.Sequential(*layers)))
    scanned = nnx.scan(lambda x, layer: layer(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
    assert_close(scanned(X, stack), nnx.Sequential(*layers)(X))
    assert_close(
        nn.torch_state_dict(stack, stacks=""), nn.torch_state_dict(nnx.Sequential(*layers))
    )


def test_an_ensemble_maps():
    keys = jax.random.split(jax.random.key(0), 2)
    ensemble = nnx.vmap(lambda key: nn.Linear(C, {"o": 2}, rngs=nnx.Rngs(key)))(keys)
    y = nnx.vmap(lambda layer: layer(X))(ensemble).tag("member")
    assert_close(y.select("member", 1), nn.Linear(C, {"o": 2}, rngs=nnx.Rngs(keys[1]))(X))


OPTIMIZERS = {
    "adamw": optax.adamw(1e-2),
    "adafactor": optax.adafactor(1e-2, min_dim_size_to_factor=4),
    "muon": optax.contrib.muon(1e-2),
    "multisteps": optax.MultiSteps(optax.adam(1e-2), 2),
}


@pytest.mark.parametrize("tx", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_an_optimizer_takes_the_steps_that_it_takes_on_plain_arrays(tx):
    layer = nn.Linear(C, C, rngs=nnx.Rngs(0))
    plain = {key: jnp.asarray(value) for key, value in nn.torch_state_dict(layer).items()}
    optimizer, state = nnx.Optimizer(layer, tx, wrt=nnx.Param), tx.init(plain)

    @nnx.jit
    def step(layer, optimizer):
        optimizer.update(layer, nnx.grad(loss)(layer))

    @jax.jit
    def plain_step(params, state):
        def error(p):
            return jnp.square(X.array @ p["weight"].T + p["bias"][None, None] - X.array).mean()

        updates, state = tx.update(jax.grad(error)(params), state, params)
        return optax.apply_updates(params, updates), state

    with jax.numpy_rank_promotion("allow"):
        for _ in range(4):
            step(layer, optimizer)
            plain, state = plain_step(plain, state)
    assert_close(nn.torch_state_dict(layer), plain)


def test_dropout_draws_afresh_until_eval():
    layer, x = nn.Dropout(0.25, rngs=nnx.Rngs(0)), na.ones({"n": 4000})
    call = nnx.jit(lambda layer: layer(x))
    first, second = call(layer), call(layer)
    assert (first != second).any()
    assert sorted(set(first.to_list())) == pytest.approx([0, 4 / 3])
    assert (first == 0).mean().item() == pytest.approx(0.25, abs=0.03)
    assert_close(nnx.view(layer, deterministic=True)(x), x)
    layer.eval()
    assert_close(call(layer), x)
    layer.train()
    assert (call(layer) == 0).any()


def test_dropout_can_share_its_draws():
    y = nn.Dropout(shared="t")(na.ones({"t": 3, "c": 50}), rngs=nnx.Rngs(0))
    assert_close(y.min("t"), y.max("t"))
    assert set(y.to_vec()) == {0, 2}


@pytest.mark.parametrize(
    "make",
    [
        partial(nn.MultiheadAttention, C, 2, axis="t"),
        partial(nn.TransformerEncoderLayer, C, 2, 8, axis="t"),
        partial(nn.GRU, C, C, axis="t", num_layers=2),
    ],
    ids=lambda make: make.func.__name__,
)
def test_eval_switches_off_the_dropout_inside_a_layer(make):
    layer, plain = make(dropout=0.5, rngs=nnx.Rngs(0)), make(dropout=0, rngs=nnx.Rngs(1))
    nn.load_torch_state_dict(plain, nn.torch_state_dict(layer))
    with pytest.raises(AssertionError):
        assert_close(layer(X), plain(X))
    layer.eval()
    assert_close(layer(X), plain(X))


def test_one_step_of_batch_norm():
    layer = nn.BatchNorm({"c": 1})
    layer(t([[1.0], [5.0]], "n c"))
    close(layer.running_mean.tensor, [0.3])
    close(layer.running_var.tensor, [1.7])


@pytest.mark.parametrize("kv_heads", [4, 2])
def test_decoding_with_a_cache_equals_one_causal_pass(kv_heads):
    layer = nn.MultiheadAttention(C, 4, axis="t", kv_heads=kv_heads, rngs=nnx.Rngs(0))
    cache = layer.init_cache({"n": 4, "t": 6})
    step = nnx.jit(lambda layer, cache, x: layer(x, causal=True, cache=cache))
    pieces = [step(layer, cache, X.narrow("t", *part)) for part in ((0, 3), (3, 1), (4, 1))]
    assert_close(na.concat(pieces, "t"), layer(X, causal=True))
    with pytest.raises(IndexError, match="capacity of 6 and holds 5"):
        layer(X.narrow("t", 0, 3), causal=True, cache=cache)
    assert step(layer, cache, X.narrow("t", 0, 3)).isnan().all()


def test_a_cache_hides_its_unused_capacity():
    layer = nn.MultiheadAttention(C, 2, axis="t", rngs=nnx.Rngs(0))
    assert_close(layer(X, cache=layer.init_cache({"n": 4, "t": 9})), layer(X))


def test_dtype_is_that_of_the_computation_and_param_dtype_of_the_weights():
    layer = nn.TransformerEncoderLayer(
        C, 2, 8, axis="t", dropout=0, dtype="bfloat16", rngs=nnx.Rngs(0)
    )
    assert layer(X).dtype == jnp.bfloat16
    assert {x.dtype.name for x in jax.tree.leaves(nnx.grad(loss)(layer))} == {"float32"}
    assert (
        nn.Linear(C, C, param_dtype="float16", rngs=nnx.Rngs(0)).weight.tensor.dtype == np.float16
    )


def test_a_stock_module_is_called_by_name():
    conv = nnx.Conv(8, 2, 3, rngs=nnx.Rngs(0))
    with jax.numpy_rank_promotion("allow"):
        y = nn.Named(conv, ("t", "c"), ("t", "o"))(X.permute("c", "n", "t"))
        close(y, conv(X.array), "n t o")


def test_a_stock_module_gets_no_names_in_a_keyword():
    layer = nn.Named(lambda x, mask: x * mask, "c", "c")
    for mask in (na.ones({"c": 8}), [na.ones({"c": 8})]):
        with pytest.raises(TypeError, match=r"mask.to_array"):
            layer(X, mask=mask)
    assert_close(layer(X, mask=2), 2 * X)


def test_tensors_are_inputs_and_parameters_of_linen_modules():
    class Dense(linen.Module):
        @linen.compact
        def __call__(self, x):
            return x @ self.param("weight", lambda key: na.normal({"c": 8, "o": 2}, key))

    variables = Dense().init(jax.random.key(0), X)
    gradient = jax.jit(na.grad(lambda v: Dense().apply(v, X).sum()))(variables)
    assert_close(gradient["params"]["weight"], X.sum(("n", "t")).expand({"o": 2}))


RNGS = dict(rngs=nnx.Rngs(0))
REFUSED = [
    (lambda: nn.Linear({"cc": 8}, C, **RNGS)(X), AxisError, "Linear.*'cc'"),
    (lambda: nn.Linear({"c": 7}, C, **RNGS)(X), AxisError, "Linear.*8 and 7"),
    (lambda: nn.Linear(C, {"t": 2}, **RNGS)(X), AxisError, "'t'"),
    (lambda: nn.Linear(C, C, **RNGS)(X.array), TypeError, "Linear needs a Tensor"),
    (lambda: nn.Linear(8, 8, **RNGS), TypeError, "Linear"),
    (lambda: nn.Linear(C, C, rngs=0), TypeError, r"nnx.Rngs\(seed\)"),
    (lambda: nn.Embedding({"v": 3}, C, **RNGS)(t([3])), IndexError, "below 3"),
    (lambda: nn.Embedding({"v": 3}, C, **RNGS)(t([1.0])), TypeError, "integers"),
    (lambda: nn.Conv(C, C, {"t": 3}, groups=3, **RNGS), AxisError, "3 groups"),
    (lambda: nn.GroupNorm(C, 3, over="t"), AxisError, "3 groups"),
    (lambda: nn.BatchNorm(C)(na.ones({"n": 1, **C})), AxisError, r"eval\(\)"),
    (lambda: nn.Dropout()(X), ValueError, "rngs="),
    (lambda: nn.Dropout(1.5), ValueError, "between 0 and 1"),
    (lambda: nn.MultiheadAttention(C, 3, axis="t", **RNGS), AxisError, "3 heads"),
    (lambda: nn.LSTM(C, C, axis="t", **RNGS)(X, X), TypeError, r"\(h, c\)"),
    (lambda: nn.GRU(C, C, axis="time", **RNGS)(X), AxisError, "'time'"),
    (lambda: X * nn.Param(X), TypeError, r"\.tensor"),
    (lambda: nn.Param(jnp.ones(3)), TypeError, "needs a Tensor"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSED)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_additive_mask_is_refused_or_gives_nan():
    layer = nn.MultiheadAttention(C, 2, axis="t", rngs=nnx.Rngs(0))
    attend, additive = lambda mask: layer(X, mask=mask), t([0, 0, 0, 0, -np.inf], "t")
    with pytest.raises(ValueError, match="bias="):
        attend(additive)
    assert jax.jit(attend)(additive).isnan().all()
    assert_close(jax.jit(attend)(additive.exp()), layer(X, bias=additive))


def test_view_info_lists_the_options_of_a_view():
    info = nnx.view_info(
        nnx.Sequential(nn.Dropout(), nn.BatchNorm(C), nn.InstanceNorm(C, over="t"))
    )
    assert "deterministic: bool | None = None\n    Whether to drop nothing." in info
    assert info.count("use_running_average: bool | None = None\n    Whether to use") == 2
