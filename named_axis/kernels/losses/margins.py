"""Margin losses. The gradient passes exactly at a hinge, except in the two multi-class ones."""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.elementwise.activations import relu
from named_axis.kernels.elementwise.arithmetic import extremum
from named_axis.kernels.elementwise.masks import coordinates, invalid_unless
from named_axis.kernels.integers import as_index, in_range
from named_axis.kernels.losses.classes import pick, with_rank
from named_axis.kernels.losses.reduction import by_sign, weighted
from named_axis.kernels.products.distances import pairwise_distance
from named_axis.kernels.reductions.ordering import top_k
from named_axis.kernels.reductions.sums import AxisNumbers
from named_axis.kernels.sizes import is_static
from named_axis.kernels.tuning import barrier

_COSINE_EPS = 1e-12  # PyTorch adds it to each squared length.
_FEW_LABELS = 16


def _hinge(x: Array) -> Array:
    return jnp.where(x < 0, 0, x)


def ranking(x: Array, rhs: Array, targets: Array, margin: Array) -> Array:
    return _hinge(by_sign(targets, rhs - x, x - rhs) + margin)


def hinge_embedding(x: Array, targets: Array, margin: Array) -> Array:
    return by_sign(targets, x, _hinge(margin - x))


def cosine_embedding(
    x: Array, rhs: Array, targets: Array, margin: Array, *, axes: AxisNumbers
) -> Array:
    def direction(y: Array) -> Array:
        # Dividing by a large entry first keeps the squares finite. Given a constant, XLA would
        # move the division after the squaring, so a barrier hides it.
        scale = jnp.abs(lax.stop_gradient(y)).max(axes, keepdims=True, initial=1)
        y = barrier(y / scale)
        return y / jnp.sqrt((y * y).sum(axes, keepdims=True) + _COSINE_EPS / scale**2)

    cosine = (direction(x) * direction(rhs)).sum(axes, keepdims=True)
    return by_sign(targets, 1 - cosine, _hinge(cosine - margin)).squeeze(axes)


def triplet_from_distances(
    to_positive: Array, to_negative: Array, margin: Array, swapped: Array | None = None
) -> Array:
    """``swapped`` is the distance from the positive to the negative, which counts if smaller."""
    if swapped is not None:
        to_negative = extremum(to_negative, swapped, largest=False, left_share=0.5)
    return _hinge(margin + to_positive - to_negative)


def triplet(
    x: Array,
    positive: Array,
    negative: Array,
    margin: Array,
    p: Array,
    eps: Array,
    *,
    axes: AxisNumbers,
    special: float | None,
    swap: bool,
) -> Array:
    def distance(a: Array, b: Array) -> Array:
        return pairwise_distance(a, b, p, eps, axes=axes, special=special)

    to_positive = distance(x, positive)
    to_negative = distance(x, negative)
    swapped = distance(positive, negative) if swap else None
    return triplet_from_distances(to_positive, to_negative, margin, swapped)


def multi_margin(
    x: Array, margin: Array, weight: Array | None, labels: Array, *, axes: AxisNumbers, p: int
) -> Array:
    labels = with_rank(as_index(labels), x.ndim)
    is_other_class = coordinates(x.shape, axes[0]) != labels
    terms = relu(jnp.where(is_other_class, margin - pick(x, labels, axes) + x, 0)) ** p
    losses = invalid_unless(terms.mean(axes, keepdims=True), in_range(labels, x.shape[axes[0]]))
    label_weight = None if weight is None else pick(weight, labels, axes)
    return weighted(label_weight, losses).squeeze(axes)


def _hinges_by_sorting(x: Array, counts: Array) -> Array:
    """The sum over all pairs, from one sort.

    A pair's hinge is the distance from the label's score less 1 up to the other class's score. So
    each gap between sorted neighbours counts once for each label below it and other class above.
    """
    points, counts = lax.sort((jnp.where(counts > 0, x - 1, x), counts), num_keys=2)
    below = jnp.cumsum(counts, axis=-1)[..., :-1]
    above = lax.cumsum((counts == 0).astype(x.dtype), x.ndim - 1, reverse=True)[..., 1:]
    return weighted(below * above, jnp.diff(points)).sum(-1)


def _hinges_by_label(x: Array, counts: Array, labels: int) -> Array:
    """The same sum, from one pass over the classes for each of at most ``labels`` labels."""
    repeats, positions = top_k(counts, axes=(x.ndim - 1,), k=labels, largest=True)
    scores = jnp.take_along_axis(x, positions, -1, mode="promise_in_bounds")
    gaps = x[..., None, :] - (scores[..., None] - 1)
    hinges = jnp.where((gaps > 0) & (counts[..., None, :] == 0), gaps, 0)
    return weighted(repeats, hinges.sum(-1)).sum(-1)


def multi_label_margin(x: Array, targets: Array, *, axes: AxisNumbers, labels: int | None) -> Array:
    """``targets`` counts how often a class is a label. ``labels``, if known, bounds their sum."""
    x, counts = (jnp.moveaxis(each, axes[0], -1) for each in jnp.broadcast_arrays(x, targets))
    # A NaN score would be in no hinge.
    valid = ~(jnp.isnan(counts) | jnp.isnan(x)).any(-1)
    x = invalid_unless(x, valid[..., None])
    classes = x.shape[-1]
    if (
        labels is not None
        and is_static(labels, classes)
        and 0 < labels <= min(classes, _FEW_LABELS)
    ):
        total = _hinges_by_label(x, counts, labels)
    else:
        total = _hinges_by_sorting(x, counts)
    return invalid_unless(total / classes, valid)
