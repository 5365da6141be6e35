"""Blocks around elementary, special and complex functions, each after a projection."""

import jax.numpy as jnp
import torch
from jax.scipy import special

import named_axis as na
from benchmarks._blocks.block import Block, values, weight

INPUTS = [values(batch=1024, embed=128), weight(out=256, embed=128), values(batch=1024, out=256)]


def after_projection(title, ours, stock, pytorch):
    """Each spelling takes the projection, and a second operand of its shape."""
    return Block(
        title,
        INPUTS,
        lambda x, w, other: ours(x.contract(w, "embed"), other),
        lambda x, w, other: stock(x @ w.T, other),
        lambda x, w, other: pytorch(x @ w.T, other),
    )


def polar_features(library):
    return lambda y, other: library.hypot(y, other) * library.atan2(y, other)


def mixture(library):
    return lambda y, other: library.log2(1 + library.exp2(library.logaddexp(y, other)))


def poisson(library, lgamma, xlogy):
    def log_likelihood(y, other):
        rate, count = library.exp(y), library.square(other)
        return xlogy(count, rate) - rate - lgamma(count + 1)

    return log_likelihood


def phase(library, make):
    return lambda y, other: library.angle(make(y, other) + 1j) * library.abs(make(y, other))


def masked_log(library):
    """As it is written by hand, with a ``where`` on each side."""
    return lambda y, other: (
        other + library.where(y > 0, library.log1p(library.where(y > 0, y, 0)), 0)
    )


BLOCKS = [
    after_projection("Elementary: hypot, atan2", *map(polar_features, (na, jnp, torch))),
    after_projection("Elementary: logaddexp, exp2, log2", *map(mixture, (na, jnp, torch))),
    after_projection(
        "Elementary: apply_where, map",
        lambda y, other: na.apply_where(y > 0, na.log1p, y).map(jnp.add, other),
        masked_log(jnp),
        masked_log(torch),
    ),
    after_projection(
        "Elementary: complex, angle, abs",
        phase(na, na.complex),
        phase(jnp, lambda re, im: re + 1j * im),
        phase(torch, torch.complex),
    ),
    after_projection(
        "Special functions: a Poisson likelihood",
        poisson(na, na.special.lgamma, na.special.xlogy),
        poisson(jnp, special.gammaln, special.xlogy),
        poisson(torch, torch.lgamma, torch.xlogy),
    ),
]
