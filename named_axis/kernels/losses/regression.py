"""Losses for real-valued predictions."""

import math

import jax.numpy as jnp
from jax import Array

from named_axis.kernels.elementwise.arithmetic import absolute, div
from named_axis.kernels.losses.reduction import weighted
from named_axis.kernels.products.distances import floor_value


def power_error(
    x: Array, rhs: Array, weight: Array | None, *, squared: bool
) -> Array | tuple[Array, Array]:
    difference = x - rhs if weight is None else jnp.where(weight == 0, 0, x - rhs)
    errors = jnp.square(difference) if squared else absolute(difference)
    return errors if weight is None else (weight * errors, weight)


def smooth_l1(x: Array, rhs: Array, beta: Array) -> Array:
    size = absolute(x - rhs)
    near = size < beta
    inner = 0.5 * jnp.square(jnp.where(near, x - rhs, 0)) / jnp.where(beta == 0, 1, beta)
    return jnp.where(near, inner, size - 0.5 * beta)


def huber(x: Array, rhs: Array, delta: Array, weight: Array | None) -> Array:
    return weighted(weight, delta * smooth_l1(x, rhs, delta))


def poisson_nll(x: Array, targets: Array, eps: Array, *, log_input: bool, full: bool) -> Array:
    rate, log_rate = (jnp.exp(x), x) if log_input else (x, jnp.log(x + eps))
    losses = rate - weighted(targets, jnp.where(x == jnp.inf, 0, log_rate))
    if not full:
        return losses
    stirling = targets * jnp.log(targets) - targets + 0.5 * jnp.log(2 * math.pi * targets)
    return losses + jnp.where(targets > 1, stirling, 0)


def gaussian_nll(x: Array, var: Array, targets: Array, eps: Array, *, full: bool) -> Array:
    var = floor_value(var * jnp.where(var < 0, jnp.nan, 1), eps)
    losses = 0.5 * (jnp.log(var) + div(jnp.square(x - targets), var))
    return losses + 0.5 * math.log(2 * math.pi) if full else losses
