"""Keeping XLA from fusing a computation with its neighbours."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from named_axis.kernels import lowering
from named_axis.kernels.varying import vary_like

Result = TypeVar("Result")


def fenced(function: Callable[..., Result], *operands: Any) -> Result:
    """Call ``function`` on operands that are held in memory, and hold its result there too.

    It runs in a branch that is always taken, which XLA cannot know. Use it within a backward pass
    or its forward pass, where JAX does not differentiate it in reverse.
    """

    def in_a_branch(*operands: Any) -> Result:
        @partial(jax.jit, inline=True)  # So that it is traced once.
        def always(squeezed: Any) -> Result:
            return function(*jax.tree.map(lambda x, y: x.reshape(y.shape), squeezed, operands))

        def never(squeezed: Any) -> Any:
            shapes = jax.eval_shape(always, squeezed)
            return vary_like(jax.tree.map(lambda y: jnp.zeros(y.shape, y.dtype), shapes), squeezed)

        # XLA would copy an operand to move its axes of extent 1.
        squeezed = jax.tree.map(lambda x: x.reshape([n for n in x.shape if n != 1]), operands)
        result: Result = lax.cond(lax.optimization_barrier(True), always, never, squeezed)
        return result

    return lowering.choose(lowering.FENCE.offer(in_a_branch), reference=function, operands=operands)
