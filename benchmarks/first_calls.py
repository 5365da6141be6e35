"""First eager calls, each in a fresh process: thirty small ops with their ``repr``, and layers.

Imports and the start of the backend are not timed. In each round the contenders take turns.
"""

import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import torch
from flax import nnx

import named_axis as na
from benchmarks._peers import haliax_side
from benchmarks.harness import agree, duration, ratio_quartiles, report
from named_axis import Tensor, nn

ROUNDS = 5
OPERANDS = {
    "x": dict(batch=8, embed=16),
    "y": dict(batch=8, embed=16),
    "row": dict(embed=16),
    "w": dict(embed=16, out=4),
}


def our_ops(x, y, row, w):
    yield x + y
    yield x * row
    yield x / 3
    yield x - x.mean("embed")
    yield x.exp()
    yield x.abs().sqrt()
    yield x.tanh()
    yield x.relu()
    yield x.gelu()
    yield x.sigmoid()
    yield x.clamp(-1, 1)
    yield x > y
    yield na.where(x > 0, x, y)
    yield x.sum("batch")
    yield x.amax("embed")
    yield x.var("embed", correction=0)
    yield x.argmax("embed")
    yield x.softmax("embed")
    yield x.logsumexp("embed")
    yield x.cumsum("batch")
    yield x.sort("embed")
    yield x.contract(w, "embed")
    yield x.permute(("embed", "batch"))
    yield x[{"batch": 0}]
    yield x[{"embed": slice(2, 6)}]
    yield na.concat([x, y], "batch")
    yield na.stack([x, y], "pair")
    yield x.astype(jnp.int32)
    yield na.ones({"i": 3, "j": 5})
    yield na.arange("i", 10)


def jax_ops(x, y, row, w):
    yield x + y
    yield x * row
    yield x / 3
    yield x - x.mean(1, keepdims=True)
    yield jnp.exp(x)
    yield jnp.sqrt(jnp.abs(x))
    yield jnp.tanh(x)
    yield jax.nn.relu(x)
    yield jax.nn.gelu(x)
    yield jax.nn.sigmoid(x)
    yield x.clip(-1, 1)
    yield x > y
    yield jnp.where(x > 0, x, y)
    yield x.sum(0)
    yield x.max(1)
    yield x.var(1)
    yield x.argmax(1)
    yield jax.nn.softmax(x, 1)
    yield jax.nn.logsumexp(x, 1)
    yield x.cumsum(0)
    yield x.sort(1)
    yield x @ w
    yield x.T
    yield x[0]
    yield x[:, 2:6]
    yield jnp.concatenate([x, y])
    yield jnp.stack([x, y])
    yield x.astype(jnp.int32)
    yield jnp.ones((3, 5))
    yield jnp.arange(10)


def torch_ops(x, y, row, w):
    yield x + y
    yield x * row
    yield x / 3
    yield x - x.mean(1, keepdim=True)
    yield x.exp()
    yield x.abs().sqrt()
    yield x.tanh()
    yield x.relu()
    yield torch.nn.functional.gelu(x, approximate="tanh")
    yield x.sigmoid()
    yield x.clamp(-1, 1)
    yield x > y
    yield torch.where(x > 0, x, y)
    yield x.sum(0)
    yield x.amax(1)
    yield x.var(1, correction=0)
    yield x.argmax(1)
    yield x.softmax(1)
    yield x.logsumexp(1)
    yield x.cumsum(0)
    yield x.sort(1).values
    yield x @ w
    yield x.T
    yield x[0]
    yield x[:, 2:6]
    yield torch.cat([x, y])
    yield torch.stack([x, y])
    yield x.int()
    yield torch.ones(3, 5)
    yield torch.arange(10)


def data(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(tuple(shape.values()), np.float32)


def thirty_ops(contender):
    """The seconds to convert the operands, run the ops and print each result; and the results."""
    if contender == "Haliax":
        convert, ops = haliax_side().from_numpy, haliax_side().first_ops
    else:
        convert, ops = {
            "ours": (Tensor, our_ops),
            "jnp": (lambda values, _: jnp.asarray(values), jax_ops),
            "PyTorch": (lambda values, _: torch.tensor(values), torch_ops),
        }[contender]
    operands = [(data(shape, seed), tuple(shape)) for seed, shape in enumerate(OPERANDS.values())]
    jax.devices()
    start = time.perf_counter()
    results = []
    for result in ops(*(convert(*operand) for operand in operands)):
        repr(result)
        results.append(result)
    seconds = time.perf_counter() - start
    return seconds, [np.asarray(leaf) for leaf in jax.tree.leaves(results)]


def our_layers(rngs):
    embed = {"embed": 32}
    return {
        "Linear": nn.Linear(embed, {"out": 64}, rngs=rngs),
        "LayerNorm": nn.LayerNorm(embed),
        "Conv": nn.Conv(embed, {"out": 16}, {"time": 3}, padding=1, rngs=rngs),
        "MultiheadAttention": nn.MultiheadAttention(embed, 4, axis="time", rngs=rngs),
        "GRU": nn.GRU(embed, {"hidden": 24}, axis="time", rngs=rngs),
    }


def flax_layers(rngs):
    # Weights do not change the time of a call, and Flax takes seconds to draw its default ones.
    ones = dict(kernel_init=nnx.initializers.ones, rngs=rngs)
    return {
        "Linear": nnx.Linear(32, 64, **ones),
        "LayerNorm": nnx.LayerNorm(32, rngs=rngs),
        "Conv": nnx.Conv(32, 16, (3,), **ones),
        "MultiheadAttention": nnx.MultiHeadAttention(4, 32, decode=False, **ones),
        "GRU": nnx.RNN(nnx.GRUCell(32, 24, recurrent_kernel_init=nnx.initializers.ones, **ones)),
    }


def layer_calls(contender):
    """The seconds of each layer's first call."""
    shape = dict(batch=4, time=10, embed=32)
    if contender == "ours":
        layers, x = our_layers(nnx.Rngs(0)), Tensor(data(shape), shape)
    else:
        layers, x = flax_layers(nnx.Rngs(0)), jnp.asarray(data(shape))
    seconds = {}
    for name, layer in layers.items():
        start = time.perf_counter()
        jax.block_until_ready(layer(x))
        seconds[name] = time.perf_counter() - start
    return seconds


def in_fresh_processes(function, contenders):
    """What ``function(contender)`` returns in each round."""
    # Each process is forked from one that has imported the libraries, and has computed nothing.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.harness", "named_axis.nn"])
    results, order = {each: [] for each in contenders}, list(contenders)
    for _ in range(int(os.environ.get("ROUNDS", ROUNDS))):
        for each in order:
            with ProcessPoolExecutor(1, context) as process:
                results[each].append(process.submit(function, each).result())
        order.append(order.pop(0))
    return results


def show(title, times, targets):
    print(f"{title}: {duration(statistics.median(times['ours']))}")
    for peer in [*times][1:]:
        low, ratio, high = ratio_quartiles(times["ours"], times[peer])
        detail = f"({low:.2f} to {high:.2f}; {duration(statistics.median(times[peer]))})"
        report(peer, ratio, targets.get(peer), detail)


def main():
    peers = ["jnp", "PyTorch", *(["Haliax"] if haliax_side() else [])]
    rounds = in_fresh_processes(thirty_ops, ["ours", *peers])
    for peer in peers:
        agree(rounds["ours"][0][1], rounds[peer][0][1])
    times = {each: [seconds for seconds, _ in results] for each, results in rounds.items()}
    show("Thirty small ops with their repr", times, {"jnp": 0.5})

    rounds = in_fresh_processes(layer_calls, ["ours", "stock Flax"])
    for name in rounds["ours"][0]:
        times = {each: [seconds[name] for seconds in results] for each, results in rounds.items()}
        show(f"First call of nn.{name}", times, {})


if __name__ == "__main__":
    main()
