"""Accuracy, as exact counts that add up across batches."""

from __future__ import annotations

from dataclasses import dataclass

import jax

from named_axis.axes import require_within
from named_axis.checks import as_int, require_probability
from named_axis.core import Operand, shape_of
from named_axis.registry import register
from named_axis.tensor import Tensor

from ._classes import IGNORED, class_count, require_labels
from ._reduction import Loss


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Accuracy:
    """How many rows were right, out of how many. Add them with ``+`` or ``sum``; it is a pytree."""

    correct: Tensor
    total: Tensor

    @property
    def accuracy(self) -> Tensor:
        """``correct / total``, which is NaN if there were no rows."""
        return self.correct / self.total

    def __add__(self, other: Accuracy) -> Accuracy:
        if not isinstance(other, Accuracy):
            return NotImplemented
        return Accuracy(self.correct + other.correct, self.total + other.total)

    def __radd__(self, start: int) -> Accuracy:
        return self if start == 0 else NotImplemented


def _count(
    op: str, x: Tensor, targets: Tensor, mask: Operand | None, axis: str, ignore_index: int | None
) -> Accuracy:
    loss, classes = Loss(op, (x,), "sum", mask, axis), class_count(op, x, axis)
    require_within(op, "targets", shape_of(op, targets), loss.shape)
    keep = Tensor(True).broadcast_to(loss.rows) & (True if loss.mask is None else loss.mask)
    if ignore_index is not None:
        ignore_index = as_int(op, "ignore_index", ignore_index)
    if axis in targets.names:
        loss.check(require_probability, 0, targets=targets)
        targets = targets.argmax(axis, skip_nonfinite=False)
    else:
        require_labels(op, targets, axis, classes, ignore_index, loss.mask)
        if ignore_index is not None:
            keep &= targets.astype(int) != ignore_index
    right = (x.argmax(axis, skip_nonfinite=False) == targets) & ~x.isnan().any(axis)
    return Accuracy((right & keep).sum(), keep.sum())


@register(namespace="losses", differentiable=False)
def categorical_accuracy(
    x: Tensor, targets: Tensor, axis: str, *, ignore_index: int | None = IGNORED
) -> Accuracy:
    """Count the rows whose first largest score is at the target. A row with a NaN is wrong.

    >>> x = Tensor([[2.0, 1.0], [0.0, 3.0]], ("batch", "class"))
    >>> counts = losses.categorical_accuracy(x, Tensor([0, 0], "batch"), "class")
    >>> int(counts.correct), int(counts.total), float((counts + counts).accuracy)
    (1, 2, 0.5)
    """
    return _count("categorical_accuracy", x, targets, None, axis, ignore_index)


@register(namespace="losses", differentiable=False)
def masked_categorical_accuracy(
    x: Tensor, targets: Tensor, mask: Operand, axis: str, *, ignore_index: int | None = IGNORED
) -> Accuracy:
    """``categorical_accuracy`` over the rows that ``mask`` keeps."""
    return _count("masked_categorical_accuracy", x, targets, mask, axis, ignore_index)
