"""Overwriting a run of positions, from a start that may be traced."""

from __future__ import annotations

import numpy as np

from named_axis.axes import is_symbolic, require_within, view
from named_axis.checks import (
    concrete,
    require_fits,
    require_integers,
    require_scalars,
    require_storable,
)
from named_axis.core import Operand, Tensor, apply, extent_of
from named_axis.kernels import slice_scatter as kernels
from named_axis.registry import register


@register()
def slice_scatter(x: Tensor, src: Tensor, axis: str, start: Operand = 0) -> Tensor:
    """Write ``src`` over the positions from ``start``: those that ``narrow`` would read.

    Args:
        x: Has ``axis``.
        src: Has ``axis``, at most as long as in ``x``, and any of the other axes of ``x``.
        axis: The axis to write along.
        start: An int, or an int scalar. A negative Python int counts from the end. A window that
            leaves the axis is an ``IndexError``, or writes nothing if ``start`` is traced.

    Returns:
        The axes and the dtype of ``x``.

    Example:
        >>> na.zeros({"time": 4}).slice_scatter(Tensor([7.0, 8.0], "time"), "time", 1).to_list()
        [0.0, 7.0, 8.0, 0.0]
    """
    op = "slice_scatter"
    extent = extent_of(op, x, axis)
    length = extent_of(op, src, axis)
    require_within(op, "a source", src.shape.without(axis), x.shape)
    require_fits(op, x, src, exactly=True)
    require_storable(op, x.dtype, src)
    require_scalars(op, start=start)
    require_integers(op, start=start)
    first = int(start) + extent if isinstance(start, int | np.integer) and start < 0 else start
    known = concrete(first)
    if not (is_symbolic(extent) or is_symbolic(length)):
        earliest = 0 if known is None else known
        if not 0 <= earliest <= extent - length:
            where = "" if known is None else f" from {concrete(start)}"
            raise IndexError(
                f"{op} cannot write {length} positions{where} along {axis!r} of {x.shape}: "
                "the window must lie within the axis."
            )
    views = None, view(src.names, x.names)
    position = x.names.index(axis)
    return apply(kernels.slice_scatter, x.names, x, src, first, views=views, axis=position)
