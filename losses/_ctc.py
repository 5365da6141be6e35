"""Connectionist temporal classification."""

from __future__ import annotations

import math
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from named_axis.checks.arguments import as_flag, as_int, guarded, require_in_range, require_integers
from named_axis.checks.values import (
    array_module,
    below,
    differs,
    readable,
    require_that,
    requirement,
)
from named_axis.core.apply import apply
from named_axis.core.axes import Names, Shape, as_names, minus, positions, require_within, view
from named_axis.core.base import Operand, extent_of, operand_shape, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.losses import ctc as kernels
from named_axis.tensor import Tensor

from ._reduction import Reduction, align_values, as_operand, checked_dtype, checked_mask, kept

_OP = "ctc_loss"
Lengths = Operand | Sequence[int]


def _require_lists(targets: object, target_lengths: Lengths | None) -> None:
    """Check targets that are given as lists, and the options that go with them."""
    if target_lengths is not None:
        raise TypeError(f"{_OP} takes the lengths of lists from the lists: drop target_lengths.")
    if hasattr(targets, "shape"):
        raise AxisError(f"{_OP} got targets with no names. Use Tensor(targets, names).")


def _is_list(labels: object) -> bool:
    return isinstance(labels, Sized) and not isinstance(labels, Tensor)


def _from_lists(targets: Sequence[Any], rows: Shape, label_axis: str) -> tuple[Tensor, Tensor]:
    """Ragged lists as padded labels, and their lengths."""
    lists = targets if rows else [targets]
    if not isinstance(lists, Sized) or not all(map(_is_list, lists)):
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


def _label_axis(targets: Tensor, label_axis: str | None, rows: Shape) -> str:
    """The axis that lists the labels, after checking that the others are axes of the rows."""
    if label_axis is None:
        candidates = minus(targets.shape, rows)
        if len(candidates) != 1:
            raise AxisError(
                f"{_OP} needs targets with one axis besides those of the rows {rows}, "
                f"but got {targets.shape}."
            )
        (label_axis,) = candidates
    extent_of(_OP, targets, label_axis)
    as_names(_OP, (*rows, label_axis))
    require_within(_OP, "targets", targets.shape.without(label_axis), rows)
    return label_axis


def _as_lengths(
    name: str, lengths: Any, longest: int, rows: Shape, mask: Operand | None
) -> Operand:
    """Lengths as a checked operand. None means ``longest`` for every row."""
    if lengths is None:
        return longest
    if isinstance(lengths, list | tuple):
        if np.shape(lengths) != tuple(rows.values()):
            raise AxisError(
                f"{_OP} got {name} of shape {np.shape(lengths)}, but needs one for each of the "
                f"rows {rows}."
            )
        lengths = Tensor(lengths, rows)
    operand: Operand = lengths
    require_within(_OP, name, operand_shape(_OP, operand), rows)
    require_integers(_OP, **{name: operand})
    if (values := kept(operand, mask, filler=0)) is not None:
        require_length = requirement(f"from 0 to {longest}", lambda v: (v >= 0) & (v <= longest))
        require_length(_OP, **{name: as_operand(values, operand)})
    return operand


def _require_labels(
    targets: Tensor, order: Names, lengths: Any, mask: Any, classes: int, blank: int
) -> None:
    """``order`` is the axes of the rows, and then that of the labels."""
    known = []
    for each in (targets, lengths, True if mask is None else mask):
        if (values := readable(each)) is None:
            return
        known.append(align_values(values, getattr(each, "names", ()), order))
    labels, lengths, keep = known
    places = align_values(np.arange(labels.shape[-1]), order[-1:], order)
    counts = below(places, lengths) & (keep != 0)
    counted = array_module(labels, counts).where(counts, labels, 0)
    require_in_range(_OP, "label", counted, classes, f"{classes} classes")
    message = f"{_OP} got the blank, {blank}, as a label. If it is padding, pass target_lengths."
    require_that(~counts | differs(labels, blank), lambda: ValueError(message))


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
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The connectionist temporal classification loss, for labels that are not aligned to frames.

    It is ``-ln`` of the summed probability of all the paths that collapse to the target. A path has
    one class for each frame, and collapses by merging repeats and then dropping blanks. So a target
    needs a frame for each label, and one more between equal neighbours.

    Rows of different lengths are padded at the end, and two lengths say how much of each row is
    real. Each is an int for all rows, an int Tensor with any axes of the rows, or a list with an
    int for each row. What lies beyond a length may hold anything, and gets no gradient.

    Args:
        log_probs: Log-probabilities, with ``time_axis`` and ``class_axis``. Its other axes, if
            any, are the rows.
        time_axis: The axis of the frames.
        class_axis: The axis of the classes, the blank among them.
        targets: Int labels, none of them the blank: a Tensor with ``label_axis`` and any axes of
            the rows; or, for one axis of rows, a list of labels for each; or, for none, one list.
        blank: The class that stands for no label.
        label_axis: The axis of ``targets`` that lists the labels. By default, the one that the
            rows lack.
        input_lengths: How many leading frames of each row count, from 0 to the extent of
            ``time_axis``. By default, all.
        target_lengths: How many leading labels of each row count, from 0 to the extent of
            ``label_axis``. By default, all. Lists have their own lengths, so leave it out for them.
        zero_infinity: Whether a target that no path reaches costs 0 instead of infinity. Its
            gradient is zero either way.
        reduction: ``"none"``, ``"mean"`` or ``"sum"``. The mean first divides each loss by the
            length of its target, or by 1 if that is empty.
        mask: True keeps a row. It may have any axes of the rows.
        dtype: The dtype of the result, such as float32 for half-precision inputs.

    Returns:
        A scalar, or with ``reduction="none"`` the axes of the rows.

    Example:
        >>> log_probs = na.zeros({"time": 3, "batch": 2, "class": 3}).log_softmax("class")
        >>> padded = Tensor([[2, 0], [2, 2]], ("batch", "label"))
        >>> lengths = {"input_lengths": [2, 3], "target_lengths": [1, 2]}
        >>> losses.ctc_loss(log_probs, "time", "class", padded, **lengths, reduction="none")
        Tensor(batch=2; float32) [1.0986, 3.2958]
        >>> losses.ctc_loss(log_probs, "time", "class", [[2], [2, 2]], input_lengths=[2, 3])
        Tensor(float32) 1.3733
    """
    shape = shape_of(_OP, log_probs)
    positions(_OP, shape, as_names(_OP, (time_axis, class_axis)))
    rows = shape.without(time_axis, class_axis)
    classes = shape[class_axis]
    blank = as_int(_OP, "blank", blank)
    require_in_range(_OP, "blank", blank, classes, repr(class_axis))
    keep = checked_mask(_OP, mask, reduction, rows)

    if not isinstance(targets, Tensor):
        _require_lists(targets, target_lengths)
        label_axis = time_axis  # A name that the rows cannot have.
        targets, target_lengths = _from_lists(targets, rows, label_axis)
    label_axis = _label_axis(targets, label_axis, rows)
    require_integers(_OP, targets=targets)

    longest = targets.extent(label_axis)
    input_lengths = _as_lengths("input_lengths", input_lengths, shape[time_axis], rows, keep)
    target_lengths = _as_lengths("target_lengths", target_lengths, longest, rows, keep)
    _require_labels(targets, (*rows, label_axis), target_lengths, keep, classes, blank)

    result = apply(
        kernels.ctc,
        tuple(rows) if reduction == "none" else (),
        guarded(log_probs, mask),
        targets,
        input_lengths,
        target_lengths,
        keep,
        blank,
        views=(
            view(shape, (*rows, class_axis, time_axis)),
            view(targets.names, (*rows, label_axis)),
            view(operand_shape(_OP, input_lengths), rows),
            view(operand_shape(_OP, target_lengths), rows),
            view(operand_shape(_OP, keep), rows),
        ),
        zero_infinity=as_flag(_OP, "zero_infinity", zero_infinity),
        reduction=reduction,
        dtype=checked_dtype(_OP, dtype),
    )
    return guarded(result, mask)
