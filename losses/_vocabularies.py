"""Losses for large vocabularies, which never hold the logits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from jax.typing import DTypeLike

from named_axis.checks.arguments import as_int, guarded
from named_axis.checks.values import comparable, require_positive
from named_axis.core import meshes
from named_axis.core.apply import apply
from named_axis.core.axes import Shape, as_names, minus, positions, require_within, union, view
from named_axis.core.base import Operand, extent_of, operand_shape, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.losses import vocabularies as kernels
from named_axis.ops.elementwise.masks import where
from named_axis.ops.products.contraction import product_plan
from named_axis.tensor import Tensor

from ._classes import (
    IGNORED,
    as_ignore_index,
    as_smoothing,
    class_count,
    cross_entropy,
    require_labels,
)
from ._reduction import Loss, Reduction, checked_dtype, checked_mask, fill_masked


def _logits_shape(op: str, x: Tensor, weight: Tensor, input_axis: str, axis: str) -> Shape:
    """The shape of ``x.contract(weight, input_axis)``, whose class axis comes from the weight."""
    x_shape = shape_of(op, x)
    weight_shape = shape_of(op, weight)
    positions(op, x_shape, as_names(op, input_axis), weight_shape)
    positions(op, weight_shape, as_names(op, (input_axis, axis)), x_shape)
    if axis in x_shape:
        raise AxisError(
            f"{op} got the class axis {axis!r} on x, {x_shape}. Only the weight has it."
        )
    return union(op, x_shape, weight_shape).without(input_axis)


@register(namespace="losses")
def linear_cross_entropy_with_logits(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    input_axis: str,
    targets: Tensor,
    axis: str,
    class_weight: Tensor | None = None,
    ignore_index: int | None = IGNORED,
    label_smoothing: float = 0.0,
    *,
    reduction: Reduction = "none",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """A linear layer and the cross-entropy of its logits, in little memory.

    It is ``cross_entropy(x.contract(weight, input_axis) + bias, targets, axis)``. For int labels,
    neither pass holds the logits, which accumulate in float32 or wider. Targets that are
    probabilities are as large as the logits already, and take the plain route. Other arguments are
    those of ``categorical_cross_entropy_with_logits``.

    Args:
        x: The inputs, with ``input_axis`` and any other axes but ``axis``.
        weight: It has ``axis`` and ``input_axis``. Any further axes hold separate layers.
        bias: A Tensor with any axes of ``weight`` but ``input_axis``, or None.
        input_axis: The axis that the layer sums over.
        targets: Int labels without ``axis``, or probabilities with it. Either may have any other
            axes of the logits.
        class_weight: A weight for each class, with ``axis`` alone.
        reduction: ``"none"``, ``"mean"`` or ``"sum"``. For labels, the mean divides by the sum of
            their class weights.

    Returns:
        The axes of ``x`` and ``weight`` without ``input_axis`` and ``axis``, or a scalar if
        reduced.

    Example:
        >>> x, weight = na.ones({"token": 3, "embed": 4}), na.zeros({"vocab": 1000, "embed": 4})
        >>> labels = Tensor([7, 999, -100], "token")
        >>> losses.linear_cross_entropy_with_logits(x, weight, None, "embed", labels, "vocab")
        Tensor(token=3; float32) [6.9078, 6.9078, 0.    ]
    """
    op = "linear_cross_entropy_with_logits"
    logits_shape = _logits_shape(op, x, weight, input_axis, axis)
    rows = logits_shape.without(axis)
    classes = class_count(op, weight, axis)

    require_within(op, "a bias", operand_shape(op, bias), weight.shape.without(input_axis))
    require_within(op, "class_weight", operand_shape(op, class_weight), weight.shape.pick(axis))
    require_within(op, "targets", shape_of(op, targets), logits_shape)
    keep = checked_mask(op, mask, reduction, rows)
    dtype = checked_dtype(op, dtype)

    if axis in targets.names:
        x = fill_masked(x, keep, 0)
        if dtype is None:
            logits = x.contract(weight, input_axis)
        else:
            names, views, groups = product_plan(op, x, weight, input_axis)
            logits = apply(
                kernels.wide_logits, names, x, weight, views=views, groups=groups, dtype=dtype
            )
        return cross_entropy(
            logits if bias is None else logits + bias,
            targets,
            axis,
            class_weight,
            ignore_index,
            label_smoothing,
            reduction=reduction,
            mask=mask,
            dtype=dtype,
        )

    if class_weight is not None:
        extent_of(op, class_weight, axis)
    smoothing = as_smoothing(op, label_smoothing)
    ignore_index = as_ignore_index(op, ignore_index)
    require_labels(op, targets, axis, classes, ignore_index, keep)

    heads = minus(weight.names, (input_axis, axis))
    order = (*heads, *minus(rows, heads))
    named = [(each.names, each._array) for each in (x, weight, targets)]
    result = apply(
        kernels.linear_cross_entropy,
        tuple(rows) if reduction == "none" else (),
        guarded(x, mask),
        weight,
        bias,
        targets,
        keep,
        class_weight,
        smoothing,
        comparable(ignore_index),
        views=(
            view(x.names, (*order, input_axis)),
            view(weight.names, (*heads, axis, input_axis)),
            view(operand_shape(op, bias), (*heads, axis)),
            view(targets.names, order),
            view(operand_shape(op, keep), order),
        ),
        parts=meshes.shard_counts(named, (*minus(rows, heads), axis)),
        shape=tuple(rows[name] for name in order),
        order=tuple(map(order.index, rows)),
        reduction=reduction,
        dtype=dtype,
    )
    return guarded(result, mask)


def _other_axis(op: str, role: str, weight: Tensor, axis: str, extent: int, rows: Shape) -> str:
    """The second axis of a matrix, which may have any name but those of the rows."""
    shape: Shape = shape_of(op, weight)
    others = minus(shape, (axis,))
    if len(shape) != 2 or len(others) != 1 or shape[others[0]] != extent:
        raise AxisError(
            f"{op} needs {role} to have {axis!r} and one more axis, of extent {extent} for these "
            f"cutoffs and this div_value, but got {shape}."
        )
    if others[0] in rows:
        raise AxisError(
            f"{op} got {role} of shape {shape}, but {others[0]!r} is an axis of the rows {rows}. "
            "rename() one of them."
        )
    return others[0]


def cluster_edges(op: str, cutoffs: Sequence[int], n_classes: int) -> list[int]:
    """Where each tail cluster starts, and where the last ends."""
    if not isinstance(cutoffs, Iterable):
        raise TypeError(f"{op} needs cutoffs to be a list of ints, but got {cutoffs!r}.")
    edges = [
        as_int(op, "a cutoff or n_classes", edge, at_least=1) for edge in (*cutoffs, n_classes)
    ]
    if len(edges) < 2 or any(start >= end for start, end in pairwise(edges)):
        raise ValueError(
            f"{op} needs one or more cutoffs that rise and stay below n_classes={n_classes}, "
            f"but got {list(cutoffs)}."
        )
    return edges


def _require_tail_pairs(op: str, tail_weights: Sequence[object], clusters: int) -> None:
    all_pairs = all(isinstance(each, Sequence) and len(each) == 2 for each in tail_weights)
    if not all_pairs or len(tail_weights) != clusters:
        raise ValueError(f"{op} needs a pair of tail weights for each of {clusters} cutoffs.")


@register(namespace="losses")
def adaptive_log_softmax_with_loss(
    x: Tensor,
    input_axis: str,
    targets: Tensor | Sequence[int],
    head_weight: Tensor,
    head_bias: Tensor | None,
    tail_weights: Sequence[tuple[Tensor, Tensor]],
    cutoffs: Sequence[int],
    n_classes: int,
    div_value: float = 4.0,
    *,
    reduction: Reduction = "mean",
    mask: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> tuple[Tensor, Tensor]:
    """Each row's log-probability of its label under an adaptive softmax, and the loss.

    The head scores the classes below ``cutoffs[0]``, then one entry for each tail cluster. A label
    in a cluster has ``ln p(label) = ln p_head(cluster) + ln p_cluster(label)``, and the loss is
    ``-ln p(label)``. Shapes cannot depend on the labels, so every row passes through every cluster.

    Args:
        x: The inputs, with ``input_axis``. Its other axes are the rows.
        input_axis: The axis of the features.
        targets: Int labels below ``n_classes``: a Tensor with any axes of the rows, or a list.
        head_weight: It has ``input_axis``, and an axis of extent ``cutoffs[0] + len(cutoffs)``.
            That axis, like the new ones of the tails, may have any name but those of the rows.
        head_bias: A Tensor with that second axis of ``head_weight``, or None.
        tail_weights: A pair ``(down, up)`` for each cluster ``c``, counted from 0. ``down`` has
            ``input_axis`` and a hidden axis of extent ``features // div_value ** (c + 1)``. ``up``
            has that hidden axis, and one for the classes of the cluster.
        cutoffs: The first class of each tail cluster, in rising order.
        n_classes: The number of classes, where the last cluster ends.
        div_value: The factor by which the hidden axis shrinks from each cluster to the next.
        reduction: ``"none"``, ``"mean"`` or ``"sum"``. It applies to the loss alone.
        mask: True keeps a row. It may have any axes of the rows.
        dtype: The dtype of the result, such as float32 for half-precision inputs.

    Returns:
        The log-probabilities, with the axes of the rows and 0 where masked, and the loss: a scalar,
        or with ``reduction="none"`` the axes of the rows.

    Example:
        >>> x, labels = na.ones({"token": 2, "embed": 8}), Tensor([3, 700], "token")
        >>> head = na.zeros({"head": 10 + 1, "embed": 8})
        >>> tail = na.zeros({"hidden": 2, "embed": 8}), na.zeros({"rare": 990, "hidden": 2})
        >>> losses.adaptive_log_softmax_with_loss(
        ...     x, "embed", labels, head, None, [tail], cutoffs=[10], n_classes=1000
        ... )
        (Tensor(token=2; float32) [-2.3979, -9.2956], Tensor(float32) 5.8467)
    """
    op = "adaptive_log_softmax_with_loss"
    edges = cluster_edges(op, cutoffs, n_classes)
    inputs = Loss(op, {"x": x}, reduction, mask, input_axis, dtype=dtype)
    rows = inputs.rows
    require_positive(op, div_value=div_value)
    _require_tail_pairs(op, tail_weights, len(cutoffs))

    labels = targets if isinstance(targets, Tensor) else Tensor(targets, tuple(rows))
    require_within(op, "targets", labels.shape, rows)
    require_labels(op, labels, "class", n_classes, None, inputs.mask)
    labels = labels.astype(int)
    x = fill_masked(x, inputs.mask, 0)

    shortlist = edges[0]
    head_axis = _other_axis(
        op, "head_weight", head_weight, input_axis, shortlist + len(cutoffs), rows
    )
    head_labels = labels
    tail_losses = []
    for cluster, (down, up) in enumerate(tail_weights):
        start, end = edges[cluster : cluster + 2]
        width = int(x.extent(input_axis) // div_value ** (cluster + 1))
        hidden_axis = _other_axis(op, f"tail_weights[{cluster}][0]", down, input_axis, width, rows)
        tail_axis = _other_axis(
            op, f"tail_weights[{cluster}][1]", up, hidden_axis, end - start, rows
        )
        in_cluster = (labels >= start) & (labels < end)
        head_labels = where(in_cluster, shortlist + cluster, head_labels)
        tail_labels = where(in_cluster, labels - start, IGNORED)
        hidden = x.contract(down, input_axis)
        tail_loss = linear_cross_entropy_with_logits(
            hidden, up, None, hidden_axis, tail_labels, tail_axis, mask=mask, dtype=dtype
        )
        tail_losses.append(tail_loss)
    head_loss = linear_cross_entropy_with_logits(
        x,
        head_weight,
        head_bias,
        input_axis,
        head_labels,
        head_axis,
        ignore_index=None,
        mask=mask,
        dtype=dtype,
    )
    log_probs = -sum(tail_losses, head_loss)
    loss = Loss(op, {"log_probs": log_probs}, reduction, mask)
    return log_probs, loss.evaluate(kernels.negated, {})
