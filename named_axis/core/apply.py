"""``apply``: the one door between names and arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import lax

from named_axis.core import autograd, meshes
from named_axis.core.axes import (
    CACHE_SIZE,
    Axes,
    Names,
    View,
)
from named_axis.core.base import Tensor, holds_keys, is_tensor, plan_of
from named_axis.core.eager import Jitted, is_eager, types_of
from named_axis.core.host import snapshot
from named_axis.core.staging import INLINE, staged
from named_axis.kernels.varying import vary_alike

Kernel: TypeAlias = Callable[..., Any]

_NUMPY = (np.generic, np.ndarray)

_warm: dict[Hashable, Kernel] = {}
"""The programs of eager, untracked calls off any mesh: one lookup, in place of three."""


def _argument(operand: Any) -> Any:
    """An operand as a kernel should see it. A scalar is weakly typed unless it is JAX's own."""
    if isinstance(operand, Tensor):
        array = operand._array
        return snapshot(array) if type(array) is np.ndarray else array
    if isinstance(operand, _NUMPY):
        return snapshot(np.asarray(operand)) if operand.ndim else operand.item()
    return operand


def _viewed(array: Any, view: View) -> Any:
    if view is None or array is None:
        return array
    array = lax.transpose(array, [position for position in view if position is not None])
    return lax.expand_dims(array, [i for i, position in enumerate(view) if position is None])


def _types(values: Iterable[Any]) -> tuple[Hashable, ...]:
    """What tells equal values apart: 1 from 1.0 and True, and 0.0 from -0.0, in tuples too."""
    found: list[Any] = []
    pending = list(values)
    while pending:
        value = pending.pop()
        kind = type(value)
        found.append(kind)
        if kind is int:
            continue
        if isinstance(value, tuple):
            pending += value
        elif isinstance(value, (float, complex, np.inexact)):
            found.append(repr(value))
    return tuple(found)


@lru_cache(CACHE_SIZE)
def _compiled(
    kernel: Kernel,
    views: tuple[View, ...],
    static: tuple[tuple[str, Hashable], ...],
    types: tuple[Hashable, ...],
    sharding: meshes.Sharding,
) -> Jitted:
    """A kernel under ``jit``: one dispatch when eager, and inlined into an outer ``jit``.

    ``types`` are those of the static values. They only serve the cache, as part of its key.
    """

    def run(*arrays: Any) -> Any:
        arrays = vary_alike(arrays)
        return kernel(*map(_viewed, arrays, views), *arrays[len(views) :], **dict(static))

    run.__name__ = kernel.__name__
    on_mesh = sharding.mesh is not None
    # Without an active mesh, it is the operands that tell jit the devices, even if it reads none.
    return Jitted(meshes.with_sharding(run, sharding), inline=INLINE, keep_unused=on_mesh)


def _has_floats(operands: Sequence[Any]) -> bool:
    """JAX takes a Python int as an int32, but beside floats any size makes sense."""
    return any(jnp.issubdtype(x.dtype, np.inexact) for x in filter(is_tensor, operands))


def _run(
    kernel: Kernel,
    names: Sequence[Names],
    operands: Sequence[Any],
    views: tuple[View, ...],
    static: dict[str, Any],
) -> tuple[Any, Any, list[autograd.Edge | None] | None]:
    """The class of the Tensors among the operands, the result, and its edges if it is tracked."""
    cls = None
    arrays: list[Any] = []
    edges = {}
    for operand in operands:
        array = operand
        if isinstance(operand, Tensor):
            cls = type(operand)
            array = operand._array
            if operand._edge is not None:
                edges[len(arrays)] = operand._edge
        # Nearly every operand is a JAX array, and is spared the call.
        arrays.append(_argument(operand) if isinstance(array, _NUMPY) else array)
    types = _types(static.values()) if static else ()
    options = tuple(static.items())
    call = (kernel, views, options, types, types_of(arrays)) if is_eager() and not edges else None
    if (program := _warm.get(call)) is not None:
        try:
            return cls, program(*arrays), None
        except OverflowError:
            pass  # It is handled below.
    sharding = meshes.sharding_of(operands, arrays, names)
    compiled = _compiled(kernel, views, options, types, sharding)
    try:
        # As ``compiled(*arrays)``, but a kernel's traceback gains no frames.
        program = compiled.chosen(arrays) or compiled.choose(arrays, compiled.trace(*arrays))
        result = program(*arrays)
    except OverflowError:
        if not _has_floats(operands):
            raise
        arrays = [float(a) if type(a) is int else a for a in arrays]
        program, result = None, compiled(*arrays)
    if call is not None and program is not None and sharding is meshes.NO_MESH:
        if len(_warm) >= CACHE_SIZE:
            _warm.clear()
        _warm[call] = program
    if not edges:
        return cls, result, None
    return cls, result, autograd.track(compiled, arrays, edges, result)


def apply(
    kernel: Kernel,
    names: Names,
    x: Tensor,
    /,
    *others: Any,
    views: tuple[View, ...] = (),
    **static: Any,
) -> Tensor:
    """Run ``kernel(*arrays, **static)``, and give its result ``names``.

    Operands are traced, so new values compile nothing. ``static`` must be hashable, immutable and
    free of names. ``views`` rearrange the leading operands, within the same dispatch.
    """
    try:
        cls, array, edges = _run(kernel, (names,), (x, *others), views, static)
    except Exception as error:  # JAX refuses keys with errors of many types.
        if not any(map(holds_keys, (x, *others))):
            raise
        raise TypeError(
            "Random keys are not numbers, and cannot be computed with. Make new keys with "
            "na.split_key(keys, shape), or draw from them, as with na.normal(shape, keys)."
        ) from error
    result: Tensor = cls._wrap(array, names, edges[0] if edges else None)
    return result


def apply_many(
    kernel: Kernel,
    names: Sequence[Names],
    x: Tensor,
    /,
    *others: Any,
    views: tuple[View, ...] = (),
    **static: Any,
) -> tuple[Tensor, ...]:
    """As ``apply``, for a kernel that returns a sequence of arrays."""
    cls, arrays, edges = _run(kernel, names, (x, *others), views, static)
    rows = zip(arrays, names, edges or [None] * len(names), strict=True)
    return tuple(cls._wrap(*row) for row in rows)


def apply_uncached(
    kernel: Kernel,
    names: Sequence[Names],
    /,
    *operands: Any,
    views: tuple[View, ...],
    **static: Any,
) -> tuple[Tensor, ...]:
    """As ``apply_many``, for a kernel that runs a user's code, which may read what changes.

    It runs afresh on each call, and nothing keeps ``static``. There is a view for each operand.
    """

    def as_array(operand: Any) -> Any:
        try:
            return None if operand is None else jnp.asarray(_argument(operand))
        except OverflowError:
            if not _has_floats(operands):
                raise
            return jnp.asarray(float(operand))

    def run(*arrays: Any) -> Any:
        return kernel(*map(_viewed, arrays, views), **static)

    tensors = {i: x for i, x in enumerate(operands) if isinstance(x, Tensor)}
    tracked = {i: x._edge for i, x in tensors.items() if x._edge is not None}
    arrays = list(map(as_array, operands))
    sharding = meshes.sharding_of(operands, arrays, names)
    function = meshes.with_sharding(run, sharding)
    if sharding.mesh is not None:
        function = partial(staged, function)
    results, edges = autograd.run_tracked(function, arrays, tracked)
    wrap = next(iter(tensors.values()))._wrap
    return tuple(wrap(*row) for row in zip(results, names, edges, strict=True))


def relabel(x: Tensor, names: Names) -> Tensor:
    """The same array under other names, without a dispatch."""
    edge = None if x._edge is None else x._edge._replace(leaf=None)
    return x._wrap(x._array, names, edge)


# The three shapes that most ops have.


def elementwise(op: str, kernel: Kernel, x: Tensor, /, *others: Any, **static: Any) -> Tensor:
    """Apply a kernel to operands aligned by name."""
    plan = plan_of(op, (x, *others))
    return apply(kernel, plan.names, x, *others, views=plan.views, **static)


def along(
    op: str, kernel: Kernel, axes: Axes | None, x: Tensor, /, *others: Any, **static: Any
) -> Tensor:
    """As ``elementwise``, for a kernel that also takes the positions of some ``axes``."""
    plan = plan_of(op, (x, *others), axes)
    return apply(kernel, plan.names, x, *others, views=plan.views, axes=plan.axes, **static)


def reduce(
    op: str, kernel: Kernel, axes: Axes | None, x: Tensor, /, *others: Any, **static: Any
) -> Tensor:
    """As ``along``, for a kernel that removes those axes."""
    plan = plan_of(op, (x, *others), axes)
    return apply(kernel, plan.others, x, *others, views=plan.views, axes=plan.axes, **static)
