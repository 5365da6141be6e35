"""A Stack gives what a Python loop over the same layers gives."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from flax.errors import TraceContextError

import named_axis as na
from named_axis import AxisError, nn
from named_axis.core.host import fits_on_host
from named_axis.testing import assert_close
from tests.helpers import close, rand, temporary_bytes

E, LAYERS = {"embed": 3}, {"layer": 3}  # Equal extents, so that a mix of axes shows.
X = rand(batch=3, embed=3)


class Block(nnx.Module):
    def __init__(self, rngs, rate=0.0):
        self.linear = nn.Linear(E, E, rngs=rngs)
        self.norm = nn.BatchNorm(E)
        self.dropout = nn.Dropout(rate, rngs=rngs)

    def __call__(self, x, scale=1.0, *, shift=0.0):
        y = self.dropout(self.norm(self.linear(x)).tanh()) * scale + shift
        return (x + y).permute("embed", "batch")


def blocks(rate=0.0, **options):
    return nn.Stack(lambda rngs: Block(rngs, rate), LAYERS, rngs=nnx.Rngs(0), **options)


def transformers(depth=3, **options):
    def make(rngs):
        return nn.TransformerEncoderLayer({"embed": 4}, 2, 64, axis="time", dropout=0, rngs=rngs)

    return nn.Stack(make, {"layer": depth}, rngs=nnx.Rngs(0), **options)


def in_turn(layers, x, *args, **kwargs):
    for layer in layers:
        x = layer(x, *args, **kwargs).permute_like(x)  # Dropout fills the stored order.
    return x


def test_values_against_numpy(run):
    stack = nn.Stack(lambda rngs: nn.Linear(E, E, rngs=rngs), LAYERS, rngs=nnx.Rngs(0))
    weights = stack.stacked.weight.tensor.to_numpy("layer", "embed_in", "embed")
    expected = X.to_numpy("batch", "embed")
    for weight, bias in zip(weights, stack.stacked.bias.tensor.to_numpy(), strict=True):
        expected = expected @ weight + bias
    close(run(lambda stack, x: stack(x), stack, X), expected, "batch embed")
    assert len(np.unique(weights)) == weights.size


@pytest.mark.parametrize("separate", [False, True])
def test_arguments_with_the_axis_are_sliced_and_state_is_kept(separate):
    stack = blocks(0.5)
    layers = stack.unstack()
    stack = stack.unstack() if separate else stack
    scale, shift = rand(1, batch=3, layer=3), rand(2, embed=3)
    call = nnx.jit(lambda stack: stack(X, scale, shift=shift))
    for _ in range(2):  # The second call draws other masks.
        expected = X
        for i, layer in enumerate(layers):
            expected = layer(expected, scale[{"layer": i}], shift=shift).permute_like(X)
        assert_close(call(stack), expected, atol=1e-5)
    for ours, layer in zip(stack, layers, strict=True):
        assert_close(ours.norm.running_var.tensor, layer.norm.running_var.tensor)
    masks = {tuple(layer.dropout(na.ones({"i": 64})).to_list()) for layer in stack}
    assert len(masks) == 3


@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(remat=True),
        dict(remat=jax.checkpoint_policies.dots_saveable, unroll=2),
        dict(remat=True, unroll=True),
    ],
)
def test_gradients(options):
    stack = blocks(0.5, **options)
    layers = stack.unstack()
    expected = nnx.jit(nnx.grad(lambda layers: in_turn(layers, X).square().sum().scalar()))(layers)
    grads = nnx.jit(nnx.grad(lambda stack: stack(X).square().sum().scalar()))(stack)
    weights = na.stack([expected[i].linear.weight.tensor for i in range(3)], "layer")
    assert_close(grads.stacked.linear.weight.tensor, weights, atol=1e-4)
    assert_close(stack[2].norm.running_mean.tensor, layers[2].norm.running_mean.tensor)


def test_remat_saves_memory():
    def scratch(**options):
        stack = nnx.eval_shape(lambda: transformers(8, **options))
        gradient = jax.grad(lambda stack, x: stack(x).square().sum().scalar())
        return temporary_bytes(gradient, stack, rand(time=64, embed=4))

    assert scratch(remat=True) < scratch() / 3


def test_the_backward_pass_keeps_no_copy_of_the_weights():
    def make(rngs):
        return nn.Linear({"embed": 128}, {"embed": 128}, rngs=rngs)

    stack = nnx.eval_shape(lambda: nn.Stack(make, {"layer": 16}, rngs=nnx.Rngs(0)))
    gradient = jax.grad(lambda x, stack: stack(x).square().sum().scalar())
    assert temporary_bytes(gradient, rand(batch=2, time=2, embed=128), stack) < 4 * 4 * 128**2


def test_the_program_does_not_grow_with_the_depth():
    def lines(depth):
        stack = nnx.eval_shape(lambda: transformers(depth))
        gradient = jax.jit(jax.grad(lambda stack, x: stack(x).sum().scalar()))
        return len(gradient.lower(stack, rand(time=2, embed=4)).as_text().splitlines())

    assert lines(2) == lines(50)


@pytest.mark.parametrize("how", ["stack", "separate", "scan"])
def test_decoding_with_a_cache_in_a_loop_that_closes_over_the_stack(how):
    stack = transformers()
    x = rand(time=3, batch=3, embed=4)
    expected = jax.jit(lambda layers: in_turn(layers, x, causal=True))(list(stack))
    model = stack.unstack() if how == "separate" else stack

    def by_scan(x, **options):
        loop = na.scan(lambda x, each: (each[0](x, **each[1]), None), "layer")
        return loop(x, (stack.stacked, options))[0]

    def step(cache, x):
        y = (by_scan if how == "scan" else model)(x.unsqueeze("time"), causal=True, cache=cache)
        return cache, y.squeeze("time")

    cache, y = na.scan(step, "time")(model.init_cache({"batch": 3, "time": 4}), x)
    assert_close(y, expected, atol=1e-5)
    assert cache.length.tensor.item() == 3


def test_a_full_cache_raises():
    stack = transformers()
    with pytest.raises(IndexError, match="capacity of 1"):
        stack(rand(time=2, embed=4), cache=stack.init_cache({"time": 1}))


def test_layers_may_not_append_to_one_cache():
    stack = transformers()
    for model in (stack, stack.unstack()):
        cache = stack[0].init_cache({"time": 9})
        with pytest.raises(AxisError, match="Give it the axis 'layer'"):
            model(rand(time=2, embed=4), cache=cache)
        assert cache.length.tensor.item() == 0


def leaves_as_bits(model):
    leaves = jax.tree.leaves(model)
    is_key = [jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in leaves]
    return [
        np.asarray(jax.random.key_data(leaf) if key else leaf).tobytes()
        for leaf, key in zip(leaves, is_key, strict=True)
    ]


@pytest.mark.optimised
@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_an_eager_build_has_the_weights_of_a_plain_vmap(impl):
    def make(rngs):
        table = nn.Embedding({"word": 5}, E, param_dtype="bfloat16", rngs=rngs)
        return nnx.Sequential(table, Block(rngs, 0.5))

    def build():
        return nn.Stack(make, LAYERS, rngs=nnx.Rngs(jax.random.key(3, impl=impl)))

    with na.portable():
        expected = build()
    assert leaves_as_bits(build()) == leaves_as_bits(expected)


def test_a_build_compiles_nothing_for_the_shapes_of_its_draws(compilations):
    if not fits_on_host():
        pytest.skip("This path is the CPU's, and portable() turns it off.")

    def build(width):
        inputs, outputs = {"a": width}, {"b": width + 1}
        return nn.Stack(
            lambda rngs: nn.Linear(inputs, outputs, rngs=rngs), LAYERS, rngs=nnx.Rngs(0)
        )

    build(2)
    compilations.clear()
    build(43)
    assert not compilations


def test_make_has_to_use_its_own_rngs():
    rngs = nnx.Rngs(0)
    with pytest.raises(TraceContextError, match="rngs that it is given"):
        nn.Stack(lambda _: Block(rngs), LAYERS, rngs=rngs)


def test_a_variable_without_the_axis_passes_from_layer_to_layer():
    class Counting(nnx.Module):
        def __call__(self, x, count):
            count.tensor += 1
            return x * count.tensor

    stack = nn.Stack(lambda rngs: Counting(), {"layer": 4}, rngs=nnx.Rngs(0))
    for model in (stack, stack.unstack()):
        count = nn.Buffer(na.Tensor(0))
        assert model(na.Tensor(1), count).item() == 24
        assert count.tensor.item() == 4


def test_stock_modules_plain_arrays_and_sown_values():
    class Mixed(nnx.Module):
        def __init__(self, rngs):
            self.linear = nn.Named(nnx.Linear(3, 3, rngs=rngs), "embed", "embed")
            self.gain = nnx.data(jax.random.normal(rngs.params(), (3,)))

        def __call__(self, x):
            self.sow(nnx.Intermediate, "seen", x)
            return self.linear(x) * na.Tensor(self.gain, "embed")

    stack = nn.Stack(Mixed, LAYERS, rngs=nnx.Rngs(0))
    layers = stack.unstack()
    assert layers[1].gain.tolist() == stack.stacked.gain[1].tolist()
    expected, each = nnx.capture(nnx.Sequential(*layers), nnx.Intermediate)(X)
    y, sown = nnx.capture(lambda stack: [stack(X), stack(X)][1], nnx.Intermediate)(stack)
    assert_close(y, expected)
    first, second = sown.stacked.seen.get_value()
    assert_close(first[{"layer": 2}], each.layers[2].seen.get_value()[0])
    assert_close(second, first)


def test_a_plain_array_that_flax_takes_as_static_is_refused():
    class Static(Block):
        def __init__(self, rngs):
            self.gain = jax.random.normal(rngs.params(), (3,))

    # Flax takes a traced array as static, except beside JAX 0.11.
    if jax.jit(nnx.is_data)(jax.numpy.ones(3)):
        gains = [layer.gain for layer in nn.Stack(Static, LAYERS, rngs=nnx.Rngs(0))]
        assert len({tuple(gain.tolist()) for gain in gains}) == LAYERS["layer"]
    else:
        with pytest.raises(TypeError, match="Static.gain"):
            nn.Stack(Static, LAYERS, rngs=nnx.Rngs(0))


def test_a_stack_of_stacks():
    stack = nn.Stack(
        lambda rngs: nn.Stack(Block, LAYERS, rngs=rngs), {"stage": 2}, rngs=nnx.Rngs(0)
    )
    layers = [layer for stage in stack.unstack() for layer in stage.unstack()]
    state = nn.torch_state_dict(stack)
    assert state["1.2.linear.bias"].tolist() == layers[5].linear.bias.tensor.to_list()
    assert_close(stack(X), in_turn(layers, X), atol=1e-5)
    assert_close(stack[1][0].norm.running_mean.tensor, layers[3].norm.running_mean.tensor)


def test_the_keys_are_those_of_a_list_and_load_after_eval_shape():
    class Model(nnx.Module):
        def __init__(self, layers):
            self.layers = layers

    listed = Model(nnx.List(Block(nnx.Rngs(i)) for i in range(3)))
    state = nn.torch_state_dict(listed)
    model = nnx.eval_shape(lambda: Model(blocks()))
    nn.load_torch_state_dict(model, state)
    np.testing.assert_equal(nn.torch_state_dict(model), state)
    np.testing.assert_equal(nn.torch_state_dict(Model(model.layers.unstack())), state)
    assert_close(model.layers(X), in_turn(listed.layers, X), atol=1e-5)


def test_training_resumes_from_a_checkpoint(tmp_path):
    def fresh():
        stack = blocks(0.5)
        return stack, nnx.Optimizer(stack, optax.adam(0.1), wrt=nnx.Param)

    @nnx.jit
    def step(stack, optimizer):
        loss, grads = nnx.value_and_grad(lambda stack: stack(X).square().sum().scalar())(stack)
        optimizer.update(stack, grads)
        return loss

    state = fresh()
    step(*state)
    na.save(tmp_path / "saved", state)
    loaded = na.load(tmp_path / "saved", like=nnx.eval_shape(fresh))
    assert [step(*loaded) for _ in range(2)] == [step(*state) for _ in range(2)]


class Sharing(nnx.Module):
    def __init__(self, shared, rngs):
        self.shared = shared
        self.own = nn.Linear(E, E, rngs=rngs)

    def __call__(self, x):
        return self.own(self.shared(x))


def test_a_module_from_outside_stays_one():
    shared = nn.Linear(E, E, rngs=nnx.Rngs(1))
    stack = nn.Stack(lambda rngs: Sharing(shared, rngs), LAYERS, rngs=nnx.Rngs(0))
    assert stack.stacked.shared.weight is stack[1].shared.weight is shared.weight
    layers = stack.unstack()
    assert layers[0].shared.weight is layers[2].shared.weight is not shared.weight

    gradient = nnx.jit(nnx.grad(lambda model: model(X).square().sum().scalar()))
    expected = gradient(nnx.Sequential(*layers)).layers[0].shared.weight.tensor
    assert_close(gradient(stack).stacked.shared.weight.tensor, expected, atol=1e-5)
    state = nn.torch_state_dict(stack)
    np.testing.assert_equal(state, nn.torch_state_dict(layers))
    nn.load_torch_state_dict(stack, {key: 2 * value for key, value in state.items()})
    close(shared.bias.tensor, 2 * state["1.shared.bias"])


def test_the_keys_of_a_variable_that_has_the_axis_among_its_own():
    stack = nn.Stack(lambda rngs: nn.Linear(E, E, bias=False, rngs=rngs), LAYERS, rngs=nnx.Rngs(0))
    weight = rand(embed_in=3, layer=3, embed=3)
    stack.stacked.weight = nn.Param(weight)
    expected = weight.to_numpy("layer", "embed", "embed_in")
    state = {f"{i}.weight": expected[i] for i in range(3)}
    np.testing.assert_equal(nn.torch_state_dict(stack), state)
    nn.load_torch_state_dict(stack, {"1.weight": expected[2]}, strict=False)
    stack[2].weight.tensor = stack[0].weight.tensor
    close(stack.stacked.weight.tensor, expected[[0, 2, 0]], "layer embed embed_in")


@pytest.mark.parametrize("options", [dict(strict=False), dict(ignore="2.*")])
def test_a_load_that_skips_a_layer_without_values_is_refused(options):
    state = {k: v for k, v in nn.torch_state_dict(blocks()).items() if not k.startswith("2.")}
    with pytest.raises(ValueError, match="linear.weight: it has no values"):
        nn.load_torch_state_dict(nnx.eval_shape(blocks), state, **options)


WRITES = {
    "tensor": lambda layer, w: setattr(layer.linear.weight, "tensor", w),
    "index": lambda layer, w: layer.linear.weight.__setitem__(..., w),
    "update": lambda layer, w: nnx.update(layer, {"linear": {"weight": nn.Param(w)}}),
    "jit": nnx.jit(lambda layer, w: setattr(layer.linear.weight, "tensor", w)),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_to_one_layer_reaches_the_stack(write):
    stack, w = blocks(), rand(embed_in=3, embed=3)
    expected = stack.stacked.linear.weight.tensor.to_numpy().copy()
    write(nnx.clone(stack[0]), w)
    write(stack[-2], w)
    expected[1] = w.to_numpy("embed", "embed_in")
    close(stack.stacked.linear.weight.tensor, expected, "layer embed embed_in")


def test_a_loop_over_the_layers_keeps_their_state():
    looped, layers = blocks(0.5), blocks(0.5).unstack()
    call = nnx.jit(lambda layers: in_turn(layers, X))
    for each in (call, lambda layers: in_turn(layers, X), call):
        assert_close(each(looped), each(layers), atol=1e-5)
    assert_close(looped[2].norm.running_var.tensor, layers[2].norm.running_var.tensor)


def test_a_write_that_the_stack_cannot_keep_is_refused():
    stack = blocks(0.5)
    with pytest.raises(AttributeError, match="Linear.weight in one layer.*stack.stacked"):
        stack[0].linear.weight = nn.Param(rand(embed=3, embed_in=3))
    with pytest.raises(AttributeError, match="nnx.clone"):
        stack[0].eval()
    with pytest.raises(ValueError, match="shape and dtype"):
        stack[0].linear.bias.set_value(jnp.ones(()))
    for free in (nnx.clone(stack[0]), pickle.loads(pickle.dumps(stack[0]))):
        free.eval()
        assert free.dropout.deterministic
    stale = stack[0]
    stack.stacked.linear.bias.tensor += 1
    nnx.jit(lambda layer: layer.linear(X))(stale)
    with pytest.raises(ValueError, match="Index the stack again"):
        stale.linear.bias.tensor *= 2
    assert_close(stack[0].linear.bias.tensor, blocks(0.5)[0].linear.bias.tensor + 1)


def test_a_new_attribute_of_one_layer_is_refused_unless_it_is_sown():
    class Sowing(Block):
        def __call__(self, x):
            self.sow(nnx.Intermediate, "seen", x)
            return x

    layer = nn.Stack(Sowing, LAYERS, rngs=nnx.Rngs(0))[0]
    for value in (nn.Param(X), nn.PReLU(), 2.0):
        with pytest.raises(AttributeError, match="Sowing.extra in one layer"):
            layer.extra = value
    _, sown = nnx.capture(layer, nnx.Intermediate)(X)
    assert_close(sown.seen.get_value()[0], X)


def test_indices():
    stack = blocks()
    assert_close(stack[-1].linear.weight.tensor, stack.stacked.linear.weight.tensor[{"layer": 2}])
    with pytest.raises(IndexError, match="3 layers"):
        stack[3]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Stack(Block, {"a": 2, "b": 2}, rngs=nnx.Rngs(0)), AxisError, "one axis"),
        (lambda: nn.Stack(Block, {"layer": 0}, rngs=nnx.Rngs(0)), AxisError, "at least one"),
        (lambda: nn.Stack(Block, {"embed": 3}, rngs=nnx.Rngs(0)), AxisError, "axis already"),
        (lambda: nn.Stack(Block(nnx.Rngs(0)), LAYERS, rngs=nnx.Rngs(0)), TypeError, "lambda rngs"),
        (lambda: nn.Stack(lambda rngs: None, LAYERS, rngs=nnx.Rngs(0)), TypeError, "nnx.Module"),
        (lambda: nn.Stack(Block, LAYERS, rngs=0), TypeError, "rngs="),
        (lambda: blocks(unroll=0), ValueError, "unroll"),
        (lambda: blocks()(X, rand(layer=2)), AxisError, "one extent for 'layer'"),
        (lambda: blocks()(X.astype(jnp.bfloat16)), TypeError, "bfloat16 and float32"),
        (lambda: blocks().init_cache({"time": 2}), TypeError, "Block has none"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
