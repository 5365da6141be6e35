"""Losses for yes-or-no targets."""

from jax import Array

from named_axis.kernels import boundaries
from named_axis.kernels.activations import log1p_exp
from named_axis.kernels.losses.reduction import by_sign, weighted
from named_axis.kernels.reductions import AxisNumbers


def cross_entropy(x: Array, targets: Array, weight: Array | None) -> Array:
    return weighted(weight, boundaries.binary_cross_entropy(x, targets))


def cross_entropy_with_logits(
    x: Array, targets: Array, weight: Array | None, pos_weight: Array | None = None
) -> Array:
    positive = targets if pos_weight is None else targets * pos_weight
    return weighted(weight, weighted(positive, log1p_exp(-x)) + weighted(1 - targets, log1p_exp(x)))


def soft_margin(x: Array, targets: Array) -> Array:
    return log1p_exp(by_sign(targets, -x, x))


def multilabel_soft_margin(
    x: Array, targets: Array, weight: Array | None, *, axes: AxisNumbers
) -> Array:
    return cross_entropy_with_logits(x, targets, weight).mean(axes)
