"""Reading and writing by index: ``x[...]``, ``x.at[...]``, and the gathers and scatters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from named_axis.checks.arguments import (
    as_int,
    as_mask,
    from_the_end,
    guarded,
    require_fits,
    require_in_range,
    require_integers,
    require_real,
    require_storable,
)
from named_axis.checks.conversion import named_index
from named_axis.checks.values import concrete
from named_axis.core.apply import Kernel, apply
from named_axis.core.axes import (
    Names,
    Shape,
    View,
    as_name,
    as_names,
    is_symbolic,
    minus,
    positions,
    replaced,
    require_within,
    union,
    view,
)
from named_axis.core.base import Operand, Tensor, extent_of, operand_shape, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.host import require_unmasked, snapshot
from named_axis.core.registry import register
from named_axis.kernels.indexing import lookup as kernels
from named_axis.kernels.indexing.lookup import Lookup, Window
from named_axis.ops.indexing.kept import require_kept_in_range

Positions: TypeAlias = Tensor | Sequence[int] | np.ndarray[Any, Any] | jax.Array
Index: TypeAlias = Mapping[str, int | slice | Positions] | EllipsisType


class _Selection(NamedTuple):
    """An index resolved against a shape."""

    shape: Shape
    operands: tuple[Any, ...]
    views: tuple[View, ...]
    window: Window
    lookup: Lookup | None
    mask_view: View


def _is_listed(index: object) -> bool:
    if isinstance(index, np.ndarray | jax.Array):
        return index.ndim > 0
    return isinstance(index, list | tuple | range)


def _is_mask(index: Any) -> bool:
    if isinstance(index, list | tuple):
        return bool(index) and all(isinstance(each, bool) or _is_mask(each) for each in index)
    return bool(getattr(index, "dtype", None) == np.bool_)


def _true_positions(op: str, mask: Any, shape: Shape, axis: str) -> np.ndarray[Any, Any]:
    """Where a mask along one axis is true."""
    if isinstance(mask, Tensor) and mask.names != (axis,):
        raise TypeError(
            f"{op} of {shape} needs integers for {axis!r}, or bools with that axis alone, but got "
            f"bools of {mask.shape}. To replace values under any mask, use masked_fill()."
        )
    if isinstance(mask, list | tuple):
        traced = any(isinstance(each, jax.core.Tracer) for each in mask)
        values = None if traced else np.asarray(mask)
    else:
        values = concrete(mask)
    if values is None:
        raise TypeError(
            f"{op} got a traced mask for {axis!r}, but the number of true entries decides a shape. "
            "Under jit, use compress() with size=, or keep the shape with masked_fill()."
        )
    if values.shape != (shape[axis],):
        raise AxisError(
            f"{op} needs a mask with an entry for each position along {axis!r} of {shape}, but got "
            f"one of shape {values.shape}."
        )
    return np.flatnonzero(values)


def _refuse_mask(op: str, index: object, axis: str) -> None:
    if _is_mask(index):
        raise TypeError(
            f"{op} needs index to hold integers, but got bools. To keep the true entries, write "
            f"x[{{{axis!r}: mask}}]."
        )


def as_positions(op: str, index: Any, extent: int, mask: Operand | None = None) -> Any:
    """A flat list of positions as an array. Without a mask, they must be in ``range(extent)``."""
    for part in index if isinstance(index, list | tuple) else [index]:
        require_unmasked(op, part)
    array = index if isinstance(index, jax.Array) else snapshot(np.asarray(index))
    if array.ndim != 1:
        raise AxisError(
            f"{op} got an index of shape {array.shape} with no names. Only a flat list can do "
            "without: name its axes with Tensor(index, names)."
        )
    if array.size == 0:
        return array.astype(int)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(
            f"{op} needs index to hold integers, but got {array.dtype}. "
            "Convert it with astype(int)."
        )
    if mask is None:
        require_in_range(op, "index", array, extent, f"an axis of extent {extent}")
    return array


class _Bounds(NamedTuple):
    """The box around an int or a slice, along one axis."""

    start: int
    span: int
    step: int | None
    """None for an int, which drops the axis."""


def _bounds(op: str, shape: Shape, name: str, entry: Any) -> _Bounds:
    extent = shape[name]
    if not isinstance(entry, slice):
        position = as_int(op, f"the index of {name!r}", entry)
        if not -extent <= position < extent:
            raise IndexError(f"{op} got the index {position}, which is beyond {name!r} of {shape}.")
        return _Bounds(position + extent if position < 0 else position, span=1, step=None)
    if any(isinstance(end, jax.core.Tracer) for end in (entry.start, entry.stop, entry.step)):
        raise TypeError(f"{op} got a traced slice of {name!r}. Use narrow(): its start may be.")
    if is_symbolic(extent):
        return _symbolic_bounds(op, name, extent, entry)
    chosen = range(*entry.indices(extent))
    if not chosen:
        return _Bounds(start=0, span=0, step=1)
    low, high = sorted((chosen[0], chosen[-1]))
    return _Bounds(low, span=high - low + 1, step=chosen.step)


def _symbolic_bounds(op: str, name: str, extent: Any, entry: slice) -> _Bounds:
    """The bounds of a slice of an axis whose size is symbolic."""
    if entry.step not in (None, 1):
        raise AxisError(f"{op} cannot step through {name!r}, which is dynamic. Use a step of 1.")

    def clipped(end: Any, default: Any) -> Any:
        if end is None:
            return default
        return jax.core.max_dim(extent + end, 0) if end < 0 else jax.core.min_dim(end, extent)

    start = clipped(entry.start, 0)
    stop = clipped(entry.stop, extent)
    return _Bounds(start, span=jax.core.max_dim(stop - start, 0), step=1)


def _lookup(op: str, region: Shape, indexed: Names, index: Shape) -> tuple[Shape, Names, Lookup]:
    """The selection's shape, the order to put index arrays in, and how they address ``region``."""
    rest = region.without(*indexed)
    extents = union(op, rest, index)
    names = replaced(op, region, indexed, minus(index, rest))
    order = tuple(name for name in names if name in index)
    shared = tuple(name for name in rest if name in index)
    lookup = Lookup(
        indexed=positions(op, region, indexed),
        batched=positions(op, region, shared),
        index_batched=tuple(map(order.index, shared)),
        passed=tuple(map(names.index, minus(rest, index))),
    )
    return extents.pick(*names), order, lookup


def _entries(op: str, shape: Shape, index: Any) -> dict[str, Any]:
    """The index's entry for each axis that it names."""
    if index is not ... and not isinstance(index, Mapping):
        is_mask = getattr(index, "dtype", None) == jnp.dtype(bool)
        hint = (
            " With a mask, `x.compress(axis, keep)` selects along an axis, and"
            " `na.where(mask, x, other)` keeps the shape."
        )
        raise TypeError(
            f"{op} of {shape} needs a mapping from names to indices, such as "
            f"{{{next(iter(shape), 'batch')!r}: 0}}, but got {type(index).__name__}."
            f"{hint if is_mask else ''}"
        )
    entries = {} if index is ... else dict(zip(as_names(op, index), index.values(), strict=True))
    positions(op, shape, tuple(entries))
    for entry in entries.values():
        require_unmasked(op, entry)
    return entries


def _resolve(op: str, x: Tensor, index: Any, mask: Operand | None = None) -> _Selection:
    shape = shape_of(op, x)
    entries = _entries(op, shape, index)
    extents = dict(shape)
    boxes = {}
    lookups = {}
    for name in (name for name in shape if name in entries):
        entry = named_index(op, entries[name], x)
        if _is_mask(entry):
            entry = _true_positions(op, entry, shape, name)
        if _is_listed(entry):
            entry = x._wrap(as_positions(op, entry, shape[name], mask), (name,))
        elif isinstance(entry, jax.Array):
            require_integers(op, index=entry)
            if (known := concrete(entry)) is None:
                entry = from_the_end(entry, shape[name])
            elif known < 0:
                entry = int(known)
        if is_symbolic(shape[name]) and not isinstance(entry, Tensor | jax.Array | slice):
            # Its range is unknown, so it is treated as a traced index, which is never clamped.
            position = as_int(op, f"the index of {name!r}", entry)
            entry = jnp.asarray(position + shape[name] if position < 0 else position)
        if isinstance(entry, Tensor | jax.Array):
            require_integers(op, index=entry)
            lookups[name] = entry
        elif entry != slice(None):
            box = boxes[name] = _bounds(op, shape, name, entry)
            if box.step is None:
                del extents[name]
            else:
                extents[name] = -(-box.span // abs(box.step))
    starts, spans, steps = zip(*boxes.values(), strict=True) if boxes else ((), (), ())
    window = Window(positions(op, shape, tuple(boxes)), spans, steps)
    region = Shape(extents)
    masked = operand_shape(op, mask)
    if not lookups:
        require_within(op, "a mask", masked, region)
        return _Selection(region, starts, (), window, None, view(masked, region))
    shapes = [operand_shape(op, each) for each in lookups.values()]
    selected, order, lookup = _lookup(op, region, tuple(lookups), union(op, *shapes))
    if masked:  # The index arrays are broadcast against the mask.
        require_within(op, "a mask", masked, selected)
        _, order, lookup = _lookup(op, region, tuple(lookups), union(op, *shapes, masked))
    for name, entry in lookups.items():
        require_kept_in_range(op, entry, mask, shape[name], f"{name!r} of {shape}")
    views = (*[None] * len(starts), *(view(each, order) for each in shapes))
    operands = (*starts, *lookups.values())
    return _Selection(selected, operands, views, window, lookup, view(masked, order))


def read(op: str, x: Tensor, index: Index) -> Tensor:
    """``x[index]``."""
    shape, operands, views, window, lookup, _ = _resolve(op, x, index)
    return apply(
        kernels.read, tuple(shape), x, *operands, views=(None, *views), window=window, lookup=lookup
    )


def write(
    op: str, x: Tensor, index: Index, how: str, value: Operand, mask: Operand | None
) -> Tensor:
    """``x.at[index].set(value, mask=mask)``, or the method that ``how`` names."""
    keep = as_mask(op, mask)
    shape, operands, views, window, lookup, mask_view = _resolve(op, x, index, mask)
    given = operand_shape(op, value)
    require_within(op, "a value", given, shape)
    require_fits(op, x, value, exactly=True)
    if how not in ("add", "multiply"):  # Adding -1 to a uint8 is right.
        require_storable(op, x.dtype, value)
    if how in ("min", "max"):
        require_real(op, x, value)
    result = apply(
        kernels.write,
        x.names,
        x,
        guarded(value, mask),
        keep,
        *operands,
        views=(None, view(given, shape), mask_view, *views),
        window=window,
        lookup=lookup,
        how=how,
        selection=tuple(shape.values()),
    )
    return guarded(result, mask)


class Update:
    """``x.at[index]``. Each method returns a new Tensor with the names, order and dtype of ``x``.

    A value may have any of the axes of ``x[index]``. So may ``mask=``, which is true for the
    entries to write: the index of any other may be out of range. Under ``jit``, a bad index that is
    kept makes the last position of the indexed axes NaN (for integers, the lowest).
    """

    __slots__ = ("_index", "_x")

    def __init__(self, x: Tensor, index: Index) -> None:
        self._x = x
        self._index = index

    def _write(self, how: str, value: Operand, mask: Operand | None) -> Tensor:
        return write(f"at[].{how}", self._x, self._index, how, value, mask)

    def set(self, value: Operand, *, mask: Operand | None = None) -> Tensor:
        """Replace what is selected and ``mask`` keeps. At a repeated index, any write may win."""
        return self._write("set", value, mask)

    def add(self, value: Operand, *, mask: Operand | None = None) -> Tensor:
        """Add to what is selected and ``mask`` keeps, once for each time that an index appears.

        Example:
            >>> Tensor([1, 2, 3], "i").at[{"i": [0, 0, 2]}].add(10).to_list()
            [21, 2, 13]
        """
        return self._write("add", value, mask)

    def multiply(self, value: Operand, *, mask: Operand | None = None) -> Tensor:
        """Multiply what is selected and ``mask`` keeps, once for each time an index appears."""
        return self._write("multiply", value, mask)

    def min(self, value: Operand, *, mask: Operand | None = None) -> Tensor:
        """Lower to ``value`` what is above it, of what is selected and ``mask`` keeps."""
        return self._write("min", value, mask)

    def max(self, value: Operand, *, mask: Operand | None = None) -> Tensor:
        """Raise to ``value`` what is below it, of what is selected and ``mask`` keeps."""
        return self._write("max", value, mask)


class At:
    """``x.at``."""

    __slots__ = ("_x",)

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __getitem__(self, index: Index) -> Update:
        return Update(self._x, index)


@register()
def select(x: Tensor, axis: str, i: Operand) -> Tensor:
    """Keep one position of an axis, and remove the axis.

    Args:
        i: The position, which may be traced. A negative int counts from the end.
    """
    operand_shape("select", i)
    _refuse_mask("select", i, axis)
    return read("select", x, {as_name("select", axis): i})  # type: ignore[dict-item]


@register()
def isel(x: Tensor, /, **index: int | slice | Positions) -> Tensor:
    """Index with keywords, as xarray does: ``x.isel(time=0)`` is ``x[{"time": 0}]``.

    Example:
        >>> Tensor([[1, 2, 3], [4, 5, 6]], ("y", "x")).isel(y=-1, x=slice(2)).to_list()
        [4, 5]
    """
    return read("isel", x, index)


@register()
def gather(x: Tensor, axis: str, index: Positions, output: str | None = None) -> Tensor:
    """Look up a list or a Tensor of positions along an axis.

    Args:
        index: A flat list of ints, or an int Tensor, of which the axes that ``x`` also keeps are
            batched. A position out of range is an error, or under ``jit`` gives NaN (for integers,
            the lowest).
        output: The name of the axis along which a list is laid, by default ``axis`` again.

    Returns:
        The axes of ``x``, with ``axis`` replaced by ``output``, or by the axes of an index Tensor
        that are not batched.

    Example:
        >>> x = Tensor([[1, 2, 3], [4, 5, 6]], ("batch", "vocab"))
        >>> x.gather("vocab", Tensor([2, 0], "batch")).to_list()
        [3, 4]
        >>> x.gather("vocab", [2, 2, 0], "pick").to_list()
        [[3, 3, 1], [6, 6, 4]]
    """
    extent = extent_of("gather", x, axis)
    index = named_index("gather", index, x)
    _refuse_mask("gather", index, axis)
    if _is_listed(index):
        output = axis if output is None else as_name("gather", output)
        replaced("gather", x.shape, (axis,), (output,))
        index = x._wrap(as_positions("gather", index, extent), (as_name("gather", output),))
    elif output is not None:
        raise TypeError("gather takes output only with a list. An index Tensor has its own names.")
    return read("gather", x, {axis: index})


def _bucket_shape(op: str, index: object, shape: Shape, axis: str) -> Shape:
    """The shape of an index, which has to hold ints over ``axis`` and other axes of ``shape``."""
    given = shape_of(op, index)
    positions(op, given, (axis,), shape)
    require_within(op, "an index", given, shape)
    require_integers(op, index=index)
    return given


def over_buckets(
    op: str,
    kernel: Kernel,
    x: Tensor,
    axis: str,
    index: Positions,
    bucket: str,
    count: int,
    mask: Operand | None,
    **static: Any,
) -> Tensor:
    """Apply a kernel that sends each kept position of ``axis`` to one of ``count`` buckets."""
    extent_of(op, x, axis)
    bucket = as_name(op, bucket)
    index = named_index(op, index, x)
    if _is_listed(index):
        index = x._wrap(as_positions(op, index, count, mask), (as_name(op, axis),))
    given = _bucket_shape(op, index, x.shape, axis)
    masked = operand_shape(op, mask)
    require_within(op, "a mask", masked, x.shape)
    keep = as_mask(op, mask)
    require_kept_in_range(op, index, mask, count, repr(bucket))
    names = replaced(op, x.shape, (axis,), (bucket,))
    buckets = Shape({name: count if name == bucket else x.shape[name] for name in names})
    _, order, lookup = _lookup(op, buckets, (bucket,), union(op, given, masked))
    views = (None, view(given, order), view(masked, order))
    shape = tuple(buckets.values())
    operands = guarded(x, mask), index, keep
    result = apply(kernel, names, *operands, views=views, lookup=lookup, shape=shape, **static)
    return guarded(result, mask)


@register()
def scatter_add(
    x: Tensor,
    axis: str,
    index: Positions,
    bucket: str,
    bucket_count: int,
    *,
    mask: Operand | None = None,
) -> Tensor:
    """Sum the positions of an axis into buckets, which is the transpose of ``gather``.

    The formula is ``y[b] = sum(x[i] for i if index[i] == b)``.

    Args:
        axis: The axis whose positions are summed.
        index: The bucket of each position: a flat list, or an int Tensor over ``axis`` and any
            other axes of ``x``. One out of range is an error, or under ``jit`` makes every bucket
            NaN (for integers, the lowest).
        bucket: The name of the axis of buckets, which takes the place of ``axis``. An empty one is
            0.
        bucket_count: Its extent.
        mask: True for the positions to keep, with any of the axes of ``x``. The others count for
            nothing, whatever their index and value.

    Example:
        >>> Tensor([1, 2, 4], "i").scatter_add("i", [2, 0, 2], "bin", 3).to_list()
        [2, 0, 5]
    """
    count = as_int("scatter_add", "bucket_count", bucket_count, at_least=0)
    return over_buckets(
        "scatter_add",
        kernels.into_buckets,
        x,
        axis,
        index,
        bucket,
        count,
        mask,
        reduction=kernels.scatter_add,
    )
