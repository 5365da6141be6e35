"""Repeating the positions of an axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from named_axis.checks.arguments import as_int, require_integers
from named_axis.checks.values import readable, require_not_below_zero
from named_axis.core.apply import along
from named_axis.core.axes import Axes, as_name, as_names, minus
from named_axis.core.base import Tensor
from named_axis.core.registry import register
from named_axis.kernels.indexing import searching
from named_axis.kernels.shape import structure as kernels
from named_axis.ops.indexing.lookup import Positions
from named_axis.ops.indexing.sizes import along_axis, concrete_for_size, require_size
from named_axis.ops.windows.geometry import PerAxis, per_axis


@register()
def tile(x: Tensor, axis: Axes, n: PerAxis) -> Tensor:
    """Lay copies of a whole axis end to end.

    Args:
        axis: The name or names to lengthen.
        n: How many copies: an int, or one for each axis, as a sequence or by name.

    Example:
        >>> Tensor([1, 2], "i").tile("i", 2).to_list()
        [1, 2, 1, 2]
    """
    axes = as_names("tile", axis)
    copies = per_axis("tile", "n", n, axes, at_least=0, default=1)
    return along("tile", kernels.repeat, axes, x, copies=copies, interleave=False)


@register()
def repeat_interleave(
    x: Tensor, axis: str, n: int | Positions, *, size: int | None = None
) -> Tensor:
    """Repeat each position of an axis, with its copies side by side.

    The extent of ``axis`` is ``size``, or the number of all the copies.

    Args:
        axis: The axis to lengthen.
        n: How many copies: an int, or a count for each position, as a flat list or an int Tensor
            over ``axis`` and any other axes of ``x``. A negative count is an error, or under
            ``jit`` makes the result NaN (for integers, the lowest).
        size: With counts, the extent of the result, which is filled up with zeros. It is needed if
            they are traced, or have other axes. Too small a size is treated as a negative count is.

    Example:
        >>> x = Tensor([1, 2], "i")
        >>> x.repeat_interleave("i", 2).to_list(), x.repeat_interleave("i", [3, 1]).to_list()
        ([1, 1, 2, 2], [1, 1, 1, 2])
    """
    op = "repeat_interleave"
    axis = as_name(op, axis)
    if not isinstance(n, Tensor | Sequence) and np.ndim(n) == 0:
        if size is not None:
            raise TypeError(f"{op} takes size only with a count for each position, not one int.")
        copies = (as_int(op, "n", n, at_least=0),)
        return along(op, kernels.repeat, axis, x, copies=copies, interleave=True)
    counts = along_axis(op, "counts", n, x, axis)
    if counts.size != 0:  # An empty list has no dtype of its own.
        require_integers(op, n=counts)
    require_not_below_zero(op, n=counts)
    if size is None:
        size = int(concrete_for_size(op, counts, minus(counts.names, (axis,))).sum())
    size = as_int(op, "size", size, at_least=0)
    if (known := readable(counts)) is not None:
        require_size(op, size, known.sum(counts.names.index(axis)))
    return along(op, searching.repeat, axis, x, counts, size=size)
