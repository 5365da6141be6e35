"""Sums, moments and norms over named axes. ``axes=None`` means all of them."""

from __future__ import annotations

import math
from typing import Any

from named_axis.axes import Axes, as_name, require_within
from named_axis.checks import as_mask, concrete, require_finite, require_number
from named_axis.core import (
    Operand,
    Tensor,
    along,
    apply_many,
    plan_of,
    reduce,
    shape_of,
)
from named_axis.kernels import reductions as kernels
from named_axis.ops.keywords import axes_or_axis
from named_axis.registry import register


@register()
def sum(x: Tensor, axes: Axes | None = None, *, axis: Axes | None = None) -> Tensor:
    """The sum.

    >>> Tensor([[1, 2], [3, 4]], ("row", "col")).sum("row").to_list()
    [4, 6]
    """
    axes = axes_or_axis("sum", axes, axis)
    return reduce("sum", kernels.total, axes, x)


@register()
def mean(x: Tensor, axes: Axes | None = None, *, axis: Axes | None = None) -> Tensor:
    """The mean, a float."""
    axes = axes_or_axis("mean", axes, axis)
    return reduce("mean", kernels.mean, axes, x)


@register()
def prod(x: Tensor, axes: Axes | None = None, *, axis: Axes | None = None) -> Tensor:
    """The product. Its gradient is exact where a factor is 0."""
    axes = axes_or_axis("prod", axes, axis)
    return reduce("prod", kernels.product, axes, x)


@register()
def mean_square(x: Tensor, axes: Axes | None = None, *, axis: Axes | None = None) -> Tensor:
    """The mean of the squares."""
    axes = axes_or_axis("mean_square", axes, axis)
    return reduce("mean_square", kernels.mean_square, axes, x)


@register()
def logsumexp(x: Tensor, axes: Axes | None = None, *, axis: Axes | None = None) -> Tensor:
    """``ln(sum(exp(x)))`` without overflow. All ``-inf`` gives ``-inf``, and a gradient of 0."""
    axes = axes_or_axis("logsumexp", axes, axis)
    return reduce("logsumexp", kernels.logsumexp, axes, x)


@register()
def moments(
    x: Tensor, axes: Axes | None = None, *, axis: Axes | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and the population variance.

    >>> [m.item() for m in Tensor([1.0, 5.0], "i").moments("i")]
    [3.0, 4.0]
    """
    axes = axes_or_axis("moments", axes, axis)
    plan = plan_of("moments", (x,), axes)
    average, variance = apply_many(kernels.moments, [plan.others] * 2, x, axes=plan.axes)
    return average, variance


@register()
def var(
    x: Tensor, axes: Axes | None = None, correction: float = 1, *, axis: Axes | None = None
) -> Tensor:
    """The variance, dividing by the count less ``correction``: unbiased by default."""
    axes = axes_or_axis("var", axes, axis)
    require_finite("var", correction=correction)
    return reduce("var", kernels.variance, axes, x, correction)


@register()
def std(
    x: Tensor, axes: Axes | None = None, correction: float = 1, *, axis: Axes | None = None
) -> Tensor:
    """The square root of ``var``. Where it is 0, so is its gradient."""
    axes = axes_or_axis("std", axes, axis)
    require_finite("std", correction=correction)
    return reduce("std", kernels.deviation, axes, x, correction)


def special_order(op: str, p: Any) -> float | None:
    """``p`` if its norm has a formula of its own, which is then compiled in."""
    if isinstance(p, str):
        raise TypeError(f"{op} needs p to be a number, but got {p!r}. The Frobenius norm is p=2.")
    require_number(op, p=p)
    if isinstance(p, Tensor) or (value := concrete(p)) is None:
        raise TypeError(f"{op} needs p to be a Python number. Make it a static argument of jit.")
    return float(value) if value in (0, 1, 2, math.inf, -math.inf) else None


@register()
def norm(x: Tensor, axes: Axes | None = None, p: float = 2, *, axis: Axes | None = None) -> Tensor:
    """The vector p-norm. Where it is 0, so is its gradient; for ``p=inf``, ties share it.

    >>> Tensor([3.0, -4.0], "i").norm("i").item()
    5.0
    """
    axes = axes_or_axis("norm", axes, axis)
    special = special_order("norm", p)
    return reduce("norm", kernels.norm, axes, x, float(p), special=special)


@register()
def masked_mean(
    x: Tensor, mask: Operand, axes: Axes | None = None, *, axis: Axes | None = None
) -> Tensor:
    """The mean of the values that ``mask`` keeps. The others count for nothing, even if NaN.

    A mask that keeps nothing at all is an error. A group that it empties gives NaN.

    >>> Tensor([1.0, 9.0, 3.0], "i").masked_mean(Tensor([1, 0, 1], "i")).item()
    2.0
    """
    axes = axes_or_axis("masked_mean", axes, axis)
    op = "masked_mean"
    require_within(op, "a mask", shape_of(op, mask), shape_of(op, x))
    mask = as_mask(op, mask)
    if (kept := concrete(mask)) is not None and not kept.any():
        raise ValueError(f"{op} of {x.shape} got a mask that keeps nothing, so there is no mean.")
    return reduce(op, kernels.masked_mean, axes, x, mask)


@register()
def cumsum(x: Tensor, axis: str) -> Tensor:
    """The running sum along an axis."""
    return along("cumsum", kernels.cumsum, as_name("cumsum", axis), x)
