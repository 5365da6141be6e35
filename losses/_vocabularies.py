"""Losses for large vocabularies, which never hold the logits."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
from jax import Array

from named_axis.axes import Shape, as_names, minus, positions, require_within, union, view
from named_axis.checks import as_int, require_positive
from named_axis.core import Operand, apply, operand_shape, shape_of
from named_axis.errors import AxisError
from named_axis.kernels.precision import result_dtype, working_dtype
from named_axis.ops.masks import where
from named_axis.ops.structure import broadcast_tensors
from named_axis.registry import register
from named_axis.tensor import Tensor

from ._chunks import Head, surprises
from ._classes import (
    IGNORED,
    class_count,
    class_options,
    counted_labels,
    cross_entropy,
    pick,
    poison,
    require_labels,
    smoothed,
)
from ._reduction import Loss, Reduction, as_constants, checked_mask, reduced, weighted


def _linear_loss(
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
    dtype = result_dtype(x, weight, *([] if bias is None else [bias]), inexact=True)
    *heads, classes, width = weight.shape
    class_weight, smoothing = as_constants(working_dtype(dtype), class_weight, smoothing)
    labels, counted = counted_labels(jnp.broadcast_to(labels, shape), ignore_index)
    counted = counted if keep is None else counted & keep
    labels = jnp.where(counted, labels, 0)
    x = jnp.where(counted[..., None], x.astype(working_dtype(dtype)), 0)
    spread_weight = None
    if smoothing is not None:
        spread_weight = weighted(class_weight, jnp.full(classes, 1 / classes, x.dtype))
    rows = (*heads, math.prod(shape[len(heads) :]))
    bias = None if bias is None else jnp.broadcast_to(bias, (*heads, classes))
    head = Head(x.reshape(*rows, width), weight, bias, labels.reshape(rows), spread_weight)
    function = surprises.__call__
    for _ in heads:
        function = jax.vmap(function, (Head(0, 0, 0, 0, None),))  # type: ignore[arg-type]
    losses, spread = jax.tree.map(lambda each: each.reshape(shape), function(head))
    counts = (
        None if class_weight is None else pick(class_weight, labels.ravel(), (0,)).reshape(shape)
    )
    losses = weighted(counts, losses * poison(labels, classes))
    if smoothing is not None:
        losses = smoothed(losses, spread, smoothing)
    result = reduced(losses, counts, counted, reduction).astype(dtype)
    return result.transpose(order) if reduction == "none" else result


def _without_masked(x: Tensor, mask: Operand | None) -> Tensor:
    if mask is None:
        return x
    x, keep = broadcast_tensors(x, Tensor(True).logical_and(mask))
    return where(keep, x, 0)


@register(namespace="losses")
def linear_cross_entropy_with_logits(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    input_axis: str,
    targets: Tensor,
    axis: str,
    class_weight: Tensor | None = None,
    ignore_index: int | None = IGNORED,
    label_smoothing: float = 0.0,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
) -> Tensor:
    """``cross_entropy(x.contract(weight, input_axis) + bias, targets, axis)``, in little memory.

    For int labels, neither pass holds the logits, which accumulate in float32 or wider. Targets
    that are probabilities are as large as the logits already, and take the plain route.

    >>> x, weight = na.ones({"token": 3, "embed": 4}), na.zeros({"vocab": 1000, "embed": 4})
    >>> labels = Tensor([7, 999, -100], "token")
    >>> losses.linear_cross_entropy_with_logits(x, weight, None, "embed", labels, "vocab")
    Tensor(token=3; float32) [6.9078, 6.9078, 0.    ]
    """
    op = "linear_cross_entropy_with_logits"
    inputs, weights = shape_of(op, x), shape_of(op, weight)
    positions(op, inputs, as_names(op, input_axis), weights)
    positions(op, weights, as_names(op, (input_axis, axis)), inputs)
    if axis in inputs:
        raise AxisError(f"{op} got the class axis {axis!r} on x, {inputs}. Only the weight has it.")
    logits = union(op, inputs, weights).without(input_axis)
    rows, classes = logits.without(axis), class_count(op, weight, axis)
    require_within(op, "a bias", operand_shape(op, bias), weights.without(input_axis))
    require_within(op, "class_weight", operand_shape(op, class_weight), weights.pick(axis))
    require_within(op, "targets", shape_of(op, targets), logits)
    mask = checked_mask(op, mask, reduction, rows)
    if axis in targets.names:
        scores = _without_masked(x, mask).contract(weight, input_axis)
        options = class_weight, ignore_index, label_smoothing
        scores = scores if bias is None else scores + bias
        return cross_entropy(scores, targets, axis, *options, reduction=reduction, mask=mask)
    ignore_index, smoothing = class_options(op, axis, class_weight, ignore_index, label_smoothing)
    require_labels(op, targets, axis, classes, ignore_index, mask)
    heads = minus(weights, (input_axis, axis))
    order = (*heads, *minus(rows, heads))
    layouts = (*order, input_axis), (*heads, axis, input_axis), (*heads, axis), order, order
    operands = x, weight, bias, targets, mask
    return apply(
        _linear_loss,
        tuple(rows) if reduction == "none" else (),
        *operands,
        class_weight,
        smoothing,
        ignore_index,
        views=tuple(
            view(operand_shape(op, each), layout)
            for each, layout in zip(operands, layouts, strict=True)
        ),
        shape=tuple(rows[name] for name in order),
        order=tuple(map(order.index, rows)),
        reduction=reduction,
    )


def _other_axis(op: str, role: str, weight: Tensor, axis: str, extent: int, rows: Shape) -> str:
    """The second axis of a matrix, which may have any name but those of the rows."""
    shape: Shape = shape_of(op, weight)
    others = minus(shape, (axis,))
    if len(shape) != 2 or len(others) != 1 or shape[others[0]] != extent:
        raise AxisError(
            f"{op} needs {role} to have {axis!r} and one more axis, of extent {extent} for these "
            f"cutoffs and this div_value, but got {shape}."
        )
    if others[0] in rows:
        raise AxisError(
            f"{op} got {role} of shape {shape}, but {others[0]!r} is an axis of the rows {rows}. "
            "rename() one of them."
        )
    return others[0]


def cluster_edges(op: str, cutoffs: Sequence[int], n_classes: int) -> list[int]:
    """Where each tail cluster starts, and where the last ends."""
    if not isinstance(cutoffs, Iterable):
        raise TypeError(f"{op} needs cutoffs to be a list of ints, but got {cutoffs!r}.")
    edges = [
        as_int(op, "a cutoff or n_classes", edge, at_least=1) for edge in (*cutoffs, n_classes)
    ]
    if len(edges) < 2 or any(start >= end for start, end in pairwise(edges)):
        raise ValueError(
            f"{op} needs one or more cutoffs that rise and stay below n_classes={n_classes}, "
            f"but got {list(cutoffs)}."
        )
    return edges


def _negated(output: Array) -> Array:
    return -output


@register(namespace="losses")
def adaptive_log_softmax_with_loss(
    x: Tensor,
    input_axis: str,
    targets: Tensor | Sequence[int],
    head_weight: Tensor,
    head_bias: Tensor | None,
    tail_weights: Sequence[tuple[Tensor, Tensor]],
    cutoffs: Sequence[int],
    n_classes: int,
    div_value: float = 4.0,
    *,
    reduction: Reduction = "mean",
    mask: Operand | None = None,
) -> tuple[Tensor, Tensor]:
    """Each row's log-probability of its label under an adaptive softmax, and the loss.

    The head scores the classes below ``cutoffs[0]``, then one entry for each tail cluster. Cluster
    ``c`` has weights ``(down, up)``, through a hidden axis of ``width // div_value ** (c + 1)``.
    Shapes cannot depend on the labels, so every row passes through every cluster.
    """
    op = "adaptive_log_softmax_with_loss"
    edges, rows = cluster_edges(op, cutoffs, n_classes), Loss(op, (x,), reduction, mask, input_axis)
    require_positive(op, div_value=div_value)
    pairs = all(isinstance(each, Sequence) and len(each) == 2 for each in tail_weights)
    if not pairs or len(tail_weights) != len(cutoffs):
        raise ValueError(f"{op} needs a pair of tail weights for each of {len(cutoffs)} cutoffs.")
    labels = targets if isinstance(targets, Tensor) else Tensor(targets, tuple(rows.rows))
    require_within(op, "targets", labels.shape, rows.rows)
    require_labels(op, labels, "class", n_classes, None, rows.mask)
    labels, x = labels.astype(int), _without_masked(x, rows.mask)

    def surprise(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        axes: tuple[str, str],
        labels: Tensor,
        ignored: int | None,
    ) -> Tensor:
        return linear_cross_entropy_with_logits(
            x, weight, bias, axes[0], labels, axes[1], ignore_index=ignored, mask=rows.mask
        )

    head = _other_axis(
        op, "head_weight", head_weight, input_axis, edges[0] + len(cutoffs), rows.rows
    )
    in_head, tails = labels, []
    for i, ((start, end), (down, up)) in enumerate(zip(pairwise(edges), tail_weights, strict=True)):
        width = int(x.extent(input_axis) // div_value ** (i + 1))
        hidden = _other_axis(op, f"tail_weights[{i}][0]", down, input_axis, width, rows.rows)
        tail = _other_axis(op, f"tail_weights[{i}][1]", up, hidden, end - start, rows.rows)
        inside = (labels >= start) & (labels < end)
        in_head = where(inside, edges[0] + i, in_head)
        within = where(inside, labels - start, IGNORED)
        tails.append(
            surprise(x.contract(down, input_axis), up, None, (hidden, tail), within, IGNORED)
        )
    output = -sum(tails, surprise(x, head_weight, head_bias, (input_axis, head), in_head, None))
    return output, Loss(op, (output,), reduction, rows.mask).evaluate(_negated, {})
