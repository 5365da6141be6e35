"""Running a kernel where its operands lie.

Along an Explicit mesh axis, JAX refuses whatever does not have one obvious sharding: a contraction,
a sort, a gather. Names settle that. So a kernel runs with those mesh axes Auto, and then each axis
of its result is sharded as the operands' axis of that name is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple, TypeAlias

import jax
from jax.core import Tracer
from jax.sharding import AbstractMesh, PartitionSpec, auto_axes, use_abstract_mesh

from named_axis.axes import Names, minus
from named_axis.kernels import lowering

_Claims: TypeAlias = tuple[tuple[int, Names], ...]
"""Positions in a result, each with the mesh axes that it asks for. The earliest is served first."""


class Layout(NamedTuple):
    """What is known of where one call's operands lie. It holds no axis names, like a kernel."""

    whole: bool
    """Whether no operand is split over devices. False also where that cannot be told."""
    mesh: AbstractMesh | None = None
    """The operands' mesh, if it has Explicit axes."""
    claims: tuple[_Claims, ...] = ()
    """Those of each result."""


_WHOLE = Layout(whole=True)
_UNKNOWN = Layout(whole=False)


def layout_of(operands: Sequence[Any], arrays: Sequence[Any], results: Sequence[Names]) -> Layout:
    """The layout of a call, from its operands, their arrays, and the names of its results."""
    layout = _WHOLE
    for array in arrays:
        # Every eager op comes through here, and jax.typeof takes eight times as long.
        if (aval := getattr(array, "aval", None)) is None:
            continue
        if not aval.sharding.mesh.empty:
            return _layout_on_mesh(operands, arrays, results)
        if isinstance(array, Tracer):
            layout = _UNKNOWN
    return layout


def _layout_on_mesh(
    operands: Sequence[Any], arrays: Sequence[Any], results: Sequence[Names]
) -> Layout:
    named = [
        (getattr(operand, "names", ()), array)
        for operand, array in zip(operands, arrays, strict=True)
        if isinstance(array, jax.Array)
    ]
    whole = not lowering.may_be_sharded([array for _, array in named])
    mesh = explicit_mesh([array for _, array in named])
    # Only a cast or a copy takes an array whose axes do not match its names, and JAX shards those.
    if mesh is None or any(0 < len(names) != array.ndim for names, array in named):
        return Layout(whole)
    splits = [dict(zip(names, split_over(array), strict=False)) for names, array in named]
    return Layout(whole, mesh, tuple(_claims(names, splits) for names in results))


def explicit_mesh(arrays: Sequence[Any]) -> AbstractMesh | None:
    """The first mesh with Explicit axes that one of the arrays lies on."""
    meshes = (jax.typeof(array).sharding.mesh for array in arrays)
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)


def split_over(array: Any) -> list[Names]:
    """For each axis of an array, the Explicit mesh axes that it is split over."""
    spec = jax.typeof(array).sharding.spec
    return [(entry,) if isinstance(entry, str) else tuple(entry or ()) for entry in spec]


def _claims(names: Names, splits: list[dict[str, Names]]) -> _Claims:
    """An operand with all of the result's axes comes first, and otherwise the leftmost does."""
    wanted: dict[int, Names] = {}
    for split in sorted(splits, key=lambda split: bool(minus(names, split))):
        for name, mesh_axes in split.items():
            if mesh_axes and name in names:
                wanted.setdefault(names.index(name), mesh_axes)
    return tuple(wanted.items())


def _spec(shape: tuple[int, ...], claims: _Claims, mesh: AbstractMesh) -> PartitionSpec:
    """An axis gets what it asks for and is still free, if that divides its extent."""
    given: dict[int, Names] = {}
    for position, wanted in claims:
        free = minus(wanted, [axis for axes in given.values() for axis in axes])
        if free and shape[position] % math.prod(mesh.shape[axis] for axis in free) == 0:
            given[position] = free
    return PartitionSpec(*map(given.get, range(len(shape))))


def laid_out(kernel: Callable[..., Any], layout: Layout) -> Callable[..., Any]:
    """``kernel`` as it runs with this layout. On a mesh, it has to be called under ``jit``."""

    @wraps(kernel)
    def informed(*arrays: Any) -> Any:
        with lowering.known_whole(layout.whole):
            return kernel(*arrays)

    if (mesh := layout.mesh) is None:
        return informed
    traced_once = jax.jit(informed)
    automatic = auto_axes(traced_once, axes=mesh.explicit_axes)

    @wraps(kernel)
    def on_mesh(*arrays: Any) -> Any:
        with use_abstract_mesh(mesh):
            shapes = jax.eval_shape(lambda: automatic(*arrays, out_sharding=PartitionSpec()))
            leaves, structure = jax.tree.flatten(shapes)
            pairs = zip(leaves, layout.claims, strict=True)
            specs = [_spec(leaf.shape, claims, mesh) for leaf, claims in pairs]
            return automatic(*arrays, out_sharding=jax.tree.unflatten(structure, specs))

    return on_mesh
