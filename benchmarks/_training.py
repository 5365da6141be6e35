"""Training steps for each kind of contender, and what is reported about them."""

import time
from contextlib import nullcontext
from functools import cache

import jax
import jax.numpy as jnp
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
    "adam": (optax.adam(1e-3), lambda p: torch.optim.Adam(p, 1e-3)),
    "adamw": (optax.adamw(1e-3, weight_decay=0.01), lambda p: torch.optim.AdamW(p, 1e-3)),
    "sgd": (optax.sgd(1e-3, 0.9), lambda p: torch.optim.SGD(p, 1e-3, 0.9)),
}


def _scalar(value):
    return value.scalar() if isinstance(value, na.Tensor) else value


def flax_step(model, loss, optimizer, scanned=False):
    """The tutorial's step. If ``scanned``, it takes batches that are stacked along a first axis."""

    def train(model, optimizer, *batch):
        value, grads = nnx.value_and_grad(lambda model: _scalar(loss(model, *batch)))(model)
        optimizer.update(model, grads)
        return value

    def train_on_each(model, optimizer, *batches):
        loop = nnx.scan(lambda state, batch: (state, train(*state, *batch)))
        return loop((model, optimizer), batches)[1]

    optimizer = nnx.Optimizer(model, OPTIMIZERS[optimizer][0], wrt=nnx.Param)
    function = train_on_each if scanned else train
    return nnx.jit_partial(function, model, optimizer, graph_updates=False, donate_argnums=0)


class TreeStep:
    """The same for a pytree of weights that is not Flax's, as Haliax has."""

    def __init__(self, weights, loss, optimizer):
        tx = OPTIMIZERS[optimizer][0]

        def train(weights, moments, *batch):
            value, grads = jax.value_and_grad(loss)(weights, *batch)
            updates, moments = tx.update(grads, moments, weights)
            return (optax.apply_updates(weights, updates), moments), value

        self.train = jax.jit(train, donate_argnums=(0, 1))
        self.state = weights, tx.init(weights)

    def __call__(self, *batch):
        self.state, value = self.train(*self.state, *batch)
        return value

    def lower(self, *batch):
        return self.train.lower(*self.state, *batch)


class JaxStep:
    """Calling it trains a copy of a Flax module, or of a tree of weights, on one batch."""

    def __init__(self, model, loss, batch, optimizer, steps=1):
        if isinstance(model, nnx.Module):
            self.step = flax_step(nnx.clone(model, arrays=True), loss, optimizer, steps > 1)
        else:
            self.step = TreeStep(jax.tree.map(jnp.copy, model), loss, optimizer)
        self.batch = jax.tree.map(lambda x: jnp.stack([x] * steps), batch) if steps > 1 else batch
        start = time.perf_counter()
        self.compiled = self.step.lower(*self.batch).compile()
        self.compile_seconds = time.perf_counter() - start

    def __call__(self):
        return np.asarray(self.step(*self.batch))

    def peak_bytes(self):
        use = self.compiled.memory_analysis()
        held = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
        return held + use.temp_size_in_bytes


def torch_cross_entropy(module, inputs, labels):
    return torch.nn.functional.cross_entropy(module(inputs).flatten(0, -2), labels.ravel())


class TorchStep:
    """The same for a PyTorch module, which takes the weights of ``ours`` unless that is None."""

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
        if ours is not None:
            module.load_state_dict(jax.tree.map(torch.tensor, nn.torch_state_dict(ours)))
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
    for x in (jnp.ones((2048, 2048)), torch.ones(2048, 2048)):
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
