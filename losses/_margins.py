"""Margin losses. The gradient passes exactly at a hinge, except in the two multi-class ones."""

from __future__ import annotations

from collections.abc import Callable

from jax.typing import DTypeLike

from named_axis.checks.arguments import as_flag, require_integers
from named_axis.checks.values import require_binary, require_finite, requirement
from named_axis.core.axes import require_within
from named_axis.core.base import Operand, extent_of, operand_shape, shape_of
from named_axis.core.registry import register
from named_axis.kernels.losses import margins as kernels
from named_axis.kernels.losses.reduction import Formula
from named_axis.ops.elementwise.masks import where
from named_axis.ops.products.distances import distance_order
from named_axis.tensor import Tensor

from ._classes import class_count, require_labels
from ._reduction import Loss, Reduction, fill_masked, require_sign

_require_one = requirement("1", lambda v: v == 1)


def _with_signs(loss: Loss, formula: Formula, targets: Operand, margin: float) -> Tensor:
    """Evaluate a loss whose targets are 1 or -1."""
    require_finite(loss.op, margin=margin)
    require_within(loss.op, "targets", operand_shape(loss.op, targets), loss.rows)
    loss.check(require_sign, filler=1, targets=targets)
    return loss.evaluate(formula, {"targets": targets, "margin": margin})


@register(namespace="losses")
def margin_ranking_loss(
    x: Tensor,
    rhs: Tensor,
    targets: Operand,
    margin: float = 0.0,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The hinge loss on the order of two scores, ``max(0, margin - targets * (x - rhs))``.

    Other options are those of ``binary_cross_entropy``.

    Args:
        x: The first scores, with any axes.
        rhs: The second scores, aligned with ``x``. They get a gradient too.
        targets: 1 where ``x`` should be the higher, and -1 where ``rhs`` should: a number, or a
            Tensor with any of their axes.
        margin: The lead at which the loss reaches 0.
    """
    loss = Loss("margin_ranking_loss", {"x": x, "rhs": rhs}, reduction, mask, dtype=dtype)
    return _with_signs(loss, kernels.ranking, targets, margin)


@register(namespace="losses")
def hinge_embedding_loss(
    x: Tensor,
    targets: Operand,
    margin: float = 1.0,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """A loss on distances that pulls similar pairs together and pushes the others apart.

    It is ``x`` where the target is 1, and ``max(0, margin - x)`` where it is -1. Other options are
    those of ``binary_cross_entropy``.

    Args:
        x: Distances, with any axes.
        targets: 1 for a similar pair, or -1. A number, or a Tensor with any axes of ``x``.
        margin: The distance beyond which a dissimilar pair costs nothing.
    """
    loss = Loss("hinge_embedding_loss", {"x": x}, reduction, mask, dtype=dtype)
    return _with_signs(loss, kernels.hinge_embedding, targets, margin)


@register(namespace="losses")
def cosine_embedding_loss(
    x: Tensor,
    rhs: Tensor,
    targets: Operand,
    axis: str,
    margin: float = 0.0,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """A loss on the cosine of two vectors that aligns similar pairs and parts the others.

    It is ``1 - cosine`` where the target is 1, and ``max(0, cosine - margin)`` where it is -1.
    Other options are those of ``binary_cross_entropy``.

    Args:
        x: Vectors along ``axis``, with any other axes.
        rhs: Vectors along ``axis``, aligned with ``x``. They get a gradient too.
        targets: 1 for a similar pair, or -1: a number, or a Tensor with any of the other axes.
        axis: The axis of the vectors' components.
        margin: The cosine below which a dissimilar pair costs nothing.
    """
    loss = Loss("cosine_embedding_loss", {"x": x, "rhs": rhs}, reduction, mask, axis, dtype=dtype)
    return _with_signs(loss, kernels.cosine_embedding, targets, margin)


@register(namespace="losses")
def triplet_margin_loss(
    x: Tensor,
    positive: Tensor,
    negative: Tensor,
    axis: str,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The hinge loss that wants an anchor nearer to a positive example than to a negative one.

    It is ``max(0, margin + d(x, positive) - d(x, negative))``, where ``d(a, b)`` is
    ``pairwise_distance``: the ``p``-norm of ``a - b + eps``. All three vectors get a gradient.
    Other options are those of ``binary_cross_entropy``.

    Args:
        x: The anchors: vectors along ``axis``, with any other axes.
        positive: Vectors along ``axis`` that should be near, aligned with ``x``.
        negative: Vectors along ``axis`` that should be far, aligned with ``x``.
        axis: The axis of the vectors' components.
        margin: How much farther the negative must be for the loss to reach 0.
        p: The order of the norm.
        eps: Added to each difference, so that the norm is smooth at equal vectors.
        swap: Whether ``d(positive, negative)`` replaces ``d(x, negative)`` where it is smaller.
    """
    op = "triplet_margin_loss"
    require_finite(op, margin=margin, eps=eps)
    special = distance_order(op, p)
    swap = as_flag(op, "swap", swap)
    loss = Loss(
        op, {"x": x, "positive": positive, "negative": negative}, reduction, mask, axis, dtype=dtype
    )
    constants = {"margin": margin, "p": float(p), "eps": eps}
    return loss.evaluate(kernels.triplet, constants, special=special, swap=swap)


@register(namespace="losses")
def triplet_margin_with_distance_loss(
    x: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    swap: bool = False,
    distance: Callable[[Tensor, Tensor], Tensor] | None = None,
    *,
    axis: str | None = None,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The triplet margin loss, with a distance function of your own.

    It is ``max(0, margin + distance(x, positive) - distance(x, negative))``. Other options are
    those of ``binary_cross_entropy``.

    Args:
        x: The anchors, with any axes.
        positive: What should be near, aligned with ``x``.
        negative: What should be far, aligned with ``x``.
        margin: How much farther the negative must be for the loss to reach 0.
        swap: Whether ``distance(positive, negative)`` replaces ``distance(x, negative)`` where it
            is smaller.
        distance: A function from two Tensors to their distances. Give either this or ``axis``.
        axis: The axis along which to take the Euclidean distance, as ``triplet_margin_loss`` does.

    Example:
        >>> a, b, c = (Tensor([value], "d") for value in (0.0, 2.0, 1.0))
        >>> manhattan = lambda u, v: abs(u - v).sum("d")
        >>> losses.triplet_margin_with_distance_loss(a, b, c, distance=manhattan).item()
        2.0
    """
    op = "triplet_margin_with_distance_loss"
    if distance is None and axis is not None:
        return triplet_margin_loss(
            x,
            positive,
            negative,
            axis,
            margin,
            swap=swap,
            reduction=reduction,
            mask=mask,
            dtype=dtype,
        )
    if distance is None or axis is not None:
        raise TypeError(f"{op} needs either a distance function or an axis, and not both.")
    require_finite(op, margin=margin)
    points = {"x": x, "positive": positive, "negative": negative}
    inputs = Loss(op, points, reduction, mask, dtype=dtype)
    swap = as_flag(op, "swap", swap)

    # Three distinct points, so that the distance is smooth at what is left out.
    x = fill_masked(inputs.widened(x), inputs.mask, 1)
    positive = fill_masked(inputs.widened(positive), inputs.mask, 2)
    negative = fill_masked(inputs.widened(negative), inputs.mask, 3)
    distances = {"to_positive": distance(x, positive), "to_negative": distance(x, negative)}
    if swap:
        distances["swapped"] = distance(positive, negative)
    loss = Loss(op, distances, reduction, mask, dtype=dtype)
    return loss.evaluate(kernels.triplet_from_distances, {"margin": margin})


def _is_binary(targets: Tensor) -> Tensor:
    values = targets.astype(float)
    return (values == 0) | (values == 1)


def _labels_of_one_hot(loss: Loss, targets: Tensor, axis: str) -> Tensor:
    """The label of each row. A traced row that is not one-hot gets -1, and so a loss of NaN."""
    loss.check(require_binary, targets=targets)
    is_hot = targets.detach().astype(float) == 1
    hot_count = is_hot.sum(axis)
    loss.check(_require_one, filler=1, **{"the sum of a one-hot target": hot_count})
    is_one_hot = (hot_count == 1) & _is_binary(targets).all(axis)
    return where(is_one_hot, is_hot.argmax(axis), -1)


@register(namespace="losses")
def multi_margin_loss(
    x: Tensor,
    targets: Tensor,
    axis: str,
    p: float = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The multi-class hinge loss, which wants the label's score above every other by a margin.

    For a label ``y``, it is ``weight[y] * max(0, margin - x[y] + x[i]) ** p``, summed over the
    classes ``i != y`` and divided by the number of classes. Other options are those of
    ``binary_cross_entropy``.

    Args:
        x: Scores, with ``axis`` and any other axes.
        targets: Int labels without ``axis``, or one-hot rows with it. Either may have any other
            axes of ``x``.
        axis: The class axis, with at least two classes.
        p: The power of each hinge, 1 or 2.
        margin: The lead at which a class costs nothing.
        weight: A weight for each class, with ``axis`` and any other axes of ``x``.
    """
    op = "multi_margin_loss"
    loss = Loss(op, {"x": x}, reduction, mask, axis, dtype=dtype)
    classes = class_count(op, x, axis, at_least=2)
    if p not in (1, 2):
        raise ValueError(f"{op} needs p to be 1 or 2, but got {p}.")
    require_finite(op, margin=margin)
    if weight is not None:
        extent_of(op, weight, axis)

    require_within(op, "targets", shape_of(op, targets), loss.shape)
    labels = _labels_of_one_hot(loss, targets, axis) if axis in targets.names else targets
    require_labels(op, labels, axis, classes, None, loss.mask)
    constants = {"margin": margin, "weight": weight}
    return loss.evaluate(kernels.multi_margin, constants, indices={"labels": labels}, p=int(p))


def _label_counts(loss: Loss, targets: Tensor, label_axis: str, axis: str, classes: int) -> Tensor:
    """How often each class is listed before the first -1. A traced bad label counts as NaN."""
    require_within(loss.op, "targets", targets.shape.without(label_axis), loss.rows)
    require_integers(loss.op, targets=targets)
    listed = (targets == -1).cumsum(label_axis) == 0
    labels = where(listed, targets, 0)
    require_labels(loss.op, labels, axis, classes, None, loss.mask)
    in_range = (labels >= 0) & (labels < classes)
    counts = where(in_range, listed.astype(float), float("nan"))
    return counts.scatter_add(label_axis, where(in_range, labels, 0), axis, classes)


@register(namespace="losses")
def multi_label_margin_loss(
    x: Tensor,
    targets: Tensor,
    axis: str,
    *,
    label_axis: str | None = None,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The hinge loss that wants the score of each of a row's labels above those of the rest.

    It is ``max(0, 1 - x[j] + x[i])``, summed over the labels ``j`` and the other classes ``i``, and
    divided by the number of classes. Other options are those of ``binary_cross_entropy``.

    Args:
        x: Scores, with ``axis`` and any other axes.
        targets: Multi-hot rows along ``axis``; or, as in PyTorch, int labels along ``label_axis``
            that end at the first -1. Either may have any other axes of ``x``.
        axis: The class axis, with at least two classes.
        label_axis: The axis of ``targets`` that lists the labels, if they are not multi-hot.

    Example:
        >>> x = Tensor([2.0, 1.5, 0.0, 0.0], "class")
        >>> losses.multi_label_margin_loss(x, Tensor([1, 0, 0, 0], "class"), "class").item()
        0.125
    """
    op = "multi_label_margin_loss"
    loss = Loss(op, {"x": x}, reduction, mask, axis, dtype=dtype)
    classes = class_count(op, x, axis, at_least=2)
    labels = None
    if label_axis is None:
        extent_of(op, targets, axis)
        loss.check(require_binary, targets=targets)
        if targets.dtype != bool:
            targets = where(_is_binary(targets), targets.astype(float), float("nan"))
    else:
        labels = extent_of(op, targets, label_axis)
        targets = _label_counts(loss, targets, label_axis, axis, classes)
    return loss.evaluate(kernels.multi_label_margin, {"targets": targets}, labels=labels)
