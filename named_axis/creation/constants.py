"""Making Tensors. Each function takes ``dtype=`` and ``device=``.

The result has the axes of ``shape`` or ``names``, in that order.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from named_axis.checks.arguments import (
    as_dtype,
    as_flag,
    as_int,
    as_mask,
    as_stored,
    guarded,
    require_given,
    require_holds,
    require_integers,
    require_scalars,
)
from named_axis.checks.conversion import Placement, as_array, as_placement, is_xarray, read_dlpack
from named_axis.checks.labels import map_aligned
from named_axis.core.apply import apply
from named_axis.core.axes import (
    Axes,
    Shape,
    ShapeLike,
    as_name,
    as_names,
    as_shape,
    require_within,
    view,
)
from named_axis.core.base import Operand, operand_shape, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.hints import with_hints
from named_axis.core.host import fits_on_host, snapshot
from named_axis.kernels.indexing import lookup
from named_axis.ops.indexing.kept import require_kept_in_range
from named_axis.ops.indexing.lookup import Positions, as_positions
from named_axis.ops.shape.matrices import as_row_and_col
from named_axis.tensor import Tensor

_MOST_ON_HOST = 2**14
"""NumPy fills an array of up to this size about as fast as a warm call of JAX."""


def from_slice(
    values: Any,
    shape: ShapeLike,
    *,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """Fill a shape, row-major, from a flat sequence.

    Args:
        values: A flat list or array, with one value for each element.
        shape: The names and extents: a mapping, or an iterable of ``Dim``.
        dtype: The type of the elements; by default, that of ``values``.
        device: A JAX device, a sharding, or a string such as ``"cpu"`` or ``"cuda:1"``.
    """
    shape = as_shape("from_slice", shape)
    array = as_array("from_slice", values, dtype, None)
    size = math.prod(shape.values())
    if array.shape != (size,):
        raise AxisError(
            f"from_slice needs a flat sequence of {size} values to fill {shape}, "
            f"but got the shape {array.shape}."
        )
    return Tensor(array.reshape(tuple(shape.values())), shape, device=device)


def from_list(
    nested: Any, names: Axes, *, dtype: DTypeLike | None = None, device: Placement | None = None
) -> Tensor:
    """A Tensor from nested lists, outermost name first: the reverse of ``to_list``.

    The lists have one length at each depth. The options are those of ``from_slice``.
    """
    order = as_names("from_list", names)
    array = as_array("from_list", nested, dtype, device, order)
    return Tensor(array, names if isinstance(names, Mapping) else order)


def from_strided(
    buffer: Any,
    shape: ShapeLike,
    strides: Sequence[int],
    offset: int = 0,
    *,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """Copy out of a flat buffer. Strides are in elements, and may be zero or negative.

    Args:
        buffer: A flat list or array.
        shape: The names and extents: a mapping, or an iterable of ``Dim``.
        strides: For each axis of ``shape``, how far apart two neighbours lie in the buffer.
        offset: Where the first element lies. Reading outside the buffer is an ``IndexError``.
        dtype: The type of the elements; by default, that of ``buffer``.
        device: A JAX device, a sharding, or a string such as ``"cpu"`` or ``"cuda:1"``.

    Example:
        >>> na.from_strided([1, 2, 3, 4, 5, 6], {"row": 2, "col": 3}, (1, 2)).to_list()
        [[1, 3, 5], [2, 4, 6]]
    """
    op = "from_strided"
    shape = as_shape(op, shape)
    array = as_array(op, buffer, dtype, None)
    if array.ndim != 1 or len(strides) != len(shape):
        raise AxisError(
            f"{op} needs a flat buffer and a stride for each axis of {shape}, but got a buffer of "
            f"shape {array.shape} and {len(strides)} strides."
        )
    steps = [as_int(op, "a stride", stride) for stride in strides]
    offset = as_int(op, "offset", offset)
    extents = tuple(shape.values())
    reaches = [step * (extent - 1) for step, extent in zip(steps, extents, strict=True)]
    first = offset + sum(min(reach, 0) for reach in reaches)
    last = offset + sum(max(reach, 0) for reach in reaches)
    if all(extents) and not 0 <= first <= last < array.size:
        raise IndexError(
            f"{op} would read positions {first} to {last} for {shape}, "
            f"but the buffer has {array.size} elements."
        )
    grids = np.indices(extents, sparse=True)
    where = offset + sum(step * grid for step, grid in zip(steps, grids, strict=True))
    return Tensor(array[where], shape, device=device)


def finalise(x: Tensor, shape: Shape, dtype: DTypeLike, device: Placement | None) -> Tensor:
    """``x`` in the requested axis order, dtype and placement. It keeps its gradient."""
    x = x.permute(tuple(shape))
    if x.dtype != dtype or jax.typeof(x._array).weak_type:
        x = x.astype(dtype)
    return x if device is None else x.to(device)


def _is_for_host(extents: Iterable[int], *arrays: Any) -> bool:
    return fits_on_host(*arrays) and math.prod(extents) <= _MOST_ON_HOST


def _filled(
    op: str, shape: Shape, value: Any, dtype: DTypeLike | None, device: Placement | None
) -> Tensor:
    require_scalars(op, value=value)
    if isinstance(value, Tensor):
        return finalise(value.expand(shape), shape, dtype or value.dtype, device)
    if isinstance(value, int | float) and device is None and _is_for_host(shape.values()):
        return Tensor(as_array(op, np.full(tuple(shape.values()), value), dtype, None), shape)
    fill = as_array(op, value, dtype, None)
    placement = None if device is None else as_placement(device)
    return Tensor(jnp.full(tuple(shape.values()), fill, device=placement), shape)


@with_hints
def full(
    shape: ShapeLike,
    value: Operand,
    *,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """One value everywhere.

    Args:
        shape: The names and extents: a mapping, or an iterable of ``Dim``.
        value: A number, or a Tensor without axes, which then gets a gradient.
        dtype: The type of the elements; by default, that of ``value``.
        device: A JAX device, a sharding, or a string such as ``"cpu"`` or ``"cuda:1"``.
    """
    return _filled("full", as_shape("full", shape), value, dtype, device)


@with_hints
def zeros(
    shape: ShapeLike, *, dtype: DTypeLike | None = None, device: Placement | None = None
) -> Tensor:
    """All zeros.

    Args:
        shape: The names and extents: a mapping, or an iterable of ``Dim``.
        dtype: The type of the elements; by default, JAX's float.
        device: A JAX device, a sharding, or a string such as ``"cpu"`` or ``"cuda:1"``.
    """
    return _filled("zeros", as_shape("zeros", shape), 0.0, dtype, device)


@with_hints
def ones(
    shape: ShapeLike, *, dtype: DTypeLike | None = None, device: Placement | None = None
) -> Tensor:
    """All ones.

    The arguments are those of ``zeros``.
    """
    return _filled("ones", as_shape("ones", shape), 1.0, dtype, device)


def _like(
    op: str, x: Tensor, value: ArrayLike, dtype: DTypeLike | None, device: Placement | None
) -> Tensor:
    shape = shape_of(op, x)
    is_plain = device is None and isinstance(value, int) and jnp.issubdtype(x.dtype, jnp.number)
    if is_plain and _is_for_host(shape.values(), x._array):
        return _filled(op, shape, value, dtype or x.dtype, None)
    placement = None if device is None else as_placement(device)
    return Tensor(jnp.full_like(x._array, value, dtype, device=placement), shape)


def zeros_like(
    x: Tensor, *, dtype: DTypeLike | None = None, device: Placement | None = None
) -> Tensor:
    """Zeros with the shape, dtype and placement of ``x``, which gets no gradient.

    Args:
        dtype: The type of the elements; by default, that of ``x``.
        device: A JAX device, a sharding, or a string such as ``"cpu"`` or ``"cuda:1"``.
    """
    return _like("zeros_like", x, 0, dtype, device)


def ones_like(
    x: Tensor, *, dtype: DTypeLike | None = None, device: Placement | None = None
) -> Tensor:
    """Ones with the shape, dtype and placement of ``x``, which gets no gradient.

    The arguments are those of ``zeros_like``.
    """
    return _like("ones_like", x, 1, dtype, device)


def full_like(
    x: Tensor, value: Operand, *, dtype: DTypeLike | None = None, device: Placement | None = None
) -> Tensor:
    """One value everywhere, with the shape, dtype and placement of ``x``, which gets no gradient.

    Other arguments are those of ``zeros_like``.

    Args:
        value: A number, or a Tensor without axes, which then gets a gradient.
    """
    op = "full_like"
    shape = shape_of(op, x)
    require_given(op, value=value)
    require_scalars(op, value=value)
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    stored = as_stored(op, dtype, value)
    if isinstance(stored, Tensor):
        return finalise(stored.broadcast_like(x), shape, dtype, device)
    return _like(op, x, as_array(op, stored, dtype, None), dtype, device)


@lru_cache(64)
def _positions(n: int, dtype: np.dtype[Any], device: Any) -> jax.Array:
    """Copying these is twice as fast as a new transfer. ``device`` is only part of the key."""
    positions: jax.Array = jax.device_put(np.arange(n, dtype=dtype))
    return positions


def arange(
    axis: str, n: int, *, dtype: DTypeLike | None = None, device: Placement | None = None
) -> Tensor:
    """``0, 1, ..., n - 1`` along an axis.

    ``n`` is a static int, 0 or more. The default dtype is JAX's int. The options are those of
    ``zeros``.
    """
    n = as_int("arange", "n", n, at_least=0)
    if dtype is not None:
        require_holds("arange", dtype, n - 1 if n != 0 else 0)
    if dtype is None and _is_for_host([n]):
        kept = _positions(n, jax.dtypes.canonicalize_dtype(int), jax.default_device.value)
        array = jax.device_put(kept, may_alias=False)
    else:
        array = jnp.arange(n, dtype=dtype)
    return Tensor(array, as_name("arange", axis), device=device)


def linspace(
    axis: str,
    start: ArrayLike,
    stop: ArrayLike,
    n: int,
    *,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """``n`` evenly spaced values along a new axis, from ``start`` to ``stop``, both included.

    The ends are scalars, and ``n`` is a static int, 0 or more. The options are those of
    ``zeros``.
    """
    require_scalars("linspace", start=start, stop=stop)
    ends = [snapshot(end) if isinstance(end, np.ndarray) else end for end in (start, stop)]
    array: jax.Array = jnp.linspace(ends[0], ends[1], as_int("linspace", "n", n, at_least=0))
    return Tensor(array, as_name("linspace", axis), dtype, device=device)


def eye(
    shape: ShapeLike,
    *,
    offset: int = 0,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """The identity matrix: 1 where ``col - row == offset``, and 0 elsewhere.

    Other options are those of ``zeros``.

    Args:
        shape: Two axes, the rows and then the columns. Their extents may differ.
        offset: A static int: 0 is the main diagonal, and 1 the next above it.
    """
    shape = as_shape("eye", shape)
    row, col = as_row_and_col("eye", shape)
    offset = as_int("eye", "offset", offset)
    if _is_for_host(shape.values()):
        return Tensor(np.eye(shape[row], shape[col], offset), shape, dtype, device=device)
    return Tensor(jnp.eye(shape[row], shape[col], offset, dtype), shape, device=device)


def bincount(
    index: Positions, bucket: str, bucket_count: int, *, mask: Operand | None = None
) -> Tensor:
    """How often each bucket appears in a list, or anywhere in an int Tensor.

    Args:
        index: A list of ints, or an int Tensor with any axes. Each is at least 0 and below
            ``bucket_count``. Any other is an error, or under ``jit`` makes every count the lowest
            integer.
        bucket: The name of the new axis.
        bucket_count: Its extent, a static int.
        mask: True for the entries to count, with any of the axes of ``index``. The others may be
            out of range.

    Example:
        >>> na.bincount([2, 0, 2], "bin", 4).to_list()
        [1, 0, 2, 0]
    """
    op = "bincount"
    bucket = as_name(op, bucket)
    count = as_int(op, "bucket_count", bucket_count, at_least=0)
    if isinstance(index, Tensor):
        labels = index
    else:
        labels = Tensor._wrap(as_positions(op, index, count, mask), (as_name(op, bucket),))
    require_integers(op, index=labels)
    masked = operand_shape(op, mask)
    require_within(op, "a mask", masked, labels.shape)
    keep = True if mask is None else as_mask(op, mask)
    require_kept_in_range(op, labels, mask, count, repr(bucket))
    views = None, view(masked, labels.names)
    counts = apply(lookup.bincount, (bucket,), labels, keep, views=views, buckets=count)
    return guarded(counts, mask)


def from_dlpack(
    data: Any,
    names: Axes = (),
    *,
    copy: bool = True,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """Name the axes of another library's array, such as PyTorch's, on any device.

    The other way is that library's own function, as in ``torch.from_dlpack(x)``. An array on an
    accelerator stays there, unless it has 64 bits and JAX does not: that goes through the host.

    Args:
        data: Anything with a ``__dlpack__`` method. Detach a PyTorch tensor that has a gradient.
        names: A name for each axis, outermost first.
        copy: False shares the memory where JAX can. Nothing may write to it afterwards.
        dtype: The type of the elements; by default, that of ``data``.
        device: A JAX device, a sharding, or a string such as ``"cpu"`` or ``"cuda:1"``.
    """
    array = read_dlpack("from_dlpack", data, as_flag("from_dlpack", "copy", copy))
    return Tensor(array, names, dtype, device=device)


def from_xarray(
    data: Any, *, dtype: DTypeLike | None = None, device: Placement | None = None
) -> Any:
    """The values of an ``xarray.DataArray`` as a Tensor, named by its dimensions.

    Coordinates are not kept, so convert in one call all that will be combined. Each dimension is
    then put in the order of the first labels that it has, and different labels are an error. One
    without labels goes by position. The options are those of ``from_slice``.

    Args:
        data: A DataArray, a ``Dataset``, which gives a dict of its data variables, or any pytree of
            either. In a dict, the first is the one that was inserted first.

    Example:
        >>> import xarray
        >>> field = xarray.DataArray([1.0, 2.0], {"lat": [30, 60]})
        >>> a, b = na.from_xarray((field, field.sortby("lat", ascending=False)))
        >>> (a - b).to_list()
        [0.0, 0.0]
    """

    def convert(each: Any) -> Any:
        if is_xarray(each, "Dataset"):
            return {name: convert(variable) for name, variable in each.data_vars.items()}
        if each.dtype.kind in "OSTUMm":
            which = "a DataArray" if each.name is None else repr(each.name)
            raise TypeError(
                f"from_xarray needs numbers, but {which} has the dtype {each.dtype}. Convert it, "
                "or leave it out of a Dataset with drop_vars() or set_coords()."
            )
        return Tensor(each.values, each.dims, dtype, device=device)

    return map_aligned("from_xarray", convert, data)
