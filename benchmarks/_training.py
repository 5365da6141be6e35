"""Training steps for each kind of contender, and what is reported about them."""

import time
from contextlib import nullcontext
from functools import cache

import jax
import numpy as np
import optax
import torch
from flax import nnx
from torch.profiler import profile

import named_axis as na
from benchmarks._peers import takes_part
from benchmarks.harness import MIB, compare
from named_axis import nn

OPTIMIZERS = {
    "adamw": (optax.adamw(1e-3, weight_decay=0.01), lambda p: torch.optim.AdamW(p, 1e-3)),
    "sgd": (optax.sgd(1e-3, 0.9), lambda p: torch.optim.SGD(p, 1e-3, 0.9)),
}


class JaxStep:
    """Calling it updates a Flax module, or a tree of weights, in donated buffers."""

    def __init__(self, model, loss, batch, optimizer, steps=1):
        tx = OPTIMIZERS[optimizer][0]
        is_module = isinstance(model, nnx.Module)
        graph, params, rest = nnx.split(model, nnx.Param, ...) if is_module else (None, model, None)

        def objective(params, rest, batch):
            model = nnx.merge(graph, params, rest, copy=True) if is_module else params
            return loss(model, *batch), nnx.split(model, nnx.Param, ...)[2] if is_module else None

        def step(state, batch):
            params, rest, moments = state
            (value, rest), grads = na.value_and_grad(objective, has_aux=True)(params, rest, batch)
            updates, moments = tx.update(grads, moments, params)
            return (optax.apply_updates(params, updates), rest, moments), value

        def several(state, batches):
            return na.scan(step, "step")(state, batches)

        if steps > 1:
            batch = tuple(x.expand({"step": steps}) for x in batch)
        state = jax.tree.map(jax.numpy.copy, (params, rest, tx.init(params)))
        # Flat, so that no contender pays to walk a tree of modules at every step.
        (self.leaves, tree), self.batch = jax.tree.flatten(state), batch

        def flat(leaves, batch):
            state, value = (several if steps > 1 else step)(tree.unflatten(leaves), batch)
            return jax.tree.leaves(state), value

        start = time.perf_counter()
        self.compiled = jax.jit(flat, donate_argnums=0).lower(self.leaves, batch).compile()
        self.compile_seconds = time.perf_counter() - start

    def __call__(self):
        self.leaves, value = self.compiled(self.leaves, self.batch)
        return np.asarray(value)

    def peak_bytes(self):
        use = self.compiled.memory_analysis()
        held = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
        return held + use.temp_size_in_bytes


def torch_cross_entropy(module, inputs, labels):
    return torch.nn.functional.cross_entropy(module(inputs).flatten(0, -2), labels.ravel())


class TorchStep:
    """The same for a PyTorch module, which takes the weights of ours."""

    def __init__(
        self,
        module,
        ours,
        batch,
        optimizer,
        compiled=False,
        autocast=None,
        loss=torch_cross_entropy,
    ):
        self.loss = loss
        self.autocast = autocast or nullcontext
        module.load_state_dict({k: torch.tensor(v) for k, v in nn.torch_state_dict(ours).items()})
        self.batch, self.optimizer = batch, OPTIMIZERS[optimizer][1](module.parameters())
        self.module = torch.compile(module) if compiled else module
        self.update = torch.compile(self.optimizer.step) if compiled else self.optimizer.step
        self.compile_seconds = None if compiled else 0

    def __call__(self):
        start = time.perf_counter()
        with self.autocast():
            loss = self.loss(self.module, *self.batch)
        loss.backward()
        self.update()
        self.optimizer.zero_grad()
        if self.compile_seconds is None:
            self.compile_seconds = time.perf_counter() - start
        return loss.item()

    def peak_bytes(self):
        """The weights and moments, and the most that a step's allocations add up to."""
        with profile(profile_memory=True) as trace:
            self()
        events = sorted(trace.events(), key=lambda event: event.time_range.start)
        moments = [x for state in self.optimizer.state.values() for x in state.values()]
        held = sum(x.nbytes for x in (*self.module.parameters(), *moments))
        return held + np.cumsum([event.self_cpu_memory_usage for event in events]).max()


def token_batch(batch, length, vocab):
    """Random tokens and targets."""
    shape = {"batch": batch, "time": length}
    return [na.randint(jax.random.key(seed), shape, 0, vocab) for seed in range(2)]


def torch_steps(make, ours, batch, optimizer):
    steps = {"PyTorch": TorchStep(make(), ours, batch, optimizer)}
    if takes_part("torch.compile"):
        steps["torch.compile"] = TorchStep(make(), ours, batch, optimizer, compiled=True)
    return steps


@cache
def matmul_rate():
    """The best float32 rate, in FLOP/s, that either library reaches on 2048x2048 matrices."""
    best = np.inf
    for x in (jax.numpy.ones((2048, 2048)), torch.ones(2048, 2048)):
        for _ in range(6):
            start = time.perf_counter()
            jax.block_until_ready(x @ x)
            best = min(best, time.perf_counter() - start)
    print(f"The machine's matmul rate: {2 * 2048**3 / best / 1e9:.0f} GFLOP/s")
    return 2 * 2048**3 / best


def compare_training(title, ours, peers, targets, flops, rounds=7):
    """Check that three steps give the same losses, then time them.

    Steps run four in a row, as in training: one alone would find the allocator in another's state.
    """
    rate, expected = matmul_rate(), [ours() for _ in range(3)]
    for name, peer in peers.items():
        np.testing.assert_allclose([peer() for _ in range(3)], expected, 5e-3, err_msg=name)
    seconds, ratios = compare(title, ours, peers, targets, rounds=rounds, check=None, in_a_row=4)
    for name, step in {"ours": ours, **peers}.items():
        share = flops / (seconds / ratios.get(name, 1)) / rate
        print(
            f"    {name:14} compiles in {step.compile_seconds:5.1f} s, peaks at "
            f"{step.peak_bytes() / MIB:4.0f} MiB, {share:4.0%} of the matmul rate"
        )
