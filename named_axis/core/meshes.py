"""Propagate the operands' sharding to a kernel's result.

Along an Explicit mesh axis, JAX refuses whatever does not have one obvious sharding: a contraction,
a sort, a gather. Names settle that. So a kernel runs with those mesh axes Auto, and then each axis
of its result is sharded as the operands' axis of that name is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.core import Tracer
from jax.sharding import (
    AbstractMesh,
    PartitionSpec,
    auto_axes,
    reshard,
    use_abstract_mesh,
)

from named_axis.core.axes import Names, minus
from named_axis.kernels.shards import known_whole, may_be_sharded

_MeshAxesByPosition: TypeAlias = tuple[tuple[int, Names], ...]
"""Positions in a result, each with the mesh axes to shard it over, in order of priority."""


class Sharding(NamedTuple):
    """How the operands of one call are sharded. Like a kernel, it holds no axis names."""

    unsharded: bool
    """Whether the operands are known to be unsharded."""
    mesh: AbstractMesh | None = None
    """The operands' mesh, if it has Explicit axes."""
    mesh_axes: tuple[_MeshAxesByPosition, ...] = ()
    """The mesh axes for each result."""


NO_MESH = Sharding(unsharded=True)
_UNKNOWN = Sharding(unsharded=False)


def sharding_of(
    operands: Sequence[Any], arrays: Sequence[Any], results: Sequence[Names]
) -> Sharding:
    """The sharding of a call, from its operands, their arrays, and the names of its results."""
    sharding = NO_MESH
    for array in arrays:
        # Every eager op comes through here, and jax.typeof takes eight times as long.
        if (aval := getattr(array, "aval", None)) is None:
            continue
        if not aval.sharding.mesh.empty:
            return _sharding_on_mesh(operands, arrays, results)
        if isinstance(array, Tracer):
            sharding = _UNKNOWN
    return sharding


def _sharding_on_mesh(
    operands: Sequence[Any], arrays: Sequence[Any], results: Sequence[Names]
) -> Sharding:
    named = [
        (getattr(operand, "names", ()), array)
        for operand, array in zip(operands, arrays, strict=True)
        if isinstance(array, jax.Array)
    ]
    unsharded = not may_be_sharded([array for _, array in named])
    mesh = explicit_mesh([array for _, array in named])
    # Only a cast or a copy takes an array whose axes do not match its names, and JAX shards those.
    if mesh is None or any(0 < len(names) != array.ndim for names, array in named):
        return Sharding(unsharded)
    splits = [_split_by_name(*pair) for pair in named]
    return Sharding(
        unsharded, mesh, tuple(_mesh_axes_by_position(names, splits) for names in results)
    )


def explicit_mesh(arrays: Sequence[Any]) -> AbstractMesh | None:
    """The first mesh with Explicit axes that one of the arrays is on."""
    array = _on_explicit_mesh(arrays)
    return None if array is None else jax.typeof(array).sharding.mesh


def split_over(array: Any) -> list[Names]:
    """For each axis of an array, the Explicit mesh axes that it is split over."""
    spec = jax.typeof(array).sharding.spec
    return [(entry,) if isinstance(entry, str) else tuple(entry or ()) for entry in spec]


def _split_by_name(names: Names, array: Any) -> dict[str, Names]:
    return dict(zip(names, split_over(array)[array.ndim - len(names) :], strict=False))


def _mesh_axes_by_position(names: Names, splits: list[dict[str, Names]]) -> _MeshAxesByPosition:
    """An operand with all of the result's axes comes first, and otherwise the leftmost does."""
    wanted: dict[int, Names] = {}
    for split in sorted(splits, key=lambda split: bool(minus(names, split))):
        for name, mesh_axes in split.items():
            if mesh_axes and name in names:
                wanted.setdefault(names.index(name), mesh_axes)
    return tuple(wanted.items())


def _spec(
    shape: tuple[int, ...], mesh_axes: _MeshAxesByPosition, mesh: AbstractMesh
) -> PartitionSpec:
    """Each axis gets those of its mesh axes that are still unused, if they divide its extent."""
    given: dict[int, Names] = {}
    for position, wanted in mesh_axes:
        free = minus(wanted, [axis for axes in given.values() for axis in axes])
        if free and shape[position] % math.prod(mesh.shape[axis] for axis in free) == 0:
            given[position] = free
    return PartitionSpec(*map(given.get, range(len(shape))))


def with_sharding(kernel: Callable[..., Any], sharding: Sharding) -> Callable[..., Any]:
    """``kernel`` as it runs with this sharding. On a mesh, it has to be called under ``jit``."""

    @wraps(kernel)
    def in_context(*arrays: Any) -> Any:
        with known_whole(sharding.unsharded):
            return kernel(*arrays)

    if (mesh := sharding.mesh) is None:
        return in_context
    traced_once = jax.jit(in_context)
    automatic = auto_axes(traced_once, axes=mesh.explicit_axes)

    @wraps(kernel)
    def on_mesh(*arrays: Any) -> Any:
        with use_abstract_mesh(mesh):
            shapes = jax.eval_shape(lambda: automatic(*arrays, out_sharding=PartitionSpec()))
            leaves, structure = jax.tree.flatten(shapes)
            pairs = zip(leaves, sharding.mesh_axes, strict=True)
            specs = [_spec(leaf.shape, mesh_axes, mesh) for leaf, mesh_axes in pairs]
            return automatic(*arrays, out_sharding=jax.tree.unflatten(structure, specs))

    return on_mesh


# For code that runs no kernel. Where no mesh is Explicit, each returns its arrays as they are.


@partial(jax.jit, static_argnames="spec", keep_unused=True)
def _resharded(array: Any, beside: Any, spec: PartitionSpec) -> Any:
    """``array`` on the mesh of ``beside``, which need not be active."""
    with use_abstract_mesh(jax.typeof(beside).sharding.mesh):
        return reshard(array, spec)


def _on_explicit_mesh(arrays: Sequence[Any]) -> Any:
    """The first of the arrays that is on a mesh with Explicit axes, or None."""
    typed = (array for array in arrays if isinstance(array, jax.Array))
    return next((array for array in typed if jax.typeof(array).sharding.mesh.explicit_axes), None)


def sharded_like(array: Any, model: Any) -> Any:
    """``array`` with the Explicit sharding of ``model``, if that has its shape."""
    beside = _on_explicit_mesh((array, model))
    if beside is None or jnp.shape(array) != jnp.shape(model):
        return array
    return _resharded(array, beside, jax.typeof(model).sharding.spec)


def replicated_beside(array: Any, other: Any) -> Any:
    """An array of floats that is on no mesh, replicated on that of ``other``."""
    is_float = isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jnp.inexact)
    if is_float and jax.typeof(array).sharding.mesh.empty and explicit_mesh([other]) is not None:
        return _resharded(array, other, PartitionSpec())
    return array


def sharded_by_name(array: Any, names: Names, others: Sequence[tuple[Names, Any]]) -> Any:
    """``array`` with its axes sharded as those of the result of an op on it and ``others``."""
    named = [(names, array), *others]
    beside = _on_explicit_mesh([each for _, each in named])
    if beside is None or len(names) != array.ndim:
        return array
    mesh_axes = _mesh_axes_by_position(names, [_split_by_name(*pair) for pair in named])
    return _resharded(
        array, beside, _spec(array.shape, mesh_axes, jax.typeof(beside).sharding.mesh)
    )


def with_leading_axis(arrays: Sequence[Any], *, whole: bool) -> list[Any]:
    """The arrays with their first axes ``whole``, or else all sharded as the first that is."""
    if (beside := _on_explicit_mesh(arrays)) is None:
        return list(arrays)
    splits = [split_over(array) for array in arrays]
    leading = () if whole else next((split[0] for split in splits if split[0]), ())
    mesh = jax.typeof(beside).sharding.mesh
    return [
        _resharded(array, beside, _spec(array.shape, ((0, leading), *enumerate(rest, 1)), mesh))
        for array, (_, *rest) in zip(arrays, splits, strict=True)
    ]


@contextmanager
def activated(tree: Any) -> Iterator[None]:
    """Set the Explicit mesh of a pytree's arrays, without which an eager ``jax.grad`` fails."""
    array = _on_explicit_mesh([x for x in jax.tree.leaves(tree) if not isinstance(x, Tracer)])
    with ExitStack() as stack:
        if array is not None and jax.sharding.get_abstract_mesh().empty:
            with suppress(ValueError):  # Under a transform, it cannot be set.
                stack.enter_context(jax.set_mesh(array.sharding.mesh))
        yield


def shard_counts(named: Sequence[tuple[Names, Any]], axes: Names) -> tuple[int, ...] | None:
    """The most shards that each of ``axes`` has in any of the arrays, if that can be told."""
    counts = dict.fromkeys(axes, 1)
    for names, array in named:
        if not may_be_sharded(array):
            continue
        sharding = jax.typeof(array).sharding if isinstance(array, Tracer) else array.sharding
        if isinstance(array, Tracer) and (sharding.mesh.empty or sharding.mesh.auto_axes):
            return None
        pieces = sharding.shard_shape(array.shape)
        for name, extent, piece in zip(names, array.shape, pieces, strict=True):
            if name in counts and piece:
                counts[name] = max(counts[name], extent // piece)
    return tuple(counts.values())
