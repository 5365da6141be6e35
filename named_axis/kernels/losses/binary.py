"""Losses for yes-or-no targets."""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff import boundaries
from named_axis.kernels.elementwise.activations import log1p_exp
from named_axis.kernels.losses.reduction import by_sign, weighted
from named_axis.kernels.reductions.sums import AxisNumbers


def cross_entropy(x: Array, targets: Array, weight: Array | None) -> Array:
    return weighted(weight, boundaries.binary_cross_entropy(x, targets))


def cross_entropy_with_logits(
    x: Array, targets: Array, weight: Array | None, pos_weight: Array | None = None
) -> Array:
    positive = targets if pos_weight is None else targets * pos_weight
    return weighted(weight, weighted(positive, log1p_exp(-x)) + weighted(1 - targets, log1p_exp(x)))


def focal(x: Array, targets: Array, alpha: Array | None, gamma: Array) -> Array:
    # Not 1 minus the probability of being right, which rounds to 0 long before this does.
    wrong = targets * lax.logistic(-x) + (1 - targets) * lax.logistic(x)
    # Below this the loss is as good as 0, and a derivative of the power could overflow.
    settled = wrong < jnp.finfo(x.dtype).tiny ** 0.5
    focus = jnp.where(settled, 0, jnp.where(settled, 1, wrong) ** gamma)
    balance = None if alpha is None else alpha * targets + (1 - alpha) * (1 - targets)
    return focus * cross_entropy_with_logits(x, targets, balance)


def soft_margin(x: Array, targets: Array) -> Array:
    return log1p_exp(by_sign(targets, -x, x))


def multilabel_soft_margin(
    x: Array, targets: Array, weight: Array | None, *, axes: AxisNumbers
) -> Array:
    return cross_entropy_with_logits(x, targets, weight).mean(axes)
