"""Losses for yes-or-no targets."""

from __future__ import annotations

from jax.typing import DTypeLike

from named_axis.checks.arguments import require_given
from named_axis.checks.values import require_non_negative, require_probability, requirement
from named_axis.core.base import Operand, extent_of
from named_axis.core.registry import register
from named_axis.kernels.losses import binary as kernels
from named_axis.tensor import Tensor

from ._reduction import Loss, Reduction, require_sign

_require_balance = requirement("between 0 and 1, or None", lambda v: (v >= 0) & (v <= 1))


@register(namespace="losses")
def binary_cross_entropy(
    x: Tensor,
    targets: Operand,
    *,
    weight: Operand | None = None,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The cross-entropy of probabilities with yes-or-no targets.

    It is ``-weight * (targets * ln(x) + (1 - targets) * ln(1 - x))``, with no logarithm below -100.

    The gradient with respect to ``x`` is ``weight * (x - targets) / max(x * (1 - x), 1e-12)``.

    Args:
        x: Probabilities, with any axes.
        targets: From 0 to 1. A number, or a Tensor with any axes of ``x``.
        weight: A number, or a Tensor with any axes of ``x``.
        reduction: ``"none"``, ``"mean"`` or ``"sum"``. The mean divides by the count.
        mask: True keeps a loss. It may have any axes of the unreduced result.
        dtype: The dtype of the result, such as float32 for half-precision inputs.

    Example:
        >>> losses.binary_cross_entropy(Tensor([0.0, 1.0], "i"), 1).to_list()
        [100.0, 0.0]
    """
    loss = Loss("binary_cross_entropy", {"x": x}, reduction, mask, dtype=dtype)
    loss.check(require_probability, x=x, targets=targets)
    return loss.evaluate(kernels.cross_entropy, {"targets": targets, "weight": weight})


@register(namespace="losses")
def binary_cross_entropy_with_logits(
    x: Tensor,
    targets: Operand,
    pos_weight: Operand | None = None,
    weight: Operand | None = None,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The cross-entropy of ``sigmoid(x)`` with yes-or-no targets, computed without overflow.

    It is ``weight * (pos_weight * targets * softplus(-x) + (1 - targets) * softplus(x))``. Unlike
    ``binary_cross_entropy``, it puts no floor under the logarithms. Other arguments are those of
    ``binary_cross_entropy``.

    Args:
        x: Logits, with any axes.
        pos_weight: A factor for the positive term. A number, or a Tensor with any axes of ``x``.
        weight: A factor for each loss. A number, or a Tensor with any axes of ``x``.
    """
    loss = Loss("binary_cross_entropy_with_logits", {"x": x}, reduction, mask, dtype=dtype)
    loss.check(require_probability, targets=targets)
    constants = {"targets": targets, "weight": weight, "pos_weight": pos_weight}
    return loss.evaluate(kernels.cross_entropy_with_logits, constants)


@register(namespace="losses")
def sigmoid_focal_loss(
    x: Tensor,
    targets: Operand,
    *,
    alpha: Operand | None = 0.25,
    gamma: Operand = 2,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """``binary_cross_entropy_with_logits``, with less weight on what is already predicted well.

    It is multiplied by ``alpha * (1 - sigmoid(x)) ** gamma`` for a target of 1, and by
    ``(1 - alpha) * sigmoid(x) ** gamma`` for a target of 0, as in torchvision.

    The gradient stays finite where the sigmoid saturates, even for a ``gamma`` below 1. Other
    arguments are those of ``binary_cross_entropy``.

    Args:
        x: Logits, with any axes.
        alpha: The weight of the positives, from 0 to 1. A number, or a Tensor with any axes of
            ``x``. None, like torchvision's -1, gives both kinds the weight 1.
        gamma: At least 0. A number, or a Tensor with any axes of ``x``.

    Example:
        >>> losses.sigmoid_focal_loss(Tensor([-200.0, 200.0], "i"), 1).to_list()
        [50.0, 0.0]
    """
    loss = Loss("sigmoid_focal_loss", {"x": x}, reduction, mask, dtype=dtype)
    loss.check(require_probability, targets=targets)
    loss.check(require_non_negative, gamma=gamma)
    require_given(loss.op, gamma=gamma)
    if alpha is not None:
        loss.check(_require_balance, alpha=alpha)
    return loss.evaluate(kernels.focal, {"targets": targets, "alpha": alpha, "gamma": gamma})


@register(namespace="losses")
def soft_margin_loss(
    x: Tensor,
    targets: Operand,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The logistic loss, ``ln(1 + exp(-targets * x))``, computed without overflow.

    The options are those of ``binary_cross_entropy``.

    Args:
        x: Logits, with any axes.
        targets: 1 or -1. A number, or a Tensor with any axes of ``x``.
    """
    loss = Loss("soft_margin_loss", {"x": x}, reduction, mask, dtype=dtype)
    loss.check(require_sign, filler=1, targets=targets)
    return loss.evaluate(kernels.soft_margin, {"targets": targets})


@register(namespace="losses")
def multilabel_soft_margin_loss(
    x: Tensor,
    targets: Tensor,
    axis: str,
    *,
    weight: Operand | None = None,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The mean of ``binary_cross_entropy_with_logits`` over a class axis.

    It is ``mean(weight * (targets * softplus(-x) + (1 - targets) * softplus(x)))``. The options are
    those of ``binary_cross_entropy``.

    Args:
        x: Logits, with ``axis`` and any other axes.
        targets: From 0 to 1, with ``axis`` and any other axes of ``x``.
        axis: The class axis.
    """
    loss = Loss("multilabel_soft_margin_loss", {"x": x}, reduction, mask, axis, dtype=dtype)
    extent_of(loss.op, targets, axis)
    loss.check(require_probability, targets=targets)
    return loss.evaluate(kernels.multilabel_soft_margin, {"targets": targets, "weight": weight})
