"""Inside ``jax.shard_map``, an array's type tells over which mesh axes its values vary.

A loop's carry, a conditional's branches and a derivative rule all have to keep to one such type.
The casts here move no data, and outside ``shard_map`` they do nothing.
"""

from collections.abc import Hashable
from typing import Any, TypeVar

import jax
from jax import Array, lax

Tree = TypeVar("Tree")


def _mesh_axes(tree: Any) -> set[Hashable]:
    types = map(jax.typeof, jax.tree.leaves(tree))
    return {axis for each in types for axis in each.manual_axis_type.varying}


def vary_like(tree: Tree, others: Any) -> Tree:
    """``tree``, with each array varying over every mesh axis that one in ``others`` does."""
    wanted = _mesh_axes(others)
    if not wanted:
        return tree

    def cast(x: Array) -> Any:
        return lax.pcast(x, tuple(sorted(wanted - _mesh_axes(x), key=str)), to="varying")

    varying: Tree = jax.tree.map(cast, tree)
    return varying


def vary_alike(tree: Tree) -> Tree:
    """``tree``, with all of its arrays varying over the same mesh axes.

    The gradient of an array that was replicated is summed over the devices here, once.
    """
    return vary_like(tree, tree)
