"""``check_values`` as a transform: what it reaches into, takes, and leaves alone."""

import re
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import errors, nnx
from jax import lax
from jax.experimental import checkify

import named_axis as na
from named_axis import Tensor, losses, nn
from named_axis.testing import assert_close

X = Tensor([1.0, 2.0, 4.0], "item")
GOOD = Tensor([2, 0, 1], "t")
BAD = Tensor([2, 7, 1], "t")
SEVEN = re.escape(
    "gather got the index 7 for 'item' of (item=3). It must be at least 0 and below 3."
)


def pick(x, i):
    return x.gather("item", i)


def total(x, i):
    return pick(x, i).square().sum()


def branched(x, i):
    return na.cond(i > 0, total, lambda x, i: x.sum(), x, i)


def mapped_branch(x, i):
    return na.vmap(branched, "copy")(x, na.stack([i, i], "copy")).sum()


def scanned(x, i, f=total, **options):
    return na.scan(lambda sum_, j: (sum_ + f(x, j), None), "t", **options)(Tensor(0.0), i)[0]


def looped(x, i):
    def step(state):
        return state[0] + 1, state[1] + pick(x, i.gather("t", state[0]))

    return na.while_loop(lambda state: state[0] < 3, step, (Tensor(0), Tensor(0.0)))[1]


def in_a_condition(x, i):
    return na.while_loop(lambda t: pick(x, i.gather("t", t)) != 2, lambda t: t + 1, Tensor(0))


def with_rule(x, i):
    f = jax.custom_vjp(total)
    f.defvjp(lambda x, i: (total(x, i), x), lambda x, t: (x * t, None))
    return f(x, i)


PLACES = {
    "plain": pick,
    "scan": scanned,
    "lax.scan": lambda x, i: lax.scan(lambda c, j: (c, pick(x, Tensor(j)).array), 0, i.array)[1],
    "vmap": na.vmap(pick, "t"),
    "jax.vmap": lambda x, i: jax.vmap(lambda j: pick(x, Tensor(j)).array)(i.array),
    "grad": na.grad(total),
    "hessian": lambda x, i: jax.hessian(lambda a: total(Tensor(a, "item"), i).array)(x.array),
    "cond": lambda x, i: na.cond(x.sum() > 0, total, lambda x, i: x.sum(), x, i),
    "while": looped,
    "condition": in_a_condition,
    "jit": jax.jit(pick),
    "grad of remat": na.grad(jax.checkpoint(total)),
    "grad of scan": na.grad(scanned),
    "grad of scan of cond": na.grad(partial(scanned, f=branched)),
    "grad of scan of vmap": na.grad(partial(scanned, f=mapped_branch)),
    "grad of scan with remat": na.grad(partial(scanned, remat=True)),
    "grad of custom_vjp": na.grad(with_rule),
    "unused": lambda x, i: na.grad(lambda x: (jax.jit(pick)(x, i), x.sum())[1])(x),
    "check_values": lambda x, i: na.check_values(pick)(x, i),
}


@pytest.mark.parametrize("f", PLACES.values(), ids=PLACES)
def test_a_bad_index_is_found_inside(f):
    expected = jax.jit(f)(X, GOOD) if f is not PLACES["check_values"] else pick(X, GOOD)
    checked = na.check_values(f)
    assert_close(checked(X, GOOD), expected)
    with pytest.raises(IndexError, match=SEVEN):
        checked(X, BAD)


def test_the_error_points_to_the_call():
    with pytest.raises(IndexError) as caught:
        na.check_values(scanned)(X, BAD)
    assert caught.value.__notes__ == [
        f"The call is at {__file__}:{pick.__code__.co_firstlineno + 1}."
    ]


def test_the_first_failure_is_reported_and_not_what_follows_from_it():
    def step(logits, i):
        na.categorical(jax.random.key(0), logits, "item", temperature=logits.sum())
        return logits + pick(X, i), None

    with pytest.raises(IndexError, match=SEVEN):
        na.check_values(na.scan(step, "t"))(X, BAD)


def test_a_branch_that_a_slice_does_not_take_is_not_checked():
    def guarded(x, i, limit):
        return na.cond(i < limit, total, lambda x, i: x.sum(), x, i)

    checked = na.check_values(na.grad(lambda *args: na.vmap(guarded, "t")(*args).sum()))
    assert checked(X, BAD, Tensor(3)).to_list() == [1, 5, 9]
    with pytest.raises(IndexError, match=SEVEN):
        checked(X, BAD, Tensor(8))


def prefix_sum(count):
    def step(state):
        return state[0] + 1, state[1] + pick(X, state[0])

    return na.while_loop(lambda state: state[0] < count, step, (Tensor(0), Tensor(0.0)))[1]


def test_a_step_that_a_slice_does_not_take_is_not_checked():
    checked = na.check_values(jax.jit(na.vmap(prefix_sum, "t")))
    assert checked(Tensor([3, 0, 2], "t")).to_list() == [7, 0, 3]
    with pytest.raises(IndexError, match="index 3"):
        checked(Tensor([3, 0, 4], "t"))


def test_jax_vmap_may_map_a_loop_without_checks():
    def doubled(start):
        return lax.while_loop(lambda x: x.sum() < 10, lambda x: 2 * x, start)

    starts = jnp.array([[1, 1], [9, 9], [4, 0]])
    assert na.check_values(jax.vmap(doubled))(starts).tolist() == [[8, 8], [9, 9], [16, 0]]
    with pytest.raises(NotImplementedError, match=r"Map it with na\.vmap"):
        na.check_values(jax.vmap(lambda count: prefix_sum(Tensor(count))))(GOOD.array)


@pytest.mark.parametrize("wrap", [jax.jit, jax.checkpoint, nnx.jit, None])
@pytest.mark.parametrize("checked_first", [False, True])
def test_traces_with_and_without_checks_are_kept_apart(wrap, checked_first):
    def body(x, i):
        return x, pick(x, Tensor(i)).array

    def make():
        if wrap is None:
            return partial(lambda body, x, i: lax.scan(body, x, i.array)[1], partial(body))
        return wrap(lambda x, i: pick(x, i).array)

    def program(f):
        return str(jax.make_jaxpr(lambda *args: f(*args))(X, BAD))

    before = program(make())
    f = make()
    if not checked_first:
        jax.jit(f)(X, BAD)
    with pytest.raises(IndexError, match=SEVEN):
        na.check_values(f)(X, BAD)
    np.testing.assert_array_equal(jax.jit(f)(X, BAD), [4, np.nan, 2])
    assert re.sub("0x[0-9a-f]+", "", program(f)) == re.sub("0x[0-9a-f]+", "", before)
    assert "report" not in before


def test_it_differentiates_from_outside():
    checked = na.check_values(lambda x, i: total(x.dropout(x.sum() * 0, jax.random.key(0)), i))
    assert na.grad(checked)(X, GOOD).to_list() == [2, 4, 8]
    with pytest.raises(IndexError, match=SEVEN):
        na.grad(checked)(X, BAD)


def test_it_has_to_be_outermost():
    with pytest.raises(TypeError, match="outermost"):
        jax.jit(na.check_values(pick))(X, GOOD)


def test_a_check_of_the_users_raises_too():
    checked = na.check_values(lambda x: checkify.check(x.array.sum() < 0, "It is {}.", x.array[0]))
    with pytest.raises(checkify.JaxRuntimeError, match=r"It is 1\.0"):
        checked(X)


def test_braces_in_a_name_stay_text():
    with pytest.raises(IndexError, match=re.escape("index 7 for '{0}{'")):
        na.check_values(na.gather)(X.rename("item", "{0}{"), "{0}{", BAD)


def test_only_arrays_are_traced():
    calls = []

    @na.check_values
    def f(x, axes, *, shape, scale=1):
        calls.append(scale)
        return x.sum(axes) * scale, na.zeros(shape), "done", scale

    for x in (X, 2 * X):
        y, zeros, word, _ = f(x, ["item"], shape={"b": 1, "a": 2})
    assert (y.item(), zeros.names, word, calls) == (14, ("b", "a"), "done", [1])
    assert f(X, "item", shape={"a": 2, "b": 1})[1].names == ("a", "b")
    scales = [1.0, True, 0.0, -0.0]
    assert repr([f(X, "item", shape={}, scale=each)[3] for each in scales]) == repr(scales)
    with pytest.raises(TypeError, match="bytearray, which is neither"):
        f(X, "item", shape=bytearray())


class Model(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.embed = nn.Embedding({"vocab": 5}, {"embed": 3}, rngs=rngs)
        self.norm = nn.BatchNorm({"embed": 3})
        self.dropout = nn.Dropout(0.5, rngs=rngs)
        self.tied = self.norm

    def __call__(self, tokens):
        return self.dropout(self.tied(self.norm(self.embed(tokens))))

    def forward(self, tokens):
        return self(tokens)


def state(*nodes):
    def plain(x):
        return jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x

    return [plain(x) for x in jax.tree.leaves(nnx.state(nodes))]


def train_step(model, optimizer, tokens, *, labels):
    def loss(model):
        return losses.cross_entropy(model(tokens), labels, "embed", reduction="mean")

    value, grads = nnx.value_and_grad(lambda model: loss(model).array)(model)
    optimizer.update(model, grads)
    return value


@pytest.mark.parametrize("step", [train_step, nnx.jit(train_step)], ids=["plain", "nnx.jit"])
def test_a_training_step_updates_its_arguments_unless_it_raises(step):
    def start():
        model = Model()
        return model, nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)

    ours, theirs = start(), start()
    checked = na.check_values(step)
    for _ in range(2):
        assert_close(checked(*ours, GOOD, labels=GOOD), compiled_step(*theirs, GOOD, labels=GOOD))
    with pytest.raises(IndexError, match="label 7"):
        checked(*ours, GOOD, labels=BAD)
    assert_close(state(*ours), state(*theirs))


compiled_step = nnx.jit(train_step)


@pytest.mark.parametrize(
    "holding", [lambda m: m, lambda m: m.forward, lambda m: partial(Model.forward, m)]
)
def test_a_module_that_comes_with_the_function_is_an_argument(holding):
    ours, theirs = Model(), Model()
    checked = na.check_values(holding(ours))
    for _ in range(2):
        assert_close(checked(GOOD), theirs(GOOD))
    assert_close(state(ours), state(theirs))
    ours.eval()
    theirs.eval()
    assert_close(checked(GOOD), theirs(GOOD))
    with pytest.raises(IndexError, match="7"):
        checked(BAD)


HOLDERS = {
    "closure": lambda layer: lambda: layer,
    "dict": lambda layer: partial({"layer": layer}.get, "layer"),
    "attribute": lambda layer: partial(getattr, SimpleNamespace(layer=layer), "layer"),
}


@pytest.mark.parametrize("inner", [lambda f: f, jax.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_module_that_is_closed_over_is_read_afresh(hold, inner):
    layer = nn.Embedding({"vocab": 5}, {"embed": 3}, rngs=nnx.Rngs(0))
    get = hold(layer)
    checked = na.check_values(lambda tokens: inner(lambda tokens: get()(tokens))(tokens))
    first = checked(GOOD)
    layer.weight.tensor *= 2
    assert_close(checked(GOOD), 2 * first)


@pytest.mark.parametrize("make", [Tensor, jnp.float32, lambda value: np.full(1, value)])
def test_an_array_that_is_closed_over_is_read_afresh(make):
    held = {"scale": make(2.0)}
    checked = na.check_values(lambda x: held["scale"] * x)
    for value in (2.0, 3.0):
        held["scale"] = make(value)
        assert np.sum(jax.tree.leaves(checked(jnp.float32(1)))) == value


def test_constants_that_stay_the_same_compile_nothing(caplog):
    checked = na.check_values(lambda i: pick(X, i) + Tensor([1.0, 2.0, 3.0], "t"))
    checked(GOOD)
    with jax.log_compiles():
        assert checked(GOOD).to_list() == [5, 3, 5]
    assert "Compiling" not in caplog.text


def test_a_function_of_its_arguments_alone_is_traced_once():
    calls = []
    checked = na.check_values(lambda *args, **kwargs: calls.append(train_step(*args, **kwargs)))
    model = Model()
    optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
    for _ in range(2):
        checked(model, optimizer, GOOD, labels=GOOD)
    assert len(calls) == 1


def test_a_module_that_is_closed_over_is_not_written():
    model = Model()
    with pytest.raises(errors.TraceContextError):
        na.check_values(lambda tokens: model(tokens))(GOOD)


def in_a_solver(x, i):
    return jax.scipy.sparse.linalg.cg(lambda v: v * pick(x, i).array, x.array)[0]


def in_a_batching_rule(x, i):
    return jax.custom_batching.sequential_vmap(pick)(x, i)


@pytest.mark.parametrize("f", [in_a_solver, in_a_batching_rule])
def test_a_check_that_cannot_be_raised_is_refused(f):
    with pytest.raises(TypeError, match="cannot raise from inside"):
        na.check_values(f)(X, BAD)


def test_a_check_is_not_lost_in_the_new_remat():
    before = jax.config.jax_remat3
    jax.config.update("jax_remat3", True)
    try:
        with pytest.raises((IndexError, TypeError), match=f"{SEVEN}|cannot raise from inside"):
            na.check_values(jax.checkpoint(pick))(X, BAD)
    finally:
        jax.config.update("jax_remat3", before)


def test_a_check_in_a_function_with_a_rule_survives_a_gradient_from_outside():
    gradient = na.grad(na.check_values(with_rule))
    assert gradient(X, GOOD).to_list() == X.to_list()
    with pytest.raises(IndexError, match=SEVEN):
        gradient(X, BAD)
