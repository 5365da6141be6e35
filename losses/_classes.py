"""Losses over one class axis."""

from __future__ import annotations

from typing import Any, Literal

import jax.numpy as jnp
from jax import Array, lax

from named_axis.axes import Names, as_names, positions, require_within
from named_axis.checks import (
    as_flag,
    as_int,
    require_choice,
    require_in_range,
    require_integers,
    require_not_below_zero,
    require_probability,
    require_scalars,
)
from named_axis.core import Operand, extent_of, shape_of
from named_axis.errors import AxisError
from named_axis.kernels.derivatives import derivative
from named_axis.kernels.masks import as_index, coordinates
from named_axis.kernels.reductions import AxisNumbers
from named_axis.kernels.softmax import log_softmax
from named_axis.registry import register
from named_axis.tensor import Tensor

from ._reduction import Loss, Reduction, kept, weighted

IGNORED = -100


def pick(x: Array, labels: Array, axes: AxisNumbers) -> Array:
    """The value at each label, keeping the axis: NaN if the label is out of range."""
    (axis,) = axes
    return jnp.take_along_axis(
        x, labels, axis, mode="fill", fill_value=jnp.nan, wrap_negative_indices=False
    )


def _surprise_rule(t: Array, y: Array, logits: Array, labels: Array, *, axes: AxisNumbers) -> Array:
    # Comparing in place fuses with the softmax, where a gather's transpose would scatter.
    probabilities = jnp.exp(log_softmax(logits, axes=axes))
    slope = probabilities - (coordinates(logits.shape, axes[0]) == labels)
    return (t * slope).sum(axes, keepdims=True)


@derivative(_surprise_rule, None)
def _surprise(logits: Array, labels: Array, *, axes: AxisNumbers) -> Array:
    """``-log_softmax(logits)`` at the labels."""
    peak = lax.stop_gradient(logits).max(axes, keepdims=True)
    total = jnp.exp(logits - peak).sum(axes, keepdims=True)
    return jnp.log(total) - (pick(logits, labels, axes) - peak)


def counted_labels(labels: Array, ignore_index: Array | None) -> tuple[Array, Array]:
    """The labels, with 0 for those that are ignored, and which are not."""
    labels = as_index(labels)
    counted = jnp.ones(labels.shape, bool) if ignore_index is None else labels != ignore_index
    return jnp.where(counted, labels, 0), counted


def poison(labels: Array, classes: int) -> Array:
    """A factor of NaN for a label out of range. It spoils the gradient too, so it is noticed."""
    return jnp.where((labels >= 0) & (labels < classes), 1, jnp.nan)


def smoothed(losses: Array, spread: Array, smoothing: Array) -> Array:
    """Blend the loss at the label with the mean loss over all classes."""
    return weighted(1 - smoothing, losses) + weighted(smoothing, spread)


def _by_label(
    x: Array,
    weight: Array | None,
    smoothing: Array | None,
    labels: Array,
    ignore_index: Array | None,
    *,
    axes: AxisNumbers,
    logits: bool,
) -> tuple[Array, Array]:
    labels, counted = counted_labels(labels.reshape(labels.shape or (1,) * x.ndim), ignore_index)
    x = jnp.where(counted, x, 0)
    losses = _surprise(x, labels, axes=axes) if logits else -pick(x, labels, axes)
    counts = None if weight is None else pick(weight, labels, axes)
    losses = weighted(counts, losses * poison(labels, x.shape[axes[0]]))
    if smoothing is not None:
        spread = weighted(weight, -log_softmax(x, axes=axes)).mean(axes, keepdims=True)
        losses = smoothed(losses, spread, smoothing)
    counts = jnp.where(counted, 1 if counts is None else counts, 0)
    return jnp.where(counted, losses, 0).squeeze(axes), counts.squeeze(axes)


def _by_probability(
    x: Array,
    weight: Array | None,
    smoothing: Array | None,
    targets: Array,
    ignore_index: Array | None,
    *,
    axes: AxisNumbers,
    logits: bool,
) -> Array | tuple[Array, Array]:
    counts = None
    if ignore_index is not None:
        ignored = coordinates(targets.shape, axes[0]) == ignore_index
        counts = 1 - jnp.where(ignored, targets, 0).sum(axes, keepdims=True)
        x = jnp.where(counts == 0, 0, x)
    if smoothing is not None:
        targets = targets * (1 - smoothing) + smoothing / x.shape[axes[0]]
    targets = targets if weight is None else targets * weight
    losses = -weighted(targets, log_softmax(x, axes=axes) if logits else x).sum(axes)
    counts = None if counts is None else counts.squeeze(axes)
    losses = weighted(counts, losses)
    if weight is not None and not logits:  # So that a one-hot target acts just as its label does.
        counts = weighted(counts, targets.sum(axes))
    return losses if counts is None else (losses, counts)


def require_labels(
    op: str, labels: Tensor, axis: str, classes: int, ignore_index: int | None, mask: Any
) -> None:
    """Check the int labels that count: those neither ignored nor masked."""
    require_integers(op, **{f"targets without the axis {axis!r}": labels})
    if (values := kept(labels, mask, 0)) is not None:
        counted = values if ignore_index is None else values[values != ignore_index]
        require_in_range(op, "label", counted, classes, repr(axis))


def class_count(op: str, x: Tensor, axis: str, at_least: int = 1) -> int:
    """The extent of a class axis."""
    if (classes := extent_of(op, x, axis)) in range(at_least):
        raise AxisError(f"{op} needs at least {at_least} classes along {axis!r} of {x.shape}.")
    return classes


def class_options(
    op: str, axis: str, weight: Tensor | None, ignore_index: int | None, label_smoothing: Any
) -> tuple[int | None, Any]:
    """Check the options of a class loss. Give the index, and the smoothing or None for none."""
    if weight is not None:
        extent_of(op, weight, axis)
    require_scalars(op, label_smoothing=label_smoothing)
    require_probability(op, label_smoothing=label_smoothing)
    if isinstance(label_smoothing, int | float):
        label_smoothing = float(label_smoothing) or None
    if ignore_index is not None:
        ignore_index = as_int(op, "ignore_index", ignore_index)
    return ignore_index, label_smoothing


def _class_loss(
    loss: Loss,
    targets: Tensor,
    weight: Tensor | None,
    ignore_index: int | None,
    smoothing: Any,
    logits: bool,
) -> Tensor:
    op, (axis,) = loss.op, loss.axes
    classes = class_count(op, loss.predictions[0], axis)
    require_within(op, "targets", shape_of(op, targets), loss.shape)
    ignore_index, smoothing = class_options(op, axis, weight, ignore_index, smoothing)
    constants = {"weight": weight, "label_smoothing": smoothing}
    if axis not in targets.names:
        require_labels(op, targets, axis, classes, ignore_index, loss.mask)
        return loss.evaluate(_by_label, constants, (targets, ignore_index), logits=logits)
    loss.check(require_probability, 0, targets=targets)
    ignore_index = None if ignore_index == IGNORED else ignore_index
    require_in_range(op, "ignore_index", ignore_index, classes, repr(axis))
    constants["targets"] = targets
    return loss.evaluate(_by_probability, constants, (ignore_index,), logits=logits)


@register(namespace="losses", alias="cross_entropy")
def categorical_cross_entropy_with_logits(
    x: Tensor,
    targets: Tensor,
    axis: str,
    weight: Tensor | None = None,
    ignore_index: int | None = IGNORED,
    label_smoothing: float = 0.0,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
) -> Tensor:
    """``-sum(weight * targets * log_softmax(x))`` over the class axis. Also ``cross_entropy``.

    ``targets`` are int labels without the class axis, or probabilities with it. A label equal to
    ``ignore_index`` counts for nothing; with probabilities, a row is scaled by the mass outside
    that class. For labels, the mean divides by the sum of their weights, as PyTorch's does.

    >>> x = Tensor([[0.0, 0.0], [2.0, 0.0], [5.0, 1.0]], ("batch", "class"))
    >>> labels = Tensor([0, 1, -100], "batch")
    >>> f"{losses.cross_entropy(x, labels, 'class', reduction='mean'):.4f}"
    '1.4100'
    """
    loss = Loss("cross_entropy", (x,), reduction, mask, axis)
    return _class_loss(loss, targets, weight, ignore_index, label_smoothing, logits=True)


cross_entropy = categorical_cross_entropy_with_logits


@register(namespace="losses")
def nll_loss(
    x: Tensor,
    targets: Tensor,
    axis: str,
    weight: Tensor | None = None,
    ignore_index: int | None = IGNORED,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
) -> Tensor:
    """``-sum(weight * targets * x)`` for log-probabilities ``x``; otherwise as ``cross_entropy``.

    A class with a target of 0 adds nothing, even at ``-inf``.

    >>> losses.nll_loss(Tensor([-0.25, -1.5], "class"), Tensor(1), "class").item()
    1.5
    """
    loss = Loss("nll_loss", (x,), reduction, mask, axis)
    return _class_loss(loss, targets, weight, ignore_index, 0.0, logits=False)


def _divergence(x: Array, targets: Array, *, log_target: bool) -> Array:
    if log_target:
        return weighted(jnp.exp(targets), targets - x)
    return weighted(targets, jnp.log(targets) - x)


@register(namespace="losses")
def kl_div_loss(
    x: Tensor,
    targets: Tensor,
    log_target: bool = False,
    *,
    reduction: Reduction | Literal["batchmean"] = "none",
    mask: Operand | None = None,
    batch_axis: Names | str | None = None,
) -> Tensor:
    """``targets * (ln(targets) - x)`` for log-probabilities ``x``, and 0 where a target is 0.

    ``reduction="batchmean"`` is the mean divergence of a row: the sum, over the number of kept
    positions along ``batch_axis``.

    >>> losses.kl_div_loss(Tensor([-0.5, -9.0], "i"), Tensor([1.0, 0.0], "i")).to_list()
    [0.5, 0.0]
    """
    op = "kl_div_loss"
    require_choice(op, "reduction", reduction, ("none", "mean", "sum", "batchmean"))
    if (reduction == "batchmean") != (batch_axis is not None):
        raise ValueError(f"{op} needs batch_axis= with reduction='batchmean', and only with that.")
    loss = Loss(op, (x,), "sum" if reduction == "batchmean" else reduction, mask)
    if not (log_target := as_flag(op, "log_target", log_target)):
        loss.check(require_not_below_zero, 0, targets=targets)
    result = loss.evaluate(_divergence, {"targets": targets}, log_target=log_target)
    if batch_axis is None:
        return result
    positions(op, loss.shape, batch := as_names(op, batch_axis))
    others = loss.shape.without(*batch)
    keep = Tensor(True).logical_and(True if loss.mask is None else loss.mask)
    return result / keep.broadcast_to(loss.shape).any(others).sum()
