"""Check that contenders agree, time them in turn, and print ratios.

A shared machine drifts, so a round runs every contender once, in rotating order, and a ratio is
the median over rounds of the ratio within a round. ``ROUNDS=5`` in the environment sets their
number for every suite.
"""

import os
import statistics
import time
from functools import partial

import jax
import numpy as np
import torch

import named_axis as na

ROUNDS = 15
SAMPLE_SECONDS = 0.05
MIB = 2**20


def arrays(result):
    """The leaves of a result of JAX or PyTorch, in NumPy's float64."""
    leaves = [x.detach().double() if torch.is_tensor(x) else x for x in jax.tree.leaves(result)]
    return [np.asarray(x, np.float64) for x in leaves]


def agree(ours, theirs, tolerance=1e-3):
    """Check two results leaf by leaf, relative to the largest value in each leaf."""
    for a, b in zip(arrays(ours), arrays(theirs), strict=True):
        atol = tolerance * np.abs(b[np.isfinite(b)]).max(initial=1e-6)
        np.testing.assert_allclose(a, b, rtol=0, atol=atol)


def seconds_per_call(call, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        result = call()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / repeats


def duration(seconds):
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def report(label, ratio, target=None, detail=""):
    verdict = "" if target is None else f"target {target}x {'met' if ratio <= target else 'MISSED'}"
    print(f"    {ratio:6.3f}x {label:34} {detail:32} {verdict}".rstrip(), flush=True)


def timed(calls, rounds, in_a_row=1, measure=seconds_per_call):
    """The seconds that each of ``calls`` takes in each round, by ``measure(call, repeats)``."""
    rounds = int(os.environ.get("ROUNDS", rounds))
    repeats = {}
    for name, call in calls.items():
        measure(call, 1)
        repeats[name] = max(in_a_row, round(SAMPLE_SECONDS / measure(call, 1)))
    times, order = {name: [] for name in calls}, list(calls)
    for _ in range(rounds):
        for name in order:
            time.sleep(0.02)  # Let the last contender's worker threads stop spinning.
            times[name].append(measure(calls[name], repeats[name]))
        order.append(order.pop(0))
    return times


def ratio_quartiles(ours, theirs):
    """The three quartiles of the ratio within a round."""
    return np.quantile(np.divide(ours, theirs), [0.25, 0.5, 0.75]).tolist()


def compare(title, ours, peers, targets=None, *, rounds=ROUNDS, check=agree, in_a_row=1):
    """Time ``ours()`` beside each of ``peers``; give our seconds and the ratio to each.

    ``check(ours(), peer())`` has to pass first. It is None if the caller has checked them.
    A sample is at least ``in_a_row`` calls.
    """
    if check is not None:
        expected = ours()
        for peer in peers.values():
            check(expected, peer())
        del expected
    times = timed({"ours": ours, **peers}, rounds, in_a_row)
    seconds, ratios = statistics.median(times["ours"]), {}
    print(f"{title}: {duration(seconds)}")
    for name in peers:
        low, ratios[name], high = ratio_quartiles(times["ours"], times[name])
        detail = f"({low:.2f} to {high:.2f}; {duration(statistics.median(times[name]))})"
        report(name, ratios[name], (targets or {}).get(name), detail)
    return seconds, ratios


def normal(seed=0, std=1.0, **shape):
    return na.normal(shape, jax.random.key(seed), std=std)


def with_gradients(f, *args):
    """A call that runs ``f`` forward and backward under jit, for a fixed random cotangent."""

    def both(cotangent, *args):
        output, pullback = jax.vjp(f, *args)
        return output, pullback(cotangent)

    cotangent = jax.tree.map(
        lambda y: jax.numpy.asarray(cotangent_of(y.shape), y.dtype), jax.eval_shape(f, *args)
    )
    return partial(jax.jit(both), cotangent, *args)


def torch_with_gradients(f, *args):
    """The same for a PyTorch function, run eagerly on the same values."""
    args = [to_torch(x).requires_grad_() for x in args]
    cotangent = torch.tensor(cotangent_of(f(*args).shape))

    def both():
        output = f(*args)
        return output, torch.autograd.grad(output, args, cotangent)

    return both


def cotangent_of(shape):
    return np.random.default_rng(0).uniform(0.5, 1.5, shape).astype(np.float32)


def to_torch(x):
    if x.dtype == jax.numpy.bfloat16:  # PyTorch does not read NumPy's.
        return torch.tensor(np.asarray(x, np.float32)).bfloat16()
    tensor = torch.tensor(np.asarray(x))
    return tensor if tensor.is_floating_point() else tensor.long()


def temporary_bytes(call):
    """The scratch memory of a call made by ``with_gradients``, or any partial of a jit."""
    return call.func.lower(*call.args).compile().memory_analysis().temp_size_in_bytes


def compile_seconds(call):
    """The time to trace, lower and compile such a call, from cold caches."""
    jax.clear_caches()
    start = time.perf_counter()
    call.func.lower(*call.args).compile()
    return time.perf_counter() - start
