"""What a block is, and how each contender runs one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

from benchmarks.harness import arrays, to_torch
from named_axis import Tensor


@dataclass(frozen=True)
class Block:
    """One computation in three spellings, which take the inputs in their stored order."""

    title: str
    inputs: Sequence[Callable]
    """Each makes a Tensor from a NumPy generator. The gradient of every float one is taken."""
    ours: Callable
    stock: Callable
    pytorch: Callable
    dtype: str = "float32"
    backward: bool = True

    @property
    def tolerance(self):
        return 2e-3 if self.dtype == "float32" else 5e-2

    def make_inputs(self):
        generator = np.random.default_rng(0)
        tensors = [make(generator) for make in self.inputs]
        return [x.astype(self.dtype) if _is_float(x) else x for x in tensors]


def values(std=1.0, mean=0.0, **shape):
    """An input of normal values."""

    def make(generator):
        data = generator.standard_normal(tuple(shape.values()), np.float32)
        return Tensor(data * std + mean, tuple(shape))

    return make


def weight(**shape):
    """A weight whose first axis is the output, scaled to keep the variance."""
    return values(float(np.prod(list(shape.values())[1:])) ** -0.5, **shape)


def gain(**shape):
    """The scale of a normalisation."""
    return values(0.1, 1.0, **shape)


def indices(limit, **shape):
    """An input of ints below ``limit``."""
    extents = tuple(shape.values())
    return lambda generator: Tensor(generator.integers(0, limit, extents, np.int32), tuple(shape))


def close(ours, theirs, tolerance, what):
    """Check results by the norm of their difference, as rounding may flip a relu or a maximum."""
    for number, (a, b) in enumerate(zip(arrays(ours), arrays(theirs), strict=True)):
        if a.shape != b.shape:
            raise AssertionError(f"{what}: result {number} has shape {a.shape}, not {b.shape}")
        error = np.sqrt(np.square(a - b).sum() / np.square(b).sum())
        if not error <= tolerance:
            raise AssertionError(f"{what}: result {number} is off by {error:.2g} of its norm")


def _is_float(x):
    return jnp.issubdtype(x.dtype, jnp.floating)


def _jitted(block, f, inputs):
    def loss(*inputs):
        (y,) = jax.tree.leaves(f(*inputs))
        return jnp.square(y.astype(jnp.float32)).mean()

    floats = [position for position, x in enumerate(inputs) if _is_float(x)]
    return partial(jax.jit(jax.value_and_grad(loss, floats) if block.backward else f), *inputs)


def _ours(block, inputs):
    return _jitted(block, block.ours, inputs)


def _stock(block, inputs):
    return _jitted(block, block.stock, [x.array for x in inputs])


def _pytorch(block, inputs):
    inputs = [to_torch(x) for x in inputs]
    if not block.backward:
        return partial(block.pytorch, *inputs)
    floats = [x.requires_grad_() for x in inputs if x.is_floating_point()]

    def both():
        loss = block.pytorch(*inputs).float().square().mean()
        return loss, torch.autograd.grad(loss, floats)

    return both


CONTENDERS = {"ours": _ours, "jax": _stock, "torch": _pytorch}
"""Each takes a block and its inputs, and returns the call to time."""
