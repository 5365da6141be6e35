"""Cutting, padding, shifting and joining."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import lax

from named_axis.checks.arguments import (
    as_int,
    require_choice,
    require_fits,
    require_integers,
    require_scalars,
    require_storable,
    window_start,
)
from named_axis.checks.values import readable, require_that
from named_axis.core.apply import along, apply, apply_many
from named_axis.core.axes import (
    Axes,
    Names,
    Shape,
    View,
    as_name,
    as_names,
    is_symbolic,
    minus,
    positions,
    union,
    view,
)
from named_axis.core.base import Operand, Tensor, extent_of, shape_of
from named_axis.core.errors import AxisError, did_you_mean, quoted
from named_axis.core.registry import register
from named_axis.kernels.indexing import lookup
from named_axis.kernels.shape import structure as kernels
from named_axis.ops.keywords import REQUIRED, axes_or_axis
from named_axis.ops.shape.minimums import is_shorter
from named_axis.ops.shape.structure import inserted
from named_axis.ops.windows.geometry import PerAxis

PadMode = Literal["constant", "reflect", "replicate", "circular"]

_MAX_PIECES = 64
"""The most Tensors that one kernel takes or returns. Compile time is quadratic in their number."""


@register()
def narrow(x: Tensor, axis: str, start: Operand, length: int) -> Tensor:
    """Keep ``length`` consecutive positions of an axis, from ``start``.

    Args:
        start: The first position. A negative int counts from the end. It may be traced; then a
            window that leaves the axis is NaN throughout (for integers, the lowest).
        length: How many positions to keep.
    """
    length = as_int("narrow", "length", length, at_least=0)
    first = window_start("narrow", "take", x, axis, start, length)
    return along("narrow", lookup.narrow, axis, x, first, length=length)


@register()
def pad_zeros(x: Tensor, axis: str, before: int, after: int) -> Tensor:
    """Add ``before`` zeros at the start of an axis and ``after`` at its end, each at least 0."""
    op = "pad_zeros"
    before = as_int(op, "before", before, at_least=0)
    after = as_int(op, "after", after, at_least=0)
    return along(op, kernels.pad_constant, as_name(op, axis), x, 0, before=before, after=after)


@register()
def pad(
    x: Tensor,
    axis: Axes,
    before: PerAxis,
    after: PerAxis,
    *,
    mode: PadMode = "constant",
    value: Operand = 0,
) -> Tensor:
    """Extend the two ends of an axis, or of several, with a constant or with its own values.

    Args:
        axis: The name or names to extend.
        before: How many positions to add at the start: an int, or one for each axis, as a sequence
            or by name. A negative number crops.
        after: The same, at the end.
        mode: ``"constant"`` adds ``value``; ``"reflect"`` mirrors the axis about its end, which is
            not repeated; ``"replicate"`` repeats the end; ``"circular"`` wraps round, once at most.
        value: A scalar, for the mode ``"constant"`` only.

    Example:
        >>> Tensor([1, 2, 3], "i").pad("i", 2, 0, mode="reflect").to_list()
        [3, 2, 1, 2, 3]
        >>> Tensor([[7]], ("y", "x")).pad(("y", "x"), 1, {"x": 1}).to_list()
        [[0, 0, 0], [0, 7, 0]]
    """
    require_choice("pad", "mode", mode, kernels.PAD_MODES)
    require_scalars("pad", value=value)
    axes = as_names("pad", axis)
    positions("pad", shape_of("pad", x), axes)
    befores = _per_axis_values("pad", "before", before, axes)
    afters = _per_axis_values("pad", "after", after, axes)
    for name, start, end in zip(axes, befores, afters, strict=True):
        x = _pad_one(
            x, name, as_int("pad", "before", start), as_int("pad", "after", end), mode, value
        )
    return x


def _per_axis_values(op: str, name: str, value: Any, axes: Names) -> list[Any]:
    """One value for all of ``axes``, a sequence, or a mapping in which 0 may be left out."""
    if isinstance(value, Mapping):
        if unknown := minus(as_names(op, value), axes):
            raise AxisError(
                f"{op} got {name} for {quoted(unknown)}, but acts on {quoted(axes)}."
                f"{did_you_mean(unknown, axes)}"
            )
        return [value.get(axis, 0) for axis in axes]
    if not isinstance(value, list | tuple):
        return [value] * len(axes)
    if len(value) != len(axes):
        raise AxisError(f"{op} needs one {name} for each of {quoted(axes)}, but got {len(value)}.")
    return list(value)


def _pad_one(
    x: Tensor, axis: str, before: int, after: int, mode: PadMode, value: Operand
) -> Tensor:
    extent = x.extent(axis)
    cropped = max(-before, 0) + max(-after, 0)
    if is_shorter(extent, cropped):
        raise AxisError(f"pad by ({before}, {after}) would crop more than {axis!r} of {x.shape}.")
    if mode == "constant":
        require_fits("pad", x, value, exactly=True)
        require_storable("pad", x.dtype, value)
        return along("pad", kernels.pad_constant, axis, x, value, before=before, after=after)
    if (known := readable(value)) is not None:
        message = f"pad takes a value only in the mode 'constant', not in {mode!r}."
        require_that(known == 0, lambda: ValueError(message))
    if mode == "circular" and cropped and cropped == extent and max(before, after) > 0:
        raise AxisError(
            f"pad by ({before}, {after}) leaves nothing of {axis!r} of {x.shape} to wrap."
        )
    most = _widest_padding(mode, extent)
    if most is not None and is_shorter(most, max(before, after)):
        raise AxisError(
            f"pad in the mode {mode!r} can add at most {most} to an end of {axis!r} of {x.shape}, "
            f"but got ({before}, {after})."
        )
    return along("pad", kernels.pad_from_inside, axis, x, mode=mode, before=before, after=after)


def _widest_padding(mode: PadMode, extent: int) -> int | None:
    """The most padding that the mode allows at one end of an axis. None is no limit."""
    if mode == "reflect":
        return extent - 1
    if mode == "circular":
        return extent
    return 0 if extent == 0 else None


@register()
def roll(
    x: Tensor, axis: Axes, shift: Operand | Sequence[Operand] | Mapping[str, Operand]
) -> Tensor:
    """Move each value ``shift`` positions up an axis, wrapping round.

    Args:
        axis: The name or names to move along.
        shift: An int of either sign, which may be traced; or one for each axis, as a sequence or
            by name.
    """
    axes = as_names("roll", axis)
    shape = shape_of("roll", x)
    positions("roll", shape, axes)
    for name, steps in zip(axes, _per_axis_values("roll", "shift", shift, axes), strict=True):
        require_scalars("roll", shift=steps)
        require_integers("roll", shift=steps)
        is_static = isinstance(steps, int | np.integer) and shape[name] != 0
        x = along("roll", kernels.roll, name, x, int(steps) % shape[name] if is_static else steps)
    return x


@register()
def flip(x: Tensor, axes: Axes = REQUIRED, *, axis: Axes | None = None) -> Tensor:
    """Reverse the positions along ``axes``.

    Args:
        axes: The name or names to reverse.
        axis: Another spelling of ``axes``.
    """
    axes = axes_or_axis("flip", axes, axis)
    return along("flip", kernels.flip, axes, x)


def aligned(
    op: str, values: Iterable[Tensor], *, apart_from: Names = ()
) -> tuple[list[Tensor], Shape, tuple[View, ...]]:
    """The Tensors, the first one's shape, and views that put them all in its order."""
    if isinstance(values, Tensor):
        raise TypeError(f"{op} needs a sequence of Tensors, but got one Tensor.")
    tensors = list(values)
    if not tensors:
        raise ValueError(f"{op} needs at least one Tensor, but got none.")
    first = shape_of(op, tensors[0])
    for shape in (shape_of(op, x) for x in tensors):
        positions(op, shape, apart_from)
        if set(shape) != set(first):
            raise AxisError(
                f"{op} cannot join {first} with {shape}: they need the same axes."
                f"{did_you_mean(minus(shape, first), minus(first, shape))} "
                "To add one, use expand()."
            )
        union(op, first, Shape({**shape, **first.pick(*apart_from)}))
    return tensors, first, tuple(view(x.names, first) for x in tensors)


def _batches(tensors: list[Tensor]) -> list[list[Tensor]]:
    """The Tensors in batches of ``_MAX_PIECES``, promoted to one dtype first to round once."""
    dtype = jnp.result_type(*(x._array for x in tensors))
    tensors = [x if x.dtype == dtype else x.astype(dtype) for x in tensors]
    return [tensors[i : i + _MAX_PIECES] for i in range(0, len(tensors), _MAX_PIECES)]


@register(method=False)
def stack(values: Iterable[Tensor], axis: str, position: int = 0) -> Tensor:
    """Join Tensors of one shape along a new axis.

    The other axes are stored as in the first Tensor.

    Args:
        values: One or more Tensors with the same axes and extents, stored in any order.
        axis: The name of the new axis.
        position: Where it is stored. -1 is last.
    """
    tensors, shape, views = aligned("stack", values)
    names = inserted("stack", shape, axis, position)
    if len(tensors) > _MAX_PIECES:
        return concat([stack(batch, axis, position) for batch in _batches(tensors)], axis)
    return apply(kernels.stack, names, *tensors, views=views, axis=names.index(axis))


@register(method=False)
def concat(values: Iterable[Tensor], axis: str) -> Tensor:
    """Join Tensors end to end along an axis that they all have, in the axis order of the first.

    Args:
        values: One or more Tensors with the same axes, stored in any order. Only their extents
            along ``axis`` may differ.
    """
    tensors, shape, views = aligned("concat", values, apart_from=(as_name("concat", axis),))
    if len(tensors) > _MAX_PIECES:
        return concat([concat(batch, axis) for batch in _batches(tensors)], axis)
    names = tuple(shape)
    return apply(kernels.concat, names, *tensors, views=views, axis=names.index(axis))


@register()
def unstack(x: Tensor, axis: str) -> tuple[Tensor, ...]:
    """One Tensor for each position along an axis: the reverse of ``stack``."""
    extent = extent_of("unstack", x, axis)
    position = x.names.index(axis)
    if extent <= _MAX_PIECES:
        return apply_many(jnp.unstack, [minus(x.names, (axis,))] * extent, x, axis=position)
    length = max(_MAX_PIECES, math.ceil(extent / _MAX_PIECES))
    cuts = tuple(range(length, extent, length))
    names = [x.names] * (len(cuts) + 1)
    parts = apply_many(jnp.split, names, x, indices_or_sections=cuts, axis=position)
    return tuple(row for part in parts for row in unstack(part, axis))


def _chunk_sizes(x: Tensor, axis: str, count_or_sizes: Any) -> list[int]:
    extent = extent_of("chunk", x, axis)
    if isinstance(count_or_sizes, Sequence) or getattr(count_or_sizes, "ndim", 0) > 0:
        sizes = [as_int("chunk", "a size", size, at_least=0) for size in count_or_sizes]
        if sum(sizes) != extent:
            raise AxisError(
                f"chunk needs sizes that add up to the extent of {axis!r} of {x.shape}, but got "
                f"{sizes}, which make {sum(sizes)}."
            )
        return sizes
    count = as_int("chunk", "count_or_sizes", count_or_sizes, at_least=1)
    if extent % count == 0:
        return [extent // count] * count
    if is_symbolic(extent):
        raise AxisError(f"chunk cannot cut {axis!r}, which is dynamic, into {count}. Pass sizes.")
    size = extent // count + 1
    return [min(size, extent - start) for start in range(0, extent, size)]


@register()
def chunk(x: Tensor, axis: str, count_or_sizes: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Cut an axis into consecutive pieces: the reverse of ``concat``.

    Args:
        count_or_sizes: The extent of each piece, or how many pieces. A count gives each the extent
            divided by it and rounded up, so the last may be shorter, and there may be fewer.

    Example:
        >>> [piece.to_list() for piece in na.arange("i", 5).chunk("i", 2)]
        [[0, 1, 2], [3, 4]]
        >>> [piece.to_list() for piece in na.arange("i", 5).chunk("i", [1, 4])]
        [[0], [1, 2, 3, 4]]
    """
    sizes = _chunk_sizes(x, axis, count_or_sizes)
    if len(sizes) > _MAX_PIECES:
        groups = [sizes[i : i + _MAX_PIECES] for i in range(0, len(sizes), _MAX_PIECES)]
        parts = zip(chunk(x, axis, [sum(group) for group in groups]), groups, strict=True)
        return tuple(piece for part, group in parts for piece in chunk(part, axis, group))
    if not sizes:
        return ()
    names = [x.names] * len(sizes)
    return apply_many(lax.split, names, x, sizes=tuple(sizes), axis=x.names.index(axis))
