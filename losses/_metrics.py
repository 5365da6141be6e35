"""Accuracy, as exact counts that add up across batches."""

from __future__ import annotations

from dataclasses import dataclass

import jax

from named_axis.checks.arguments import guarded
from named_axis.checks.values import require_probability
from named_axis.core.axes import require_within
from named_axis.core.base import Operand, shape_of
from named_axis.core.registry import register
from named_axis.kernels.precision import invalid
from named_axis.ops.elementwise.masks import where
from named_axis.tensor import Tensor

from ._classes import IGNORED, as_ignore_index, class_count, require_labels
from ._reduction import Loss, mask_tensor


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Accuracy:
    """How many rows were right, out of how many.

    It is a pytree of the two counts. Add those of several batches with ``+`` or ``sum``.

    Under ``jit``, a bad label or mask makes ``correct`` the lowest integer. It stays so when counts
    are added, and ``accuracy`` is then NaN.

    Args:
        correct: The number of rows that were right, an int Tensor with no axes.
        total: The number of rows that were counted, likewise.

    Example:
        >>> batches = losses.Accuracy(Tensor(1), Tensor(3)), losses.Accuracy(Tensor(1), Tensor(1))
        >>> float(sum(batches).accuracy)
        0.5
    """

    correct: Tensor
    """The number of rows that were right."""
    total: Tensor
    """The number of rows that were counted."""

    @property
    def accuracy(self) -> Tensor:
        """The share of the rows that were right, ``correct / total``.

        It is a float Tensor with no axes, which is NaN if there were no rows, or a bad label.
        """
        return where(self.correct < 0, float("nan"), self.correct / self.total)

    def __add__(self, other: Accuracy) -> Accuracy:
        """The counts of two batches together."""
        if not isinstance(other, Accuracy):
            return NotImplemented
        lower = self.correct.minimum(other.correct)
        correct = where(lower < 0, lower, self.correct + other.correct)
        return Accuracy(correct, self.total + other.total)

    def __radd__(self, start: int) -> Accuracy:
        """``0 + counts``, with which ``sum`` starts."""
        return self if start == 0 else NotImplemented


def _count(
    op: str, x: Tensor, targets: Tensor, mask: Operand | None, axis: str, ignore_index: int | None
) -> Accuracy:
    loss = Loss(op, {"x": x}, "sum", mask, axis)
    classes = class_count(op, x, axis)
    require_within(op, "targets", shape_of(op, targets), loss.shape)
    ignore_index = as_ignore_index(op, ignore_index)
    keep = mask_tensor(loss.mask).broadcast_to(loss.rows)
    if axis in targets.names:
        loss.check(require_probability, targets=targets)
        targets = where(targets.isnan().any(axis), -1, targets.argmax(axis, skip_nonfinite=False))
    else:
        require_labels(op, targets, axis, classes, ignore_index, loss.mask)
        if ignore_index is not None:
            keep &= targets != ignore_index
    right = (x.argmax(axis, skip_nonfinite=False) == targets) & ~x.isnan().any(axis)
    correct = (right & keep).sum()
    has_bad_label = (keep & ((targets < 0) | (targets >= classes))).any()
    correct = where(has_bad_label, invalid(correct.dtype), correct)
    return Accuracy(guarded(correct, mask), keep.sum())


@register(namespace="losses", differentiable=False)
def categorical_accuracy(
    x: Tensor, targets: Tensor, axis: str, *, ignore_index: int | None = IGNORED
) -> Accuracy:
    """Count the rows whose first largest score is at the target.

    A row is right if ``argmax(x) == label`` and it holds no NaN. It counts over all the other axes
    of ``x``.

    Args:
        x: Scores, with ``axis`` and any other axes.
        targets: Int labels without ``axis``, or probabilities with it, whose first largest is the
            label. Either may have any other axes of ``x``.
        axis: The class axis.
        ignore_index: An int label whose rows are not counted, or None.

    Example:
        >>> x = Tensor([[2.0, 1.0], [0.0, 3.0]], ("batch", "class"))
        >>> counts = losses.categorical_accuracy(x, Tensor([0, 0], "batch"), "class")
        >>> int(counts.correct), int(counts.total), float(counts.accuracy)
        (1, 2, 0.5)
    """
    return _count("categorical_accuracy", x, targets, None, axis, ignore_index)


@register(namespace="losses", differentiable=False)
def masked_categorical_accuracy(
    x: Tensor, targets: Tensor, mask: Operand, axis: str, *, ignore_index: int | None = IGNORED
) -> Accuracy:
    """Count the rows whose first largest score is at the target, among those that a mask keeps.

    Other arguments are those of ``categorical_accuracy``.

    Args:
        mask: True keeps a row. It may have any axes of ``x`` but ``axis``.
    """
    return _count("masked_categorical_accuracy", x, targets, mask, axis, ignore_index)
