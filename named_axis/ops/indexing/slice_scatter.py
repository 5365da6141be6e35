"""Overwriting a run of positions, from a start that may be traced."""

from __future__ import annotations

from named_axis.checks.arguments import require_fits, require_storable, window_start
from named_axis.core.apply import apply
from named_axis.core.axes import require_within, view
from named_axis.core.base import Operand, Tensor, extent_of
from named_axis.core.registry import register
from named_axis.kernels.indexing import slice_scatter as kernels


@register()
def slice_scatter(x: Tensor, src: Tensor, axis: str, start: Operand = 0) -> Tensor:
    """Write ``src`` over the positions from ``start``: those that ``narrow`` would read.

    Args:
        src: Has ``axis``, at most as long as in ``x``, and any of the other axes of ``x``.
        start: An int, or an int scalar. A negative Python int counts from the end. A window that
            leaves the axis is an ``IndexError``, or writes nothing if ``start`` is traced.

    Returns:
        The axes and the dtype of ``x``.

    Example:
        >>> na.zeros({"time": 4}).slice_scatter(Tensor([7.0, 8.0], "time"), "time", 1).to_list()
        [0.0, 7.0, 8.0, 0.0]
    """
    op = "slice_scatter"
    extent_of(op, x, axis)
    length = extent_of(op, src, axis)
    require_within(op, "a source", src.shape.without(axis), x.shape)
    require_fits(op, x, src, exactly=True)
    require_storable(op, x.dtype, src)
    first = window_start(op, "write", x, axis, start, length)
    views = None, view(src.names, x.names)
    position = x.names.index(axis)
    return apply(kernels.slice_scatter, x.names, x, src, first, views=views, axis=position)
