"""Losses for real-valued predictions."""

from __future__ import annotations

from jax.typing import DTypeLike

from named_axis.checks.arguments import as_flag
from named_axis.checks.values import require_non_negative, require_not_below_zero, require_positive
from named_axis.core.base import Operand
from named_axis.core.registry import register
from named_axis.kernels.losses import regression as kernels
from named_axis.tensor import Tensor

from ._reduction import Loss, Reduction


@register(namespace="losses")
def squared_error(
    x: Tensor,
    rhs: Operand,
    *,
    weight: Operand | None = None,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The squared error, ``weight * (x - rhs) ** 2``.

    Args:
        rhs: A number, or a Tensor aligned with ``x``. It gets a gradient too.
        weight: A number, or a Tensor with any axes of ``x`` and ``rhs``.
        reduction: ``"none"``, ``"mean"`` or ``"sum"``. The mean divides by the sum of the weights.
        mask: True keeps a loss. It may have any axes of the unreduced result.
        dtype: The dtype of the result, such as float32 for half-precision inputs.
    """
    loss = Loss("squared_error", {"x": x, "rhs": rhs}, reduction, mask, dtype=dtype)
    return loss.evaluate(kernels.power_error, {"weight": weight}, squared=True)


@register(namespace="losses")
def absolute_error(
    x: Tensor,
    rhs: Operand,
    *,
    weight: Operand | None = None,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The absolute error, ``weight * abs(x - rhs)``.

    The gradient is zero where the two are equal. Other arguments are those of ``squared_error``.

    Args:
        x: The predictions, real or complex, with any axes.
    """
    loss = Loss(
        "absolute_error", {"x": x, "rhs": rhs}, reduction, mask, complex_ok=True, dtype=dtype
    )
    return loss.evaluate(kernels.power_error, {"weight": weight}, squared=False)


@register(namespace="losses")
def huber_loss(
    x: Tensor,
    rhs: Operand,
    delta: float = 1.0,
    *,
    weight: Operand | None = None,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """An error that is quadratic below ``delta``, and linear beyond.

    With ``d = abs(x - rhs)``, it is ``d**2 / 2`` if ``d < delta``, and otherwise
    ``delta * (d - delta / 2)``. Other arguments are those of ``squared_error``.

    Args:
        delta: Where the loss turns linear. It must be positive.
        weight: A factor for each loss: a number, or a Tensor with any axes of ``x`` and ``rhs``.
        reduction: ``"none"``, ``"mean"`` or ``"sum"``. As in PyTorch, this mean divides by the
            count, even with a ``weight``.
    """
    require_positive("huber_loss", delta=delta)
    loss = Loss("huber_loss", {"x": x, "rhs": rhs}, reduction, mask, dtype=dtype)
    return loss.evaluate(kernels.huber, {"delta": delta, "weight": weight})


@register(namespace="losses")
def smooth_l1_loss(
    x: Tensor,
    rhs: Operand,
    beta: float = 1.0,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The absolute error, with its corner rounded within ``beta`` of zero.

    With ``d = abs(x - rhs)``, it is ``d**2 / (2 * beta)`` if ``d < beta``, and otherwise
    ``d - beta / 2``. That is ``huber_loss(delta=beta) / beta``. Other options are those of
    ``binary_cross_entropy``.

    Args:
        rhs: A number, or a Tensor aligned with ``x``. It gets a gradient too.
        beta: Where the loss turns linear, at least 0. At 0 the loss is ``absolute_error``.
    """
    require_non_negative("smooth_l1_loss", beta=beta)
    loss = Loss("smooth_l1_loss", {"x": x, "rhs": rhs}, reduction, mask, dtype=dtype)
    return loss.evaluate(kernels.smooth_l1, {"beta": beta})


@register(namespace="losses")
def poisson_nll_loss(
    x: Tensor,
    targets: Operand,
    log_input: bool = True,
    full: bool = False,
    eps: float = 1e-8,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The negative log-likelihood of counts under a Poisson distribution.

    It is ``exp(x) - targets * x``, or with ``log_input=False``, ``x - targets * ln(x + eps)``.
    Other options are those of ``binary_cross_entropy``.

    Args:
        x: The logarithms of the predicted rates, with any axes.
        targets: The observed counts. A number, or a Tensor with any axes of ``x``.
        log_input: If False, ``x`` holds the rates themselves.
        full: Whether to add Stirling's approximation of ``ln(targets!)`` where a target exceeds 1.
        eps: A positive number that keeps the logarithm of a rate of 0 finite.
    """
    op = "poisson_nll_loss"
    require_positive(op, eps=eps)
    loss = Loss(op, {"x": x}, reduction, mask, dtype=dtype)
    return loss.evaluate(
        kernels.poisson_nll,
        {"targets": targets, "eps": eps},
        log_input=as_flag(op, "log_input", log_input),
        full=as_flag(op, "full", full),
    )


@register(namespace="losses")
def gaussian_nll_loss(
    x: Tensor,
    targets: Operand,
    var: Operand,
    eps: float = 1e-6,
    full: bool = False,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The negative log-likelihood of targets under a normal distribution.

    It is ``(ln(v) + (x - targets) ** 2 / v) / 2``, where ``v = max(var, eps)``. Other options are
    those of ``binary_cross_entropy``.

    Args:
        x: The predicted means, with any axes.
        targets: The observations: a number, or a Tensor with any axes of ``x`` and ``var``.
        var: The predicted variances, at least 0: a number, or a Tensor aligned with ``x``. It gets
            the gradient with respect to ``v``, even below ``eps``.
        eps: The least variance. It must be positive.
        full: Whether to add the constant ``ln(2 * pi) / 2``.
    """
    op = "gaussian_nll_loss"
    require_positive(op, eps=eps)
    loss = Loss(op, {"x": x, "var": var}, reduction, mask, dtype=dtype)
    loss.check(require_not_below_zero, var=var)
    full = as_flag(op, "full", full)
    return loss.evaluate(kernels.gaussian_nll, {"targets": targets, "eps": eps}, full=full)
