"""What names cost before XLA takes over: eager dispatch, and tracing."""

import statistics
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx

import named_axis as na
from benchmarks import _functional
from benchmarks._peers import haliax_side
from benchmarks.harness import agree, compare, duration, normal, report, timed
from named_axis import Tensor, nn
from named_axis.typing import Float


def eager():
    named = (
        normal(0, a=8, b=16, c=32),
        normal(1, a=8, b=16, c=32),
        normal(2, b=16),
        normal(3, c=32, a=8, b=16),
        normal(4, c=32, d=32),
    )
    x, y, row, turned, w = named
    jx, jy, jrow, jturned, jw = (each.array for each in named)
    ops = {
        "add, equal axes": (lambda: x + y, lambda: jx + jy),
        "add, broadcast": (lambda: x + row, lambda: jx + jrow[:, None]),
        "add, permuted": (lambda: x + turned, lambda: jx + jturned.transpose(1, 2, 0)),
        "sum": (lambda: x.sum("b"), lambda: jx.sum(1)),
        "softmax": (lambda: x.softmax("c"), lambda: jax.nn.softmax(jx, 2)),
        "contract": (lambda: x.contract(w, "c"), lambda: jnp.matmul(jx, jw)),
    }
    peers = {name: {"jnp": plain} for name, (_, plain) in ops.items()}
    if haliax := haliax_side():
        for name, call in haliax.eager_ops(*named).items():
            peers[name]["Haliax"] = call
    ratios = [compare(f"Eager {name}", ours, peers[name])[1] for name, (ours, _) in ops.items()]
    print("Eager ops, geometric mean")
    targets = {"jnp": 1.0, "Haliax": 0.33}
    for peer in ratios[0]:
        report(peer, statistics.geometric_mean(each[peer] for each in ratios), targets[peer])


def eager_layer():
    layer = nn.Linear({"c": 32}, {"d": 32}, rngs=nnx.Rngs(0))
    x = normal(0, a=8, c=32)
    weight = layer.weight.tensor
    bias = layer.bias.tensor
    compare(
        "Eager nn.Linear",
        lambda: layer(x),
        {"contract and add": lambda: x.contract(weight, "c") + bias},
        {"contract and add": 1.5},
    )


def annotations():
    """What ``na.checked`` adds to a function that does nothing. The target is 15 us an argument."""
    plain, with_rest = Float[Tensor, "a b c"], Float[Tensor, "*rest c=32"]

    def one(x: plain): ...
    def three(x: plain, y: plain, z: plain): ...
    def optional(x: with_rest | None): ...
    def with_result(x: with_rest) -> with_rest:
        return x

    x = normal(0, a=8, b=16, c=32)
    for f, count in {one: 1, three: 3, optional: 1, with_result: 1}.items():
        calls = {"checked": na.checked(f), "bare": f}
        times = timed({name: partial(call, *[x] * count) for name, call in calls.items()}, 15)
        added = (statistics.median(times["checked"]) - statistics.median(times["bare"])) / count
        print(f"na.checked, {f.__name__.replace('_', ' ')}: {duration(added)} an argument")
        report("15 us", added / 15e-6, 1.0)


def tracing():
    named = _functional.inputs(layers=12)
    plain = _functional.positional(named)
    agree(jax.jit(_functional.named_loss)(*named), jax.jit(_functional.jax_loss)(*plain))

    def lower(transform, loss, args, cold):
        if cold:
            jax.clear_caches()
        jax.jit(transform(lambda *args: loss(*args))).lower(*args)

    for title, transform in (("forward", lambda f: f), ("with the gradient", na.value_and_grad)):
        for cold in (False, True):
            compare(
                f"Trace and lower 12 layers, {title}, {'cold' if cold else 'warm'} caches",
                lambda t=transform, c=cold: lower(t, _functional.named_loss, named, c),
                {"jnp": lambda t=transform, c=cold: lower(t, _functional.jax_loss, plain, c)},
                {"jnp": 1.3},
                rounds=7,
            )


def stream():
    compare(
        "Ten million draws from an int seed", lambda: na.uniform({"i": 10**7}, 42), {}, rounds=5
    )


if __name__ == "__main__":
    eager()
    eager_layer()
    annotations()
    tracing()
    stream()
