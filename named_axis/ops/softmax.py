"""The softmaxes. Given several axes, they normalise over all of them together."""

from named_axis.axes import Axes
from named_axis.checks import as_mask
from named_axis.core import Operand, T, along
from named_axis.kernels import softmax as kernels


def softmax(x: T, axis: Axes) -> T:
    """``exp(x) / sum(exp(x))`` without overflow. A group that is all ``-inf`` gives NaN.

    >>> Tensor([3.0, 3.0], "i").softmax("i").to_list()
    [0.5, 0.5]
    """
    return along("softmax", kernels.softmax, axis, x)


def log_softmax(x: T, axis: Axes) -> T:
    """The logarithm of ``softmax``, accurate however large the values or their differences."""
    return along("log_softmax", kernels.log_softmax, axis, x)


def softmin(x: T, axis: Axes) -> T:
    """``softmax(-x)``."""
    return along("softmin", kernels.softmin, axis, x)


def masked_softmax(x: T, axis: Axes, mask: Operand) -> T:
    """The softmax of what ``mask`` keeps. The rest is 0, with no gradient, even if it was NaN.

    A group with nothing kept is all 0.

    >>> Tensor([3.0, float("nan"), 3.0], "i").masked_softmax("i", Tensor([1, 0, 1], "i")).to_list()
    [0.5, 0.0, 0.5]
    """
    return along("masked_softmax", kernels.masked_softmax, axis, x, as_mask("masked_softmax", mask))
