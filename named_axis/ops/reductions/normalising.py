"""Normalisation. The result has the dtype of ``x``, whatever that of the parameters."""

from __future__ import annotations

from named_axis.checks.arguments import require_given, require_scalars
from named_axis.checks.values import require_finite, require_non_negative, require_not_below_zero
from named_axis.core.apply import along, elementwise
from named_axis.core.axes import Axes, require_within
from named_axis.core.base import Operand, Tensor, operand_shape, shape_of
from named_axis.core.registry import register
from named_axis.kernels.reductions import normalising as kernels
from named_axis.ops.keywords import REQUIRED, axes_or_axis
from named_axis.ops.reductions.sums import special_order
from named_axis.ops.windows.geometry import PerAxis, per_axis, spatial_axes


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
    """Standardise over ``axes`` to a mean of 0 and a variance of 1, then scale and shift.

    The formula is ``(x - mean) / sqrt(variance + eps) * weight + bias``, with the population
    variance.

    Args:
        axes: The name or names over which the moments are taken.
        weight: The scale: a number, a Tensor with any of the axes of ``x``, or None for 1.
        bias: The shift, in the same forms, or None for 0.
        eps: A scalar that is added to the variance.
        axis: Another spelling of ``axes``.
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
    """Divide by the root mean square over ``axes``, then scale.

    The formula is ``x / sqrt(mean_square(x) + eps) * weight``. Other options are those of
    ``layer_norm``.

    Args:
        eps: A scalar that is added to the mean square. None is the machine epsilon, which for half
            precision is float32's, as in PyTorch.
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
    """Standardise by a given mean and variance, then scale and shift.

    The formula is ``(x - mean) / sqrt(var + eps) * gamma + beta``. It has no state: to train, pass
    the batch's own ``moments``.

    Args:
        gamma: The scale: a number, a Tensor with any of the axes of ``x``, or None for 1.
        beta: The shift, in the same forms, or None for 0.
        mean: A number, or a Tensor with any of the axes of ``x``.
        var: The same, and not negative.
        eps: A non-negative scalar that is added to the variance. None means the default.

    Example:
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
    """Scale vectors to unit length: ``x / max(norm(x, p), eps)``.

    Args:
        axis: The name or names along which the vectors run.
        p: The order of the norm, a Python number.
        eps: A floor for the length.
    """
    special = special_order("normalize", p)
    _require_eps("normalize", eps)
    return along("normalize", kernels.normalize, axis, x, float(p), eps, special=special)


@register()
def local_response_norm(
    x: Tensor, axis: Axes, size: PerAxis, *, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Damp each value by its neighbours: ``x / (k + alpha * mean_square(window)) ** beta``.

    A window starts ``size // 2`` before its value, and holds zeros beyond the ends.

    Args:
        axis: The name or names along which the window runs: in PyTorch, the channels.
        size: The size of the window. An int for all those axes, a sequence in their order, or a
            mapping by name.
        alpha: A scalar that scales the mean square.
        beta: The exponent, a scalar.
        k: A scalar that is added before the power.
    """
    op = "local_response_norm"
    axes = spatial_axes(op, shape_of(op, x), axis)
    sizes = per_axis(op, "size", size, axes)
    require_scalars(op, alpha=alpha, beta=beta, k=k)
    require_finite(op, alpha=alpha, beta=beta, k=k)
    return along(op, kernels.local_response_norm, axes, x, alpha, beta, k, sizes=sizes)
