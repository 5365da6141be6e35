"""Reducing and normalising within groups that an index gives, as over the edges of a graph."""

from __future__ import annotations

from typing import Any, Literal

from named_axis.checks.arguments import as_int, require_choice, require_real
from named_axis.core.base import Operand, Tensor
from named_axis.core.registry import register
from named_axis.kernels.indexing import lookup
from named_axis.kernels.indexing import segments as kernels
from named_axis.ops.indexing.lookup import Positions, over_buckets

Reduce = Literal["sum", "mean", "prod", "amax", "amin"]

_KERNELS = {"sum": lookup.scatter_add, "mean": kernels.mean, "prod": kernels.product}
_EXTREMES = {"amax": "max", "amin": "min"}


@register()
def scatter_reduce(
    x: Tensor,
    axis: str,
    index: Positions,
    bucket: str,
    bucket_count: int,
    reduce: Reduce,
    *,
    mask: Operand | None = None,
) -> Tensor:
    """Reduce the positions of an axis into buckets.

    The formula is ``y[b] = reduce(x[i] for i if index[i] == b)``. To reduce into values that are
    there already, use ``x.at[...]``. An empty bucket is 0. Other arguments are those of
    ``scatter_add``.

    Args:
        reduce: ``"sum"``, ``"mean"``, ``"prod"``, ``"amax"`` or ``"amin"``. The mean of integers is
            a float. Ties for an extreme share its gradient.
    """
    op = "scatter_reduce"
    require_choice(op, "reduce", reduce, (*_KERNELS, *_EXTREMES))
    count = as_int(op, "bucket_count", bucket_count, at_least=0)
    static: dict[str, Any]
    if reduce in _KERNELS:
        static = dict(reduction=_KERNELS[reduce])
    else:
        require_real(op, x)
        static = dict(reduction=kernels.extreme, how=_EXTREMES[reduce])
    return over_buckets(op, lookup.into_buckets, x, axis, index, bucket, count, mask, **static)


@register()
def segment_softmax(
    x: Tensor, axis: str, index: Positions, count: int, *, mask: Operand | None = None
) -> Tensor:
    """The softmax among the positions of an axis that have the same index.

    The formula is ``y[i] = exp(x[i]) / sum(exp(x[j]) for j if index[j] == index[i])``.

    Each segment sums to 1.

    Args:
        axis: The axis whose positions are grouped.
        index: The segment of each position, in any order: a flat list, or an int Tensor over
            ``axis`` and any other axes of ``x``. One out of range is an error, or under ``jit``
            gives NaN at that position alone.
        count: How many segments there are. Some may be empty.
        mask: True for the positions to keep, with any of the axes of ``x``. The others count for
            nothing, whatever their index and value, and give 0.

    Example:
        >>> Tensor([3.0, 7.0, 3.0], "edge").segment_softmax("edge", [0, 1, 0], 2).to_list()
        [0.5, 1.0, 0.5]
    """
    op = "segment_softmax"
    require_real(op, x)
    count = as_int(op, "count", count, at_least=0)
    return over_buckets(op, kernels.softmax, x, axis, index, axis, count, mask)
