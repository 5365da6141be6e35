"""Normalisation. The result has the dtype of ``x``, whatever that of the parameters."""

from __future__ import annotations

from named_axis.axes import Axes, require_within
from named_axis.checks import (
    require_finite,
    require_given,
    require_non_negative,
    require_not_below_zero,
    require_scalars,
)
from named_axis.core import Operand, Tensor, along, elementwise, operand_shape, shape_of
from named_axis.kernels import normalising as kernels
from named_axis.ops.keywords import REQUIRED, axes_or_axis
from named_axis.ops.reductions import special_order
from named_axis.registry import register


def _require_parameters(op: str, x: Tensor, **parameters: Operand | None) -> None:
    for name, parameter in parameters.items():
        require_within(op, name, operand_shape(op, parameter), shape_of(op, x))


def _require_eps(op: str, eps: float) -> None:
    require_scalars(op, eps=eps)
    require_finite(op, eps=eps)


@register()
def layer_norm(
    x: Tensor,
    axes: Axes = REQUIRED,
    weight: Operand | None = None,
    bias: Operand | None = None,
    *,
    eps: float = 1e-5,
    axis: Axes | None = None,
) -> Tensor:
    """``(x - mean) / sqrt(variance + eps) * weight + bias``, with the moments over ``axes``.

    >>> Tensor([1.0, 5.0], "embed").layer_norm("embed", eps=0).to_list()
    [-1.0, 1.0]
    """
    axes = axes_or_axis("layer_norm", axes, axis)
    _require_eps("layer_norm", eps)
    _require_parameters("layer_norm", x, weight=weight, bias=bias)
    return along("layer_norm", kernels.layer_norm, axes, x, weight, bias, eps)


@register()
def rms_norm(
    x: Tensor,
    axes: Axes = REQUIRED,
    weight: Operand | None = None,
    *,
    eps: float | None = None,
    axis: Axes | None = None,
) -> Tensor:
    """``x / sqrt(mean_square(x) + eps) * weight``. By default ``eps`` is the machine epsilon.

    That is float32's for half precision, as in PyTorch.
    """
    axes = axes_or_axis("rms_norm", axes, axis)
    if eps is not None:
        _require_eps("rms_norm", eps)
    _require_parameters("rms_norm", x, weight=weight)
    return along("rms_norm", kernels.rms_norm, axes, x, weight, eps)


@register(constants=("mean", "var"))
def batch_norm(
    x: Tensor,
    gamma: Operand | None,
    beta: Operand | None,
    mean: Operand,
    var: Operand,
    eps: float | None = 1e-5,
) -> Tensor:
    """``(x - mean) / sqrt(var + eps) * gamma + beta``. To train, pass the batch's own ``moments``.

    >>> x = Tensor([1.0, 5.0], "batch")
    >>> x.batch_norm(2, 10, *x.moments("batch"), eps=0).to_list()
    [8.0, 12.0]
    """
    eps = 1e-5 if eps is None else eps
    _require_parameters("batch_norm", x, gamma=gamma, beta=beta, mean=mean, var=var)
    require_given("batch_norm", mean=mean, var=var)
    require_scalars("batch_norm", eps=eps)
    require_non_negative("batch_norm", eps=eps)
    require_not_below_zero("batch_norm", var=var)
    return elementwise("batch_norm", kernels.batch_norm, x, gamma, beta, mean, var, eps)


@register()
def normalize(x: Tensor, axis: Axes, p: float = 2, *, eps: float = 1e-12) -> Tensor:
    """``x / max(norm(x, p), eps)``: unit length along an axis.

    >>> Tensor([1.0, -3.0], "i").normalize("i", p=1).to_list()
    [0.25, -0.75]
    """
    special = special_order("normalize", p)
    _require_eps("normalize", eps)
    return along("normalize", kernels.normalize, axis, x, float(p), eps, special=special)
