"""Elementwise arithmetic. Operands align by name, and scalars mix freely."""

from typing import Literal

import jax.numpy as jnp
import numpy as np

from named_axis.checks import as_int, require_choice, require_fits, require_number, require_ordered
from named_axis.core import Named, Operand, T, elementwise
from named_axis.kernels import arithmetic as kernels
from named_axis.kernels import boundaries

Ties = Literal["split", "left"]
_LEFT_SHARE = {"split": 0.5, "left": 1.0}


def add(x: T, rhs: Operand) -> T:
    """``x + rhs``.

    >>> (Tensor([[1, 2], [3, 4]], ("row", "col")) + Tensor([10, 20], "row")).to_list()
    [[11, 12], [23, 24]]
    """
    return elementwise("add", kernels.add, x, rhs)


def sub(x: T, rhs: Operand) -> T:
    """``x - rhs``."""
    return elementwise("sub", kernels.sub, x, rhs)


def mul(x: T, rhs: Operand) -> T:
    """``x * rhs``."""
    return elementwise("mul", kernels.mul, x, rhs)


def div(x: T, rhs: Operand) -> T:
    """``x / rhs``. Integers give a float, and dividing by zero gives infinity or NaN."""
    return elementwise("div", kernels.div, x, rhs)


def pow(x: T, exponent: Operand) -> T:
    """``x ** exponent``. A Python int exponent is compiled in, as repeated multiplication.

    At a base of 0, an exponent of 0 gives the base no gradient, and one of 0 or more gets none.

    >>> (Tensor([0.0, 3.0], "i") ** 2).to_list()
    [0.0, 9.0]
    """
    if not isinstance(exponent, int | np.integer):
        return elementwise("pow", kernels.power, x, exponent)
    if exponent < 0 and isinstance(x, Named) and not jnp.issubdtype(x.dtype, jnp.inexact):
        raise ValueError(
            f"pow cannot raise integers to the negative power {exponent}. Use astype(float) first."
        )
    return elementwise("pow", kernels.integer_power, x, exponent=int(exponent))


def neg(x: T) -> T:
    """``-x``."""
    return elementwise("neg", kernels.neg, x)


def scale(x: T, factor: Operand) -> T:
    """``x * factor``."""
    return elementwise("scale", kernels.mul, x, factor)


def abs(x: T) -> T:
    """The absolute value, whose gradient at 0 is 0."""
    return elementwise("abs", kernels.absolute, x)


def sign(x: T) -> T:
    """-1, 0 or 1. NaN gives 0, as in PyTorch."""
    return elementwise("sign", kernels.sign, x)


def square(x: T) -> T:
    """``x * x``."""
    return elementwise("square", kernels.square, x)


def sqrt(x: T) -> T:
    """The square root: NaN below 0, and with an infinite gradient at 0."""
    return elementwise("sqrt", kernels.sqrt, x)


def exp(x: T) -> T:
    """``e ** x``."""
    return elementwise("exp", kernels.exp, x)


def expm1(x: T) -> T:
    """``exp(x) - 1``, accurate near 0."""
    return elementwise("expm1", kernels.expm1, x)


def ln(x: T) -> T:
    """The natural logarithm: ``-inf`` at 0 and NaN below it. ``log`` is the same op."""
    return elementwise("ln", kernels.ln, x)


log = ln


def log1p(x: T) -> T:
    """``ln(1 + x)``, accurate near 0."""
    return elementwise("log1p", kernels.log1p, x)


def sin(x: T) -> T:
    """The sine of an angle in radians."""
    return elementwise("sin", kernels.sin, x)


def cos(x: T) -> T:
    """The cosine of an angle in radians."""
    return elementwise("cos", kernels.cos, x)


def tanh(x: T) -> T:
    """The hyperbolic tangent."""
    return elementwise("tanh", kernels.tanh, x)


def erf(x: T) -> T:
    """The error function."""
    return elementwise("erf", kernels.erf, x)


def erf_derivative(x: T) -> T:
    """The slope of ``erf``: ``2 / sqrt(pi) * exp(-x * x)``."""
    return elementwise("erf_derivative", kernels.erf_derivative, x)


def floor(x: T) -> T:
    """Round down, keeping the dtype. The gradient is 0."""
    return elementwise("floor", kernels.floor, x)


def ceil(x: T) -> T:
    """Round up, keeping the dtype. The gradient is 0."""
    return elementwise("ceil", kernels.ceil, x)


def round(x: T, *, decimals: int = 0) -> T:
    """Round to the nearest, and a half to the even neighbour. The gradient is 0.

    >>> Tensor([0.5, 1.5, 2.6], "i").round().to_list()
    [0.0, 2.0, 3.0]
    """
    return elementwise("round", kernels.round_to, x, decimals=as_int("round", "decimals", decimals))


def inverse_sqrt(x: T, epsilon: Operand = 0.0) -> T:
    """``1 / sqrt(x + epsilon)``, which is NaN where the sum is negative."""
    return elementwise("inverse_sqrt", kernels.inverse_sqrt, x, epsilon)


def clamp(x: T, min: Operand | None = None, max: Operand | None = None) -> T:
    """Limit to ``[min, max]``. The gradient passes at the bounds too; NaN stays, and gets none.

    A bound that is a Tensor gets the gradient wherever it replaces ``x``.

    >>> Tensor([-1.0, 0.5, 2.0], "i").clamp(0, 1).to_list()
    [0.0, 0.5, 1.0]
    """
    bounds = {"min": min, "max": max}
    scalars = {k: v for k, v in bounds.items() if not isinstance(v, Named | None)}
    require_number("clamp", **scalars)
    if len(scalars) == 2:
        require_ordered("clamp", **scalars)
    require_fits("clamp", x, min, max)
    return elementwise("clamp", boundaries.clamp, x, min, max)


def _extremum(op: str, x: T, rhs: Operand, ties: Ties, largest: bool) -> T:
    require_choice(op, "ties", ties, _LEFT_SHARE)
    require_fits(op, x, rhs)
    return elementwise(op, kernels.extremum, x, rhs, largest=largest, left_share=_LEFT_SHARE[ties])


def maximum(x: T, rhs: Operand, ties: Ties = "split") -> T:
    """The larger of two, or NaN if either is. A tie splits the gradient, or gives it to the left.

    >>> Tensor([-1.0, 2.0], "i").maximum(0).to_list()
    [0.0, 2.0]
    """
    return _extremum("maximum", x, rhs, ties, largest=True)


def minimum(x: T, rhs: Operand, ties: Ties = "split") -> T:
    """The smaller of two, with the conventions of ``maximum``."""
    return _extremum("minimum", x, rhs, ties, largest=False)


def step(x: T, threshold: Operand = 0) -> T:
    """1 where ``x >= threshold`` and 0 elsewhere, in the dtype of ``x``, with no gradient."""
    return elementwise("step", kernels.step, x, threshold)
