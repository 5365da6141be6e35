"""LoRA against NumPy, alone and in a stack."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import named_axis as na
from named_axis import AxisError, nn
from named_axis.testing import assert_close
from tests.helpers import rand

E = {"e": 4}
LAYERS = {"layer": 4}
X = rand(n=4, e=4)


def trained(layer):
    """The layer with a second factor that is not zero."""
    values = np.random.default_rng(0).normal(size=layer.lora_b.shape)
    layer.lora_b[...] = jnp.asarray(values, layer.lora_b.dtype)
    return layer


def linear(rngs):
    return nn.Linear(E, E, rngs=rngs)


class Block(nnx.Module):
    def __init__(self, rngs, adapt=lambda base, rngs: base):
        self.q = adapt(linear(rngs), rngs)

    def __call__(self, x):
        return self.q(x)


def adapted_inside(**options):
    def adapt(base, rngs):
        return nn.LoRA(base, 4, alpha=2, rngs=rngs, **options)

    return nn.Stack(lambda rngs: Block(rngs, adapt), LAYERS, rngs=nnx.Rngs(0))


def adapted_afterwards(**options):
    stack = nn.Stack(Block, LAYERS, rngs=nnx.Rngs(0))
    stack.stacked.q = nn.LoRA(stack.stacked.q, 4, alpha=2, rngs=nnx.Rngs(1), **options)
    return stack


@pytest.mark.parametrize(("alpha", "scale"), [(None, 1), (6, 3)])
def test_values_gradients_and_the_merged_layer(alpha, scale):
    base = nn.Linear({"a": 2, "b": 2}, {"b": 2, "c": 2}, rngs=nnx.Rngs(0))
    layer = trained(nn.LoRA(base, 2, alpha=alpha, rngs=nnx.Rngs(1)))
    assert layer.lora_a.tensor.names == ("rank", "a", "b_in")
    assert layer.lora_b.tensor.names == ("b", "c", "rank")
    state = nn.torch_state_dict(layer)
    a, b, weight = (np.array(state[key]) for key in ("lora_a", "lora_b", "base.weight"))
    x = rand(b=2, n=2, a=2)
    rows = np.asarray(x.to_array(("n", "a", "b"))).reshape(2, 4)
    y = rows @ (weight + scale * b @ a).T + state["base.bias"]

    for call in (layer, jax.jit(layer.__call__), layer.merged()):
        assert call(x).names == base(x).names
        assert_close(call(x), na.Tensor(y.reshape(2, 2, 2), ("n", "b", "c")))
    assert type(layer.merged()) is nn.Linear
    np.testing.assert_array_equal(base.weight[...].reshape(4, 4), weight)

    only_adapter = nnx.DiffState(0, nnx.LoRAParam)
    grads = nnx.grad(lambda layer: layer(x).square().sum().scalar() / 2, argnums=only_adapter)(
        layer
    )
    assert set(grads) == {"lora_a", "lora_b"}
    expected = {"lora_a": scale * b.T @ y.T @ rows, "lora_b": scale * y.T @ rows @ a.T}
    for name, grad in expected.items():
        np.testing.assert_allclose(grads[name][...].reshape(grad.shape), grad, 1e-5, 1e-5)


def test_it_starts_as_the_base_with_the_first_factor_of_peft():
    base = nn.Linear({"a": 25, "e": 4}, E, rngs=nnx.Rngs(0))
    layer = nn.LoRA(base, 16, rngs=nnx.Rngs(1))
    a = np.asarray(layer.lora_a[...])
    assert 0.099 < a.max() <= 0.1
    assert -0.1 <= a.min() < -0.099
    x = rand(a=25, e=4)
    assert layer(x).to_list() == base(x).to_list()


def test_the_rank_axis_clashes_with_no_name():
    layer = trained(nn.LoRA(linear(nnx.Rngs(0)), 4, rngs=nnx.Rngs(1)))
    for name in ("rank", "e_in"):
        assert_close(layer(X.rename("n", name)), layer(X).rename("n", name))
    base = nn.Linear({"rank": 4}, {"rank_": 4}, rngs=nnx.Rngs(0))
    layer = trained(nn.LoRA(base, 4, rngs=nnx.Rngs(1)))
    x = rand(rank=4, rank__=4)
    assert_close(layer(x), layer.merged()(x))


@pytest.mark.parametrize(
    ("options", "own", "stored"),
    [
        ({"dtype": jnp.bfloat16}, None, jnp.float32),
        ({"param_dtype": jnp.bfloat16}, None, jnp.bfloat16),
        ({"param_dtype": jnp.bfloat16}, jnp.float32, jnp.float32),
    ],
)
def test_dtypes(options, own, stored):
    base = nn.Linear(E, E, **options, rngs=nnx.Rngs(0))
    layer = nn.LoRA(base, 2, param_dtype=own, rngs=nnx.Rngs(1))
    assert layer.lora_a.dtype == layer.lora_b.dtype == stored
    assert jax.eval_shape(layer, X.astype(jnp.bfloat16)).dtype == jnp.bfloat16
    assert layer.merged().weight.dtype == base.weight.dtype


def test_dropout_reaches_only_the_adapter_and_only_in_training():
    layer = trained(nn.LoRA(linear(nnx.Rngs(0)), 4, dropout=1.0, rngs=nnx.Rngs(1)))
    assert_close(layer(X), layer.base(X))
    layer.eval()
    assert_close(layer(X), layer.merged()(X))


@pytest.mark.parametrize("make", [adapted_inside, adapted_afterwards])
def test_each_layer_of_a_stack_has_an_adapter(make):
    stack = make()
    layer = trained(stack.stacked.q)
    assert layer.lora_a.tensor.names == ("layer", "rank", "e_in")
    a, b = np.asarray(layer.lora_a[...]), np.asarray(layer.lora_b[...])
    assert len(np.unique(a[:, 0, 0])) == 4
    y = np.asarray(X)
    for weight, bias in zip(layer.base.weight[...] + b @ a / 2, layer.base.bias[...], strict=True):
        y = y @ np.asarray(weight).T + np.asarray(bias)
    assert_close(stack(X), na.Tensor(y, X.names), atol=1e-5)

    stack.stacked.q = layer.merged()
    assert_close(stack(X), na.Tensor(y, X.names), atol=1e-5)
    plain = nn.Stack(Block, LAYERS, rngs=nnx.Rngs(0))
    assert jax.tree.structure(stack) == jax.tree.structure(plain)


def test_both_ways_into_a_stack_store_the_same():
    inside = nnx.eval_shape(lambda: adapted_inside(dropout=0.5))
    afterwards = nnx.eval_shape(lambda: adapted_afterwards(dropout=0.5))
    assert jax.tree.structure(nnx.state(inside)) == jax.tree.structure(nnx.state(afterwards))
    assert jax.tree.leaves(inside) == jax.tree.leaves(afterwards)


def test_a_stack_of_stacks():
    outer = nn.Stack(lambda rngs: nn.Stack(Block, LAYERS, rngs=rngs), {"rank": 2}, rngs=nnx.Rngs(0))
    blocks = outer.stacked.stacked
    blocks.q = trained(nn.LoRA(blocks.q, 1, rngs=nnx.Rngs(1)))
    assert blocks.q.lora_b.tensor.names == ("rank", "layer", "e", "rank_")
    expected = outer(X)
    blocks.q = blocks.q.merged()
    assert_close(outer(X), expected, atol=1e-4)


def test_training_changes_the_adapters_alone_and_they_are_saved(tmp_path):
    stack = adapted_afterwards(dropout=0.1)
    before = nnx.clone(stack)
    optimizer = nnx.Optimizer(stack, optax.adam(0.05), wrt=nnx.LoRAParam)

    def loss(stack):
        return stack(X).square().mean().scalar()

    @nnx.jit
    def step(stack, optimizer):
        optimizer.update(stack, nnx.grad(loss, argnums=nnx.DiffState(0, nnx.LoRAParam))(stack))

    for _ in range(20):
        step(stack, optimizer)
    assert stack.stacked.q.dropout.rngs.count[...].tolist() == [20] * 4
    np.testing.assert_array_equal(stack.stacked.q.base.weight, before.stacked.q.base.weight)

    na.save(tmp_path / "model", stack)
    loaded = na.load(tmp_path / "model", like=nnx.eval_shape(lambda: adapted_inside(dropout=0.1)))
    for each in (before, stack, loaded):
        each.eval()
    assert loss(stack) < loss(before) / 2
    assert_close(pickle.loads(pickle.dumps(loaded))(X), stack(X))


def test_it_serves_a_layer_that_reads_the_weight():
    attention = nn.MultiheadAttention(E, 2, axis="n", rngs=nnx.Rngs(0))
    merged = nnx.clone(attention)
    attention.out_proj = trained(nn.LoRA(attention.out_proj, 2, rngs=nnx.Rngs(1)))
    merged.out_proj = attention.out_proj.merged()
    both = jax.jit(lambda *layers: [layer(X) for layer in layers])
    assert_close(*both(attention, merged))
    with pytest.raises(AttributeError, match=r"Write to its base\.weight"):
        attention.out_proj.weight[...] = 0.0
    with pytest.raises(ValueError, match="dropout is active"):
        _ = nn.LoRA(merged.out_proj, 2, dropout=0.5, rngs=nnx.Rngs(1)).weight


def test_what_it_refuses():
    rngs = nnx.Rngs(0)
    base = linear(rngs)
    with pytest.raises(TypeError, match=r"needs an nn\.Linear to adapt, but got flax's Linear"):
        nn.LoRA(nnx.Linear(4, 4, rngs=rngs), 2, rngs=rngs)
    with pytest.raises(TypeError, match="Pass its merged"):
        nn.LoRA(nn.LoRA(base, 2, rngs=rngs), 2, rngs=rngs)
    with pytest.raises(TypeError, match="LoRA needs rngs"):
        nn.LoRA(base, 2, rngs=0)
    for options in ({"rank": 0}, {"rank": 2, "alpha": np.nan}, {"rank": 2, "dropout": 2}):
        with pytest.raises(ValueError, match=f"LoRA needs {list(options)[-1]}"):
            nn.LoRA(base, **options, rngs=rngs)
    with pytest.raises(AxisError, match="LoRA"):
        nn.LoRA(base, 2, rngs=rngs)(rand(n=4))
    unnamed = nnx.vmap(lambda key: linear(nnx.Rngs(key)))(jax.random.split(jax.random.key(0)))
    with pytest.raises(AxisError, match="stacked along an axis with no name"):
        nn.LoRA(unnamed, 2, rngs=rngs)
