"""Finding, keeping and counting values. Where they decide an extent, ``jit`` needs ``size=``."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias, overload

import jax
import numpy as np

from named_axis.checks.arguments import (
    as_flag,
    as_int,
    as_mask,
    guarded,
    require_fits,
    require_given,
    require_ordered,
    require_real,
    require_scalars,
    require_storable,
)
from named_axis.checks.values import concrete, readable, require_finite, require_that
from named_axis.core.apply import along, apply, apply_many
from named_axis.core.axes import (
    Axes,
    Names,
    Shape,
    as_name,
    as_names,
    distinct,
    minus,
    positions,
    replaced,
    require_within,
    union,
    view,
)
from named_axis.core.base import Operand, Tensor, extent_of, operand_shape, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.indexing import searching as kernels
from named_axis.ops.indexing.sizes import along_axis, concrete_for_size, listed_along, require_size
from named_axis.ops.shape.structure import in_order

Values: TypeAlias = Tensor | Sequence[float] | np.ndarray[Any, Any] | jax.Array


def _searched(op: str, shape: Shape, axes: Axes | None) -> Names:
    """Some axes of ``shape``, in the order given. None is all of them."""
    names = tuple(shape) if axes is None else as_names(op, axes)
    positions(op, shape, names)
    return names


def _require_fill(op: str, x: Tensor, fill_value: Operand) -> None:
    require_given(op, fill_value=fill_value)
    require_scalars(op, fill_value=fill_value)
    require_fits(op, x, fill_value, exactly=True)
    require_storable(op, x.dtype, fill_value)


@register(differentiable=False)
def searchsorted(x: Tensor, values: Operand, axis: str, *, right: bool = False) -> Tensor:
    """Where each value would go in a sorted axis, to keep it in order.

    Args:
        x: ``axis``, ascending, and any others. Another order is an error, or under ``jit`` gives
            the lowest integer.
        values: A number, or a Tensor, of which the axes that ``x`` also keeps are batched. NaN
            counts as the largest.
        right: Whether a value goes after those that equal it, and not before.

    Returns:
        Integers from 0 to the extent of ``axis``, with the axes of ``values``, and then any others
        of ``x`` but ``axis``.

    Example:
        >>> Tensor([1, 3, 5], "edge").searchsorted(Tensor([3, 9], "i"), "edge").to_list()
        [1, 3]
    """
    op = "searchsorted"
    extent_of(op, x, axis)
    require_given(op, values=values)
    given = operand_shape(op, values)
    require_real(op, x)
    require_real(op, values)
    require_fits(op, x, values)
    if (known := readable(x)) is not None:
        message = f"{op} needs the values of {x.shape} to ascend along {axis!r}. Use sort()."
        ascends = kernels.ascends(known, x.names.index(axis), x.dtype)
        require_that(ascends, lambda: ValueError(message))
    names = tuple(union(op, given, x.shape.without(axis)))
    stored = ["sorted axis" if name == axis else name for name in x.names]
    views = view(stored, (*names, "sorted axis")), view(given, names)
    right = as_flag(op, "right", right)
    return apply(kernels.checked_searchsorted, names, x, values, views=views, right=right)


@register(differentiable=False)
def isin(x: Tensor, values: Values | float) -> Tensor:
    """Whether each element equals any of some values.

    Args:
        values: A number, a flat list, or a Tensor. All of it is one set, so its axes are not
            aligned with those of ``x``. NaN equals nothing.
    """
    op = "isin"
    names = tuple(shape_of(op, x))
    is_listed = isinstance(values, Sequence) or getattr(values, "ndim", 0) > 0
    members = listed_along(op, "values", values, x, "member") if is_listed else values
    require_given(op, values=members)
    operand_shape(op, members)
    require_fits(op, x, members)
    return apply(kernels.isin, names, x, members)


@register()
def compress(
    x: Tensor, axis: str, mask: Values, *, size: int | None = None, fill_value: Operand = 0
) -> Tensor:
    """Keep the positions of an axis where a mask is true, in their order.

    The extent of ``axis`` is ``size``, or the number of true entries.

    Args:
        axis: The axis to shorten.
        mask: Bools, or zeros and ones: a flat list, or a Tensor over ``axis`` and any other axes
            of ``x``.
        size: The extent of the result, which is filled up to it. It is needed if the mask is
            traced, or has other axes. One too small is an error, or under ``jit`` gives NaN.
        fill_value: A scalar, for the positions after the last that is kept.

    Example:
        >>> x = Tensor([3, -1, 4], "i")
        >>> x.compress("i", x > 0).to_list(), x.compress("i", x > 0, size=3).to_list()
        ([3, 4], [3, 4, 0])
    """
    op = "compress"
    axis = as_name(op, axis)
    mask = along_axis(op, "a mask", mask, x, axis)
    keep = as_mask(op, mask)
    _require_fill(op, x, fill_value)
    if size is None:
        size = int(np.count_nonzero(concrete_for_size(op, mask, minus(mask.names, (axis,)))))
    size = as_int(op, "size", size, at_least=0)
    if (known := readable(mask)) is not None:
        require_size(op, size, (known != 0).sum(mask.names.index(axis)))
    kept = along(op, kernels.compress, axis, guarded(x, mask), keep, fill_value, size=size)
    return guarded(kept, mask)


@register(differentiable=False)
def nonzero(
    x: Tensor, axis: str, *, size: int | None = None, over: Axes | None = None
) -> dict[str, Tensor]:
    """The positions of the elements that are not zero, as an index: ``x[x.nonzero("hit")]``.

    Args:
        x: NaN is not zero.
        axis: The name of the new axis, along which the positions are listed.
        size: Its extent, to which the list is filled up with -1. It is needed if ``x`` is traced,
            or has axes beyond ``over``. One too small is an error, or under ``jit`` gives the
            lowest integer.
        over: The axes to search, row-major in the order given. By default, all in stored order.

    Returns:
        For each name in ``over``, an int Tensor with the other axes of ``x``, and ``axis``.

    Example:
        >>> found = Tensor([[0, 7], [8, 0]], ("row", "col")).nonzero("hit")
        >>> found["row"].to_list(), found["col"].to_list()
        ([0, 1], [1, 0])
    """
    op = "nonzero"
    shape = shape_of(op, x)
    searched = _searched(op, shape, over)
    batch = minus(shape, searched)
    names = distinct(op, (*batch, as_name(op, axis)), shape)
    # Under an eager grad, floats are traced, but what is computed from them as bools is not.
    hits = x.astype(bool) if concrete(x) is None else x
    if size is None:
        size = int(np.count_nonzero(concrete_for_size(op, hits, batch)))
    size = as_int(op, "size", size, at_least=0)
    if (known := readable(hits)) is not None:
        require_size(op, size, (known != 0).sum(positions(op, shape, searched)))
    found = apply_many(
        kernels.nonzero,
        [names] * len(searched),
        x,
        views=(view(shape, (*batch, *searched)),),
        searched=len(searched),
        size=size,
    )
    return dict(zip(searched, found, strict=True))


@overload
def unique(
    x: Tensor,
    axis: Axes | None,
    output: str | None = None,
    *,
    within: Axes = (),
    size: int | None = None,
    fill_value: Operand = 0,
) -> Tensor: ...


@overload
def unique(
    x: Tensor,
    axis: Axes | None,
    output: str | None = None,
    *,
    within: Axes = (),
    size: int | None = None,
    fill_value: Operand = 0,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Any: ...


@register()
def unique(
    x: Tensor,
    axis: Axes | None,
    output: str | None = None,
    *,
    within: Axes = (),
    size: int | None = None,
    fill_value: Operand = 0,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """The distinct values along an axis, ascending. Each NaN is distinct, and they come last.

    Args:
        x: ``axis``, ``within``, and any others, which are batched.
        axis: The name or names to search, row-major in the order given. None is all but ``within``.
        output: The name of the axis of distinct values. If ``axis`` is one name, that by default.
        within: The axes within one value, such as a point's coordinates. Such values are compared
            whole, and sorted as words are.
        size: The extent of ``output``, to which the results are filled up. It is needed if
            ``x`` is traced, or has batched axes. One too small is an error, or under ``jit``
            gives NaN.
        fill_value: A scalar, to fill the values with. Positions are filled with -1, counts with 0.
        return_index: Whether to return the flat position at which each value first occurs.
        return_inverse: Whether to return, along ``axis``, where each of ``x`` is in the result.
        return_counts: Whether to return how often each value occurs.

    Returns:
        The axes of ``x``, with ``output`` in place of ``axis``. The gradient goes to each first
        occurrence. If more is asked for, a tuple in the order above, whose others lack ``within``.

    Example:
        >>> values, counts = Tensor([7, 2, 7], "i").unique("i", return_counts=True)
        >>> values.to_list(), counts.to_list()
        ([2, 7], [1, 2])
        >>> points = Tensor([[1, 5], [0, 9], [1, 5]], ("point", "xy"))
        >>> points.unique("point", within="xy").to_list()
        [[0, 9], [1, 5]]
    """
    op = "unique"
    shape = shape_of(op, x)
    inner = _searched(op, shape, as_names(op, within))
    searched = minus(shape, inner) if axis is None else _searched(op, shape, axis)
    batch = minus(shape, distinct(op, (*searched, *inner)))
    if output is None and len(searched) != 1:
        raise TypeError(f"{op} over {searched} needs output, a name for the axis of its result.")
    output = searched[0] if output is None else as_name(op, output)
    order = replaced(op, shape, searched, (output,))
    _require_fill(op, x, fill_value)
    wanted = [
        as_flag(op, "return_index", return_index),
        as_flag(op, "return_inverse", return_inverse),
        as_flag(op, "return_counts", return_counts),
    ]

    def search(size: int) -> tuple[Tensor, ...]:
        listed = (*batch, output)
        return apply_many(
            kernels.unique,
            [(*listed, *inner), listed, (*batch, *searched), listed],
            x,
            fill_value,
            views=(view(shape, (*batch, *searched, *inner)),),
            searched=len(searched),
            within=len(inner),
            size=size,
        )

    if size is None:
        values, first, inverse, counts = search(math.prod(shape[name] for name in searched))
        fix = " To compare whole slices, name those axes in within=."
        found = {output: slice(np.count_nonzero(concrete_for_size(op, counts, batch, fix)))}
        values, first, counts = values[found], first[found], counts[found]
    else:
        values, first, inverse, counts = search(as_int(op, "size", size, at_least=0))
        if (known := readable(inverse)) is not None:
            require_size(op, size, known + 1)
    values = in_order(op, values, order)
    extras = list(itertools.compress((first, inverse, counts), wanted))
    return (values, *extras) if extras else values


def _given_edges(op: str, x: Tensor, bins: Any, bucket: str, batch: Names) -> Tensor:
    """Ascending edges along ``bucket``, which may differ from one histogram to the next."""
    edges = listed_along(op, "bins", bins, x, bucket)
    require_real(op, edges)
    if extent_of(op, edges, bucket) < 2:
        raise AxisError(f"{op} needs at least two edges along {bucket!r}, but got {edges.shape}.")
    require_within(op, "edges", edges.shape.without(bucket), x.shape.pick(*batch))
    if (known := readable(edges)) is not None:
        before = (slice(None),) * edges.names.index(bucket)
        ascends = known[*before, :-1] <= known[*before, 1:]
        message = f"{op} needs the edges to ascend along {bucket!r}. Use sort()."
        require_that(ascends, lambda: ValueError(message))
    return edges


def _bounds(op: str, bounds: Any) -> tuple[Any, Any]:
    if bounds is None:
        return None, None
    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise TypeError(f"{op} needs range to be a pair (low, high), but got {bounds!r}.")
    low, high = bounds
    require_scalars(op, low=low, high=high)
    require_finite(op, low=low, high=high)
    require_ordered(op, low=low, high=high)
    return low, high


@register(constants=("x", "bins", "range"))
def histogram(
    x: Tensor,
    axis: Axes | None,
    bucket: str,
    bins: int | Values = 100,
    *,
    range: tuple[Operand, Operand] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, Tensor]:
    """Count the values in each of some bins. A bin holds its lower edge, and the last one both.

    Args:
        x: ``axis``, and any others, which are batched. A NaN makes its histogram NaN.
        axis: The name or names to count over. None is all.
        bucket: The name of the axis of bins.
        bins: How many equal bins, or their ascending edges: a flat list, or a Tensor over
            ``bucket`` and any batched axes. A value outside the edges is not counted.
        range: The outer edges of equal bins. By default, the extremes of each histogram's values.
        weight: What each value counts for, with any of the axes of ``x``. Only it gets a gradient.
        density: Whether to scale the result so that its integral is 1.

    Returns:
        The counts, as floats of at least 32 bits, with the batched axes and ``bucket``; and the
        edges, of which there is one more along ``bucket``.

    Example:
        >>> counts, edges = Tensor([0.0, 1.0, 4.0], "i").histogram("i", "bin", 2)
        >>> counts.to_list(), edges.to_list()
        ([2.0, 1.0], [0.0, 2.0, 4.0])
    """
    op = "histogram"
    shape = shape_of(op, x)
    searched = _searched(op, shape, axis)
    batch = minus(shape, searched)
    bucket = as_name(op, bucket)
    names = distinct(op, (*batch, bucket), shape)
    weighted = operand_shape(op, weight)
    require_within(op, "a weight", weighted, shape)
    require_real(op, x)
    order = (*batch, *searched)
    has_edges = isinstance(bins, Tensor | Sequence) or np.ndim(bins) > 0
    if has_edges:
        if range is not None:
            raise TypeError(f"{op} takes range only with a number of bins, not with their edges.")
        edges = _given_edges(op, x, bins, bucket, batch)
    else:
        edges = apply(
            kernels.even_edges,
            names if range is None else (bucket,),
            x,
            *_bounds(op, range),
            views=(view(shape, order),),
            searched=len(searched),
            bins=as_int(op, "bins", bins, at_least=1),
        )
    counts = apply(
        kernels.histogram,
        names,
        x,
        weight,
        edges,
        views=(view(shape, order), view(weighted, order), view(edges.names, names)),
        searched=len(searched),
        density=as_flag(op, "density", density),
        spans=range is None and not has_edges,
    )
    return counts, edges
