"""A linear layer and its softmax, a chunk of the vocabulary at a time, for the tuned forms.

The backward pass computes each chunk's logits again, so neither pass holds them all.

The vocabulary is in ``parts`` equal parts, one for each shard that it may have. A chunk takes
``width`` classes from every part, so that a sharded weight stays where it is.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.folding import parted, shards
from named_axis.kernels.losses.reduction import weighted
from named_axis.kernels.losses.vocabularies import Head, Losses, negative_log_likelihood
from named_axis.kernels.precision import DType, working_dtype
from named_axis.kernels.products.contraction import wide_product
from named_axis.kernels.sizes import known_above
from named_axis.kernels.tuning import recomputed
from named_axis.kernels.varying import vary_like

_NARROWEST_CHUNK = 128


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


def _starts(head: Head, parts: int, width: int) -> Array:
    return jnp.arange(0, head.weight.shape[0] // parts, width)


def _read(whole: Array, start: Array, parts: int, width: int) -> Array:
    """A chunk's share of an array whose first axis is the classes."""
    if parts == 1:
        return lax.dynamic_slice_in_dim(whole, start, width, allow_negative_indices=False)
    return lax.collapse(lax.dynamic_slice_in_dim(parted(whole, 0, parts), start, width, 1), 0, 2)


def _written(whole: Array, piece: Array, start: Array, parts: int) -> Array:
    """``whole`` with a chunk's share replaced."""
    piece = piece.astype(whole.dtype)
    if parts == 1:
        return lax.dynamic_update_slice_in_dim(whole, piece, start, 0)
    whole, piece = parted(whole, 0, parts), parted(piece, 0, parts)
    return lax.collapse(lax.dynamic_update_slice_in_dim(whole, piece, start, 1), 0, 2)


def _chunk(head: Head, nominal_start: Array, parts: int, width: int) -> _Chunk:
    per_part = head.weight.shape[0] // parts
    start = jnp.minimum(nominal_start, per_part - width)

    def in_each_row(vector: Array) -> Array:
        return lax.expand_dims(vector, range(head.labels.ndim))

    def row_of(vector: Array, dtype: DType) -> Array:
        return in_each_row(_read(vector, start, parts, width).astype(dtype))

    weight = _read(head.weight, start, parts, width).astype(head.x.dtype)
    classes = within_part = in_each_row(start + jnp.arange(width))
    if parts > 1:
        part, offset = jnp.divmod(in_each_row(jnp.arange(parts * width)), width)
        within_part = start + offset
        classes = part * per_part + within_part
    logits = wide_product(head.x, weight.T)
    return _Chunk(
        start,
        weight,
        logits if head.bias is None else logits + row_of(head.bias, logits.dtype),
        classes == head.labels[..., None],
        within_part >= nominal_start,
        None if head.smoothing_weight is None else row_of(head.smoothing_weight, logits.dtype),
    )


def _at_label(head: Head, chunk: _Chunk, start: Array, so_far: Array, parts: int) -> Array:
    """The logit at each row's label, if it is in this chunk or an earlier one."""
    if parts > 1:
        return so_far + jnp.where(chunk.is_label & chunk.is_new, chunk.logits, 0).sum(-1)
    column = head.labels - chunk.start
    has_label = (head.labels >= start) & (column < chunk.logits.shape[-1])
    at_column = jnp.take_along_axis(chunk.logits, column[..., None], -1, mode="clip")[..., 0]
    return jnp.where(has_label, at_column, so_far)


def _forward(parts: int, width: int, head: Head) -> tuple[Array, tuple[Array, Array]]:
    """The one or two ``Losses``, stacked: apart, neither would depend on every operand."""

    @recomputed  # For a second derivative.
    def step(running: _Running, start: Array) -> tuple[_Running, None]:
        chunk = _chunk(head, start, parts, width)
        logits = jnp.where(chunk.is_new, chunk.logits, -jnp.inf)
        peak = jnp.maximum(running.peak, lax.stop_gradient(logits).max(-1))
        rescaled = running.total * jnp.exp(running.peak - peak)
        total = rescaled + jnp.exp(logits - peak[..., None]).sum(-1)
        weighted_sum = running.weighted_sum
        if chunk.smoothing_weight is not None:
            new_weight = jnp.where(chunk.is_new, chunk.smoothing_weight, 0)
            weighted_sum += weighted(new_weight, chunk.logits).sum(-1)
        at_label = _at_label(head, chunk, start, running.at_label, parts)
        return _Running(peak, total, at_label, weighted_sum), None

    zeros = vary_like(jnp.zeros(head.labels.shape, working_dtype(head.x.dtype)), head)
    initial = _Running(zeros + np.finfo(zeros.dtype).min, zeros, zeros, zeros)
    (peak, total, at_label, weighted_sum), _ = lax.scan(step, initial, _starts(head, parts, width))
    losses = [jnp.log(total) + (peak - at_label)]
    if head.smoothing_weight is not None:
        losses.append((jnp.log(total) + peak) * head.smoothing_weight.sum() - weighted_sum)
    return jnp.stack(losses), (peak, total)


def _unstacked(stacked: Array) -> Losses:
    at_label, *over_classes = jnp.unstack(stacked)
    return at_label, over_classes[0] if over_classes else None


def _backward(
    parts: int, width: int, head: Head, saved: tuple[Array, Array], cotangent: Array
) -> Head:
    peak, total = saved
    losses_grad, over_classes_grad = _unstacked(cotangent)
    logsumexp_grad = losses_grad
    if over_classes_grad is not None and head.smoothing_weight is not None:
        logsumexp_grad += over_classes_grad * head.smoothing_weight.sum()
    scale = (logsumexp_grad / total)[..., None]

    @recomputed  # For a second derivative.
    def step(grads: tuple[Array, ...], start: Array) -> tuple[tuple[Array, ...], None]:
        x_grad, weight_grad, bias_grad = grads
        chunk = _chunk(head, start, parts, width)
        logits_grad = scale * jnp.exp(chunk.logits - peak[..., None])
        logits_grad -= jnp.where(chunk.is_label, losses_grad[..., None], 0)
        if over_classes_grad is not None and chunk.smoothing_weight is not None:
            logits_grad -= over_classes_grad[..., None] * chunk.smoothing_weight

        rows = tuple(range(head.labels.ndim))
        x_grad += wide_product(logits_grad, jnp.where(chunk.is_new.reshape(-1, 1), chunk.weight, 0))
        if head.bias is not None:
            bias_grad = _written(bias_grad, logits_grad.sum(rows), chunk.start, parts)
        features = jnp.moveaxis(head.x, -1, 0)
        product = wide_product(features, logits_grad.astype(head.x.dtype), inner=len(rows))
        weight_grad = _written(weight_grad, product.T, chunk.start, parts)
        return (x_grad, weight_grad, bias_grad), None

    zeros = jax.tree.map(jnp.zeros_like, (head.x.astype(total.dtype), head.weight, head.bias))
    (x_grad, weight_grad, bias_grad), _ = lax.scan(step, zeros, _starts(head, parts, width))
    return Head._make([x_grad.astype(head.x.dtype), weight_grad, bias_grad, None, None])


def in_chunks(head: Head, *, parts: int, block: int) -> Losses:
    """The losses, from chunks of about ``block`` logits."""
    rows = head.labels.size
    classes = head.weight.shape[0]
    wanted = block // rows if known_above(rows, 0) else 0
    width = min(-(-max(wanted, _NARROWEST_CHUNK) // parts), classes // parts)
    passes = partial(_forward, parts, width), partial(_backward, parts, width)
    return _unstacked(with_backward(*passes, head))


def _likely_parts(head: Head) -> tuple[int, ...]:
    """Where shards cannot be told, allow for those of the classes and of the first axis of rows.

    Each part of the rows costs a weight's memory, so they are split only on a mesh that shows.
    """
    first = shards(head.x, 0) if jax.typeof(head.x).sharding.mesh.auto_axes else 1
    return first, *(1 for _ in head.labels.shape[1:]), shards(head.weight, 0)


def by_shards(loop: Callable[..., Losses], head: Head, *, parts: tuple[int, ...] | None) -> Losses:
    """Run ``loop``, such as ``in_chunks``, for each shard of the rows.

    The shards' gradients are then added once, after the loop.
    """
    *row_parts, class_parts = parts or _likely_parts(head)
    split = [axis for axis, count in enumerate(row_parts) if count > 1]
    if not split:
        return loop(head, parts=class_parts)
    if not known_above(head.labels.size // math.prod(row_parts), head.x.shape[-1]):
        # A shard's logits are no larger than the weight.
        return negative_log_likelihood.plain(head, parts=parts)
    axis = split[0]
    count, row_parts[axis] = row_parts[axis], 1
    of_shard = partial(by_shards, loop, parts=(*row_parts, class_parts))
    head = head._replace(x=parted(head.x, axis, count), labels=parted(head.labels, axis, count))
    in_axes = Head(axis, None, None, axis, None)  # type: ignore[arg-type]
    each = jax.vmap(of_shard, (in_axes,), axis)(head)
    losses: Losses = jax.tree.map(lambda y: lax.collapse(y, axis, axis + 2), each)
    return losses
