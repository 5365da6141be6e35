"""Sums, moments and norms over named axes. ``axes=None`` means all of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from named_axis.checks.arguments import as_flag, as_mask, guarded, require_given, require_real
from named_axis.checks.conversion import named_index
from named_axis.checks.values import (
    concrete,
    readable,
    require_finite,
    require_non_negative,
    require_number,
    require_that,
)
from named_axis.core.apply import Kernel, along, apply_many, elementwise, reduce
from named_axis.core.axes import Axes, as_name, require_within
from named_axis.core.base import Operand, Tensor, operand_shape, plan_of, shape_of
from named_axis.core.registry import register
from named_axis.kernels.precision import floating
from named_axis.kernels.reductions import moments as spreads
from named_axis.kernels.reductions import sums as kernels
from named_axis.kernels.reductions.products import product
from named_axis.kernels.reductions.weighted import (
    weighted_mean,
    weighted_variance,
    zero_if_barely_negative,
)
from named_axis.ops.keywords import axes_or_axis


def masked(
    run: Callable[..., Tensor],
    op: str,
    kernel: Kernel,
    axes: Axes | None,
    x: Tensor,
    mask: Operand,
    /,
    *others: Any,
    **static: Any,
) -> Tensor:
    """``run``, which is ``reduce`` or ``along``, for a kernel that takes a mask after ``x``."""
    mask = named_index(op, mask, x)
    require_within(op, "a mask", operand_shape(op, mask), shape_of(op, x))
    result = run(op, kernel, axes, guarded(x, mask), as_mask(op, mask), *others, **static)
    return guarded(result, mask)


def _weighted(
    op: str,
    kernel: Kernel,
    axes: Axes | None,
    x: Tensor,
    mask: Operand | None,
    weight: Operand,
    /,
    *others: Any,
    **static: Any,
) -> Tensor:
    require_within(op, "a weight", operand_shape(op, weight), shape_of(op, x))
    require_real(f"{op}'s weight", weight)
    if isinstance(weight, Tensor) and jnp.issubdtype(weight.dtype, jnp.floating):
        weight = elementwise(op, zero_if_barely_negative, weight)
    require_non_negative(op, weight=weight)
    mask = True if mask is None else named_index(op, mask, x)
    return masked(reduce, op, kernel, axes, x, mask, guarded(weight, mask), *others, **static)


@register()
def sum(
    x: Tensor, axes: Axes | None = None, *, axis: Axes | None = None, mask: Operand | None = None
) -> Tensor:
    """The sum of the values along ``axes``, by default of all of them.

    Bools and narrow integers are widened first.

    Args:
        axes: The name or names to reduce. None is every axis.
        axis: Another spelling of ``axes``.
        mask: True for the values to keep, with any of the axes of ``x``. The others add nothing to
            the result or the gradient, even if they are NaN. A group with none kept gives 0.

    Example:
        >>> Tensor([[1, 2], [3, 4]], ("row", "col")).sum("row").to_list()
        [4, 6]
    """
    axes = axes_or_axis("sum", axes, axis)
    if mask is not None:
        return masked(reduce, "sum", kernels.masked_total, axes, x, mask)
    return reduce("sum", kernels.total, axes, x)


@register()
def mean(
    x: Tensor,
    axes: Axes | None = None,
    *,
    axis: Axes | None = None,
    mask: Operand | None = None,
    weight: Operand | None = None,
) -> Tensor:
    """The arithmetic mean of the values along ``axes``, by default of all of them.

    Integers give a float. A group of which ``mask`` keeps nothing gives NaN. Other options are
    those of ``sum``.

    Args:
        weight: Gives ``sum(weight * x) / sum(weight)``. It has any of the axes of ``x``, and is
            finite and at least 0, up to rounding. A group with no weight gives NaN. A weight of 0
            does not hide a NaN, as ``mask`` does.

    Example:
        >>> Tensor([1.0, 5.0], "lat").mean("lat", weight=Tensor([3, 1], "lat")).item()
        2.0
    """
    axes = axes_or_axis("mean", axes, axis)
    if weight is not None:
        return _weighted("mean", weighted_mean, axes, x, mask, weight)
    if mask is not None:
        return masked(reduce, "mean", kernels.masked_mean, axes, x, mask)
    return reduce("mean", floating(kernels.over_axes(jnp.mean)), axes, x)


@register()
def prod(x: Tensor, axes: Axes | None = None, *, axis: Axes | None = None) -> Tensor:
    """The product of the values along ``axes``, by default of all of them.

    The gradient is exact where a factor is 0. The options are those of ``sum``.
    """
    axes = axes_or_axis("prod", axes, axis)
    return reduce("prod", product, axes, x, running=False)


@register()
def mean_square(x: Tensor, axes: Axes | None = None, *, axis: Axes | None = None) -> Tensor:
    """The mean of the squared magnitudes along ``axes``: ``mean(abs(x) ** 2)``.

    The options are those of ``sum``.
    """
    axes = axes_or_axis("mean_square", axes, axis)
    return reduce("mean_square", spreads.mean_square, axes, x)


@register()
def logsumexp(
    x: Tensor, axes: Axes | None = None, *, axis: Axes | None = None, mask: Operand | None = None
) -> Tensor:
    """``ln(sum(exp(x)))`` along ``axes``, without overflow.

    A group that is all ``-inf``, or of which ``mask`` keeps nothing, gives ``-inf`` and a gradient
    of 0. The options are those of ``sum``.
    """
    axes = axes_or_axis("logsumexp", axes, axis)
    if mask is not None:
        return masked(reduce, "logsumexp", kernels.masked_logsumexp, axes, x, mask)
    return reduce("logsumexp", kernels.logsumexp, axes, x)


@register()
def moments(
    x: Tensor, axes: Axes | None = None, *, axis: Axes | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and the population variance along ``axes``.

    The variance is ``mean((x - mean(x)) ** 2)``. The options are those of ``sum``.
    """
    axes = axes_or_axis("moments", axes, axis)
    plan = plan_of("moments", (x,), axes)
    average, variance = apply_many(spreads.moments, [plan.others] * 2, x, axes=plan.axes)
    return average, variance


@register()
def var(
    x: Tensor,
    axes: Axes | None = None,
    correction: float = 1,
    *,
    axis: Axes | None = None,
    mask: Operand | None = None,
    weight: Operand | None = None,
) -> Tensor:
    """The variance along ``axes``, unbiased by default.

    The formula is ``sum((x - mean(x)) ** 2) / max(n - correction, 0)``, where ``n`` counts the
    values that ``mask`` keeps. Other options are those of ``sum``.

    Args:
        correction: Subtracted from the count ``n``. 1 makes the variance unbiased, and 0 gives that
            of the population.
        weight: As in ``mean``. Only the ratios of the weights count, as with ``aweights`` in
            ``numpy.cov``: the divisor is ``sum(w) - correction * sum(w ** 2) / sum(w)``. xarray's
            ``weighted`` has ``correction=0``.
    """
    axes = axes_or_axis("var", axes, axis)
    require_finite("var", correction=correction)
    if weight is not None:
        return _weighted("var", weighted_variance, axes, x, mask, weight, correction, as_root=False)
    if mask is not None:
        return masked(
            reduce, "var", spreads.masked_variance, axes, x, mask, correction, as_root=False
        )
    return reduce("var", spreads.variance, axes, x, correction, as_root=False)


@register()
def std(
    x: Tensor,
    axes: Axes | None = None,
    correction: float = 1,
    *,
    axis: Axes | None = None,
    mask: Operand | None = None,
    weight: Operand | None = None,
) -> Tensor:
    """The standard deviation along ``axes``, which is the square root of ``var``.

    Where the result is 0, so is its gradient. ``correction``, ``mask`` and ``weight`` count as in
    ``var``. The options are those of ``sum``.
    """
    axes = axes_or_axis("std", axes, axis)
    require_finite("std", correction=correction)
    if weight is not None:
        return _weighted("std", weighted_variance, axes, x, mask, weight, correction, as_root=True)
    if mask is not None:
        return masked(
            reduce, "std", spreads.masked_variance, axes, x, mask, correction, as_root=True
        )
    return reduce("std", spreads.variance, axes, x, correction, as_root=True)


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
    """The vector p-norm along ``axes``: ``sum(abs(x) ** p) ** (1 / p)``.

    Where the result is 0, so is its gradient; for ``p=inf``, ties share the gradient. Other options
    are those of ``sum``.

    Args:
        p: A Python number. 0 counts the non-zero values, and ``inf`` and ``-inf`` give the largest
            and the smallest magnitude.
    """
    axes = axes_or_axis("norm", axes, axis)
    special = special_order("norm", p)
    return reduce("norm", spreads.norm, axes, x, float(p), special=special)


@register()
def masked_mean(
    x: Tensor, mask: Operand, axes: Axes | None = None, *, axis: Axes | None = None
) -> Tensor:
    """The mean along ``axes`` of the values that ``mask`` keeps.

    A group that the mask empties gives NaN. The options are those of ``sum``.

    Args:
        mask: True for the values to keep, with any of the axes of ``x``. The others count for
            nothing, even if they are NaN. A mask that keeps nothing at all is an error.
    """
    axes = axes_or_axis("masked_mean", axes, axis)
    op = "masked_mean"
    require_within(op, "a mask", shape_of(op, mask), shape_of(op, x))
    keep = as_mask(op, mask)
    if (kept := readable(keep)) is not None:
        fault = "got a mask that keeps nothing, so there is no mean"
        require_that(kept.any(), lambda: ValueError(f"{op} of {x.shape} {fault}."))
    return guarded(reduce(op, kernels.masked_mean, axes, guarded(x, mask), keep), mask)


@register(differentiable=False)
def allclose(
    x: Tensor, rhs: Operand, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether ``abs(x - rhs) <= atol + rtol * abs(rhs)`` everywhere. A NaN makes it false.

    The arguments are those of ``isclose``.

    Returns:
        A bool with no axes, which ``if`` and ``assert`` accept outside ``jit``.
    """
    op = "allclose"
    shape_of(op, x)
    require_given(op, rhs=rhs)
    require_non_negative(op, rtol=rtol, atol=atol)
    equal_nan = as_flag(op, "equal_nan", equal_nan)
    return reduce(op, kernels.allclose, None, x, rhs, rtol, atol, equal_nan=equal_nan)


@register()
def cumsum(x: Tensor, axis: str) -> Tensor:
    """The running sum along one axis: ``y[i] = x[0] + ... + x[i]``."""
    return along("cumsum", kernels.cumsum, as_name("cumsum", axis), x)
