"""Barriers that keep XLA from fusing a computation with its neighbours."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.varying import vary_like

Result = TypeVar("Result")


def materialised(*arrays: Array) -> tuple[Array, ...]:
    """The arrays, which XLA stores with this order of axes, and all before any is read."""
    if may_be_sharded(arrays):
        return arrays
    # Flat, or XLA would give an array the layout that moves a transposition past the barrier.
    flat = lax.optimization_barrier([x.ravel() for x in arrays])
    shaped = tuple(each.reshape(x.shape) for each, x in zip(flat, arrays, strict=True))
    # JAX 0.12 has a fast transposition, but not for one that is fused with a reshape.
    return lax.optimization_barrier(shaped) if jax.__version_info__ >= (0, 12) else shaped


def call_unfused(function: Callable[..., Result], *operands: Any) -> Result:
    """Call ``function`` on operands that are held in memory, and hold its result there too.

    Fused with a transposition or a padding, a long sum is not vectorised, and takes up to ten times
    as long. JAX 0.10 fuses across an optimization barrier, so this uses a branch that is always
    taken, which XLA cannot know. Use it only where JAX does not differentiate it in reverse: in
    the two functions of ``with_backward``.
    """
    if may_be_sharded(operands):
        return function(*operands)

    @partial(jax.jit, inline=True)  # So that it is traced once.
    def always(squeezed: Any) -> Result:
        squeezed = lax.optimization_barrier(squeezed)  # Or XLA would hoist the reshapes.
        return function(*jax.tree.map(lambda x, y: x.reshape(y.shape), squeezed, operands))

    def never(squeezed: Any) -> Any:
        shapes = jax.eval_shape(always, squeezed)
        return vary_like(jax.tree.map(lambda y: jnp.zeros(y.shape, y.dtype), shapes), squeezed)

    # XLA would copy an operand to move its axes of extent 1.
    squeezed = jax.tree.map(lambda x: x.reshape([n for n in x.shape if n != 1]), operands)
    result: Result = lax.cond(lax.optimization_barrier(True), always, never, squeezed)
    return result
