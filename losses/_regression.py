"""Losses for real-valued predictions."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array

from named_axis.checks import (
    as_flag,
    require_non_negative,
    require_not_below_zero,
    require_positive,
)
from named_axis.core import Operand
from named_axis.kernels.arithmetic import absolute, div
from named_axis.kernels.distances import floor_value
from named_axis.registry import register
from named_axis.tensor import Tensor

from ._reduction import Loss, Reduction, weighted


def _power_error(
    x: Array, rhs: Array, weight: Array | None, *, squared: bool
) -> Array | tuple[Array, Array]:
    difference = x - rhs if weight is None else jnp.where(weight == 0, 0, x - rhs)
    errors = jnp.square(difference) if squared else absolute(difference)
    return errors if weight is None else (weight * errors, weight)


@register(namespace="losses")
def squared_error(
    x: Tensor,
    rhs: Operand,
    *,
    weight: Operand | None = None,
    reduction: Reduction = "none",
    mask: Operand | None = None,
) -> Tensor:
    """``weight * (x - rhs) ** 2``. Both sides get a gradient; the mean divides by the weights.

    >>> losses.squared_error(Tensor([1.0, 4.0], "i"), Tensor([2.0, 2.0], "i")).to_list()
    [1.0, 4.0]
    """
    loss = Loss("squared_error", (x, rhs), reduction, mask)
    return loss.evaluate(_power_error, {"weight": weight}, squared=True)


@register(namespace="losses")
def absolute_error(
    x: Tensor,
    rhs: Operand,
    *,
    weight: Operand | None = None,
    reduction: Reduction = "none",
    mask: Operand | None = None,
) -> Tensor:
    """``weight * abs(x - rhs)``, with no gradient at equality; otherwise as ``squared_error``."""
    loss = Loss("absolute_error", (x, rhs), reduction, mask, complex_ok=True)
    return loss.evaluate(_power_error, {"weight": weight}, squared=False)


def _smooth_l1(x: Array, rhs: Array, beta: Array) -> Array:
    size = absolute(x - rhs)
    near = size < beta
    inner = 0.5 * jnp.square(jnp.where(near, x - rhs, 0)) / jnp.where(beta == 0, 1, beta)
    return jnp.where(near, inner, size - 0.5 * beta)


def _huber(x: Array, rhs: Array, delta: Array, weight: Array | None) -> Array:
    return weighted(weight, delta * _smooth_l1(x, rhs, delta))


@register(namespace="losses")
def huber_loss(
    x: Tensor,
    rhs: Operand,
    delta: float = 1.0,
    *,
    weight: Operand | None = None,
    reduction: Reduction = "none",
    mask: Operand | None = None,
) -> Tensor:
    """``d**2 / 2`` for a difference below ``delta``, and ``delta * (abs(d) - delta / 2)`` beyond.

    As in PyTorch, this mean divides by the count, even with a ``weight``.

    >>> losses.huber_loss(Tensor([0.5, 3.0], "i"), 0).to_list()
    [0.125, 2.5]
    """
    require_positive("huber_loss", delta=delta)
    loss = Loss("huber_loss", (x, rhs), reduction, mask)
    return loss.evaluate(_huber, {"delta": delta, "weight": weight})


@register(namespace="losses")
def smooth_l1_loss(
    x: Tensor,
    rhs: Operand,
    beta: float = 1.0,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
) -> Tensor:
    """``huber_loss(delta=beta) / beta``. At ``beta=0`` it is ``absolute_error``."""
    require_non_negative("smooth_l1_loss", beta=beta)
    return Loss("smooth_l1_loss", (x, rhs), reduction, mask).evaluate(_smooth_l1, {"beta": beta})


def _poisson(x: Array, targets: Array, eps: Array, *, log_input: bool, full: bool) -> Array:
    rate, log_rate = (jnp.exp(x), x) if log_input else (x, jnp.log(x + eps))
    losses = rate - weighted(targets, jnp.where(x == jnp.inf, 0, log_rate))
    if not full:
        return losses
    stirling = targets * jnp.log(targets) - targets + 0.5 * jnp.log(2 * math.pi * targets)
    return losses + jnp.where(targets > 1, stirling, 0)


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
) -> Tensor:
    """``exp(x) - targets * x``; or with ``log_input=False``, ``x - targets * ln(x + eps)``.

    ``full`` adds Stirling's approximation of ``ln(targets!)`` where a target exceeds 1.
    """
    op = "poisson_nll_loss"
    require_positive(op, eps=eps)
    return Loss(op, (x,), reduction, mask).evaluate(
        _poisson,
        {"targets": targets, "eps": eps},
        log_input=as_flag(op, "log_input", log_input),
        full=as_flag(op, "full", full),
    )


def _gaussian(x: Array, var: Array, targets: Array, eps: Array, *, full: bool) -> Array:
    var = floor_value(var * jnp.where(var < 0, jnp.nan, 1), eps)
    losses = 0.5 * (jnp.log(var) + div(jnp.square(x - targets), var))
    return losses + 0.5 * math.log(2 * math.pi) if full else losses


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
) -> Tensor:
    """``(ln(v) + (x - targets) ** 2 / v) / 2``, where ``v = max(var, eps)``.

    ``var`` gets the gradient of ``v`` even below ``eps``. ``full`` adds ``ln(2 pi) / 2``.
    """
    op = "gaussian_nll_loss"
    require_positive(op, eps=eps)
    loss = Loss(op, (x, var), reduction, mask)
    loss.check(require_not_below_zero, 0, var=var)
    return loss.evaluate(
        _gaussian, {"targets": targets, "eps": eps}, full=as_flag(op, "full", full)
    )
