"""The softmaxes. Given several axes, they normalise over all of them together."""

from __future__ import annotations

from named_axis.axes import Axes
from named_axis.checks import as_mask
from named_axis.core import Operand, Tensor, along
from named_axis.kernels import softmax as kernels
from named_axis.registry import register


@register()
def softmax(x: Tensor, axis: Axes) -> Tensor:
    """``exp(x) / sum(exp(x))`` without overflow. A group that is all ``-inf`` gives NaN.

    >>> Tensor([3.0, 3.0], "i").softmax("i").to_list()
    [0.5, 0.5]
    """
    return along("softmax", kernels.softmax, axis, x)


@register()
def log_softmax(x: Tensor, axis: Axes) -> Tensor:
    """The logarithm of ``softmax``, accurate however large the values or their differences."""
    return along("log_softmax", kernels.log_softmax, axis, x)


@register()
def softmin(x: Tensor, axis: Axes) -> Tensor:
    """``softmax(-x)``."""
    return along("softmin", kernels.softmin, axis, x)


@register()
def masked_softmax(x: Tensor, axis: Axes, mask: Operand) -> Tensor:
    """The softmax of what ``mask`` keeps. The rest is 0, with no gradient, even if it was NaN.

    A group with nothing kept is all 0.

    >>> Tensor([3.0, float("nan"), 3.0], "i").masked_softmax("i", Tensor([1, 0, 1], "i")).to_list()
    [0.5, 0.0, 0.5]
    """
    return along("masked_softmax", kernels.masked_softmax, axis, x, as_mask("masked_softmax", mask))
