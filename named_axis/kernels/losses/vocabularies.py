"""Losses for large vocabularies."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from named_axis.kernels import lowering
from named_axis.kernels.contraction import wide_product
from named_axis.kernels.integers import in_range
from named_axis.kernels.losses import chunks
from named_axis.kernels.losses.chunks import Head, Losses
from named_axis.kernels.losses.classes import counted_labels, pick, smoothed
from named_axis.kernels.losses.reduction import as_constants, reduced, weighted
from named_axis.kernels.masks import invalid_unless
from named_axis.kernels.precision import product_dtype, result_dtype, working_dtype
from named_axis.kernels.softmax import log_softmax


def _from_all_logits(head: Head) -> Losses:
    logits = wide_product(head.x, head.weight.astype(head.x.dtype).T)
    if head.bias is not None:
        logits += head.bias.astype(logits.dtype)[None]
    log_probs = log_softmax(logits, axes=(1,))
    losses = -pick(log_probs, head.labels[:, None], (1,))[:, 0]
    if head.smoothing_weight is None:
        return losses, None
    return losses, -weighted(head.smoothing_weight[None], log_probs).sum(1)


def _in_widened_chunks(head: Head, *, block: int) -> Losses:
    x = head.x.astype(working_dtype(head.x.dtype))
    return chunks.negative_log_likelihood(head._replace(x=x), block=block)


def _negative_log_likelihood(head: Head) -> Losses:
    """``-log_softmax`` of the logits at each label, and summed with ``smoothing_weight``."""
    return lowering.choose(
        lowering.VOCABULARY_CHUNKS.offer(_in_widened_chunks),
        lowering.LARGE_VOCABULARY_CHUNKS.offer(chunks.negative_log_likelihood),
        reference=_from_all_logits,
        operands=(head,),
    )


def linear_cross_entropy(
    x: Array,
    weight: Array,
    bias: Array | None,
    labels: Array,
    keep: Array | None,
    class_weight: Array | None,
    smoothing: Array | None,
    ignore_index: Array | None,
    *,
    shape: tuple[int, ...],
    order: tuple[int, ...],
    reduction: str,
) -> Array:
    """The losses have ``shape``: first any further axes of the weight, then the rows."""
    dtype = result_dtype(x, weight, bias, inexact=True)
    *heads, classes, width = weight.shape
    class_weight, smoothing = as_constants(working_dtype(dtype), class_weight, smoothing)
    labels, counted = counted_labels(jnp.broadcast_to(labels, shape), ignore_index)
    if keep is not None:
        counted &= keep
    labels = jnp.where(counted, labels, 0)
    x = jnp.where(counted[..., None], x.astype(product_dtype(dtype)), 0)
    smoothing_weight = None
    if smoothing is not None:
        uniform = jnp.full(classes, 1 / classes, working_dtype(dtype))
        smoothing_weight = weighted(class_weight, uniform)
    if bias is not None:
        bias = jnp.broadcast_to(bias, (*heads, classes))

    rows = (*heads, math.prod(shape[len(heads) :]))
    head = Head(x.reshape(*rows, width), weight, bias, labels.reshape(rows), smoothing_weight)
    function = _negative_log_likelihood
    for _ in heads:
        function = jax.vmap(function, (Head(0, 0, 0, 0, None),))  # type: ignore[arg-type]
    losses, over_classes = jax.tree.map(lambda each: each.reshape(shape), function(head))

    counts = None
    if class_weight is not None:
        counts = pick(class_weight, labels.ravel(), (0,)).reshape(shape)
    losses = weighted(counts, losses)
    if smoothing is not None:
        losses = smoothed(losses, over_classes, smoothing)
    losses = invalid_unless(losses, in_range(labels, classes))
    result = reduced(losses, counts, counted, reduction).astype(dtype)
    return result.transpose(order) if reduction == "none" else result


def negated(log_probs: Array) -> Array:
    return -log_probs
