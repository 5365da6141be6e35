"""``na.vmap``, ``scan``, ``cond`` and ``while_loop`` on modules, against plain loops."""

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

C = {"c": 3}
X = rand(c=3, n=3)
BATCHES = rand(1, n=3, t=3, c=3)
KEYS = na.Tensor(jax.random.split(jax.random.key(0), 3), "member")


class Holder(nnx.Module):
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


class Net(nnx.Module):
    """It has a tie, statistics, a random stream and a stock variable."""

    def __init__(self, key):
        rngs = nnx.Rngs(key.array)
        self.first = nn.Linear(C, C, rngs=rngs)
        self.second = nn.Linear(C, C, bias=False, rngs=rngs)
        self.second.weight = self.first.weight
        self.norm = nn.BatchNorm(C)
        self.dropout = nn.Dropout(0.25, rngs=rngs)
        self.gain = nnx.Param(jax.random.normal(rngs(), ()))

    def __call__(self, x):
        return self.second(self.dropout(self.norm(self.first(x).tanh()))) * self.gain[...]


def net(member=0):
    return Net(KEYS.select("member", member))


def linear(key):
    return nn.Linear(C, C, rngs=nnx.Rngs(key.array))


def loss(model, x):
    return (model(x) - x).square().mean().scalar()


def step(model, optimizer, x):
    optimizer.update(model, nnx.grad(loss)(model, x))


def optimizer_of(model):
    return nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)


def arrays(*models):
    return jax.tree.leaves(nnx.state(models))


def in_a_stack(each):
    return [jnp.stack(parts) for parts in zip(*each, strict=True)]


@pytest.mark.parametrize("grad", [na.grad, nnx.grad], ids=["na", "nnx"])
def test_gradients_for_each_example(run, grad):
    layer = linear(KEYS.select("member", 0))
    gradients = run(lambda x: na.vmap(grad(loss), "n")(layer, x), X)
    w, b, x = np.asarray(layer.weight[...]), np.asarray(layer.bias[...]), X.to_numpy("n", "c")
    errors = 2 * (x @ w.T + b - x) / 3
    close(gradients.bias.tensor, errors, "n c")
    close(gradients.weight.tensor, errors[:, :, None] * x[:, None], "n c c_in")
    close(jax.tree.map(lambda g: g.mean(0), gradients).bias.tensor, errors.mean(0), "c")


@pytest.mark.slow
def test_an_ensemble_is_called_and_trained_as_its_members_are(run):
    def total(ensemble, x):
        return na.vmap(loss, "member")(ensemble, x).sum()

    def together(x):
        ensemble = na.vmap(Net, "member")(KEYS)
        assert ensemble.first.weight.tensor.names == ("member", "c", "c_in")
        assert ensemble.second.weight is ensemble.first.weight
        optimizer = optimizer_of(ensemble)
        na.vmap(step, "member")(ensemble, optimizer, x)
        optimizer.update(ensemble, na.vmap(nnx.grad(loss), "member")(ensemble, x))
        optimizer.update(ensemble, nnx.grad(total)(ensemble, x))
        y = na.vmap(Net.__call__, "member")(ensemble, x)
        return y, arrays(ensemble), optimizer.step[...]

    @jax.jit
    def alone(key):
        model = Net(key)
        optimizer = optimizer_of(model)
        for _ in range(3):
            step(model, optimizer, X)
        return model(X), arrays(model)

    ys, states = zip(*map(alone, KEYS.unstack("member")), strict=True)
    y, state, steps = run(together, X)
    assert_close((y, state), (na.stack(ys, "member"), in_a_stack(states)), rtol=1e-4, atol=1e-5)
    assert steps == 3


@pytest.mark.slow
def test_stacked_layers_scan_as_a_loop_runs(run):
    def scanned(x):
        stack = na.vmap(Net, "member")(KEYS)
        y, _ = na.scan(lambda x, layer: (layer(x), None), "member")(x, stack)
        return y, arrays(stack)

    layers = [net(member) for member in range(3)]
    expected = nnx.Sequential(*layers)(X), in_a_stack(map(arrays, layers))
    assert_close(run(scanned, X), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_an_ensemble_and_its_optimizer_are_saved_and_loaded(tmp_path):
    ensemble, other = map(jax.jit(na.vmap(Net, "member")), (KEYS, KEYS.flip("member")))
    saved = nnx.state((ensemble, na.vmap(optimizer_of, "member")(ensemble)))
    na.save(tmp_path / "both", saved)
    loaded = na.load(tmp_path / "both", like=jax.eval_shape(lambda: saved))
    assert jax.tree.structure(loaded) == jax.tree.structure(saved)
    assert_close(loaded, saved)

    plain = na.load(tmp_path / "both")
    assert plain[1]["opt_state"][0]["trace"]["first"]["bias"].names == ("member", "c")
    nnx.update(other, plain[0])
    assert_close(arrays(other.first, other.dropout), arrays(ensemble.first, ensemble.dropout))
    with pytest.raises(AxisError, match=r"member=3.*layer=3"):
        nnx.update(other.first, nnx.state(na.vmap(linear, "layer")(KEYS.rename("member", "layer"))))


def test_an_axis_goes_back_to_where_a_variable_had_it(run):
    def f(model, x):
        assert not model.w.has_metadata("torch_shape")
        model.seen.tensor += model.w.tensor.sum("a")
        return (model.w.tensor * x).square().sum().scalar()

    def each(w):
        seen = nn.BatchStat(na.zeros({"c": 3, "n": 3}))
        model = Holder(w=nn.Param(w, torch_shape=(9, 3)), seen=seen)
        gradients = na.vmap(nnx.grad(f), "n")(model, X)
        assert jax.tree.structure(gradients) == jax.tree.structure(nnx.state(model, nnx.Param))
        return gradients.w[...], seen[...]

    w = rand(a=3, n=3, c=3)
    expected = 2 * w.to_numpy() * X.to_numpy("n", "c") ** 2, w.to_numpy().sum(0).T
    assert_close(run(each, w), tuple(x.astype(np.float32) for x in expected))


def test_stacks_nest_and_either_axis_can_be_mapped():
    def make(x):
        return Holder(named=nn.Param(x), stock=nnx.Param(x.array))

    def total(model):
        return model.named.tensor + na.Tensor(model.stock[...], "c")

    x = rand(a=3, b=3, c=3)
    grid = na.vmap(na.vmap(make, "b"), "a")(x)
    assert grid.named.tensor.names == ("a", "b", "c")
    assert jax.tree.structure(na.vmap(lambda m: m, "b")(grid)) == jax.tree.structure(grid)
    assert_close(na.vmap(na.vmap(total, "a"), "b")(grid), 2 * x)


def test_a_tensor_in_a_stock_variable_is_mapped_and_updated():
    variable = nnx.Variable(X)
    na.vmap(lambda v: v.set_value(v.get_value() * 2), "n")(variable)
    close(variable.get_value(), 2 * X.to_numpy())


def test_flax_and_pytorch_see_a_named_stack_as_any_other():
    stack = na.vmap(linear, "member")(KEYS)
    layers = nnx.Sequential(*map(linear, KEYS.unstack("member")))
    through = nnx.scan(lambda x, layer: layer(x), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
    assert_close(through(X, stack), layers(X))
    assert_close(nn.torch_state_dict(stack, stacks=""), nn.torch_state_dict(layers))
    stack.bias.tensor = X.untag("n")
    close(stack.bias.tensor, X.to_numpy("n", "c"), "member c")
    with pytest.raises(AxisError, match=r"through na\.vmap"):
        stack(X)


def test_an_update_that_all_slices_share_is_kept(run):
    def count(holder, x):
        holder.calls[...] += 1

    def counted(x):
        holder = Holder(calls=nnx.Variable(jnp.zeros(())))
        na.vmap(count, "n")(holder, x)
        return holder.calls[...]

    assert run(counted, X) == 1


def test_an_update_for_each_slice_needs_somewhere_to_go(run):
    def each(f):
        return run(lambda x: na.vmap(f, "n")(nn.BatchNorm(C), x), BATCHES)

    with pytest.raises(AxisError, match=r"cannot keep.*slice to slice"):
        each(lambda layer, x: layer(x))
    y, layer = each(lambda layer, x: (layer(x), layer))
    close(layer.running_mean.tensor, 0.1 * BATCHES.to_numpy().mean(1), "n c")
    assert_close(each(lambda layer, x: nnx.clone(layer)(x)), y)


def test_a_stacked_cache_is_appended_to(run):
    layer = nn.MultiheadAttention(C, 1, axis="t", rngs=nnx.Rngs(0))

    def decode(x):
        cache = layer.init_cache({"n": 3, "t": 3})
        attend = na.vmap(lambda cache, x: layer(x, causal=True, cache=cache), "n")
        return na.concat([attend(cache, x.narrow("t", *part)) for part in ((0, 2), (2, 1))], "t")

    assert_close(run(decode, BATCHES), layer(BATCHES, causal=True))


def read_by_each(f, model, x):
    na.vmap(f, "n")(model, x)
    na.scan(lambda carry, x: (carry, f(*x)), "n")(0, (model, x))
    na.cond(x.sum() > 0, f, f, model, x)


@pytest.mark.parametrize("inner", [nnx.jit, nnx.remat], ids=lambda f: f.__name__)
def test_a_transform_that_writes_the_same_values_back_is_no_update_for_each_slice(inner):
    jax.eval_shape(lambda x: read_by_each(inner(loss), linear(KEYS.select("member", 0)), x), X)


CALLERS = {
    "vmap": lambda f, model, x: na.vmap(f, "n")(model, x),
    "scan": lambda f, model, x: na.scan(lambda carry, x: (carry, f(*x)), "n")(0, (model, x)),
    "cond": lambda f, model, x: na.cond(x.sum() > 0, f, f, model, x),
    "while_loop": lambda f, model, x: na.while_loop(lambda m: f(m, x) > 9, lambda m: m, model),
}


@pytest.mark.parametrize("inner", [lambda f: f, nnx.jit, nnx.remat], ids=["plain", "jit", "remat"])
@pytest.mark.parametrize("caller", CALLERS.values(), ids=CALLERS)
def test_a_model_that_is_closed_over_may_be_read_but_not_updated(caller, inner):
    model = nnx.Sequential(linear(KEYS.select("member", 0)), nn.Dropout(rngs=nnx.Rngs(0)))
    with pytest.raises(ValueError, match=r"cannot keep .*count"):
        jax.eval_shape(lambda x: caller(inner(loss), model, x), X)
    model.eval()
    jax.eval_shape(lambda x: caller(inner(loss), model, x), X)


def trained_by_scan(state, batches):
    return na.scan(lambda state, x: (step(*state, x) or state, None), "n")(state, batches)[0]


def trained_among_the_inputs(state, batches):
    na.scan(lambda carry, x: (carry, step(*x)), "n")(None, (*state, batches))
    return state


def trained_by_while_loop(state, batches):
    def body(state):
        step(*state, batches[{"n": na.Tensor(state[1].step[...])}])
        return state

    return na.while_loop(lambda state: state[1].step[...] < 3, body, state)


def trained_by_cond(state, batches):
    def body(state, x):
        na.cond(x.sum() < 99, step, lambda *_: None, *state, x)
        na.cond(x.sum() > 99, step, lambda *_: None, *state, x)
        return na.cond(x.sum() > 99, lambda s: step(*s, x) or s, lambda s: s, state), None

    return na.scan(body, "n")(state, batches)[0]


@pytest.fixture(scope="module")
def trained_by_a_plain_loop():
    model = net()
    optimizer = optimizer_of(model)
    compiled = nnx.jit(step)
    for x in BATCHES.unstack("n"):
        compiled(model, optimizer, x)
    return arrays(model, optimizer)


@pytest.mark.parametrize(
    "train", [trained_by_scan, trained_among_the_inputs, trained_by_while_loop, trained_by_cond]
)
@pytest.mark.slow
def test_a_loop_keeps_ties_and_updates(run, train, trained_by_a_plain_loop):
    def trained(batches):
        model = net()
        model, optimizer = train((model, optimizer_of(model)), batches)
        assert model.second.weight is model.first.weight
        return arrays(model, optimizer)

    assert_close(run(trained, BATCHES), trained_by_a_plain_loop, rtol=1e-4, atol=1e-5)


def test_variables_may_come_back_in_another_order_and_untied(run):
    def change(model):
        return Holder(a=nn.Param(model.a.tensor.transpose() * 2), b=nn.Param(model.b.tensor + 1))

    def loops(x):
        shared = nn.Param(x, torch_shape=(9,))
        model = Holder(a=shared, b=shared)
        results = [
            na.scan(lambda m, _: (change(m), None), "t", length=2)(model)[0],
            na.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, change(s[1])), (0, model))[1],
            na.cond(False, lambda m: m, lambda m: change(change(m)), model),
        ]
        return [(each.a.tensor, each.b.tensor) for each in results]

    assert_close(run(loops, X), [(4 * X, X + 2)] * 3)


def test_what_cannot_be_kept_or_matched_is_reported():
    with pytest.raises(ValueError, match=r"cond_fun cannot keep.*count"):
        na.while_loop(lambda layer: layer(X).sum() > 9, lambda s: s, nn.Dropout(rngs=nnx.Rngs(0)))
    with pytest.raises(AxisError, match=r"carry must match.*\.p"):
        na.scan(lambda m, x: (Holder(p=nn.Param(x)), None), "n")(Holder(p=nn.Param(X)), X)
    with pytest.raises(AxisError, match="one extent"):
        na.vmap(loss, "n")(Holder(p=nn.Param(rand(n=2))), X)
    with pytest.raises(AxisError, match="variable that has that axis already"):
        na.vmap(lambda _: nn.Param(X), "n")(X)


def test_a_stack_with_a_name_stands_in_for_one_without(tmp_path):
    named = na.vmap(linear, "member")(KEYS)
    unnamed = nnx.vmap(linear)(KEYS.untag("member"))
    assert_close(named.bias.tensor.tag("member"), unnamed.bias.tensor.tag("member"))
    with pytest.raises(AxisError, match="tag got"):
        named.bias.tensor.tag("layer")
    for saved, like in ((unnamed, named), (named, unnamed)):
        na.save(tmp_path / "stack", saved)
        loaded = na.load(tmp_path / "stack", like=jax.tree.map(jnp.zeros_like, like))
        assert_close(loaded.weight.tensor, like.weight.tensor)
