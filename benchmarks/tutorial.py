"""Four models as the tutorial builds and trains them, with Adam, each in a fresh process.

Imports are not timed. The first step includes making the optimizer. For the later steps the
processes take turns, and each step reads its loss. The contenders draw their own weights, so they
must have as many of them, and a loss that falls.
"""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx

from benchmarks._classifiers import sizes
from benchmarks._peers import takes_part
from benchmarks._training import TorchStep, TreeStep, flax_step
from benchmarks.harness import duration, ratio_quartiles, report, seconds_per_call, timed

TITLES = {
    "mlp": "MLP, 784-256-128-10, 128 examples",
    "cnn": "Six convolutions with batch norm, 64 images of 32x32",
    "encoder": "Six encoder layers with dropout, width 192, 32x64 tokens",
    "gru": "Two-layer GRU, width 256, 32x64 steps",
}
MODULES = {
    "ours": "benchmarks._classifiers.ours",
    "stock Flax": "benchmarks._classifiers.in_flax",
    "PyTorch": "benchmarks._classifiers.in_pytorch",
    "torch.compile": "benchmarks._classifiers.in_pytorch",
    "Haliax": "benchmarks._classifiers.in_haliax",
}
OPTIONAL = "torch.compile", "Haliax"
ROUNDS, IN_A_ROW = 7, 3
MEAN_TARGETS, WORST_TARGETS = {"PyTorch": 0.85}, {"PyTorch": 1.15}


class Start(NamedTuple):
    build_seconds: float
    first_step_seconds: float
    first_loss: float
    parameters: int


# In a contender's process.

_step = None


def weights_of(model):
    if hasattr(model, "parameters"):
        return list(model.parameters())
    return jax.tree.leaves(nnx.state(model, nnx.Param) if isinstance(model, nnx.Module) else model)


def make_step(contender, side, model, batch):
    """A function that trains on the batch, and returns the loss as a number."""
    if contender in ("PyTorch", "torch.compile"):
        return TorchStep(model, None, batch, "adam", compiled=contender == "torch.compile")
    step = (TreeStep if contender == "Haliax" else flax_step)(model, side.loss, "adam")
    if contender == "Haliax":  # Its dropout has no stream of its own.
        seeds = iter(range(2**31))
        return lambda: step(*batch, next(seeds)).item()
    return lambda: step(*batch).item()


def start(contender, name):
    global _step
    side = import_module(MODULES[contender])
    inputs, labels = sizes.make_batch(name)
    batch = side.convert(inputs, tuple(sizes.INPUTS[name]), labels)
    began = time.perf_counter()
    model = side.build(name)
    weights = jax.block_until_ready(weights_of(model))
    built = time.perf_counter()
    _step = make_step(contender, side, model, batch)
    loss = _step()
    stepped = time.perf_counter()
    return Start(built - began, stepped - built, loss, sum(np.prod(x.shape) for x in weights))


def time_steps(repeats):
    return seconds_per_call(_step, repeats)


def next_loss():
    return _step()


# In the main process.


def ask(process, function, *args):
    return process.submit(function, *args).result()


def measure(name, contenders, context):
    """Each contender's ``Start``, and the seconds of its later steps in each round."""
    with ExitStack() as stack:
        processes = {
            each: stack.enter_context(ProcessPoolExecutor(1, context)) for each in contenders
        }
        starts = {each: ask(processes[each], start, each, name) for each in contenders}
        times = timed(processes, ROUNDS, IN_A_ROW, lambda each, n: ask(each, time_steps, n))
        for each, started in starts.items():
            expected = starts["ours"].parameters
            np.testing.assert_allclose(started.parameters, expected, 0.005, err_msg=each)
            np.testing.assert_array_less(ask(processes[each], next_loss), started.first_loss, each)
    return starts, times


def show(name, starts, times):
    """Print a model's figures, and return our ratio to each peer in later steps."""
    print(f"{TITLES[name]}: {duration(statistics.median(times['ours']))} a step")
    ratios = {}
    for peer in [*starts][1:]:
        low, ratios[peer], high = ratio_quartiles(times["ours"], times[peer])
        detail = f"({low:.2f} to {high:.2f}; {duration(statistics.median(times[peer]))})"
        report(peer, ratios[peer], WORST_TARGETS.get(peer), detail)
    for each, started in starts.items():
        print(
            f"    {each:14} builds in {started.build_seconds:5.2f} s, and takes "
            f"{started.first_step_seconds:5.2f} s for the first step"
        )
    return ratios


def main():
    contenders = [each for each in MODULES if each not in OPTIONAL or takes_part(each)]
    # Each process is forked from one that has imported the libraries, and has computed nothing.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks._training", "torch._dynamo"])
    ratios = {name: show(name, *measure(name, contenders, context)) for name in TITLES}
    by_peer = {peer: {name: ratios[name][peer] for name in TITLES} for peer in contenders[1:]}
    print("Later steps, geometric mean:")
    for peer, each in by_peer.items():
        report(peer, statistics.geometric_mean(each.values()), MEAN_TARGETS.get(peer))
    print("Later steps, worst:")
    for peer, each in by_peer.items():
        worst = max(each, key=each.get)
        report(peer, each[worst], WORST_TARGETS.get(peer), worst)


if __name__ == "__main__":
    main()
