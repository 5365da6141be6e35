"""A linear layer and its softmax, a chunk of the vocabulary at a time.

The backward pass computes each chunk's logits again, so neither pass holds them all.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.backward import with_backward
from named_axis.kernels.contraction import wide_product
from named_axis.kernels.losses.reduction import weighted
from named_axis.kernels.lowering import known_above
from named_axis.kernels.precision import DType, working_dtype
from named_axis.kernels.varying import vary_like

_NARROWEST_CHUNK = 128

# For each row: the loss at its label, and with label smoothing the loss over all classes.
Losses = tuple[Array, Array | None]


class Head(NamedTuple):
    """``x`` is ``(rows, width)``, ``weight`` is ``(classes, width)``, the rest are vectors.

    The products are in the dtype of ``x``.
    """

    x: Array
    weight: Array
    bias: Array | None
    labels: Array
    smoothing_weight: Array | None
    """With label smoothing, how much each class counts in the loss over all classes."""


class _Chunk(NamedTuple):
    start: Array
    weight: Array
    logits: Array
    is_label: Array
    is_new: Array
    """The last chunk overlaps the one before, so that the weight needs no padding."""
    smoothing_weight: Array | None


class _Running(NamedTuple):
    """What the forward pass knows of each row's logits, from the chunks so far."""

    peak: Array
    total: Array
    """The sum of ``exp(logits - peak)``."""
    at_label: Array
    weighted_sum: Array
    """The sum of ``smoothing_weight * logits``."""


def _starts(head: Head, width: int) -> Array:
    return jnp.arange(0, head.weight.shape[0], width)


def _chunk(head: Head, nominal_start: Array, width: int) -> _Chunk:
    start = jnp.minimum(nominal_start, head.weight.shape[0] - width)

    def part(array: Array, dtype: DType) -> Array:
        piece = lax.dynamic_slice_in_dim(array, start, width, allow_negative_indices=False)
        return piece.astype(dtype)

    weight = part(head.weight, head.x.dtype)
    classes = (start + jnp.arange(width))[None]
    logits = wide_product(head.x, weight.T)
    return _Chunk(
        start,
        weight,
        logits if head.bias is None else logits + part(head.bias, logits.dtype)[None],
        classes == head.labels[:, None],
        classes >= nominal_start,
        None if head.smoothing_weight is None else part(head.smoothing_weight, logits.dtype)[None],
    )


def _forward(width: int, head: Head) -> tuple[Array, tuple[Array, Array]]:
    """The one or two ``Losses``, stacked: apart, neither would depend on every operand."""

    def step(running: _Running, start: Array) -> tuple[_Running, None]:
        chunk = _chunk(head, start, width)
        logits = jnp.where(chunk.is_new, chunk.logits, -jnp.inf)
        peak = jnp.maximum(running.peak, lax.stop_gradient(logits).max(1))
        rescaled = running.total * jnp.exp(running.peak - peak)
        total = rescaled + jnp.exp(logits - peak[:, None]).sum(1)
        column = head.labels - chunk.start
        has_label = (head.labels >= start) & (column < logits.shape[1])
        at_column = jnp.take_along_axis(chunk.logits, column[:, None], 1, mode="clip")[:, 0]
        weighted_sum = running.weighted_sum
        if chunk.smoothing_weight is not None:
            new_weight = jnp.where(chunk.is_new, chunk.smoothing_weight, 0)
            weighted_sum += weighted(new_weight, chunk.logits).sum(1)
        at_label = jnp.where(has_label, at_column, running.at_label)
        return _Running(peak, total, at_label, weighted_sum), None

    zeros = vary_like(jnp.zeros(head.x.shape[0], working_dtype(head.x.dtype)), head)
    initial = _Running(zeros + np.finfo(zeros.dtype).min, zeros, zeros, zeros)
    (peak, total, at_label, weighted_sum), _ = lax.scan(step, initial, _starts(head, width))
    losses = [jnp.log(total) + (peak - at_label)]
    if head.smoothing_weight is not None:
        losses.append((jnp.log(total) + peak) * head.smoothing_weight.sum() - weighted_sum)
    return jnp.stack(losses), (peak, total)


def _unstacked(stacked: Array) -> Losses:
    at_label, *over_classes = jnp.unstack(stacked)
    return at_label, over_classes[0] if over_classes else None


def _backward(width: int, head: Head, saved: tuple[Array, Array], cotangent: Array) -> Head:
    peak, total = saved
    losses_grad, over_classes_grad = _unstacked(cotangent)
    logsumexp_grad = losses_grad
    if over_classes_grad is not None and head.smoothing_weight is not None:
        logsumexp_grad += over_classes_grad * head.smoothing_weight.sum()
    scale = (logsumexp_grad / total)[:, None]

    def step(grads: tuple[Array, ...], start: Array) -> tuple[tuple[Array, ...], None]:
        x_grad, weight_grad, bias_grad = grads
        chunk = _chunk(head, start, width)
        logits_grad = scale * jnp.exp(chunk.logits - peak[:, None])
        logits_grad -= jnp.where(chunk.is_label, losses_grad[:, None], 0)
        if over_classes_grad is not None and chunk.smoothing_weight is not None:
            logits_grad -= over_classes_grad[:, None] * chunk.smoothing_weight

        def put(whole: Array, part: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(whole, part.astype(whole.dtype), chunk.start, 0)

        x_grad += wide_product(logits_grad, jnp.where(chunk.is_new.T, chunk.weight, 0))
        if head.bias is not None:
            bias_grad = put(bias_grad, logits_grad.sum(0))
        weight_grad = put(weight_grad, wide_product(head.x.T, logits_grad.astype(head.x.dtype)).T)
        return (x_grad, weight_grad, bias_grad), None

    zeros = jax.tree.map(jnp.zeros_like, (head.x.astype(total.dtype), head.weight, head.bias))
    (x_grad, weight_grad, bias_grad), _ = lax.scan(step, zeros, _starts(head, width))
    return Head._make([x_grad.astype(head.x.dtype), weight_grad, bias_grad, None, None])


def negative_log_likelihood(head: Head, *, block: int) -> Losses:
    """The losses, from chunks of about ``block`` logits."""
    rows = head.x.shape[0]
    classes = head.weight.shape[0]
    wanted = block // rows if known_above(rows, 0) else 0
    width = min(max(wanted, _NARROWEST_CHUNK), classes)
    return _unstacked(with_backward(partial(_forward, width), partial(_backward, width), head))
