"""LoRA against NumPy, alone and in a stack."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import named_axis as na
from named_axis import AxisError, Tensor, nn
from named_axis.testing import assert_close
from tests.helpers import rand

E = {"e": 4}
LAYERS = {"layer": 4}
X = rand(n=4, e=4)
TEXT = rand(t=4, e=4, rank=2)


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
    with pytest.raises(TypeError, match="to adapt, but got flax's Linear"):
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


# Embeddings, convolutions and attention, against a base whose weight NumPy updated.


def random_adapter(base, **options):
    """An adapter of rank 2 that scales by 3, with random factors."""
    layer = nn.LoRA(base, 2, alpha=6, rngs=nnx.Rngs(1), **options)
    random = np.random.default_rng(0)
    for _, factor in nnx.to_flat_state(nnx.state(layer, nnx.LoRAParam)):
        factor.set_value(jnp.asarray(np.float32(random.normal(size=factor.shape) / 3)))
    return layer


def update(adapter):
    return 3 * np.tensordot(np.asarray(adapter.lora_b[...]), np.asarray(adapter.lora_a[...]), 1)


def add_to(variable, values):
    variable.set_value(jnp.asarray(np.asarray(variable[...]) + values))


def assert_same_weights(layer, expected):
    for pair in zip(jax.tree.leaves(layer), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.Conv, dict(stride=2, padding=1, padding_mode="reflect")),
        (nn.Conv, dict(groups=2, dilation=2, padding="same")),
        (nn.ConvTranspose, dict(stride=2, output_padding=1)),
        (nn.ConvTranspose, dict(groups=2)),
    ],
)
def test_a_convolution(kind, options):
    layer = random_adapter(kind(E, E, {"t": 2}, **options, rngs=nnx.Rngs(0)))
    expected = nnx.clone(layer.base)
    add_to(expected.weight, update(layer) if kind is nn.Conv else update(layer).swapaxes(0, 1))
    y, wanted, merged = jax.jit(lambda a, b: (a(TEXT), b(TEXT), a.merged()))(layer, expected)
    assert_close(y, wanted, atol=1e-5)
    assert_same_weights(merged, expected)


def test_an_embedding_with_its_logits_and_its_padding():
    base = nn.Embedding({"v": 4}, E, padding_idx=1, rngs=nnx.Rngs(0))
    new = nn.LoRA(base, 2, rngs=nnx.Rngs(1))
    assert not np.any(new.lora_a[...])
    assert np.all(np.asarray(new.lora_b[...]) != 0)
    layer = random_adapter(base)
    table = np.asarray(base.weight[...]) + update(layer).T
    tokens = Tensor([3, 1, 3, 0], "rank")

    @jax.jit
    def run(layer):
        gradient = jax.grad(lambda layer: layer(tokens).sum().scalar())(layer)
        return layer(tokens), layer.attend(TEXT), layer.merged().weight, gradient.lora_a

    rows, logits, merged, of_a = run(layer)
    assert_close(rows, Tensor(table[[3, 1, 3, 0]], ("rank", "e")), atol=1e-5)
    products = TEXT.to_numpy("t", "rank", "e") @ table.T
    assert_close(logits, Tensor(products, ("t", "rank", "v")), atol=1e-5)
    np.testing.assert_allclose(merged[...], table, atol=1e-6)
    for_each_use = 3 * np.asarray(layer.lora_b[...]).sum(0)
    np.testing.assert_allclose(of_a[...], np.outer(for_each_use, [1, 0, 0, 2]), atol=1e-5)


@pytest.mark.parametrize("kv_heads", [2, 1], ids=["packed", "grouped"])
def test_attention(kv_heads):
    layer = random_adapter(
        nn.MultiheadAttention(E, 2, axis="t", kv_heads=kv_heads, rngs=nnx.Rngs(0))
    )
    expected = nnx.clone(layer.base)
    updates = {role: update(getattr(layer, f"{role}_proj")) for role in "qkv"}
    if kv_heads == 2:
        add_to(expected.in_proj_weight, np.stack(list(updates.values())))
    else:
        for role, values in updates.items():
            add_to(getattr(expected, f"{role}_proj_weight"), values)
    add_to(expected.out_proj.weight, update(layer.out_proj))

    def uses(layer):
        cache = layer.init_cache({"rank": 2, "t": 4})
        return layer(TEXT, causal=True, cache=cache), layer(TEXT, layer.project_memory(2 * TEXT))

    found, wanted, merged = jax.jit(lambda a, b: (uses(a), uses(b), a.merged()))(layer, expected)
    assert_close(found, wanted, atol=1e-5)
    assert_same_weights(merged, expected)


def test_attention_in_a_stack_is_saved_and_merged(tmp_path):
    def make(rngs):
        return nn.TransformerEncoderLayer(E, 2, 4, axis="t", dropout=0, rngs=rngs)

    stack = nn.Stack(make, {"layer": 2}, rngs=nnx.Rngs(0))
    stack.stacked.self_attn = random_adapter(stack.stacked.self_attn, projections=("v", "q"))
    assert sorted(nnx.state(stack, nnx.LoRAParam)["stacked"]["self_attn"]) == ["q_proj", "v_proj"]
    assert stack.stacked.self_attn.q_proj.lora_a.tensor.shape == na.Shape(layer=2, rank=2, e=4)
    with pytest.raises(ValueError, match="merged"):
        nn.save_torch_state_dict(tmp_path / "stack.safetensors", stack)
    na.save(tmp_path / "stack", stack)
    loaded = pickle.loads(pickle.dumps(na.load(tmp_path / "stack", like=stack)))
    stack.stacked.self_attn = stack.stacked.self_attn.merged()
    assert_close(*jax.jit(lambda a, b: (a(TEXT), b(TEXT)))(loaded, stack), atol=1e-5)


def test_what_the_kinds_refuse():
    rngs = nnx.Rngs(0)
    table = nn.Embedding({"v": 4}, E, rngs=rngs)
    attention = nn.MultiheadAttention(E, 2, axis="t", rngs=rngs)
    with pytest.raises(ValueError, match="Leave dropout= out"):
        nn.LoRA(table, 2, dropout=0.1, rngs=rngs)
    with pytest.raises(TypeError, match="projections= only"):
        nn.LoRA(table, 2, projections="q", rngs=rngs)
    for projections in ((), "qv"):
        with pytest.raises(ValueError, match="projections"):
            nn.LoRA(attention, 2, projections=projections, rngs=rngs)
    with pytest.raises(TypeError, match="Pass the layer that holds it"):
        nn.LoRA(attention.in_proj_weight, 2, rngs=rngs)
    with pytest.raises(TypeError, match="init_cache only if"):
        nn.LoRA(table, 2, rngs=rngs).init_cache({"t": 2})
