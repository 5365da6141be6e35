"""Losses for large vocabularies."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.elementwise.masks import invalid_unless
from named_axis.kernels.folding import over_rows
from named_axis.kernels.integers import in_range
from named_axis.kernels.losses.classes import counted_labels, pick, smoothed
from named_axis.kernels.losses.reduction import as_constants, loss_dtypes, reduced, weighted
from named_axis.kernels.precision import DType, product_dtype, result_dtype
from named_axis.kernels.products.contraction import Groups, wide_product
from named_axis.kernels.reductions.softmax import log_softmax
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.tuning import tunable

# For each row: the loss at its label, and with label smoothing the loss over all classes.
Losses = tuple[Array, Array | None]


class Head(NamedTuple):
    """``x`` is ``(*rows, width)``, ``weight`` is ``(classes, width)``, ``labels`` is ``rows``.

    The products are in the dtype of ``x``.
    """

    x: Array
    weight: Array
    bias: Array | None
    labels: Array
    smoothing_weight: Array | None
    """With label smoothing, how much each class counts in the loss over all classes."""


def _factor_dtype(work: DType, *operands: Array | None) -> DType:
    """Half precision is multiplied as it is, unless more than float32 is asked for."""
    return product_dtype(result_dtype(*operands, inexact=True)) if work == jnp.float32 else work


def wide_logits(x: Array, weight: Array, *, groups: Groups, dtype: DType) -> Array:
    """The logits for a loss in ``dtype``, which are not rounded to half precision."""
    _, work = loss_dtypes(dtype, x, weight)
    weight = weight.astype(_factor_dtype(work, x, weight))
    return wide_product(x, weight, groups.batch, groups.inner).transpose(groups.order)


@tunable
def negative_log_likelihood(head: Head, *, parts: tuple[int, ...] | None) -> Losses:
    """``-log_softmax`` of the logits at each label, and summed with ``smoothing_weight``.

    ``parts`` are the numbers of shards, as in ``linear_cross_entropy``.
    """
    logits = wide_product(head.x, head.weight.astype(head.x.dtype).T)
    last = head.labels.ndim
    if head.bias is not None:
        logits += lax.expand_dims(head.bias.astype(logits.dtype), range(last))
    log_probs = log_softmax(logits, axes=(last,))
    losses = -pick(log_probs, head.labels[..., None], (last,))[..., 0]
    if head.smoothing_weight is None:
        return losses, None
    smoothing_weight = lax.expand_dims(head.smoothing_weight, range(last))
    return losses, -weighted(smoothing_weight, log_probs).sum(last)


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
    parts: tuple[int, ...] | None,
    order: tuple[int, ...],
    reduction: str,
    dtype: DType | None,
) -> Array:
    """The losses have ``shape``: first any further axes of the weight, then the rows.

    ``parts`` are the numbers of shards of each axis of the rows and then of the classes, if known.
    """
    dtype, work = loss_dtypes(dtype, x, weight, bias)
    *heads, classes, width = weight.shape
    class_weight, smoothing = as_constants(work, class_weight, smoothing)
    labels, counted = counted_labels(jnp.broadcast_to(labels, shape), ignore_index)
    if keep is not None:
        counted &= keep
    labels = jnp.where(counted, labels, 0)
    x = jnp.where(counted[..., None], x.astype(_factor_dtype(work, x, weight, bias)), 0)
    smoothing_weight = None
    if smoothing is not None:
        uniform = jnp.full(classes, 1 / classes, work)
        smoothing_weight = weighted(class_weight, uniform)
    if bias is not None:
        bias = jnp.broadcast_to(bias, (*heads, classes))

    rows = shape
    if len(shape) == len(heads) or not may_be_sharded((x, weight)):
        rows = (*heads, math.prod(shape[len(heads) :]))
    head = Head(x.reshape(*rows, width), weight, bias, labels.reshape(rows), smoothing_weight)
    function = partial(negative_log_likelihood, parts=parts)
    for _ in heads:
        function = jax.vmap(function, (Head(0, 0, 0, 0, None),))  # type: ignore[arg-type]
    losses, over_classes = jax.tree.map(lambda each: each.reshape(shape), function(head))

    counts = None
    if class_weight is not None:
        counts = over_rows(lambda each: pick(class_weight, each, (0,)), labels.ndim, labels)
    losses = weighted(counts, losses)
    if smoothing is not None:
        losses = smoothed(losses, over_classes, smoothing)
    losses = invalid_unless(losses, in_range(labels, classes))
    result = reduced(losses, counts, counted, reduction).astype(dtype)
    return result.transpose(order) if reduction == "none" else result


def negated(log_probs: Array) -> Array:
    return -log_probs
