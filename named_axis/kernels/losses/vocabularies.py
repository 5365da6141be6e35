"""Losses for large vocabularies."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.elementwise.masks import invalid_unless
from named_axis.kernels.folding import over_rows, parted, shards
from named_axis.kernels.integers import in_range
from named_axis.kernels.losses import chunks
from named_axis.kernels.losses.chunks import Head, Losses
from named_axis.kernels.losses.classes import counted_labels, pick, smoothed
from named_axis.kernels.losses.reduction import as_constants, loss_dtypes, reduced, weighted
from named_axis.kernels.precision import DType, product_dtype, result_dtype, working_dtype
from named_axis.kernels.products.contraction import Groups, wide_product
from named_axis.kernels.reductions.softmax import log_softmax
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.sizes import known_above


def _factor_dtype(work: DType, *operands: Array | None) -> DType:
    """Half precision is multiplied as it is, unless more than float32 is asked for."""
    return product_dtype(result_dtype(*operands, inexact=True)) if work == jnp.float32 else work


def wide_logits(x: Array, weight: Array, *, groups: Groups, dtype: DType) -> Array:
    """The logits for a loss in ``dtype``, which are not rounded to half precision."""
    _, work = loss_dtypes(dtype, x, weight)
    weight = weight.astype(_factor_dtype(work, x, weight))
    return wide_product(x, weight, groups.batch, groups.inner).transpose(groups.order)


def _from_all_logits(head: Head) -> Losses:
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


def _in_widened_chunks(head: Head, *, parts: int, block: int) -> Losses:
    x = head.x.astype(working_dtype(head.x.dtype))
    return chunks.negative_log_likelihood(head._replace(x=x), parts=parts, block=block)


def _negative_log_likelihood(head: Head, *, parts: int) -> Losses:
    """``-log_softmax`` of the logits at each label, and summed with ``smoothing_weight``."""
    in_chunks = partial(chunks.negative_log_likelihood, parts=parts)
    return lowering.choose(
        lowering.VOCABULARY_CHUNKS.offer(partial(_in_widened_chunks, parts=parts)),
        lowering.LARGE_VOCABULARY_CHUNKS.offer(in_chunks),
        reference=_from_all_logits,
        operands=(head,),
    )


def _likely_parts(head: Head) -> tuple[int, ...]:
    """Where shards cannot be told, allow for those of the classes and of the first axis of rows.

    Each part of the rows costs a weight's memory, so they are split only on a mesh that shows.
    """
    first = shards(head.x, 0) if jax.typeof(head.x).sharding.mesh.auto_axes else 1
    return first, *(1 for _ in head.labels.shape[1:]), shards(head.weight, 0)


def _by_shards(head: Head, *, parts: tuple[int, ...] | None) -> Losses:
    """Each shard of the rows has a loop of its own, and their gradients are added once after it."""
    *row_parts, class_parts = parts or _likely_parts(head)
    split = [axis for axis, count in enumerate(row_parts) if count > 1]
    if not split:
        return _negative_log_likelihood(head, parts=class_parts)
    if not known_above(head.labels.size // math.prod(row_parts), head.x.shape[-1]):
        return _from_all_logits(head)  # A shard's logits are no larger than the weight.
    axis = split[0]
    count, row_parts[axis] = row_parts[axis], 1
    of_shard = partial(_by_shards, parts=(*row_parts, class_parts))
    head = head._replace(x=parted(head.x, axis, count), labels=parted(head.labels, axis, count))
    in_axes = Head(axis, None, None, axis, None)  # type: ignore[arg-type]
    each = jax.vmap(of_shard, (in_axes,), axis)(head)
    losses: Losses = jax.tree.map(lambda y: lax.collapse(y, axis, axis + 2), each)
    return losses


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
    function = partial(_by_shards, parts=parts)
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
