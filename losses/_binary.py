"""Losses for yes-or-no targets."""

from __future__ import annotations

from jax import Array

from named_axis.checks import require_probability
from named_axis.core import Operand, extent_of
from named_axis.kernels import boundaries
from named_axis.kernels.activations import log1p_exp
from named_axis.kernels.reductions import AxisNumbers
from named_axis.registry import register
from named_axis.tensor import Tensor

from ._reduction import Loss, Reduction, by_sign, require_sign, weighted


def _from_probabilities(x: Array, targets: Array, weight: Array | None) -> Array:
    return weighted(weight, boundaries.binary_cross_entropy(x, targets))


@register(namespace="losses")
def binary_cross_entropy(
    x: Tensor,
    targets: Operand,
    *,
    weight: Operand | None = None,
    reduction: Reduction = "none",
    mask: Operand | None = None,
) -> Tensor:
    """``-weight * (targets * ln(x) + (1 - targets) * ln(1 - x))`` for probabilities ``x``.

    No logarithm is below -100, and the gradient is ``(x - targets) / max(x * (1 - x), 1e-12)``.

    >>> losses.binary_cross_entropy(Tensor([0.0, 1.0], "i"), 1).to_list()
    [100.0, 0.0]
    """
    loss = Loss("binary_cross_entropy", (x,), reduction, mask)
    loss.check(require_probability, 0, x=x, targets=targets)
    return loss.evaluate(_from_probabilities, {"targets": targets, "weight": weight})


def _from_logits(
    x: Array, targets: Array, weight: Array | None, pos_weight: Array | None = None
) -> Array:
    positive = targets if pos_weight is None else targets * pos_weight
    return weighted(weight, weighted(positive, log1p_exp(-x)) + weighted(1 - targets, log1p_exp(x)))


@register(namespace="losses")
def binary_cross_entropy_with_logits(
    x: Tensor,
    targets: Operand,
    pos_weight: Operand | None = None,
    weight: Operand | None = None,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
) -> Tensor:
    """``binary_cross_entropy`` of ``sigmoid(x)``, unfloored. ``pos_weight`` scales its first term.

    >>> f"{losses.binary_cross_entropy_with_logits(Tensor(0.0), 1, pos_weight=2):.4f}"
    '1.3863'
    """
    loss = Loss("binary_cross_entropy_with_logits", (x,), reduction, mask)
    loss.check(require_probability, 0, targets=targets)
    constants = {"targets": targets, "weight": weight, "pos_weight": pos_weight}
    return loss.evaluate(_from_logits, constants)


def _soft_margin(x: Array, targets: Array) -> Array:
    return log1p_exp(by_sign(targets, -x, x))


@register(namespace="losses")
def soft_margin_loss(
    x: Tensor, targets: Operand, *, reduction: Reduction = "none", mask: Operand | None = None
) -> Tensor:
    """``ln(1 + exp(-targets * x))`` for targets of 1 and -1. It does not overflow."""
    loss = Loss("soft_margin_loss", (x,), reduction, mask)
    loss.check(require_sign, 1, targets=targets)
    return loss.evaluate(_soft_margin, {"targets": targets})


def _multilabel(x: Array, targets: Array, weight: Array | None, *, axes: AxisNumbers) -> Array:
    return _from_logits(x, targets, weight).mean(axes)


@register(namespace="losses")
def multilabel_soft_margin_loss(
    x: Tensor,
    targets: Tensor,
    axis: str,
    *,
    weight: Operand | None = None,
    reduction: Reduction = "none",
    mask: Operand | None = None,
) -> Tensor:
    """The mean of ``binary_cross_entropy_with_logits`` over the class axis."""
    loss = Loss("multilabel_soft_margin_loss", (x,), reduction, mask, axis)
    extent_of(loss.op, targets, axis)
    loss.check(require_probability, 0, targets=targets)
    return loss.evaluate(_multilabel, {"targets": targets, "weight": weight})
