"""Connectionist temporal classification."""

from __future__ import annotations

import math
from collections.abc import Sequence, Sized
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.axes import Names, Shape, as_names, minus, positions, require_within, view
from named_axis.checks import (
    as_flag,
    as_int,
    concrete,
    require_in_range,
    require_integers,
    requirement,
)
from named_axis.core import Operand, apply, extent_of, operand_shape, shape_of
from named_axis.errors import AxisError
from named_axis.kernels.masks import as_index
from named_axis.kernels.precision import widen
from named_axis.registry import register
from named_axis.tensor import Tensor

from ._reduction import Reduction, arranged, checked_mask, kept, reduced

_OP = "ctc_loss"
Lengths = Operand | Sequence[int]


def _gap(a: Array, b: Array) -> Array:
    return jnp.where(a == b, 0, a - b)  # Both may be -inf.


@jax.custom_jvp
def _log_add(a: Array, b: Array) -> Array:
    return jnp.maximum(a, b) + jnp.log(1 + jnp.exp(-jnp.abs(_gap(a, b))))


@_log_add.defjvp
def _log_add_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # One saved number a state, and only products in the backward scan.
    share = lax.logistic(_gap(*primals))
    return _log_add(*primals), tangents[1] + share * (tangents[0] - tangents[1])


def _likelihood(at_blank: Array, at_labels: Array, labels: Array, lengths: Array) -> Array:
    """The forward recursion. Emissions are ``(time, 1, row)`` and ``(time, label, row)``.

    State ``j`` of ``blanks`` has emitted ``j`` labels and then a blank; state ``j`` of ``emitted``
    has just emitted label ``j``. Kept apart, each has only two ways in.
    """
    may_skip_blank = labels != jnp.roll(labels, 1, 0)
    never = jnp.full((1, labels.shape[1]), -jnp.inf, at_blank.dtype)

    def step(states: tuple[Array, Array], frame: tuple[Array, Array]) -> tuple[Any, None]:
        blanks, emitted = states
        done = _log_add(blanks, jnp.concatenate([never, emitted]))
        ready = jnp.where(may_skip_blank, done[:-1], blanks[:-1])
        return (done + frame[0], _log_add(emitted, ready) + frame[1]), None

    unreached = jnp.broadcast_to(never, labels.shape)
    start = jnp.concatenate([jnp.zeros_like(never), unreached]), unreached
    (blanks, emitted), _ = lax.scan(step, start, (at_blank, at_labels))
    done = _log_add(blanks, jnp.concatenate([never, emitted]))
    return jnp.take_along_axis(done, lengths[None], 0, mode="clip")[0]


def _ctc(
    log_probs: Array,
    labels: Array,
    frames: Array,
    lengths: Array,
    keep: Array | None,
    blank: Array,
    *,
    zero_infinity: bool,
    reduction: str,
) -> Array:
    """``log_probs`` is ``(*rows, class, time)``, and ``labels`` is ``(*rows, label)``."""
    dtype, (log_probs,) = widen(log_probs)
    *shape, classes, time = log_probs.shape
    rows, most = math.prod(shape), labels.shape[-1]
    keep_all = jnp.broadcast_to(True if keep is None else keep, shape).ravel()
    frames, lengths = (
        jnp.where(keep_all, jnp.broadcast_to(as_index(each), shape).ravel(), 0)
        for each in (frames, lengths)
    )
    labels = jnp.broadcast_to(as_index(labels), (*shape, most)).reshape(rows, most)
    listed = jnp.arange(most)[None] < lengths[:, None]
    valid = (~listed | ((labels >= 0) & (labels < classes) & (labels != blank))).all(1)
    valid &= (frames >= 0) & (frames <= time) & (lengths >= 0) & (lengths <= most)
    labels = jnp.where(listed, labels, blank)

    log_probs = log_probs.reshape(rows, classes, time)
    gathered = jax.vmap(lambda row, ids: row.at[ids].get(mode="clip"))(log_probs, labels)
    at_blank = lax.dynamic_slice_in_dim(log_probs, blank, 1, 1)
    # After its last frame a row emits blanks with certainty, which changes nothing.
    real = jnp.arange(time)[:, None, None] < frames[None, None]
    at_blank, at_labels = jnp.where(real, at_blank.T, 0), jnp.where(real, gathered.T, -jnp.inf)

    losses = -_likelihood(at_blank, at_labels, labels.T, lengths)
    losses = jnp.where(losses == jnp.inf, 0 if zero_infinity else jnp.inf, losses)
    losses *= jnp.where(valid, 1, jnp.nan)
    if reduction == "mean":
        losses /= jnp.maximum(lengths, 1)
    return reduced(losses.reshape(shape), None, keep, reduction).astype(dtype)


def _from_lists(targets: Sequence[Any], rows: Shape, label_axis: str) -> tuple[Tensor, Tensor]:
    """Ragged lists as padded labels, and their lengths."""
    lists = targets if rows else [targets]
    if not isinstance(lists, Sized) or not all(isinstance(each, Sized) for each in lists):
        raise TypeError(
            f"{_OP} needs targets to be an int Tensor, or a list of labels for each of the rows "
            f"{rows}. Split concatenated targets by row."
        )
    if len(rows) > 1 or len(lists) != math.prod(rows.values()):
        raise AxisError(
            f"{_OP} got {len(lists)} lists of targets for the rows {rows}. Lists need one axis of "
            "rows, and one list for each; otherwise pass an int Tensor."
        )
    lengths = [len(each) for each in lists]
    padded = np.zeros((len(lists), max(lengths, default=0)), int)
    for row, each in zip(padded, lists, strict=True):
        row[: len(each)] = [as_int(_OP, "a label", label) for label in each]
    extents = tuple(rows.values())
    labels = Tensor(padded.reshape(*extents, padded.shape[1]), (*rows, label_axis))
    return labels, Tensor(np.reshape(lengths, extents), rows, int)


def _as_lengths(name: str, lengths: Any, most: int, rows: Shape, mask: Any) -> Any:
    if lengths is None:
        return most
    if isinstance(lengths, list | tuple):
        if np.shape(lengths) != tuple(rows.values()):
            raise AxisError(
                f"{_OP} got {name} of shape {np.shape(lengths)}, but needs one for each of the "
                f"rows {rows}."
            )
        lengths = Tensor(lengths, rows)
    require_within(_OP, name, operand_shape(_OP, lengths), rows)
    require_integers(_OP, **{name: lengths})
    if (values := kept(lengths, mask, 0)) is not None:
        requirement(f"from 0 to {most}", lambda v: (v >= 0) & (v <= most))(_OP, **{name: values})
    return lengths


def _require_labels(
    targets: Tensor, order: Names, lengths: Any, mask: Any, classes: int, blank: int
) -> None:
    """``order`` is the axes of the rows, and then that of the labels."""
    known = []
    for each in (targets, lengths, True if mask is None else mask):
        if (values := concrete(each)) is None:
            return
        known.append(arranged(values, getattr(each, "names", ()), order))
    labels, lengths, keep = np.broadcast_arrays(*known)
    counted = labels[(np.arange(labels.shape[-1]) < lengths) & (keep != 0)]
    require_in_range(_OP, "label", counted, classes, f"{classes} classes")
    if (counted == blank).any():
        raise ValueError(
            f"{_OP} got the blank, {blank}, as a label. If it is padding, pass target_lengths."
        )


@register(namespace="losses")
def ctc_loss(
    log_probs: Tensor,
    time_axis: str,
    class_axis: str,
    targets: Tensor | Sequence[Any],
    blank: int = 0,
    *,
    label_axis: str | None = None,
    input_lengths: Lengths | None = None,
    target_lengths: Lengths | None = None,
    zero_infinity: bool = False,
    reduction: Reduction = "mean",
    mask: Operand | None = None,
) -> Tensor:
    """``-ln`` of the probability of all the paths that collapse to the target.

    ``targets`` is an int Tensor, whose ``label_axis`` is by default the one that the rows lack, or
    a list of labels for each row. The mean first divides each loss by its target's length. A
    target that no path reaches gives infinity, or 0 with ``zero_infinity``, and no gradient.

    >>> log_probs = na.zeros({"time": 2, "batch": 2, "class": 3}).log_softmax("class")
    >>> losses.ctc_loss(log_probs, "time", "class", [[2], [2, 2]], reduction="none")
    Tensor(batch=2; float32) [1.0986,    inf]
    """
    shape = shape_of(_OP, log_probs)
    positions(_OP, shape, as_names(_OP, (time_axis, class_axis)))
    rows, blank = shape.without(time_axis, class_axis), as_int(_OP, "blank", blank)
    require_in_range(_OP, "blank", blank, shape[class_axis], repr(class_axis))
    mask = checked_mask(_OP, mask, reduction, rows)
    if not isinstance(targets, Tensor):
        if target_lengths is not None:
            raise TypeError(
                f"{_OP} takes the lengths of lists from the lists: drop target_lengths."
            )
        if hasattr(targets, "shape"):
            raise AxisError(f"{_OP} got targets with no names. Use Tensor(targets, names).")
        targets, target_lengths = _from_lists(targets, rows, label_axis := time_axis)
    if label_axis is None:
        if len(candidates := minus(targets.shape, rows)) != 1:
            raise AxisError(
                f"{_OP} needs targets with one axis besides those of the rows {rows}, "
                f"but got {targets.shape}."
            )
        (label_axis,) = candidates
    most, order = extent_of(_OP, targets, label_axis), tuple(rows)
    as_names(_OP, (*order, label_axis))
    require_within(_OP, "targets", targets.shape.without(label_axis), rows)
    require_integers(_OP, targets=targets)
    frames = _as_lengths("input_lengths", input_lengths, shape[time_axis], rows, mask)
    lengths = _as_lengths("target_lengths", target_lengths, most, rows, mask)
    _require_labels(targets, (*order, label_axis), lengths, mask, shape[class_axis], blank)
    views = (
        view(shape, (*order, class_axis, time_axis)),
        view(targets.names, (*order, label_axis)),
        *(view(operand_shape(_OP, each), order) for each in (frames, lengths, mask)),
    )
    operands = log_probs, targets, frames, lengths, mask, blank
    options = {
        "zero_infinity": as_flag(_OP, "zero_infinity", zero_infinity),
        "reduction": reduction,
    }
    return apply(_ctc, order if reduction == "none" else (), *operands, views=views, **options)
