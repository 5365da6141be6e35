"""Losses over one class axis."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from named_axis.axes import require_within
from named_axis.checks import (
    as_int,
    concrete,
    require_in_range,
    require_integers,
    require_probability,
    require_scalars,
)
from named_axis.core import Operand, extent_of, operand_shape, shape_of
from named_axis.kernels.derivatives import derivative
from named_axis.kernels.masks import as_index, coordinates
from named_axis.kernels.softmax import log_softmax
from named_axis.tensor import Tensor

from ._reduction import Reduction, evaluate, kept

Axes = tuple[int, ...]


def weighted(weight: Array, value: Array) -> Array:
    """``weight * value``, where a weight of zero silences even an infinity."""
    return weight * jnp.where(weight == 0, 0, value)


def pick(x: Array, labels: Array, axes: Axes) -> Array:
    """The value at each label, keeping the axis: NaN if the label is out of range."""
    (axis,) = axes
    return jnp.take_along_axis(
        x, labels, axis, mode="fill", fill_value=jnp.nan, wrap_negative_indices=False
    )


def _surprise_rule(t: Array, y: Array, logits: Array, labels: Array, *, axes: Axes) -> Array:
    # Comparing in place fuses with the softmax, where a gather's transpose would scatter.
    probabilities = jnp.exp(log_softmax(logits, axes=axes))
    slope = probabilities - (coordinates(logits.shape, axes[0]) == labels)
    return (t * slope).sum(axes, keepdims=True)


@derivative(_surprise_rule, None)
def _surprise(logits: Array, labels: Array, *, axes: Axes) -> Array:
    """``-log_softmax(logits)`` at the labels."""
    peak = lax.stop_gradient(logits).max(axes, keepdims=True)
    total = jnp.exp(logits - peak).sum(axes, keepdims=True)
    return jnp.log(total) - (pick(logits, labels, axes) - peak)


def _by_label(
    x: Array,
    labels: Array,
    weight: Array | None,
    smoothing: Array | None,
    ignore_index: Array | None,
    *,
    axes: Axes,
    logits: bool,
) -> tuple[Array, Array]:
    labels = as_index(labels).reshape(labels.shape or (1,) * x.ndim)
    counted = jnp.ones(labels.shape, bool) if ignore_index is None else labels != ignore_index
    labels, x = jnp.where(counted, labels, 0), jnp.where(counted, x, 0)
    losses = _surprise(x, labels, axes=axes) if logits else -pick(x, labels, axes)
    # A product, so that a label out of range spoils the gradient too, and cannot go unnoticed.
    losses *= jnp.where((labels >= 0) & (labels < x.shape[axes[0]]), 1, jnp.nan)
    counts = counted.astype(x.dtype)
    if weight is not None:
        counts = counts * pick(weight, labels, axes)
        losses = weighted(counts, losses)
    if smoothing is not None:
        spread = -log_softmax(x, axes=axes)
        spread = spread if weight is None else weighted(weight, spread)
        losses = weighted(1 - smoothing, losses) + weighted(
            smoothing, spread.mean(axes, keepdims=True)
        )
    return jnp.where(counted, losses, 0).squeeze(axes), counts.squeeze(axes)


def _by_probability(
    x: Array,
    targets: Array,
    weight: Array | None,
    smoothing: Array | None,
    ignore_index: Array | None,
    *,
    axes: Axes,
    logits: bool,
) -> Array | tuple[Array, Array]:
    targets, counts = targets.astype(x.dtype), None
    if ignore_index is not None:
        ignored = coordinates(targets.shape, axes[0]) == ignore_index
        counts = 1 - jnp.where(ignored, targets, 0).sum(axes, keepdims=True)
        x = jnp.where(counts == 0, 0, x)
    if smoothing is not None:
        targets = targets * (1 - smoothing) + smoothing / x.shape[axes[0]]
    targets = targets if weight is None else targets * weight
    losses = -weighted(targets, log_softmax(x, axes=axes) if logits else x).sum(axes)
    if counts is None:
        return losses
    return weighted(counts.squeeze(axes), losses), counts.squeeze(axes)


def require_labels(
    op: str, labels: Tensor, axis: str, classes: int, ignore_index: int | None, mask: Any
) -> None:
    """Check the int labels that count: those neither ignored nor masked."""
    require_integers(op, **{f"targets without the axis {axis!r}": labels})
    if (values := concrete(kept(labels, mask, 0))) is not None:
        counted = values if ignore_index is None else values[values != ignore_index]
        require_in_range(op, "label", counted, classes, repr(axis))


def as_smoothing(op: str, label_smoothing: Any) -> Any:
    """The smoothing as an operand, or None if there is certainly none."""
    require_scalars(op, label_smoothing=label_smoothing)
    require_probability(op, label_smoothing=label_smoothing)
    if isinstance(label_smoothing, int | float):
        return float(label_smoothing) or None
    return label_smoothing


def _class_loss(
    op: str,
    x: Tensor,
    targets: Tensor,
    axis: str,
    weight: Tensor | None,
    ignore_index: int | None,
    label_smoothing: float,
    reduction: Reduction,
    mask: Operand | None,
    logits: bool,
) -> Tensor:
    classes, shape = extent_of(op, x, axis), shape_of(op, x)
    require_within(op, "targets", shape_of(op, targets), shape)
    if weight is not None:
        require_within(op, "weight", operand_shape(op, weight), shape)
        extent_of(op, weight, axis)
    if ignore_index is not None:
        ignore_index = as_int(op, "ignore_index", ignore_index)
    formula: Any = _by_probability if axis in targets.names else _by_label
    if formula is _by_label:
        require_labels(op, targets, axis, classes, ignore_index, mask)
    else:
        if (checked := kept(targets, mask, 0)) is not None:
            require_probability(op, targets=checked)
        ignore_index = None if ignore_index == -100 else ignore_index
        require_in_range(op, "ignore_index", ignore_index, classes, repr(axis))
    constants = (targets, weight, as_smoothing(op, label_smoothing), ignore_index)
    return evaluate(
        op, formula, (x,), constants, axis, reduction=reduction, mask=mask, logits=logits
    )


def categorical_cross_entropy_with_logits(
    x: Tensor,
    targets: Tensor,
    axis: str,
    weight: Tensor | None = None,
    ignore_index: int | None = -100,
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
    options = weight, ignore_index, label_smoothing, reduction, mask
    return _class_loss("cross_entropy", x, targets, axis, *options, logits=True)


cross_entropy = categorical_cross_entropy_with_logits
