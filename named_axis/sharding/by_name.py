"""Shard arrays over a device mesh by axis name."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from named_axis.core.axes import Names, as_name, minus
from named_axis.core.errors import AxisError, did_you_mean, quoted
from named_axis.sharding.placement import moved
from named_axis.trees.leaves import NamedLeaf, flatten_named

Tree = TypeVar("Tree")


def shard(tree: Tree, mesh: Mesh, mapping: Mapping[str, str | Sequence[str] | None]) -> Tree:
    """A new tree whose Tensors, named variables and optimizer moments are split over ``mesh``.

    Every other axis and every array without names is replicated. Under ``jit`` this is a
    constraint. ``tree`` is left as it is.

    Args:
        tree: A Tensor, a Flax module or optimizer, or any pytree of them.
        mesh: The devices. Inside ``jax.set_mesh(mesh)`` its Explicit axes stay Explicit. Elsewhere
            all of its axes are taken as Auto.
        mapping: For an axis name, the mesh axis or axes to split it over, or None. If two axes of
            one array ask for the same mesh axis, the one that comes first here gets it.

    Example:
        >>> mesh = jax.make_mesh((jax.device_count(),), ("data",))
        >>> x = na.shard(na.zeros({"embed": 3, "batch": 8}), mesh, {"batch": "data"})
        >>> tuple(x.array.sharding.spec)
        (None, 'data')
    """
    mesh = _as_mesh(mesh)
    rules = _as_rules(mapping, mesh)
    leaves, rebuild = flatten_named(tree)
    _require_used(rules, leaves)
    shardings = [NamedSharding(mesh, _spec(leaf, rules, mesh)) for leaf in leaves]
    placed: Tree = rebuild(list(map(_place, leaves, shardings)))
    return placed


def _as_mesh(mesh: Mesh) -> Mesh:
    """The mesh if it is active and Explicit, or else the same devices with Auto axes.

    Plain JAX code, such as ``jax.grad`` or a stock layer, needs an Explicit mesh to be active.
    """
    if not isinstance(mesh, Mesh):
        raise TypeError(
            f"shard needs a jax.sharding.Mesh, but got {type(mesh).__name__}. "
            "Make one with jax.make_mesh((jax.device_count(),), ('data',))."
        )
    active = jax.sharding.get_abstract_mesh()
    if not active.explicit_axes:
        return Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))
    if active.shape_tuple != mesh.shape_tuple:
        raise ValueError(
            f"shard got a mesh of {dict(mesh.shape)}, but the active one is {dict(active.shape)}. "
            "Pass the mesh that jax.set_mesh was given."
        )
    return Mesh(mesh.devices, mesh.axis_names, active.axis_types)


def _as_rules(mapping: object, mesh: Mesh) -> dict[str, Names]:
    """Normalise the mapping from axis names to mesh axes."""
    if not isinstance(mapping, Mapping):
        raise TypeError(
            "shard needs a mapping from axis names to mesh axes, such as {'batch': 'data'}, "
            f"but got {type(mapping).__name__}."
        )
    return {as_name("shard", name): _as_mesh_axes(name, to, mesh) for name, to in mapping.items()}


def _as_mesh_axes(name: str, target: object, mesh: Mesh) -> Names:
    if target is None:
        return ()
    axes = (target,) if isinstance(target, str) else target
    if not isinstance(axes, Sequence) or not all(isinstance(axis, str) for axis in axes):
        raise TypeError(
            f"shard needs a mesh axis, a tuple of them or None for {name!r}, but got {target!r}."
        )
    if unknown := minus(axes, mesh.axis_names):
        raise AxisError(
            f"shard maps {name!r} to {quoted(unknown)}, but the mesh has only the axes "
            f"{quoted(mesh.axis_names)}.{did_you_mean(unknown, mesh.axis_names)}"
        )
    if len(set(axes)) < len(axes):
        raise AxisError(f"shard maps {name!r} to {tuple(axes)}. Name each mesh axis once.")
    return tuple(axes)


def _require_used(rules: dict[str, Names], leaves: list[NamedLeaf]) -> None:
    known = dict.fromkeys(name for leaf in leaves for name in leaf.names or ())
    if unused := minus(rules, known):
        hint = did_you_mean(unused, minus(known, rules)) or " Leave it out of the mapping."
        raise AxisError(
            f"shard found no axis {quoted(unused)} in the tree, whose names are "
            f"{tuple(known)}.{hint}"
        )


def _spec(leaf: NamedLeaf, rules: dict[str, Names], mesh: Mesh) -> PartitionSpec:
    if not leaf.names or leaf.factored:
        return PartitionSpec()
    shape = leaf.value.shape
    unnamed = len(shape) - len(leaf.names)
    extents = dict(zip(leaf.names, shape[unnamed:], strict=True))
    given: dict[str, Names] = {}
    for name, wanted in rules.items():
        # An optimizer fills a moment that it does not use with one element, under the same names.
        if name not in extents or (leaf.in_variable and shape == (1,)):
            continue
        taken = [axis for axes in given.values() for axis in axes]
        given[name] = minus(wanted, taken)
        parts = math.prod(mesh.shape[axis] for axis in given[name])
        if extents[name] % parts:
            path = jax.tree_util.keystr(leaf.paths[0])
            at = f" at {path}" if path else ""
            described = ", ".join(f"{axis}={extent}" for axis, extent in extents.items())
            raise AxisError(
                f"shard cannot split {name!r} of ({described}){at} evenly "
                f"over the {parts} devices of {quoted(given[name])}. Pad it to a multiple of "
                f"{parts}, or map another axis."
            )
    leading = [None] * unnamed
    trailing = [given.get(name) or None for name in leaf.names]
    return PartitionSpec(*leading, *trailing)


def _place(leaf: NamedLeaf, sharding: NamedSharding) -> Any:
    value = leaf.value
    if isinstance(value, jax.core.Tracer):
        return _constrained(value, sharding)
    if isinstance(value, jax.ShapeDtypeStruct):
        return value.update(sharding=sharding)
    # NumPy arrays without names stay on the host, where they keep their 64 bits.
    if isinstance(value, jax.Array) or (isinstance(value, np.ndarray) and leaf.names is not None):
        return moved(value, sharding)
    return value


def _constrained(value: Any, sharding: NamedSharding) -> Any:
    """Reshard a tracer along Explicit mesh axes, and constrain it along Auto ones."""
    mesh = sharding.mesh
    if not mesh.explicit_axes:
        return jax.lax.with_sharding_constraint(value, sharding)
    if not mesh.auto_axes:
        return jax.sharding.reshard(value, sharding.spec)
    entries = (minus(jax.tree.leaves(entry), mesh.auto_axes) for entry in sharding.spec)
    explicit = PartitionSpec(*(entry or None for entry in entries))
    constrain = partial(jax.lax.with_sharding_constraint, shardings=sharding.spec)
    return jax.sharding.auto_axes(constrain, out_sharding=explicit)(value)
