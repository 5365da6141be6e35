"""Whether arrays may be sharded, as far as a trace can tell.

Only a mesh counts: that of an array, or the active one. Owning a second device changes nothing.
"""

import math
from typing import Any

import jax

known_whole = jax.make_user_context(False)
"""True while a kernel is traced for operands that are known not to be sharded."""


def most_shards(arrays: Any) -> int:
    """Into how many pieces, at most, any array of a pytree is split over devices."""
    if known_whole.value:
        return 1
    return max(map(_most_shards, jax.tree.leaves(arrays)), default=1)


def _most_shards(array: Any) -> int:
    if not isinstance(array, jax.core.Tracer):
        is_split = isinstance(array, jax.Array) and not array.sharding.is_fully_replicated
        return array.sharding.num_devices if is_split else 1
    sharding = jax.typeof(array).sharding
    mesh = jax.sharding.get_abstract_mesh() if sharding.mesh.empty else sharding.mesh
    # A type shows the Explicit axes that split it, but not the Auto ones. Manual ones split none.
    splitting = (*jax.tree.leaves(tuple(sharding.spec)), *mesh.auto_axes)
    return math.prod(mesh.shape[axis] for axis in splitting)


def may_be_sharded(arrays: Any) -> bool:
    """Whether a mesh splits an array of a pytree, or is free to."""
    return most_shards(arrays) > 1


def unseen_devices() -> int:
    """How many devices the ``in_shardings`` of ``jit`` could use. It leaves no mark on a type.

    This is for correctness alone. No choice that is made for speed may depend on it.
    """
    return jax.device_count()
