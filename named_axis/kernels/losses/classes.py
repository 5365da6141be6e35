"""Losses over one class axis."""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.masks import coordinates, invalid_unless
from named_axis.kernels.integers import as_index, in_range, not_equal
from named_axis.kernels.losses.reduction import weighted
from named_axis.kernels.reductions.softmax import log_softmax
from named_axis.kernels.reductions.sums import AxisNumbers


def pick(x: Array, labels: Array, axes: AxisNumbers) -> Array:
    """The value at each label, keeping the axis: NaN if the label is out of range."""
    (axis,) = axes
    picked = jnp.take_along_axis(x, labels, axis, mode="clip", wrap_negative_indices=False)
    return invalid_unless(picked, in_range(labels, x.shape[axis]))


def _exponentials(logits: Array, axes: AxisNumbers) -> tuple[Array, Array]:
    """``exp(logits - peak)``, and the peak."""
    peak = lax.stop_gradient(logits).max(axes, keepdims=True)
    return jnp.exp(logits - peak), peak


def _negative_log_likelihood_rule(
    t: Array, y: Array, logits: Array, labels: Array, counted: Array, *, axes: AxisNumbers
) -> Array:
    # XLA shares these with the forward pass, and then overwrites them with the gradient.
    weights, _ = _exponentials(logits, axes)
    probabilities = weights * (1 / weights.sum(axes, keepdims=True))
    # Comparing in place fuses with the softmax, where a gather's transpose would scatter.
    slope = probabilities - (coordinates(logits.shape, axes[0]) == labels).astype(logits.dtype)
    return (t * jnp.where(counted, slope, 0)).sum(axes, keepdims=True)


@derivative(_negative_log_likelihood_rule, None, None)
def _negative_log_likelihood(
    logits: Array, labels: Array, counted: Array, *, axes: AxisNumbers
) -> Array:
    """``-log_softmax(logits)`` at the labels. A row that is not counted gets no gradient."""
    weights, peak = _exponentials(logits, axes)
    return jnp.log(weights.sum(axes, keepdims=True)) - (pick(logits, labels, axes) - peak)


def with_rank(labels: Array, ndim: int) -> Array:
    """Give a scalar label ``ndim`` axes of size 1. Aligned labels have them already."""
    return labels if labels.ndim else labels.reshape((1,) * ndim)


def counted_labels(labels: Array, ignore_index: Array | None) -> tuple[Array, Array]:
    """The labels, with 0 for those that are ignored, and a mask of those that count."""
    if ignore_index is None:
        return as_index(labels), jnp.ones(labels.shape, bool)
    counted = not_equal(labels, ignore_index)
    return jnp.where(counted, as_index(labels), 0), counted


def smoothed(losses: Array, over_classes: Array, smoothing: Array) -> Array:
    """Blend the loss at the label with the mean loss over all classes."""
    return weighted(1 - smoothing, losses) + weighted(smoothing, over_classes)


def with_labels(
    x: Array,
    weight: Array | None,
    label_smoothing: Array | None,
    labels: Array,
    ignore_index: Array | None,
    *,
    axes: AxisNumbers,
    from_logits: bool,
) -> tuple[Array, Array]:
    """The cross-entropy with int labels, and the weight of each row in a mean."""
    labels, counted = counted_labels(with_rank(labels, x.ndim), ignore_index)
    if from_logits:
        losses = _negative_log_likelihood(x, labels, counted, axes=axes)
    else:
        losses = -pick(x, labels, axes)
    counts = None if weight is None else pick(weight, labels, axes)
    losses = weighted(counts, losses)
    if label_smoothing is not None:
        log_probs = log_softmax(jnp.where(counted, x, 0), axes=axes)
        over_classes = weighted(weight, -log_probs).mean(axes, keepdims=True)
        losses = smoothed(losses, over_classes, label_smoothing)
    losses = invalid_unless(losses, in_range(labels, x.shape[axes[0]]))
    counts = jnp.where(counted, 1 if counts is None else counts, 0)
    return jnp.where(counted, losses, 0).squeeze(axes), counts.squeeze(axes)


def with_probabilities(
    x: Array,
    weight: Array | None,
    label_smoothing: Array | None,
    targets: Array,
    ignore_index: Array | None,
    *,
    axes: AxisNumbers,
    from_logits: bool,
) -> Array | tuple[Array, Array]:
    """The cross-entropy with a distribution, and the rows' weights in a mean if they differ."""
    counts = None
    if ignore_index is not None:
        ignored = coordinates(targets.shape, axes[0]) == ignore_index
        counts = 1 - jnp.where(ignored, targets, 0).sum(axes, keepdims=True)
        x = jnp.where(counts == 0, 0, x)
    if label_smoothing is not None:
        targets = targets * (1 - label_smoothing) + label_smoothing / x.shape[axes[0]]
    if weight is not None:
        targets = targets * weight
    log_probs = log_softmax(x, axes=axes) if from_logits else x
    losses = -weighted(targets, log_probs).sum(axes)
    if counts is not None:
        counts = counts.squeeze(axes)
    losses = weighted(counts, losses)
    if weight is not None and not from_logits:  # So that a one-hot target acts as its label does.
        counts = weighted(counts, targets.sum(axes))
    return losses if counts is None else (losses, counts)


def kl_divergence(x: Array, targets: Array, *, log_target: bool) -> Array:
    if log_target:
        return weighted(jnp.exp(targets), targets - x)
    return weighted(targets, jnp.log(targets) - x)
