"""Losses over one class axis."""

from __future__ import annotations

from typing import Literal

from jax.typing import DTypeLike

from named_axis.checks.arguments import (
    as_flag,
    as_int,
    require_choice,
    require_in_range,
    require_integers,
    require_scalars,
)
from named_axis.checks.values import (
    array_module,
    comparable,
    differs,
    require_not_below_zero,
    require_probability,
)
from named_axis.core.axes import Names, as_names, is_symbolic, positions, require_within
from named_axis.core.base import Operand, extent_of, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.losses import classes as kernels
from named_axis.kernels.precision import working_dtype
from named_axis.tensor import Tensor

from ._reduction import Loss, Reduction, kept, mask_tensor

IGNORED = -100


def require_labels(
    op: str, labels: Tensor, axis: str, classes: int, ignore_index: int | None, mask: Operand | None
) -> None:
    """Check the int labels that count: those neither ignored nor masked."""
    require_integers(op, **{f"targets without the axis {axis!r}": labels})
    if (values := kept(labels, mask, filler=0)) is not None:
        if ignore_index is not None:
            values = array_module(values).where(differs(values, ignore_index), values, 0)
        require_in_range(op, "label", values, classes, repr(axis))


def class_count(op: str, x: Operand, axis: str, at_least: int = 1) -> int:
    classes = extent_of(op, x, axis)
    if not is_symbolic(classes) and classes < at_least:
        raise AxisError(
            f"{op} needs at least {at_least} classes along {axis!r} of {shape_of(op, x)}."
        )
    return classes


def as_ignore_index(op: str, ignore_index: int | None) -> int | None:
    return None if ignore_index is None else as_int(op, "ignore_index", ignore_index)


def as_smoothing(op: str, label_smoothing: Operand) -> Operand | None:
    """A ``label_smoothing``, checked. A plain 0 is None, so that the kernel skips the work."""
    require_scalars(op, label_smoothing=label_smoothing)
    require_probability(op, label_smoothing=label_smoothing)
    if isinstance(label_smoothing, int | float):
        return None if label_smoothing == 0 else float(label_smoothing)
    return label_smoothing


def _class_loss(
    loss: Loss,
    targets: Tensor,
    weight: Tensor | None,
    ignore_index: int | None,
    label_smoothing: float,
    *,
    from_logits: bool,
) -> Tensor:
    op = loss.op
    (axis,) = loss.axes
    classes = class_count(op, loss.predictions["x"], axis)
    require_within(op, "targets", shape_of(op, targets), loss.shape)
    if weight is not None:
        extent_of(op, weight, axis)
    constants = {"weight": weight, "label_smoothing": as_smoothing(op, label_smoothing)}
    ignore_index = as_ignore_index(op, ignore_index)

    if axis not in targets.names:
        require_labels(op, targets, axis, classes, ignore_index, loss.mask)
        return loss.evaluate(
            kernels.with_labels,
            constants,
            indices={"labels": targets, "ignore_index": comparable(ignore_index)},
            from_logits=from_logits,
        )
    loss.check(require_probability, targets=targets)
    if ignore_index == IGNORED:
        ignore_index = None
    require_in_range(op, "ignore_index", ignore_index, classes, repr(axis))
    return loss.evaluate(
        kernels.with_probabilities,
        {**constants, "targets": targets},
        indices={"ignore_index": ignore_index},
        from_logits=from_logits,
    )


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
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The cross-entropy of ``softmax(x)`` with int labels or with probabilities.

    It is ``-sum(weight * targets * log_softmax(x))`` over the class axis, where a label stands for
    its one-hot row. ``cross_entropy`` is its short name.

    Args:
        x: Logits, with ``axis`` and any other axes.
        targets: Int labels without ``axis``, or probabilities with it. Either may have any other
            axes of ``x``.
        axis: The class axis.
        weight: A weight for each class, with ``axis`` and any other axes of ``x``.
        ignore_index: A label that counts for nothing, or None. With probabilities it names a
            class, and each row is scaled by the probability outside that class.
        label_smoothing: The share of each target, from 0 to 1, to spread evenly over all classes.
        reduction: ``"none"``, ``"mean"`` or ``"sum"``. For labels, the mean divides by the sum of
            their weights, as PyTorch's does.
        mask: True keeps a loss. It may have any axes of the unreduced result.
        dtype: The dtype of the result, such as float32 for half-precision inputs.

    Example:
        >>> x = Tensor([[0.0, 0.0], [2.0, 0.0], [5.0, 1.0]], ("batch", "class"))
        >>> labels = Tensor([0, 1, -100], "batch")
        >>> f"{losses.cross_entropy(x, labels, 'class', reduction='mean'):.4f}"
        '1.4100'
    """
    loss = Loss("cross_entropy", {"x": x}, reduction, mask, axis, dtype=dtype)
    return _class_loss(loss, targets, weight, ignore_index, label_smoothing, from_logits=True)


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
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The negative log-likelihood of the targets, given log-probabilities.

    It is ``-sum(weight * targets * x)`` over the class axis, where a label stands for its one-hot
    row. A class with a target of 0 adds nothing, even at ``-inf``. Other arguments are those of
    ``categorical_cross_entropy_with_logits``.

    Args:
        x: Log-probabilities, with ``axis`` and any other axes.
        reduction: ``"none"``, ``"mean"`` or ``"sum"``. The mean divides by the sum of the targets'
            weights.
    """
    loss = Loss("nll_loss", {"x": x}, reduction, mask, axis, dtype=dtype)
    return _class_loss(loss, targets, weight, ignore_index, label_smoothing=0.0, from_logits=False)


def _batch_size(loss: Loss, batch_axis: Names | str) -> Tensor:
    """The number of positions along the batch axes where the mask keeps anything."""
    batch = as_names(loss.op, batch_axis)
    positions(loss.op, loss.shape, batch)
    keep = mask_tensor(loss.mask).broadcast_to(loss.shape)
    return keep.any(loss.shape.without(*batch)).sum()


@register(namespace="losses")
def kl_div_loss(
    x: Tensor,
    targets: Tensor,
    log_target: bool = False,
    *,
    reduction: Reduction | Literal["batchmean"] = "none",
    mask: Operand | None = None,
    batch_axis: Names | str | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The terms of the Kullback-Leibler divergence, ``targets * (ln(targets) - x)``.

    A term is 0 where its target is 0. Other options are those of ``binary_cross_entropy``.

    Args:
        x: Log-probabilities, with any axes.
        targets: Probabilities, with any axes of ``x``.
        log_target: Whether ``targets`` holds log-probabilities instead.
        reduction: ``"none"``, ``"mean"``, ``"sum"`` or ``"batchmean"``. The last is the mean
            divergence of a row: the sum, over the number of kept positions along ``batch_axis``.
        batch_axis: The axis or axes that count the rows. Give it with ``"batchmean"`` only.
    """
    op = "kl_div_loss"
    require_choice(op, "reduction", reduction, ("none", "mean", "sum", "batchmean"))
    if (reduction == "batchmean") != (batch_axis is not None):
        raise ValueError(f"{op} needs batch_axis= with reduction='batchmean', and only with that.")
    loss = Loss(op, {"x": x}, "sum" if reduction == "batchmean" else reduction, mask, dtype=dtype)
    log_target = as_flag(op, "log_target", log_target)
    if not log_target:
        loss.check(require_not_below_zero, targets=targets)
    result = loss.evaluate(kernels.kl_divergence, {"targets": targets}, log_target=log_target)
    if batch_axis is None:
        return result
    work = working_dtype(result.dtype)
    return (result.astype(work) / _batch_size(loss, batch_axis).astype(work)).astype(result.dtype)
