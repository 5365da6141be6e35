"""Activations, with PyTorch's convention at each kink and the limit at each infinity.

A slope, bound or threshold may be a Tensor, and changing its value compiles nothing.
"""

from __future__ import annotations

from jax import lax

from named_axis.checks.arguments import require_fits, require_given, require_ordered, require_real
from named_axis.checks.values import (
    require_finite,
    require_non_negative,
    require_non_zero,
    require_positive,
)
from named_axis.core.apply import along, elementwise
from named_axis.core.axes import require_within
from named_axis.core.base import Operand, Tensor, extent_of, operand_shape, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.autodiff import boundaries
from named_axis.kernels.elementwise import activations as kernels
from named_axis.kernels.precision import floating


@register()
def relu(x: Tensor) -> Tensor:
    """``max(x, 0)``, with a gradient of 0 at 0."""
    require_real("relu", x)
    return elementwise("relu", kernels.relu, x)


@register()
def relu6(x: Tensor) -> Tensor:
    """``x`` limited to ``[0, 6]``, with a gradient of 0 at the bounds."""
    return elementwise("relu6", boundaries.hardtanh, x, 0, 6)


@register()
def leaky_relu(x: Tensor, negative_slope: Operand = 0.01) -> Tensor:
    """``x`` above 0, else ``negative_slope * x``.

    The gradient at 0 is the slope.

    Args:
        negative_slope: A non-negative number, or a Tensor aligned with ``x``. For a slope below 0,
            use ``prelu``.
    """
    require_non_negative("leaky_relu", negative_slope=negative_slope)
    return elementwise("leaky_relu", kernels.leaky_relu, x, negative_slope)


@register()
def prelu(x: Tensor, weight: Operand) -> Tensor:
    """``x`` above 0, else ``weight * x``, for a learned slope of any sign.

    The gradient at 0 is the slope.

    Args:
        weight: A number, or a Tensor with any of the axes of ``x``.
    """
    require_given("prelu", weight=weight)
    require_within("prelu", "weight", operand_shape("prelu", weight), shape_of("prelu", x))
    return elementwise("prelu", kernels.leaky_relu, x, weight)


@register()
def sigmoid(x: Tensor) -> Tensor:
    """``1 / (1 + exp(-x))``."""
    return elementwise("sigmoid", floating(lax.logistic), x)


@register()
def silu(x: Tensor) -> Tensor:
    """``x * sigmoid(x)``, also known as swish."""
    return elementwise("silu", kernels.silu, x)


@register()
def gelu(x: Tensor) -> Tensor:
    """The tanh form of GELU: PyTorch's ``F.gelu(x, approximate="tanh")``, not its default."""
    return elementwise("gelu", kernels.gelu, x)


@register()
def gelu_exact(x: Tensor) -> Tensor:
    """``x`` times the normal distribution function: PyTorch's default ``F.gelu``."""
    return elementwise("gelu_exact", kernels.gelu_exact, x)


@register()
def softplus(x: Tensor, beta: Operand = 1.0, threshold: Operand = 20.0) -> Tensor:
    """A smooth ``relu``: ``ln(1 + exp(beta * x)) / beta``.

    Args:
        beta: How sharp the bend is. A positive number, or a Tensor aligned with ``x``.
        threshold: Where ``beta * x`` is above this, the result is just ``x``. A finite number, or a
            Tensor aligned with ``x``.
    """
    require_positive("softplus", beta=beta)
    require_finite("softplus", threshold=threshold)
    return elementwise("softplus", kernels.softplus, x, beta, threshold)


@register()
def elu(x: Tensor, alpha: Operand = 1.0) -> Tensor:
    """``x`` above 0, else ``alpha * (exp(x) - 1)``.

    The gradient at 0 is ``alpha``.

    Args:
        alpha: A non-zero number, or a Tensor aligned with ``x``.
    """
    require_non_zero("elu", alpha=alpha)
    return elementwise("elu", kernels.elu, x, alpha)


@register()
def celu(x: Tensor, alpha: Operand = 1.0) -> Tensor:
    """``x`` above 0, else ``alpha * (exp(x / alpha) - 1)``, which has no kink.

    Args:
        alpha: A non-zero number, or a Tensor aligned with ``x``.
    """
    require_non_zero("celu", alpha=alpha)
    return elementwise("celu", kernels.celu, x, alpha)


@register()
def selu(x: Tensor) -> Tensor:
    """``elu``, with the constants that keep a standard normal's mean and variance."""
    return elementwise("selu", kernels.selu, x)


@register()
def log_sigmoid(x: Tensor) -> Tensor:
    """``ln(sigmoid(x))``, accurate in both tails."""
    return elementwise("log_sigmoid", kernels.log_sigmoid, x)


@register()
def mish(x: Tensor) -> Tensor:
    """``x * tanh(softplus(x))``."""
    return elementwise("mish", kernels.mish, x)


@register()
def hardtanh(x: Tensor, min_val: Operand = -1.0, max_val: Operand = 1.0) -> Tensor:
    """``x`` limited to ``[min_val, max_val]``, with a gradient of 0 at the bounds.

    Args:
        min_val: A finite number, or a Tensor aligned with ``x``.
        max_val: The same, and no less than ``min_val``.
    """
    require_finite("hardtanh", min_val=min_val, max_val=max_val)
    require_ordered("hardtanh", min_val=min_val, max_val=max_val)
    require_fits("hardtanh", x, min_val, max_val)
    return elementwise("hardtanh", boundaries.hardtanh, x, min_val, max_val)


@register()
def hardsigmoid(x: Tensor) -> Tensor:
    """``clamp(x + 3, 0, 6) / 6``, with a gradient of 0 at -3 and at 3."""
    return elementwise("hardsigmoid", kernels.hardsigmoid, x)


@register()
def hardswish(x: Tensor) -> Tensor:
    """``x * hardsigmoid(x)``, with a gradient of 0 at -3 and of 1 at 3."""
    return elementwise("hardswish", kernels.hardswish, x)


@register(skips_nan=("lambd",))
def hardshrink(x: Tensor, lambd: Operand = 0.5) -> Tensor:
    """Zero the values in ``[-lambd, lambd]``, and keep the rest.

    The gradient is zero inside the interval, bounds included.

    Args:
        lambd: A non-negative number, or a Tensor aligned with ``x``.
    """
    require_non_negative("hardshrink", lambd=lambd)
    return elementwise("hardshrink", kernels.hardshrink, x, lambd)


@register()
def softshrink(x: Tensor, lambd: Operand = 0.5) -> Tensor:
    """Move the values towards 0 by ``lambd``, stopping there.

    The formula is ``sign(x) * max(abs(x) - lambd, 0)``.

    The gradient is zero in ``[-lambd, lambd]``, bounds included.

    Args:
        lambd: A non-negative number, or a Tensor aligned with ``x``.
    """
    require_non_negative("softshrink", lambd=lambd)
    return elementwise("softshrink", kernels.softshrink, x, lambd)


@register(skips_nan=("threshold",))
def threshold(x: Tensor, threshold: Operand, value: Operand) -> Tensor:
    """``value`` where ``x <= threshold``, and ``x`` elsewhere.

    ``x`` gets no gradient where it is replaced.

    Args:
        threshold: A finite number, or a Tensor aligned with ``x``.
        value: A finite number, or a Tensor aligned with ``x``.
    """
    require_finite("threshold", threshold=threshold, value=value)
    require_fits("threshold", x, threshold, value)
    return elementwise("threshold", kernels.threshold, x, threshold, value)


@register()
def softsign(x: Tensor) -> Tensor:
    """``x / (1 + abs(x))``."""
    return elementwise("softsign", kernels.softsign, x)


@register()
def tanhshrink(x: Tensor) -> Tensor:
    """``x - tanh(x)``."""
    return elementwise("tanhshrink", kernels.tanhshrink, x)


@register(skips_nan=("x",))
def sign_straight_through(x: Tensor) -> Tensor:
    """1 above 0 and -1 elsewhere, 0 included, with the gradient of the identity."""
    return elementwise("sign_straight_through", kernels.sign_straight_through, x)


@register()
def glu(x: Tensor, axis: str) -> Tensor:
    """The gated linear unit: the first half of an axis times the sigmoid of the second half.

    The extent of ``axis`` has to be even.

    Example:
        >>> Tensor([2.0, 6.0, 0.0, 0.0], "i").glu("i").to_list()
        [1.0, 3.0]
    """
    if extent_of("glu", x, axis) % 2:
        raise AxisError(f"glu cannot halve {axis!r} of {x.shape}: its extent has to be even.")
    return along("glu", kernels.glu, axis, x)
