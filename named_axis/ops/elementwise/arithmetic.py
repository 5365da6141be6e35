"""Elementwise arithmetic.

Operands align by name: one has to have all the axes of the others, and scalars mix freely.
"""

from __future__ import annotations

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import lax

from named_axis.checks.arguments import (
    as_int,
    require_choice,
    require_fits,
    require_ordered,
    require_real,
)
from named_axis.checks.values import require_number
from named_axis.core.apply import elementwise
from named_axis.core.base import Operand, Tensor
from named_axis.core.registry import register
from named_axis.kernels.autodiff import boundaries
from named_axis.kernels.elementwise import arithmetic as kernels
from named_axis.kernels.precision import floating, numeric
from named_axis.ops.elementwise.masks import compare

Ties = Literal["split", "left"]
_LEFT_SHARE = {"split": 0.5, "left": 1.0}

# These are ufuncs, which hash in Python, so they are looked up once and not on each call.
_add = numeric(jnp.add)
_sub = numeric(jnp.subtract)
_mul = numeric(jnp.multiply)
_neg = numeric(jnp.negative)


@register()
def add(x: Tensor, rhs: Operand) -> Tensor:
    """The sum ``x + rhs``, element by element."""
    return elementwise("add", _add, x, rhs)


@register()
def sub(x: Tensor, rhs: Operand) -> Tensor:
    """The difference ``x - rhs``, element by element."""
    return elementwise("sub", _sub, x, rhs)


@register()
def mul(x: Tensor, rhs: Operand) -> Tensor:
    """The product ``x * rhs``, element by element."""
    return elementwise("mul", _mul, x, rhs)


@register()
def div(x: Tensor, rhs: Operand) -> Tensor:
    """The quotient ``x / rhs``. Integers give a float, and dividing by 0 gives infinity or NaN."""
    return elementwise("div", kernels.div, x, rhs)


@register()
def pow(x: Tensor, exponent: Operand) -> Tensor:
    """The power ``x ** exponent``, element by element.

    At a base of 0, an exponent of 0 gives the base no gradient, and an exponent of 0 or more gets
    none.

    Args:
        exponent: A number, or a Tensor aligned with ``x``. A Python int is compiled in, as repeated
            multiplication; a negative one needs ``x`` to hold floats.
    """
    if not isinstance(exponent, int | np.integer):
        return elementwise("pow", kernels.power, x, exponent)
    if exponent < 0 and isinstance(x, Tensor) and not jnp.issubdtype(x.dtype, jnp.inexact):
        raise ValueError(
            f"pow cannot raise integers to the negative power {exponent}. Use astype(float) first."
        )
    return elementwise("pow", numeric(lax.integer_pow), x, y=int(exponent))


@register()
def neg(x: Tensor) -> Tensor:
    """``-x``."""
    return elementwise("neg", _neg, x)


@register()
def scale(x: Tensor, factor: Operand) -> Tensor:
    """The product ``x * factor``, element by element."""
    return elementwise("scale", _mul, x, factor)


@register()
def abs(x: Tensor) -> Tensor:
    """The absolute value, whose gradient at 0 is 0."""
    return elementwise("abs", kernels.absolute, x)


@register(skips_nan=("x",))
def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1 according to the sign, and 0 for NaN, as in PyTorch."""
    return elementwise("sign", kernels.sign, x)


@register()
def square(x: Tensor) -> Tensor:
    """``x * x``."""
    return elementwise("square", numeric(jnp.square), x)


@register()
def sqrt(x: Tensor) -> Tensor:
    """The square root: NaN below 0, and with an infinite gradient at 0."""
    return elementwise("sqrt", floating(jnp.sqrt), x)


@register()
def exp(x: Tensor) -> Tensor:
    """``e ** x``."""
    return elementwise("exp", floating(jnp.exp), x)


@register()
def expm1(x: Tensor) -> Tensor:
    """``exp(x) - 1``, accurate near 0."""
    return elementwise("expm1", floating(jnp.expm1), x)


@register(alias="log")
def ln(x: Tensor) -> Tensor:
    """The natural logarithm, also called ``log``: ``-inf`` at 0, and NaN below it."""
    return elementwise("ln", floating(jnp.log), x)


log = ln


@register()
def log1p(x: Tensor) -> Tensor:
    """``ln(1 + x)``, accurate near 0."""
    return elementwise("log1p", floating(jnp.log1p), x)


@register()
def sin(x: Tensor) -> Tensor:
    """The sine of an angle in radians."""
    return elementwise("sin", floating(jnp.sin), x)


@register()
def cos(x: Tensor) -> Tensor:
    """The cosine of an angle in radians."""
    return elementwise("cos", floating(jnp.cos), x)


@register()
def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent of each element."""
    return elementwise("tanh", floating(jnp.tanh), x)


@register()
def erf(x: Tensor) -> Tensor:
    """The error function."""
    return elementwise("erf", floating(lax.erf), x)


@register()
def erf_derivative(x: Tensor) -> Tensor:
    """The slope of ``erf``: ``2 / sqrt(pi) * exp(-x * x)``."""
    return elementwise("erf_derivative", kernels.erf_derivative, x)


@register()
def floor(x: Tensor) -> Tensor:
    """Round down, keeping the dtype, with a gradient of 0."""
    return elementwise("floor", numeric(jnp.floor), x)


@register()
def ceil(x: Tensor) -> Tensor:
    """Round up, keeping the dtype, with a gradient of 0."""
    return elementwise("ceil", numeric(jnp.ceil), x)


@register()
def round(x: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to the nearest, and a half to the even neighbour. The dtype stays; the gradient is 0.

    Args:
        decimals: How many decimal places to keep. -1 rounds to tens.

    Example:
        >>> Tensor([0.5, 1.5, 2.6], "i").round().to_list()
        [0.0, 2.0, 3.0]
    """
    return elementwise("round", kernels.round_to, x, decimals=as_int("round", "decimals", decimals))


@register()
def inverse_sqrt(x: Tensor, epsilon: Operand = 0.0) -> Tensor:
    """``1 / sqrt(x + epsilon)``, which is NaN where the sum is negative."""
    return elementwise("inverse_sqrt", kernels.inverse_sqrt, x, epsilon)


@register()
def clamp(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit the values to ``[min, max]``.

    The gradient passes at the bounds too; NaN stays, and gets none. A bound that is a Tensor gets
    the gradient wherever it replaces ``x``.

    Args:
        min: A number, a Tensor aligned with ``x``, or None for no lower bound.
        max: The same for the upper bound. If both are scalars, it has to be at least ``min``.
    """
    bounds = {"min": min, "max": max}
    scalars = {k: v for k, v in bounds.items() if not isinstance(v, Tensor | None)}
    require_number("clamp", **scalars)
    if len(scalars) == 2:
        require_ordered("clamp", **scalars)
    require_fits("clamp", x, min, max)
    require_real("clamp", x, min, max)
    return elementwise("clamp", boundaries.clamp, x, min, max)


def _extremum(op: str, x: Tensor, rhs: Operand, ties: Ties, largest: bool) -> Tensor:
    require_choice(op, "ties", ties, _LEFT_SHARE)
    require_fits(op, x, rhs)
    require_real(op, x, rhs)
    return elementwise(op, kernels.extremum, x, rhs, largest=largest, left_share=_LEFT_SHARE[ties])


@register()
def maximum(x: Tensor, rhs: Operand, ties: Ties = "split") -> Tensor:
    """The larger of ``x`` and ``rhs``, element by element, or NaN if either is.

    Args:
        ties: Where the two are equal, ``"split"`` gives each half of the gradient, and ``"left"``
            gives ``x`` the whole.
    """
    return _extremum("maximum", x, rhs, ties, largest=True)


@register()
def minimum(x: Tensor, rhs: Operand, ties: Ties = "split") -> Tensor:
    """The smaller of ``x`` and ``rhs``, element by element, or NaN if either is.

    The options are those of ``maximum``.
    """
    return _extremum("minimum", x, rhs, ties, largest=False)


@register(skips_nan=("x", "threshold"))
def step(x: Tensor, threshold: Operand = 0) -> Tensor:
    """1 where ``x >= threshold``, and 0 elsewhere.

    The result has the dtype of ``x``, and no gradient.
    """
    require_real("step", x, threshold)
    return compare("step", kernels.step, x, threshold)
