"""Sums, moments and norms over named axes. ``axes=None`` means all of them."""

import math
from typing import Any

from named_axis.axes import Axes, as_name, require_within
from named_axis.checks import as_mask, concrete, require_finite, require_number
from named_axis.core import (
    Named,
    Operand,
    T,
    along,
    apply_many,
    plan_of,
    reduce,
    shape_of,
)
from named_axis.kernels import reductions as kernels


def sum(x: T, axes: Axes | None = None) -> T:
    """The sum.

    >>> Tensor([[1, 2], [3, 4]], ("row", "col")).sum("row").to_list()
    [4, 6]
    """
    return reduce("sum", kernels.total, axes, x)


def mean(x: T, axes: Axes | None = None) -> T:
    """The mean, a float."""
    return reduce("mean", kernels.mean, axes, x)


def prod(x: T, axes: Axes | None = None) -> T:
    """The product. Its gradient is exact where a factor is 0."""
    return reduce("prod", kernels.product, axes, x)


def mean_square(x: T, axes: Axes | None = None) -> T:
    """The mean of the squares."""
    return reduce("mean_square", kernels.mean_square, axes, x)


def logsumexp(x: T, axes: Axes | None = None) -> T:
    """``ln(sum(exp(x)))`` without overflow. All ``-inf`` gives ``-inf``, and a gradient of 0."""
    return reduce("logsumexp", kernels.logsumexp, axes, x)


def moments(x: T, axes: Axes | None = None) -> tuple[T, T]:
    """The mean and the population variance.

    >>> [m.item() for m in Tensor([1.0, 5.0], "i").moments("i")]
    [3.0, 4.0]
    """
    plan = plan_of("moments", (x,), axes)
    average, variance = apply_many(kernels.moments, [plan.others] * 2, x, axes=plan.axes)
    return average, variance


def var(x: T, axes: Axes | None = None, correction: float = 1) -> T:
    """The variance, dividing by the count less ``correction``: unbiased by default."""
    require_finite("var", correction=correction)
    return reduce("var", kernels.variance, axes, x, correction)


def std(x: T, axes: Axes | None = None, correction: float = 1) -> T:
    """The square root of ``var``. Where it is 0, so is its gradient."""
    require_finite("std", correction=correction)
    return reduce("std", kernels.deviation, axes, x, correction)


def special_order(op: str, p: Any) -> float | None:
    """``p`` if its norm has a formula of its own, which is then compiled in."""
    if isinstance(p, str):
        raise TypeError(f"{op} needs p to be a number, but got {p!r}. The Frobenius norm is p=2.")
    require_number(op, p=p)
    if isinstance(p, Named) or (value := concrete(p)) is None:
        raise TypeError(f"{op} needs p to be a Python number. Make it a static argument of jit.")
    return float(value) if value in (0, 1, 2, math.inf, -math.inf) else None


def norm(x: T, axes: Axes | None = None, p: float = 2) -> T:
    """The vector p-norm. Where it is 0, so is its gradient; for ``p=inf``, ties share it.

    >>> Tensor([3.0, -4.0], "i").norm("i").item()
    5.0
    """
    special = special_order("norm", p)
    return reduce("norm", kernels.norm, axes, x, float(p), special=special)


def masked_mean(x: T, mask: Operand, axes: Axes | None = None) -> T:
    """The mean of the values that ``mask`` keeps. The others count for nothing, even if NaN.

    A mask that keeps nothing at all is an error. A group that it empties gives NaN.

    >>> Tensor([1.0, 9.0, 3.0], "i").masked_mean(Tensor([1, 0, 1], "i")).item()
    2.0
    """
    op = "masked_mean"
    require_within(op, "a mask", shape_of(op, mask), shape_of(op, x))
    mask = as_mask(op, mask)
    if (kept := concrete(mask)) is not None and not kept.any():
        raise ValueError(f"{op} of {x.shape} got a mask that keeps nothing, so there is no mean.")
    return reduce(op, kernels.masked_mean, axes, x, mask)


def cumsum(x: T, axis: str) -> T:
    """The running sum along an axis."""
    return along("cumsum", kernels.cumsum, as_name("cumsum", axis), x)
