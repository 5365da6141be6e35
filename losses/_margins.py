"""Margin losses. The gradient passes exactly at a hinge, except in the two multi-class ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from named_axis.axes import require_within
from named_axis.checks import (
    as_flag,
    require_binary,
    require_finite,
    require_integers,
    requirement,
)
from named_axis.core import Operand, extent_of, operand_shape, shape_of
from named_axis.kernels import distances
from named_axis.kernels.activations import relu
from named_axis.kernels.arithmetic import extremum
from named_axis.kernels.masks import as_index, coordinates
from named_axis.kernels.reductions import AxisNumbers
from named_axis.ops.distances import distance_order
from named_axis.ops.masks import where
from named_axis.ops.structure import broadcast_tensors
from named_axis.registry import register
from named_axis.tensor import Tensor

from ._classes import class_count, pick, poison, require_labels
from ._reduction import Loss, Reduction, by_sign, require_sign, weighted

_COSINE_EPS = 1e-12  # PyTorch adds it to each squared length.
_require_one = requirement("1", lambda v: v == 1)


def _hinge(x: Array) -> Array:
    return jnp.where(x < 0, 0, x)


def _signed(loss: Loss, formula: Any, targets: Operand, margin: float) -> Tensor:
    require_finite(loss.op, margin=margin)
    require_within(loss.op, "targets", operand_shape(loss.op, targets), loss.rows)
    loss.check(require_sign, 1, targets=targets)
    return loss.evaluate(formula, {"targets": targets, "margin": margin})


def _ranking(x: Array, rhs: Array, targets: Array, margin: Array) -> Array:
    return _hinge(by_sign(targets, rhs - x, x - rhs) + margin)


@register(namespace="losses")
def margin_ranking_loss(
    x: Tensor,
    rhs: Tensor,
    targets: Operand,
    margin: float = 0.0,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
) -> Tensor:
    """``max(0, margin - targets * (x - rhs))``: a target of 1 wants ``x`` above, and -1 below.

    >>> losses.margin_ranking_loss(Tensor([1.0, 3.0], "i"), Tensor([2.0, 2.0], "i"), 1).to_list()
    [1.0, 0.0]
    """
    return _signed(
        Loss("margin_ranking_loss", (x, rhs), reduction, mask), _ranking, targets, margin
    )


def _embedding(x: Array, targets: Array, margin: Array) -> Array:
    return by_sign(targets, x, _hinge(margin - x))


@register(namespace="losses")
def hinge_embedding_loss(
    x: Tensor,
    targets: Operand,
    margin: float = 1.0,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
) -> Tensor:
    """For a distance ``x``: itself where the target is 1, and ``max(0, margin - x)`` where -1."""
    return _signed(Loss("hinge_embedding_loss", (x,), reduction, mask), _embedding, targets, margin)


def _cosine(x: Array, rhs: Array, targets: Array, margin: Array, *, axes: AxisNumbers) -> Array:
    def direction(y: Array) -> Array:
        # Dividing by a large entry first keeps the squares finite. Given a constant, XLA would
        # move the division after the squaring, so a barrier hides it.
        scale = jnp.abs(lax.stop_gradient(y)).max(axes, keepdims=True, initial=1)
        y = lax.optimization_barrier(y / scale)
        return y / jnp.sqrt((y * y).sum(axes, keepdims=True) + _COSINE_EPS / scale**2)

    cosine = (direction(x) * direction(rhs)).sum(axes, keepdims=True)
    return by_sign(targets, 1 - cosine, _hinge(cosine - margin)).squeeze(axes)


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
) -> Tensor:
    """``1 - cosine`` where the target is 1, and ``max(0, cosine - margin)`` where it is -1."""
    loss = Loss("cosine_embedding_loss", (x, rhs), reduction, mask, axis)
    return _signed(loss, _cosine, targets, margin)


def _from_distances(near: Array, far: Array, *rest: Array) -> Array:
    *other, margin = rest
    if other:
        far = extremum(far, *other, largest=False, left_share=0.5)
    return _hinge(margin + near - far)


def _triplet(
    x: Array,
    positive: Array,
    negative: Array,
    margin: Array,
    p: Array,
    eps: Array,
    *,
    swap: bool,
    **options: Any,
) -> Array:
    pairs = [(x, positive), (x, negative), (positive, negative)][: 2 + swap]
    each = (distances.pairwise_distance(a, b, p, eps, **options) for a, b in pairs)
    return _from_distances(*each, margin)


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
) -> Tensor:
    """``max(0, margin + d(x, positive) - d(x, negative))``, where ``d`` is ``pairwise_distance``.

    With ``swap``, the last distance is from ``positive`` if that is nearer to ``negative``.
    """
    op = "triplet_margin_loss"
    require_finite(op, margin=margin, eps=eps)
    options: Any = {"special": distance_order(op, p), "swap": as_flag(op, "swap", swap)}
    loss = Loss(op, (x, positive, negative), reduction, mask, axis)
    return loss.evaluate(_triplet, {"margin": margin, "p": float(p), "eps": eps}, **options)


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
) -> Tensor:
    """``triplet_margin_loss`` with your own ``distance``, or else the Euclidean one along ``axis``.

    >>> a, b, c = (Tensor([value], "d") for value in (0.0, 2.0, 1.0))
    >>> gap = lambda u, v: abs(u - v).sum("d")
    >>> losses.triplet_margin_with_distance_loss(a, b, c, distance=gap).item()
    2.0
    """
    op = "triplet_margin_with_distance_loss"
    if distance is None and axis is not None:
        options: Any = {"swap": swap, "reduction": reduction, "mask": mask}
        return triplet_margin_loss(x, positive, negative, axis, margin, **options)
    if distance is None or axis is not None:
        raise TypeError(f"{op} needs either a distance function or an axis, and not both.")
    require_finite(op, margin=margin)
    points = x, positive, negative
    if (keep := Loss(op, points, reduction, mask).mask) is not None:
        # Three distinct points, so that the distance is smooth at what is left out.
        keep = Tensor(True).logical_and(keep)
        x, positive, negative = (
            where(keep, broadcast_tensors(point, keep)[0], i) for i, point in enumerate(points, 1)
        )
    pairs = [(x, positive), (x, negative), (positive, negative)][: 2 + as_flag(op, "swap", swap)]
    loss = Loss(op, tuple(distance(a, b) for a, b in pairs), reduction, keep)
    return loss.evaluate(_from_distances, {"margin": margin})


def _multi_margin(
    x: Array, margin: Array, weight: Array | None, labels: Array, *, axes: AxisNumbers, p: int
) -> Array:
    labels = as_index(labels).reshape(labels.shape or (1,) * x.ndim)
    rivals = coordinates(x.shape, axes[0]) != labels
    terms = relu(jnp.where(rivals, margin - pick(x, labels, axes) + x, 0)) ** p
    losses = terms.mean(axes, keepdims=True) * poison(labels, x.shape[axes[0]])
    return weighted(None if weight is None else pick(weight, labels, axes), losses).squeeze(axes)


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
) -> Tensor:
    """``weight[y] * max(0, margin - x[y] + x[i]) ** p``, summed over ``i != y``, over the classes.

    ``targets`` are int labels ``y``, or one-hot. ``p`` is 1 or 2.

    >>> losses.multi_margin_loss(Tensor([2.0, 1.5], "class"), Tensor(0), "class").item()
    0.25
    """
    op = "multi_margin_loss"
    loss, classes = Loss(op, (x,), reduction, mask, axis), class_count(op, x, axis, at_least=2)
    if p not in (1, 2):
        raise ValueError(f"{op} needs p to be 1 or 2, but got {p}.")
    require_finite(op, margin=margin)
    if weight is not None:
        extent_of(op, weight, axis)
    require_within(op, "targets", shape_of(op, targets), loss.shape)
    if axis in targets.names:
        loss.check(require_binary, 0, targets=targets)
        hot = targets.detach() == 1
        loss.check(_require_one, 1, **{"the sum of a one-hot target": hot.sum(axis)})
        targets = where(hot.sum(axis) == 1, hot.argmax(axis), -1)
    require_labels(op, targets, axis, classes, None, loss.mask)
    return loss.evaluate(_multi_margin, {"margin": margin, "weight": weight}, (targets,), p=int(p))


def _multi_label(x: Array, counts: Array, *, axes: AxisNumbers) -> Array:
    """The sum over all pairs, from one sort.

    A pair's hinge is the distance from the label's score less 1 up to the other class's score. So
    each gap between sorted neighbours counts once for each label below it and other class above.
    """
    x, counts = (jnp.moveaxis(each, axes[0], -1) for each in jnp.broadcast_arrays(x, counts))
    points, counts = lax.sort((jnp.where(counts > 0, x - 1, x), counts), num_keys=2)
    below = jnp.cumsum(counts, -1)[..., :-1]
    above = lax.cumsum((counts == 0).astype(x.dtype), x.ndim - 1, reverse=True)[..., 1:]
    return weighted(below * above, jnp.diff(points)).sum(-1) / x.shape[-1]


@register(namespace="losses")
def multi_label_margin_loss(
    x: Tensor,
    targets: Tensor,
    axis: str,
    *,
    label_axis: str | None = None,
    reduction: Reduction = "none",
    mask: Operand | None = None,
) -> Tensor:
    """``max(0, 1 - x[j] + x[i])``, summed over labels ``j`` and non-labels ``i``, over the classes.

    ``targets`` are multi-hot. With ``label_axis`` they are PyTorch's: ints along it, ended by -1.

    >>> x = Tensor([2.0, 1.5, 0.0, 0.0], "class")
    >>> losses.multi_label_margin_loss(x, Tensor([1, 0, 0, 0], "class"), "class").item()
    0.125
    """
    op = "multi_label_margin_loss"
    loss, classes = Loss(op, (x,), reduction, mask, axis), class_count(op, x, axis, at_least=2)
    if label_axis is None:
        extent_of(op, targets, axis)
        loss.check(require_binary, 0, targets=targets)
        return loss.evaluate(_multi_label, {"targets": targets})
    extent_of(op, targets, label_axis)
    require_within(op, "targets", targets.shape.without(label_axis), loss.rows)
    require_integers(op, targets=targets)
    listed = (targets == -1).cumsum(label_axis) == 0
    labels = where(listed, targets, 0)
    require_labels(op, labels, axis, classes, None, loss.mask)
    known = (labels >= 0) & (labels < classes)
    weights = where(known, listed, jnp.nan)
    counts = weights.scatter_add(label_axis, where(known, labels, 0), axis, classes)
    return loss.evaluate(_multi_label, {"targets": counts})
