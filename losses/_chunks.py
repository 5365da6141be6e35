"""A linear layer and its softmax, a chunk of the vocabulary at a time. Positional code.

The backward pass computes each chunk's logits again, so neither pass holds them all.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.lowering import known_above

from ._reduction import weighted

# 4 MiB of float32 logits. On the CPU, scratch memory above 32 MiB is mapped afresh on each call.
_CHUNK_ELEMENTS = 2**20
_NARROWEST_CHUNK = 128

_Losses = tuple[Array, Array | None]


class Head(NamedTuple):
    """``x`` is ``(rows, width)``, ``weight`` is ``(classes, width)``, the rest are vectors."""

    x: Array
    weight: Array
    bias: Array | None
    labels: Array
    spread_weight: Array | None
    """With label smoothing, how much each class counts in the loss over all classes."""


class _Chunk(NamedTuple):
    start: Array
    weight: Array
    logits: Array
    is_label: Array
    is_new: Array
    """The last chunk overlaps the one before, so that the weight needs no padding."""
    spread_weight: Array | None


def _width(head: Head) -> int:
    rows, classes = head.x.shape[0], head.weight.shape[0]
    wanted = _CHUNK_ELEMENTS // rows if known_above(rows, 0) else 0
    return min(max(wanted, _NARROWEST_CHUNK), classes)


def _starts(head: Head) -> Array:
    return jnp.arange(0, head.weight.shape[0], _width(head))


def _chunk(head: Head, nominal_start: Array) -> _Chunk:
    width = _width(head)
    start = jnp.minimum(nominal_start, head.weight.shape[0] - width)

    def part(array: Array) -> Array:
        piece = lax.dynamic_slice_in_dim(array, start, width, allow_negative_indices=False)
        return piece.astype(head.x.dtype)

    weight, classes = part(head.weight), (start + jnp.arange(width))[None]
    logits = head.x @ weight.T
    return _Chunk(
        start,
        weight,
        logits if head.bias is None else logits + part(head.bias)[None],
        classes == head.labels[:, None],
        classes >= nominal_start,
        None if head.spread_weight is None else part(head.spread_weight)[None],
    )


def _forward(head: Head) -> tuple[_Losses, tuple[Head, Array, Array]]:
    def step(sums: tuple[Array, ...], start: Array) -> tuple[tuple[Array, ...], None]:
        peak, total, picked, spread = sums
        chunk = _chunk(head, start)
        logits = jnp.where(chunk.is_new, chunk.logits, -jnp.inf)
        higher = jnp.maximum(peak, lax.stop_gradient(logits).max(1))
        total = total * jnp.exp(peak - higher) + jnp.exp(logits - higher[:, None]).sum(1)
        column = head.labels - chunk.start
        here = (head.labels >= start) & (column < logits.shape[1])
        value = jnp.take_along_axis(chunk.logits, column[:, None], 1, mode="clip")[:, 0]
        if chunk.spread_weight is not None:
            spread += weighted(jnp.where(chunk.is_new, chunk.spread_weight, 0), chunk.logits).sum(1)
        return (higher, total, jnp.where(here, value, picked), spread), None

    zeros = jnp.zeros(head.x.shape[0], head.x.dtype)
    initial: tuple[Array, ...] = (zeros + np.finfo(zeros.dtype).min, zeros, zeros, zeros)
    (peak, total, picked, spread), _ = lax.scan(step, initial, _starts(head))
    at_label, over_all = jnp.log(total) + (peak - picked), None
    if head.spread_weight is not None:
        over_all = (jnp.log(total) + peak) * head.spread_weight.sum() - spread
    return (at_label, over_all), (head, peak, total)


def _backward(saved: tuple[Head, Array, Array], cotangents: _Losses) -> tuple[Head]:
    head, peak, total = saved
    at_label, over_all = cotangents
    by_normaliser = at_label
    if over_all is not None and head.spread_weight is not None:
        by_normaliser += over_all * head.spread_weight.sum()
    scale = (by_normaliser / total)[:, None]

    def step(sums: tuple[Array, ...], start: Array) -> tuple[tuple[Array, ...], None]:
        by_x, by_weight, by_bias = sums
        chunk = _chunk(head, start)
        slope = scale * jnp.exp(chunk.logits - peak[:, None])
        slope -= jnp.where(chunk.is_label, at_label[:, None], 0)
        if over_all is not None and chunk.spread_weight is not None:
            slope -= over_all[:, None] * chunk.spread_weight

        def put(whole: Array, part: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(whole, part.astype(whole.dtype), chunk.start, 0)

        by_x += slope @ jnp.where(chunk.is_new.T, chunk.weight, 0)
        by_bias = by_bias if head.bias is None else put(by_bias, slope.sum(0))
        return (by_x, put(by_weight, (head.x.T @ slope).T), by_bias), None

    zeros = jax.tree.map(jnp.zeros_like, (head.x, head.weight, head.bias))
    gradients, _ = lax.scan(step, zeros, _starts(head))
    return (Head._make([*gradients, None, None]),)


@jax.custom_vjp
def surprises(head: Head) -> _Losses:
    """``-log_softmax`` of the logits at each label, and summed with ``spread_weight``."""
    return _forward(head)[0]


surprises.defvjp(_forward, _backward)
