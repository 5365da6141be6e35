"""Solving for many right-hand sides along a named axis, which takes one factorisation."""

from functools import partial

import jax
import jax.numpy as jnp
import torch

import named_axis as na
from benchmarks.harness import compare, normal, to_torch, with_gradients

AXES = "row", "col"
TARGETS = {"jnp.linalg.solve": 1.1}


def many_sides(size, sides=1000):
    a = normal(std=size**-0.5, row=size, col=size) + 2 * na.eye(dict.fromkeys(AXES, size))
    b = normal(1, row=size, side=sides)
    solve = partial(na.linalg.solve, axes=AXES)
    title = f"solve, {size}x{size} with {sides:,} right-hand sides"

    stock = {"jnp.linalg.solve": partial(jax.jit(jnp.linalg.solve), a.array, b.array)}
    pytorch = {"PyTorch": partial(torch.linalg.solve, to_torch(a), to_torch(b))}
    compare(title, partial(jax.jit(solve), a, b), stock | pytorch, TARGETS)
    compare("The same without jit", partial(solve, a, b), stock, TARGETS)
    stock = {"jnp.linalg.solve": with_gradients(jnp.linalg.solve, a.array, b.array)}
    compare("The same with gradients", with_gradients(solve, a, b), stock, TARGETS)


if __name__ == "__main__":
    many_sides(128)
    many_sides(512)
