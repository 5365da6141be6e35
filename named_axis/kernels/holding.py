"""Making XLA compute an array once, for kernels that find a winner by comparing floats.

XLA repeats cheap arithmetic in each fusion that reads its result, and may round each copy
differently, as when only one has a fused multiply-add. Then ``x == x.max()`` can be false
everywhere. Every reader of an array that is held in memory sees the same bits, so the winner and
all its ties are found. Results depend on this, so ``portable`` keeps it.
"""

from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from named_axis.kernels.tuning import is_portable
from named_axis.kernels.varying import vary_like

Tree = TypeVar("Tree")


def _through_a_loop(arrays: Any) -> Any:
    """A loop that never runs, which XLA cannot know. Unlike a branch, it copies nothing."""

    def overwrite(carry: Any) -> Any:
        return False, jax.tree.map(lambda x: vary_like(jnp.zeros_like(x), x), carry[1])

    never = lax.optimization_barrier(False)
    return lax.while_loop(lambda carry: carry[0], overwrite, (never, arrays))[1]


def _barrier(arrays: Any) -> Any:
    if jax.__version_info__ >= (0, 12):
        return lax.optimization_barrier(arrays)
    # The CPU backend removes barriers before it fuses.
    if is_portable.value:  # Other tools cannot read a switch on the platform.
        return _through_a_loop(arrays)
    return lax.platform_dependent(arrays, cpu=_through_a_loop, default=lax.optimization_barrier)


@jax.custom_jvp
def held(arrays: Tree) -> Tree:
    """A pytree of arrays, unchanged but held in memory. Tangents and cotangents are not held."""
    result: Tree = _barrier(arrays)
    return result


@jax.custom_jvp
def held_for_gradient(arrays: Tree) -> Tree:
    """As ``held`` when it is differentiated, and free otherwise."""
    return arrays


@partial(held_for_gradient.defjvp, symbolic_zeros=True)
@partial(held.defjvp, symbolic_zeros=True)
def _hold_primals(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
    return held(*primals), tangents[0]
