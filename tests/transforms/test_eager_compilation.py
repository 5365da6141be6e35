"""Outside jit, a loop or a branch compiles once, keeps nothing, and reads current values."""

import gc
import weakref
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import nn
from named_axis.core import staging
from tests.helpers import close

X = na.Tensor([1.0, 2.0], "i")
STEPS = na.arange("t", 1)


def in_cond(f, x):
    return na.cond(True, lambda x: f(x), lambda x: x, x)


def in_scan(f, x, **options):
    return na.scan(lambda x, _: (f(x), None), "t", **options)(x, STEPS)[0]


def in_remat(f, x):
    return in_scan(f, x, remat=jax.checkpoint_policies.save_only_these_names("kept"))


def in_while_loop(f, x):
    return na.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, f(s[1])), (0, x))[1]


def nested(f, x):
    return in_scan(lambda x: in_cond(lambda x: in_while_loop(f, x), x), x)


def in_vmap(f, x):
    return na.vmap(lambda x: in_scan(f, x), "copy")(x.expand({"copy": 1})).sum("copy")


ONCE = [in_cond, in_scan, in_remat, in_while_loop, nested, in_vmap]


@pytest.mark.parametrize("once", ONCE)
def test_new_values_in_a_closure_are_read_and_compile_nothing(once, compilations):
    held = SimpleNamespace(buffer=np.zeros(2, np.float32))
    for i in range(3):
        held.number = i + 0.5
        held.tensor = X * i
        held.buffer[:] = 10 * i
        y = once(lambda x: x * held.number + held.tensor + na.Tensor(held.buffer, "i"), X)
        close(y, np.array([1, 2]) * (2 * i + 0.5) + 10 * i)
        assert i == 0 or not compilations
        compilations.clear()


def test_a_different_program_is_not_taken_for_an_earlier_one():
    cases = [
        (lambda x: x - x * x, [0, -2]),
        (lambda x: x * x - x, [0, 2]),
        (lambda x: na.Tensor(x.array**2, "i"), [1, 4]),
        (lambda x: na.Tensor(x.array**3, "i"), [1, 8]),
        (jax.jit(lambda x: x * 2), [2, 4]),
        (jax.jit(lambda x: x * 3), [3, 6]),
    ]
    for f, expected in cases:
        close(in_cond(f, X), expected)


def gradient_times(factor):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, g: (jax.tree.map(lambda g: g * factor, g),))
    return identity


def test_a_derivative_rule_is_the_current_one():
    known = len(staging._programs)
    for factor in (2.0, 3.0):
        close(na.grad(lambda x, f=factor: in_scan(gradient_times(f), x).sum())(X), [factor] * 2)
    assert len(staging._programs) == known


def test_a_callback_is_the_current_one():
    logs = [], []
    for log in logs:
        in_cond(lambda x, log=log: (jax.debug.callback(log.append, x.array[0]), x)[1], X)
    jax.effects_barrier()
    assert logs == ([1], [1])


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.custom_jvp])
def test_no_weight_is_kept_alive(wrap, compilations):
    def run(value):
        weight = jnp.full(2, value)
        f = wrap(lambda x: jax.nn.relu(x) * weight)
        if wrap is jax.custom_jvp:
            f.defjvps(lambda t, *_: t * weight)
        close(in_scan(lambda x: na.Tensor(f(x.array), "i"), X), [value, 2 * value])
        return weakref.ref(weight)

    first = run(2.0)
    compilations.clear()
    second = run(3.0)
    gc.collect()
    assert (first(), second()) == (None, None)
    assert not compilations


def test_the_number_of_programs_is_bounded(monkeypatch):
    monkeypatch.setattr(staging, "_programs", {})
    monkeypatch.setattr(staging, "_MOST_PROGRAMS", 2)
    for f in (na.sin, na.cos, na.exp):
        in_cond(f, X)
    assert len(staging._programs) == 2


def test_what_passes_through_is_not_copied():
    assert na.cond(True, lambda x: x, lambda x: x, X).array is X.array


class Block(nnx.Module):
    def __init__(self, rngs):
        self.scale = nn.Param(na.ones({"i": 2}))
        self.dropout = nn.Dropout(1.0, rngs=rngs)

    def __call__(self, x, shift):
        return self.dropout(x.relu() * self.scale.tensor) + shift


def test_a_stack_follows_its_weights_and_its_mode(compilations):
    stack = nn.Stack(Block, {"layer": 2}, rngs=nnx.Rngs(0))
    gradient = na.grad(lambda x, shift: stack(x, shift).sum())
    for scale in (2.0, 3.0):
        stack.stacked.scale.tensor = na.ones({"layer": 2, "i": 2}) * scale
        stack.train()
        close(stack(X, scale), [scale, scale])
        stack.eval()
        close(stack(X, scale), (np.array([1, 2]) * scale + scale) * scale + scale)
        close(gradient(X, scale), [scale**2] * 2)
        assert scale == 2 or not compilations
        compilations.clear()


def test_check_values_compiles_nothing_for_new_weights_in_a_closure(compilations):
    held = {}
    pick = na.check_values(lambda i: held["table"].gather("i", i))
    good, bad = na.Tensor(1), na.Tensor(2)
    for scale in (2.0, 3.0):
        held["table"] = X * scale
        close(pick(good), 2 * scale)
        with pytest.raises(IndexError, match="the index 2"):
            pick(bad)
        assert scale == 2 or not compilations
        compilations.clear()


@pytest.mark.parametrize("add", [jnp.add, jnp.maximum])
def test_a_semiring_with_a_large_table_compiles_once_and_keeps_none(add, compilations):
    def run(value):
        table = jnp.full(2**15, value)
        semiring = na.Semiring(add, lambda a, b: a * b * table[0], 0.0, 1.0)
        close(X.contract(X, "i", semiring=semiring), add(value, 4 * value))
        return weakref.ref(table)

    first = run(2.0)
    compilations.clear()
    run(3.0)
    gc.collect()
    assert first() is None
    assert not compilations
