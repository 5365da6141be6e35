"""Drawing from logits, with the filters of ``transformers``."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.holding import held
from named_axis.kernels.precision import widen
from named_axis.kernels.random.draws import below_resolution, draw
from named_axis.kernels.reductions import ordering
from named_axis.kernels.sizes import is_static
from named_axis.kernels.tuning import tunable


def _is_distribution(logits: Array, axis: int) -> Array:
    return (logits < jnp.inf).all(axis) & (logits > -jnp.inf).any(axis)


def _within_top_k(scores: Array, k: int, axis: int) -> Array:
    scores = held(scores)
    best, _ = ordering.top_k(scores, axes=(axis,), k=k, largest=True)
    return jnp.where(scores < best.min(axis, keepdims=True), -jnp.inf, scores)


@tunable
def weighted_quantile(scores: Array, probabilities: Array, tail: Array, *, axis: int) -> Array:
    """The least score up to which the probabilities exceed ``tail``, or else the largest."""
    scores, probabilities = lax.sort((scores, probabilities), axis, is_stable=False)
    exceeds = jnp.cumsum(probabilities, axis=axis) > tail
    return jnp.where(exceeds, scores, scores.max(axis, keepdims=True)).min(axis, keepdims=True)


def _without_tail(scores: Array, tail: Array, axis: int) -> Array:
    """Drop the lowest scores, and of ties the first, until any more would exceed ``tail``."""
    scores = held(scores)
    probabilities = jax.nn.softmax(scores, axis)
    threshold = weighted_quantile(scores, probabilities, tail, axis=axis)
    below = jnp.where(scores < threshold, probabilities, 0).sum(axis, keepdims=True)
    ties = scores == threshold
    rank = jnp.cumsum(ties, axis=axis, dtype=jnp.int32)
    in_tail = below + rank.astype(scores.dtype) * probabilities <= tail
    is_last = rank == ties.sum(axis, jnp.int32, keepdims=True)
    return jnp.where((scores < threshold) | (ties & in_tail & ~is_last), -jnp.inf, scores)


def _gumbel_noise(key: Array, scores: Array) -> Array:
    """The noise of ``jax.random.categorical``, but for its largest values.

    JAX's end at 15.9 in float32, which all but excludes positions less likely than 1e-7. In a
    large vocabulary those add up.
    """
    limits = jnp.finfo(scores.dtype)
    unit = draw(key, sample=jax.random.uniform, shape=scores.shape, dtype=scores.dtype)
    coarse = -jnp.log(jnp.maximum(unit, limits.tiny))
    fine = 1 - unit - below_resolution(key, scores.dtype)
    return -jnp.log(jnp.where(1 - unit < 64 * limits.eps, fine, coarse))


def greedy(logits: Array, *, axis: int) -> Array:
    """What ``categorical`` gives at a temperature of 0."""
    _, (logits,) = widen(logits)
    return jnp.where(_is_distribution(logits, axis), logits.argmax(axis), -1)


def categorical(
    logits: Array,
    temperature: Array | None,
    tail: Array | None,
    key: Array,
    *,
    axis: int,
    k: int | None,
) -> Array:
    """A draw for each row, or -1 for one that is no distribution or has an option out of range.

    ``tail`` is ``1 - top_p``. It and the temperature are aligned with the logits.
    """
    _, (logits,) = widen(lax.stop_gradient(logits))
    valid = jnp.expand_dims(_is_distribution(logits, axis), axis)
    scores = logits
    if temperature is not None:
        temperature = lax.stop_gradient(temperature).astype(logits.dtype)
        valid &= (temperature >= 0) & (temperature < jnp.inf)
        scores /= temperature
    # At 0, or near enough to overflow, the draw is greedy.
    is_greedy = ~jnp.isfinite(scores.max(axis))
    if k is not None and not (is_static(scores.shape[axis]) and k >= scores.shape[axis]):
        scores = _within_top_k(scores, k, axis)
    if tail is not None:
        tail = lax.stop_gradient(tail).astype(logits.dtype)
        valid &= (tail >= 0) & (tail <= 1)
        scores = _without_tail(scores, tail, axis)
    drawn = (scores + _gumbel_noise(key, scores)).argmax(axis)
    if temperature is not None:
        drawn = jnp.where(is_greedy, logits.argmax(axis), drawn)
    return jnp.where(valid.squeeze(axis), drawn, -1)
