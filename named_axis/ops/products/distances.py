"""Distances and similarities along a feature axis."""

from __future__ import annotations

from named_axis.checks.values import require_finite, require_positive
from named_axis.core.apply import apply, reduce
from named_axis.core.axes import Axes, as_name, as_names, positions
from named_axis.core.base import Tensor, shape_of
from named_axis.core.registry import register
from named_axis.kernels.products import distances as kernels
from named_axis.ops.products.contraction import product_plan
from named_axis.ops.reductions.sums import special_order


def require_in_both(op: str, x: Tensor, rhs: Tensor, axis: Axes) -> None:
    """Check that ``rhs`` has the feature axis too, and is not just repeated along it."""
    positions(op, shape_of(op, rhs), as_names(op, axis), shape_of(op, x))


def distance_order(op: str, p: float) -> float | None:
    """As ``special_order``, for a ``p`` that has to be positive."""
    special = special_order(op, p)
    if p <= 0:
        raise ValueError(f"{op} needs p to be positive, but got {p}.")
    return special


@register()
def cosine_similarity(x: Tensor, rhs: Tensor, axis: Axes, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between aligned vectors.

    The formula is ``sum(x * rhs) / (max(norm(x), eps) * max(norm(rhs), eps))``.

    Args:
        rhs: ``axis``, and other axes aligned with those of ``x``.
        axis: The name or names along which the vectors run.
        eps: A positive floor for each length.
    """
    op = "cosine_similarity"
    require_in_both(op, x, rhs, axis)
    require_positive(op, eps=eps)
    return reduce(op, kernels.cosine_similarity, axis, x, rhs, eps)


@register()
def pairwise_distance(
    x: Tensor, rhs: Tensor, axis: Axes, p: float = 2, eps: float = 1e-6
) -> Tensor:
    """The distance ``norm(x - rhs + eps, p)`` between aligned vectors.

    For the distances between all pairs, use ``cdist``.

    Args:
        rhs: ``axis``, and other axes aligned with those of ``x``.
        axis: The name or names along which the vectors run.
        p: The order of the norm: a positive Python number, which may be infinite.
        eps: Added to each difference.
    """
    op = "pairwise_distance"
    require_in_both(op, x, rhs, axis)
    require_finite(op, eps=eps)
    special = distance_order(op, p)
    return reduce(op, kernels.pairwise_distance, axis, x, rhs, float(p), eps, special=special)


@register()
def cdist(x: Tensor, rhs: Tensor, axis: str, p: float = 2, *, exact: bool = False) -> Tensor:
    """The distance ``norm(x - rhs, p)`` between every pair of vectors.

    Like PyTorch's, a Euclidean distance among more than 25 vectors comes from a matrix product,
    which is fast but loses digits between near points. The other axes of ``x`` come first, then
    those that only ``rhs`` has.

    Args:
        rhs: The axes that it shares with ``x`` are batched, so ``rename`` the points of one
            side.
        axis: The axis along which the vectors run.
        p: The order of the norm: a Python number from 0 to infinity.
        exact: Whether to take differences, however many vectors there are.

    Example:
        >>> points = Tensor([[0.0, 0.0], [3.0, 4.0]], ("point", "xy"))
        >>> points.cdist(points.rename("point", "other"), "xy").to_list()
        [[0.0, 5.0], [5.0, 0.0]]
    """
    special = 0.0 if p == 0 else distance_order("cdist", p)
    names, views, groups = product_plan("cdist", x, rhs, as_name("cdist", axis))
    return apply(
        kernels.cdist,
        names,
        x,
        rhs,
        float(p),
        views=views,
        groups=groups,
        special=special,
        exact=exact,
    )
