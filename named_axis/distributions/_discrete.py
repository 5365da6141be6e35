"""Distributions of choices and counts. No gradient flows through their draws."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.checks.arguments import as_mask, guarded, require_in_range
from named_axis.checks.values import readable, require_that
from named_axis.core.apply import elementwise
from named_axis.core.axes import as_name
from named_axis.core.base import Operand, shape_of
from named_axis.kernels.extrema import minimum
from named_axis.kernels.losses.classes import pick
from named_axis.kernels.precision import DType, widen
from named_axis.kernels.random import draws, rejection, sampling
from named_axis.kernels.random.densities import binomial_log_mass, poisson_log_mass, times_log
from named_axis.kernels.reductions.softmax import log_softmax
from named_axis.kernels.sizes import known_above
from named_axis.tensor import Tensor

from ._base import Distribution, Extents, Parameter, impossible_where, one_of
from ._constraints import BINARY, COUNT, LOGITS, NON_NEGATIVE, NUMBER, PROBABILITY, WEIGHTS


class _Chance(NamedTuple):
    """The probability of an outcome."""

    prob: Array
    log: Array
    """As in PyTorch, this is kept finite if it comes from a probability."""
    exact_log: Array

    @classmethod
    def from_prob(cls, prob: Array) -> _Chance:
        return cls(prob, jnp.log(_clamped(prob)), jnp.log(lax.stop_gradient(prob)))

    @classmethod
    def from_log(cls, log: Array) -> _Chance:
        return cls(jnp.exp(log), log, log)

    def entropy(self) -> Array:
        return -self.prob * jnp.where(jnp.exp(self.log) == 0, 0, self.log)

    def kl(self, q: _Chance) -> Array:
        is_impossible = q.exact_log == -jnp.inf
        skipped = (self.prob == 0) | is_impossible
        term = self.prob * (jnp.where(skipped, 0, self.log) - jnp.where(skipped, 0, q.log))
        return jnp.where(is_impossible & (self.prob > 0), jnp.inf, term)


def _clamped(prob: Array) -> Array:
    eps = jnp.finfo(prob.dtype).eps
    return jnp.where(prob < eps, eps, jnp.where(prob > 1 - eps, 1 - eps, prob))


def _trial(probs: Array | None = None, logits: Array | None = None) -> tuple[_Chance, _Chance]:
    """The chances of a success and of a failure."""
    if probs is not None:
        failure = _Chance.from_prob(1 - probs)._replace(log=jnp.log1p(-_clamped(probs)))
        return _Chance.from_prob(probs), failure
    assert logits is not None
    below, above = jnp.where(logits < 0, logits, 0), jnp.where(logits < 0, 0, logits)
    tail = jnp.log1p(jnp.exp(below - above))
    return _Chance.from_log(below - tail), _Chance.from_log(-above - tail)


def _count_entropy(
    log_mass: Callable[[Array], Array], mean: Array, variance: Array, spread: Array | float
) -> Array:
    """A sum over the counts near the mean, or for a wide distribution, the expansion in its size.

    ``spread`` is ``p * (1 - p)`` of one trial.
    """
    reach = 128
    least = jnp.maximum(jnp.floor(lax.stop_gradient(mean)) - reach, 0)
    offsets = jnp.arange(2 * reach, dtype=mean.dtype)
    logs = jax.vmap(lambda offset: log_mass(least + offset))(offsets)
    summed = _Chance.from_log(logs).entropy().sum(0)
    is_wide = variance > (reach / 7) ** 2
    variance = jnp.where(is_wide, variance, 1)
    normal = jnp.log(2 * math.pi * math.e * variance) / 2
    first = (1 - 4 * spread) / (12 * variance)
    second = (1 - 4 * spread + 2 * spread**2) / (24 * variance**2)
    return jnp.where(is_wide, normal - first - second, summed)


class Bernoulli(Distribution):
    """1 with some probability, and otherwise 0. Draws are floats. At even odds the mode is NaN.

    Args:
        probs: The probability of 1.
        logits: Its log-odds, in place of ``probs``. They may be infinite.

    Example:
        >>> na.distributions.Bernoulli(Tensor([0.0, 1.0], "i")).sample(jax.random.key(0)).to_list()
        [0.0, 1.0]
    """

    probs = Parameter(PROBABILITY, lambda yes, no: yes.prob)
    logits = Parameter(NUMBER, lambda yes, no: yes.log - no.log)

    def __init__(self, probs: Operand | None = None, logits: Operand | None = None) -> None:
        self._set(**one_of("Bernoulli", probs=probs, logits=logits))

    @staticmethod
    def _draw(key: Array, shape: Extents, dtype: DType, yes: _Chance, no: _Chance) -> Array:
        return draws.bernoulli(yes.prob, key, shape=shape).astype(dtype)

    @staticmethod
    def _mode(yes: _Chance, no: _Chance) -> Array:
        return jnp.where(yes.prob == no.prob, jnp.nan, (yes.prob > no.prob).astype(yes.prob.dtype))

    _canonical = staticmethod(lambda **given: _trial(**given))
    _domain = staticmethod(lambda dtype: BINARY)
    _log_prob = staticmethod(lambda x, yes, no: times_log(x, yes.log) + times_log(1 - x, no.log))
    _kl = staticmethod(lambda yes, no, q_yes, q_no: yes.kl(q_yes) + no.kl(q_no))
    _entropy = staticmethod(lambda yes, no: yes.entropy() + no.entropy())
    _mean = staticmethod(lambda yes, no: yes.prob)
    _variance = staticmethod(lambda yes, no: yes.prob * no.prob)


class Binomial(Distribution):
    """The number of successes in ``total_count`` trials. Draws are floats.

    Other arguments are those of ``Bernoulli``.

    Example:
        >>> na.distributions.Binomial(10, probs=0.5).variance.item()
        2.5
    """

    total_count = Parameter(COUNT)
    probs = Parameter(PROBABILITY, lambda n, yes, no: yes.prob)
    logits = Parameter(NUMBER, lambda n, yes, no: yes.log - no.log)

    def __init__(
        self, total_count: Operand = 1, probs: Operand | None = None, logits: Operand | None = None
    ) -> None:
        self._set(total_count=total_count, **one_of("Binomial", probs=probs, logits=logits))

    @staticmethod
    def _canonical(**given: Array) -> tuple[Array, _Chance, _Chance]:
        return lax.stop_gradient(given.pop("total_count")), *_trial(**given)

    @staticmethod
    @impossible_where(lambda x, n, *_: x > n)
    def _log_prob(x: Array, n: Array, yes: _Chance, no: _Chance) -> Array:
        return binomial_log_mass(x, n, yes.log, no.log)

    @staticmethod
    def _draw(
        key: Array, shape: Extents, dtype: DType, n: Array, yes: _Chance, no: _Chance
    ) -> Array:
        counts = rejection.binomial(key, n, yes.prob, no.prob, shape)
        if dtype == counts.dtype:
            return counts
        return draws.rounded_between(counts, 0 * n, n, dtype, low_ok=True, high_ok=True)

    @staticmethod
    def _entropy(n: Array, yes: _Chance, no: _Chance) -> Array:
        spread = yes.prob * no.prob
        return _count_entropy(
            lambda counts: Binomial._log_prob(counts, n, yes, no), n * yes.prob, n * spread, spread
        )

    def _kl_divergence(self, other: Self) -> Tensor:
        result = super()._kl_divergence(other)
        if (is_known := readable(self.total_count >= other.total_count)) is not None:
            message = "kl_divergence has no formula for a Binomial q with more trials than p."
            require_that(is_known, lambda: ValueError(message))
        return result

    @staticmethod
    def _kl(
        n: Array, yes: _Chance, no: _Chance, q_n: Array, q_yes: _Chance, q_no: _Chance
    ) -> Array:
        total = n * jnp.where(n == 0, 0, Bernoulli._kl(yes, no, q_yes, q_no))
        return jnp.where(n == q_n, total, jnp.where(n > q_n, jnp.inf, jnp.nan))

    _domain = staticmethod(lambda dtype: COUNT)
    _mean = staticmethod(lambda n, yes, no: n * yes.prob)
    _variance = staticmethod(lambda n, yes, no: n * yes.prob * no.prob)
    _mode = staticmethod(lambda n, yes, no: minimum(jnp.floor((n + 1) * yes.prob), n))


class Poisson(Distribution):
    """The number of independent events, of which ``rate`` are expected. Draws are floats.

    Example:
        >>> na.distributions.Poisson(2.5).mode.item()
        2.0
    """

    rate = Parameter(NON_NEGATIVE)

    def __init__(self, rate: Operand) -> None:
        self._set(rate=rate)

    @staticmethod
    def _entropy(rate: Array) -> Array:
        return _count_entropy(lambda counts: poisson_log_mass(counts, rate), rate, rate, 0)

    _domain = staticmethod(lambda dtype: COUNT)
    _log_prob = staticmethod(poisson_log_mass)
    _draw = staticmethod(lambda key, shape, dtype, rate: rejection.poisson(key, rate, shape))
    _kl = staticmethod(lambda p, q: poisson_log_mass(p, p) - poisson_log_mass(p, q))
    _mean = _variance = staticmethod(lambda rate: rate)
    _mode = staticmethod(jnp.floor)


class Categorical(Distribution):
    """A position along an axis. Draws are ints, and the mean and variance are NaN.

    The attributes ``probs`` and ``logits`` are normalised. Under ``jit``, a row with nothing to
    choose draws -1.

    Args:
        probs: Weights, at least 0, that need not add up to 1.
        logits: Their logarithms, in place of ``probs``. They may be ``-inf``.
        axis: The axis of the choices. Values and draws do not have it.
        mask: True for the choices to keep. The others have a ``log_prob`` of ``-inf``, and add
            nothing to the entropy or to a gradient, even if they are NaN.

    Example:
        >>> logits, legal = Tensor([9.0, 1.0, 1.0], "move"), Tensor([False, True, True], "move")
        >>> na.distributions.Categorical(logits=logits, axis="move", mask=legal).probs.to_list()
        [0.0, 0.5, 0.5]
    """

    probs = Parameter(WEIGHTS, lambda choices: choices.prob)
    logits = Parameter(LOGITS, lambda choices: choices.log)

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        *,
        axis: str,
        mask: Operand | None = None,
    ) -> None:
        op = "Categorical"
        given = one_of(op, probs=probs, logits=logits)
        (scores,) = given.values()
        shape_of(op, scores)
        if mask is not None:
            kept = elementwise(op, _masked, scores, as_mask(op, mask), is_log=probs is None)
            given = {"logits": guarded(kept, mask)}
            if probs is not None:
                WEIGHTS.require(op, "the kept probs", kept.exp(), (as_name(op, axis),))
        self._set((as_name(op, axis),), **given)

    def log_prob(self, value: Operand) -> Tensor:
        """The log-probability of each position. One out of range raises, or under jit gives NaN."""
        result = super().log_prob(value)
        (axis,), (scores,) = self._axes, self._parameters.values()
        require_in_range("Categorical.log_prob", "value", value, scores.extent(axis), repr(axis))
        return result

    @staticmethod
    def _canonical(**given: Array) -> tuple[_Chance]:
        (scores,) = given.values()
        if "probs" in given:
            return (_Chance.from_prob(scores / scores.sum(-1, keepdims=True)),)
        return (_Chance.from_log(log_softmax(scores, axes=(scores.ndim - 1,))),)

    @staticmethod
    def _log_prob(x: Array, choices: _Chance) -> Array:
        return pick(choices.log, x.astype(int)[..., None], (x.ndim,))[..., 0]

    @staticmethod
    def _draw(key: Array, shape: Extents, dtype: DType, choices: _Chance) -> Array:
        if shape == choices.prob.shape[:-1]:
            return sampling.categorical(choices.exact_log, None, None, key, axis=len(shape), k=None)
        # Draws that share a row search its running sum, which must be level at a probability of 0.
        prob = lax.stop_gradient(choices.prob)
        totals = lax.cummax(jnp.where(prob == 0, 0, prob.cumsum(-1)), len(shape))
        unit = draws.draw(key, sample=jax.random.uniform, shape=shape, dtype=prob.dtype)
        method = "scan" if known_above(prob.shape[-1], 32) else "compare_all"
        search = jnp.vectorize(
            lambda row, level: jnp.searchsorted(row, level, "right", method=method),
            signature="(k),()->()",
        )
        drawn = search(totals, unit * totals[..., -1]).astype(int)
        return jnp.where(jnp.isnan(prob).any(-1), -1, drawn)

    _domain = staticmethod(lambda dtype: COUNT)
    _kl = staticmethod(lambda p, q: p.kl(q).sum(-1))
    _entropy = staticmethod(lambda choices: choices.entropy().sum(-1))
    _mean = _variance = staticmethod(lambda choices: jnp.full_like(choices.prob[..., 0], jnp.nan))
    _mode = staticmethod(lambda p: sampling.greedy(p.exact_log, axis=p.prob.ndim - 1))


def _masked(scores: Array, mask: Array, *, is_log: bool) -> Array:
    """Logits, with ``-inf`` for what the mask leaves out."""
    dtype, (scores,) = widen(scores)
    if not is_log:
        mask &= scores != 0
        scores = jnp.log(jnp.where(mask, scores, 1))
    return jnp.where(mask, scores, -jnp.inf).astype(dtype)
