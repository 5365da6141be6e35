"""Every op and loss, from its test row, on shapes that nobody tuned for.

``python -m benchmarks.sweep`` runs them all, and ``python -m benchmarks.sweep softmax linalg`` some
ops, families or namespaces. ``SEED=1`` in the environment draws other shapes. Each row runs at two
sizes under jit, forward and with gradients, beside eager PyTorch and stock JAX. Stock JAX is JAX's
own function, or else the plain kernel within ``na.portable()`` if that is another program.

A jitted call costs a dispatch that belongs to no op. It is measured first, and taken off our time
in the ratio to PyTorch. A view that PyTorch returns is copied, since a jitted call has to write its
result. Times are the least of a few short rounds, so confirm a ratio near a limit with other seeds.
"""

import argparse
import os
import time
import warnings
import zlib
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch

import named_axis as na
from benchmarks._sweep import peers
from benchmarks._sweep.rows import all_rows, called, grown
from benchmarks.harness import MIB, duration, report

SIZES = 2**16, 2**20
"""Elements in the largest operand or result. The smaller is a few dispatches' worth of copying."""

LIMITS = {"PyTorch": 2.0, "JAX": 1.15}
TOLERANCE = 5e-3
RANDOM = {"dropout"}


class Result(NamedTuple):
    label: str
    case: str
    stock: str
    """What stock JAX is: a "function", "portable", or "none"."""
    seconds: dict[str, float]
    ratios: dict[str, float]
    differing: list[str]


def least_seconds(calls, rounds):
    """The best of some rounds of about a millisecond, in which the calls take turns."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            repeats = max(1, round(1e-3 / best[name]))
            start = time.perf_counter()
            for _ in range(repeats):
                result = call()
            jax.block_until_ready(result)
            best[name] = min(best[name], (time.perf_counter() - start) / repeats)
    return best


def timed(calls, rounds):
    """PyTorch goes last, because its threads spin for a while after a call."""
    time.sleep(0.015)
    jitted = {name: call for name, call in calls.items() if name != "PyTorch"}
    eager = {name: call for name, call in calls.items() if name == "PyTorch"}
    return least_seconds(jitted, rounds) | least_seconds(eager, rounds)


def arranged(x, shape):
    """``x`` with its axes in the order that gives ``shape``. Equal extents keep their order."""
    order = np.argsort(x.shape, stable=True)[np.argsort(np.argsort(shape, stable=True))]
    return np.transpose(x, order)


def agrees(ours, theirs):
    """By the norm of the difference, since rounding may flip a relu or a maximum."""
    for a, b in zip(ours, theirs, strict=True):
        a, b = np.asarray(a), b.numpy(force=True) if torch.is_tensor(b) else np.asarray(b)
        if sorted(a.shape) != sorted(b.shape):
            return False
        a, b = (x.astype(np.result_type(x.dtype, "e", "f")) for x in (arranged(a, b.shape), b))
        finite = np.isfinite(b)
        error = np.square(abs(np.where(finite, a - b, 0))).sum()
        if not error <= TOLERANCE**2 * np.square(abs(np.where(finite, b, 0))).sum():
            return False
    return True


def is_inexact(x):
    return jnp.issubdtype(x.dtype, jnp.inexact)


def lowered(f, arrays, varied, cotangents):
    """The program of ``f``, with the gradients of the ``varied`` arrays, and its arguments."""

    def program(arrays, cotangents):
        def floats(*given):
            replaced = dict(enumerate(arrays)) | dict(zip(varied, given, strict=True))
            results = jax.tree.leaves(f(*replaced.values()))
            return [y for y in results if is_inexact(y)], results

        if not varied:
            return floats()[1]
        _, pullback, results = jax.vjp(floats, *(arrays[i] for i in varied), has_aux=True)
        return [*results, *(x.conj() for x in pullback([x.conj() for x in cotangents]))]

    if varied:
        results = filter(is_inexact, jax.tree.leaves(jax.eval_shape(f, *arrays)))
        cotangents = [arranged(x, y.shape) for x, y in zip(cotangents, results, strict=True)]
    arguments = jax.device_put((arrays, cotangents))
    return jax.jit(program).lower(*arguments), arguments


def tensors_in(result):
    """PyTorch's named tuples are leaves to JAX."""
    return [result] if torch.is_tensor(result) else list(result)


def pytorch_call(f, arrays, varied, cotangents):
    tensors = [torch.tensor(x, dtype=torch.long if x.dtype == np.int32 else None) for x in arrays]
    sources = [tensors[i].requires_grad_() for i in varied]
    results = tensors_in(f(*tensors))
    floats = [i for i, y in enumerate(results) if y.is_floating_point() or y.is_complex()]
    cotangents = {
        i: torch.tensor(arranged(x, results[i].shape).copy())
        for i, x in zip(floats, cotangents, strict=bool(varied))
        if results[i].requires_grad
    }
    given = {x.untyped_storage().data_ptr() for x in (*tensors, *cotangents.values())}

    def written(y):
        storage = y.untyped_storage()
        is_view = storage.data_ptr() in given or storage.nbytes() < y.nbytes
        return y.detach().clone(memory_format=torch.contiguous_format) if is_view else y

    def call():
        results = tensors_in(f(*tensors))
        if varied:
            outputs, weights = [results[i] for i in cotangents], list(cotangents.values())
            results += torch.autograd.grad(outputs, sources, weights, materialize_grads=True)
        return [written(y) for y in results]

    return call if cotangents or not varied else None


def stock_program(row, *arguments):
    """What stock JAX is for this row, and its program."""
    reference = row.recipe.reference and partial(row.recipe.reference, peers.JAX)
    if row.label in peers.STOCK:
        return "function", lowered(peers.STOCK[row.label], *arguments)
    try:
        return "function", lowered(reference, *arguments)
    except (AttributeError, TypeError, NotImplementedError):  # JAX does not spell it so.
        with na.portable():
            return "portable", lowered(lambda *arrays: called(row, arrays), *arguments)


def measure(row, case, floor, *arguments):
    ours, operands = lowered(lambda *arrays: called(row, arrays), *arguments)
    calls = {"ours": partial(ours.compile(), *operands)}
    stock, (program, operands) = stock_program(row, *arguments)
    if program.as_text() != ours.as_text():
        calls["JAX"] = partial(program.compile(), *operands)
    elif stock == "portable":
        stock = "none"
    reference = row.recipe.reference and partial(row.recipe.reference, torch)
    if (f := peers.PYTORCH.get(row.label, reference)) and (call := pytorch_call(f, *arguments)):
        calls["PyTorch"] = call

    results = {name: call() for name, call in calls.items()}
    expected = results.pop("ours")
    differing = [name for name, y in results.items() if not agrees(expected, y)]
    seconds = dict.fromkeys(calls, np.inf)
    for rounds in (3, 6):  # The second time only to confirm a miss.
        seconds = {name: min(seconds[name], new) for name, new in timed(calls, rounds).items()}
        ratios = {}
        if stock != "none":
            ratios["JAX"] = seconds["ours"] / seconds.get("JAX", seconds["ours"])
        if "PyTorch" in calls:
            ratios["PyTorch"] = max(0, seconds["ours"] - floor) / seconds["PyTorch"]
        if all(ratio <= LIMITS[name] for name, ratio in ratios.items()):
            break
    return Result(
        row.label, case, stock, seconds, ratios, [] if row.is_among(RANDOM) else differing
    )


def sweep(row, seed, floor):
    """A row's results. Its shapes depend on the seed and its label, and not on the other rows."""
    rng = np.random.default_rng([seed, zlib.crc32(row.label.encode())])
    for size in SIZES:
        extents, arrays = grown(row, size, rng)
        case = " ".join(f"{name}={extent}" for name, extent in extents.items())
        yield measure(row, case, floor, arrays, [], [])
        inputs = enumerate(zip(row.recipe.inputs, arrays, strict=True))
        varied = [i for i, (each, x) in inputs if is_inexact(x) and each not in row.constants]
        results = filter(is_inexact, jax.eval_shape(partial(called, row), arrays))
        cotangents = [np.asarray(rng.random(y.shape, np.float32), y.dtype) for y in results]
        if varied and cotangents:
            yield measure(row, f"{case}, with gradients", floor, arrays, varied, cotangents)


def dispatch_floor():
    call = partial(jax.jit(jnp.negative).lower(1.0).compile(), jnp.asarray(1.0))
    return timed({"ours": call}, 20)["ours"]


def summarise(results):
    labels = {each.label for each in results}
    print(f"{len(labels)} rows in {len(results)} cases")
    for peer, limit in LIMITS.items():
        cases = sorted((r for r in results if peer in r.ratios), key=lambda r: r.ratios[peer])
        worst = {each.label: each for each in cases}
        above = sum(each.ratios[peer] > limit for each in worst.values())
        print(f"\n{peer} is a peer of {len(worst)} rows, of which {above} are above {limit}x.")
        for each in sorted(worst.values(), key=lambda r: -r.ratios[peer])[:10]:
            kind = f"; {each.stock}" if peer == "JAX" else ""
            detail = f"({duration(each.seconds['ours'])}; {each.case}{kind})"
            report(each.label, each.ratios[peer], limit, detail)
        print("No peer:", ", ".join(sorted(labels - set(worst))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="ops, families or namespaces; by default all")
    parser.add_argument("--all", action="store_true", help="print each case, not only the worst")
    options = parser.parse_args()
    rows = list(all_rows())
    if unknown := set(options.words).difference(*(row.words for row in rows)):
        parser.error(f"no op or family {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    # Once glibc has freed a large block, it reuses memory. Page faults would swamp a cheap op.
    np.empty(30 * MIB, np.uint8)
    seed, floor = int(os.environ.get("SEED", 0)), dispatch_floor()
    print(f"Seed {seed}. A jitted call costs at least {duration(floor)}.")
    results = []
    for row in rows:
        if not options.words or row.is_among(options.words):
            for each in sweep(row, seed, floor):
                results.append(each)
                if options.all:
                    times = (f"{name} {duration(s)}" for name, s in each.seconds.items())
                    print(each.label, each.case, *times, each.stock, sep="\t")
    summarise(results)
    if differing := [f"{r.label} ({r.case}): {r.differing}" for r in results if r.differing]:
        raise SystemExit("\n".join(["These differ from a peer:", *differing]))


if __name__ == "__main__":
    main()
