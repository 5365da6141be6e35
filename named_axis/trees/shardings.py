"""Keep shardings consistent across loops and branches, as an Explicit mesh requires."""

from __future__ import annotations

from typing import Any

import jax
from jax.sharding import PartitionSpec

from named_axis.core import meshes
from named_axis.core.axes import minus
from named_axis.core.base import is_tensor


def sharded_like(tree: Any, like: Any) -> Any:
    """``tree`` with each array sharded as its counterpart in ``like`` is."""
    return jax.tree.map(meshes.sharded_like, tree, like)


def sharded_by_name(tree: Any, others: Any) -> Any:
    """Shard each axis of ``tree`` like an axis of the same name in ``tree`` or ``others``.

    A state that starts as ``zeros`` then follows the data, and no step has to gather it.
    """
    tensors = filter(is_tensor, jax.tree.leaves((tree, others), is_tensor))
    named = [(x.names, x.array) for x in tensors if x._edge is None]
    if meshes.explicit_mesh([array for _, array in named]) is None:
        return tree

    def follow(x: Any) -> Any:
        if not is_tensor(x):
            return x
        return x._wrap(meshes.sharded_by_name(x.array, x.names, named), x.names)

    return jax.tree.map(follow, tree, is_leaf=is_tensor)


def with_leading_axis(tree: Any, *, whole: bool) -> Any:
    """Replicate the first axis of every array if ``whole``, or else shard it alike in all."""
    arrays, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, meshes.with_leading_axis(arrays, whole=whole))


def replicate_unmapped(trees: list[Any], rows: Any, skip: list[int]) -> list[Any]:
    """The trees, replicated over the mesh axes that split the first axis of ``rows``.

    ``jax.vmap`` gives that axis to each result, and no array can use a mesh axis twice. The trees
    at the positions in ``skip`` stay as they are.
    """
    arrays = jax.tree.leaves(rows)
    if meshes.explicit_mesh(arrays) is None or not (taken := meshes.split_over(arrays[0])[0]):
        return trees

    def clear(leaf: Any) -> Any:
        if is_tensor(leaf):
            return leaf._wrap(clear(leaf.array), leaf.names) if leaf._edge is None else leaf
        if meshes.explicit_mesh([leaf]) is None:  # Its gradient will need the mesh too.
            return meshes.replicated_beside(leaf, arrays[0])
        spec = PartitionSpec(*(minus(axes, taken) or None for axes in meshes.split_over(leaf)))
        sharding = jax.typeof(leaf).sharding.update(spec=spec)
        model = jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)
        return meshes.sharded_like(leaf, model)

    return [
        tree if i in skip else jax.tree.map(clear, tree, is_leaf=is_tensor)
        for i, tree in enumerate(trees)
    ]
