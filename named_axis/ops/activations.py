"""Activations, with PyTorch's convention at each kink and the limit at each infinity."""

from __future__ import annotations

from named_axis.axes import require_within
from named_axis.checks import (
    require_finite,
    require_fits,
    require_given,
    require_non_negative,
    require_non_zero,
    require_ordered,
    require_positive,
    require_real,
)
from named_axis.core import Operand, Tensor, along, elementwise, extent_of, operand_shape, shape_of
from named_axis.errors import AxisError
from named_axis.kernels import activations as kernels
from named_axis.kernels import boundaries
from named_axis.registry import register


@register()
def relu(x: Tensor) -> Tensor:
    """``max(x, 0)``, with a gradient of 0 at 0.

    >>> Tensor([-1.0, 2.0], "i").relu().to_list()
    [0.0, 2.0]
    """
    require_real("relu", x)
    return elementwise("relu", kernels.relu, x)


@register()
def relu6(x: Tensor) -> Tensor:
    """``hardtanh(0, 6)``."""
    return elementwise("relu6", boundaries.hardtanh, x, 0, 6)


@register()
def leaky_relu(x: Tensor, negative_slope: Operand = 0.01) -> Tensor:
    """``x`` above 0, else ``negative_slope * x``. The gradient at 0 is that slope."""
    require_non_negative("leaky_relu", negative_slope=negative_slope)
    return elementwise("leaky_relu", kernels.leaky_relu, x, negative_slope)


@register()
def prelu(x: Tensor, weight: Operand) -> Tensor:
    """``leaky_relu`` with a learned slope of any sign, over any of the axes of ``x``."""
    require_given("prelu", weight=weight)
    require_within("prelu", "weight", operand_shape("prelu", weight), shape_of("prelu", x))
    return elementwise("prelu", kernels.leaky_relu, x, weight)


@register()
def sigmoid(x: Tensor) -> Tensor:
    """``1 / (1 + exp(-x))``."""
    return elementwise("sigmoid", kernels.sigmoid, x)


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
    """``ln(1 + exp(beta * x)) / beta``, or just ``x`` where ``beta * x > threshold``."""
    require_positive("softplus", beta=beta)
    require_finite("softplus", threshold=threshold)
    return elementwise("softplus", kernels.softplus, x, beta, threshold)


@register()
def elu(x: Tensor, alpha: Operand = 1.0) -> Tensor:
    """``x`` above 0, else ``alpha * (exp(x) - 1)``. The gradient at 0 is ``alpha``."""
    require_non_zero("elu", alpha=alpha)
    return elementwise("elu", kernels.elu, x, alpha)


@register()
def celu(x: Tensor, alpha: Operand = 1.0) -> Tensor:
    """``x`` above 0, else ``alpha * (exp(x / alpha) - 1)``, which has no kink."""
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
    """The values of ``clamp``, but with a gradient of 0 at the bounds themselves."""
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


@register()
def hardshrink(x: Tensor, lambd: Operand = 0.5) -> Tensor:
    """0 where ``abs(x) <= lambd``, in value and in gradient, and ``x`` elsewhere.

    >>> Tensor([0.25, -0.5, 3.0], "i").hardshrink().to_list()
    [0.0, 0.0, 3.0]
    """
    require_non_negative("hardshrink", lambd=lambd)
    return elementwise("hardshrink", kernels.hardshrink, x, lambd)


@register()
def softshrink(x: Tensor, lambd: Operand = 0.5) -> Tensor:
    """Move ``x`` towards 0 by ``lambd``, stopping there. The gradient is ``hardshrink``'s."""
    require_non_negative("softshrink", lambd=lambd)
    return elementwise("softshrink", kernels.softshrink, x, lambd)


@register()
def threshold(x: Tensor, threshold: Operand, value: Operand) -> Tensor:
    """``value`` where ``x <= threshold``, with no gradient there, and ``x`` elsewhere."""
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


@register()
def sign_straight_through(x: Tensor) -> Tensor:
    """1 above 0 and -1 elsewhere, 0 included. The gradient passes as if it were the identity."""
    return elementwise("sign_straight_through", kernels.sign_straight_through, x)


@register()
def glu(x: Tensor, axis: str) -> Tensor:
    """The first half of an axis times the sigmoid of the second half."""
    if extent_of("glu", x, axis) % 2:
        raise AxisError(f"glu cannot halve {axis!r} of {x.shape}: its extent has to be even.")
    return along("glu", kernels.glu, axis, x)
