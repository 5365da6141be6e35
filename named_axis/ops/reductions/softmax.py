"""The softmaxes. Given several axes, they normalise over all of them together."""

from __future__ import annotations

from named_axis.checks.arguments import as_mask, guarded
from named_axis.core.apply import along
from named_axis.core.axes import Axes
from named_axis.core.base import Operand, Tensor
from named_axis.core.registry import register
from named_axis.kernels.reductions import softmax as kernels
from named_axis.ops.reductions.sums import masked


@register()
def softmax(x: Tensor, axis: Axes, *, mask: Operand | None = None) -> Tensor:
    """``exp(x) / sum(exp(x))`` along an axis, without overflow.

    A group that is all ``-inf`` gives NaN.

    Args:
        axis: The axis to normalise over, or several to normalise over together.
        mask: True for the values to keep, with any of the axes of ``x``. The others give 0,
            also in a group with none kept, and add nothing to the gradient, even if they are NaN.
    """
    if mask is not None:
        return masked(along, "softmax", kernels.masked_softmax, axis, x, mask)
    return along("softmax", kernels.softmax, axis, x)


@register()
def log_softmax(x: Tensor, axis: Axes, *, mask: Operand | None = None) -> Tensor:
    """The logarithm of ``softmax``, accurate however large the values or their differences.

    The formula is ``x - logsumexp(x)``. What ``mask`` leaves out gives ``-inf``. The arguments are
    those of ``softmax``.
    """
    if mask is not None:
        return masked(along, "log_softmax", kernels.masked_log_softmax, axis, x, mask)
    return along("log_softmax", kernels.log_softmax, axis, x)


@register()
def softmin(x: Tensor, axis: Axes) -> Tensor:
    """``softmax(-x)`` over one axis or several, which gives the smallest value the most weight."""
    return along("softmin", kernels.softmin, axis, x)


@register()
def masked_softmax(x: Tensor, axis: Axes, mask: Operand) -> Tensor:
    """The softmax of the values that ``mask`` keeps, and 0 for the rest.

    A group with nothing kept is all 0.

    Args:
        axis: The axis to normalise over, or several to normalise over together.
        mask: True for the values to keep, aligned with ``x``. The others get no gradient, and count
            for nothing even if they are NaN.
    """
    op = "masked_softmax"
    weights = along(op, kernels.masked_softmax, axis, guarded(x, mask), as_mask(op, mask))
    return guarded(weights, mask)
