"""Normalisation. The result has the dtype of ``x``, whatever that of the parameters."""

from named_axis.axes import Axes, require_within
from named_axis.checks import require_non_negative
from named_axis.core import Named, Operand, T, along, operand_shape, shape_of
from named_axis.kernels import normalising as kernels


def _require_parameters(op: str, x: Named, **parameters: Operand | None) -> None:
    for name, parameter in parameters.items():
        require_within(op, name, operand_shape(op, parameter), shape_of(op, x))


def layer_norm(
    x: T,
    axes: Axes,
    weight: Operand | None = None,
    bias: Operand | None = None,
    *,
    eps: float = 1e-5,
) -> T:
    """``(x - mean) / sqrt(variance + eps) * weight + bias``, with the moments over ``axes``.

    >>> Tensor([1.0, 5.0], "embed").layer_norm("embed", eps=0).to_list()
    [-1.0, 1.0]
    """
    require_non_negative("layer_norm", eps=eps)
    _require_parameters("layer_norm", x, weight=weight, bias=bias)
    return along("layer_norm", kernels.layer_norm, axes, x, weight, bias, eps)
