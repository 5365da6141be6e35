"""Elementary functions, and those that work on the bits of a float."""

from __future__ import annotations

import jax.numpy as jnp

from named_axis.checks.arguments import as_flag, require_given, require_real
from named_axis.checks.values import checked_division, require_not_below_zero
from named_axis.core.apply import elementwise
from named_axis.core.base import Operand, Tensor
from named_axis.core.registry import register
from named_axis.kernels.elementwise import arithmetic
from named_axis.kernels.elementwise import elementary as kernels
from named_axis.kernels.precision import floating, numeric
from named_axis.ops.elementwise.complex_numbers import on_reals


@register()
def tan(x: Tensor) -> Tensor:
    """The tangent of an angle in radians."""
    return elementwise("tan", kernels.tan, x)


@register()
def asin(x: Tensor) -> Tensor:
    """The inverse sine, in radians: NaN outside ``[-1, 1]``."""
    return elementwise("asin", floating(jnp.arcsin), x)


@register()
def acos(x: Tensor) -> Tensor:
    """The inverse cosine, in radians: NaN outside ``[-1, 1]``."""
    return elementwise("acos", floating(jnp.arccos), x)


@register()
def atan(x: Tensor) -> Tensor:
    """The inverse tangent, in radians."""
    return elementwise("atan", floating(jnp.arctan), x)


@register()
def atan2(x: Tensor, rhs: Operand) -> Tensor:
    """The angle of the point ``(rhs, x)``: ``atan(x / rhs)``, in the right quadrant.

    The result is in radians, from ``-pi`` to ``pi``. The gradient at the origin is 0.
    """
    return on_reals("atan2", kernels.atan2, x=x, rhs=rhs)


@register()
def sinh(x: Tensor) -> Tensor:
    """The hyperbolic sine."""
    return elementwise("sinh", floating(jnp.sinh), x)


@register()
def cosh(x: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    return elementwise("cosh", floating(jnp.cosh), x)


@register()
def asinh(x: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    return elementwise("asinh", floating(jnp.arcsinh), x)


@register()
def acosh(x: Tensor) -> Tensor:
    """The inverse hyperbolic cosine: NaN below 1."""
    return elementwise("acosh", floating(jnp.arccosh), x)


@register()
def atanh(x: Tensor) -> Tensor:
    """The inverse hyperbolic tangent: infinite at -1 and 1, and NaN beyond them."""
    return elementwise("atanh", floating(jnp.arctanh), x)


@register()
def exp2(x: Tensor) -> Tensor:
    """``2 ** x``, exact for whole numbers."""
    return elementwise("exp2", kernels.exp2, x)


@register()
def log2(x: Tensor) -> Tensor:
    """The logarithm to base 2, exact for powers of 2."""
    return elementwise("log2", kernels.log2, x)


@register()
def log10(x: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return elementwise("log10", floating(jnp.log10), x)


@register()
def logaddexp(x: Tensor, rhs: Operand) -> Tensor:
    """``ln(exp(x) + exp(rhs))``, without overflow. An operand of ``-inf`` gets a gradient of 0."""
    return on_reals("logaddexp", kernels.logaddexp, x=x, rhs=rhs)


@register()
def hypot(x: Tensor, rhs: Operand) -> Tensor:
    """``sqrt(x * x + rhs * rhs)``, without overflow. The gradient at the origin is 0."""
    return on_reals("hypot", kernels.hypot, x=x, rhs=rhs)


@register()
def reciprocal(x: Tensor) -> Tensor:
    """``1 / x``."""
    return elementwise("reciprocal", floating(jnp.reciprocal), x)


@register()
def rsqrt(x: Tensor) -> Tensor:
    """``1 / sqrt(x)``: infinite at 0, and NaN below it."""
    return elementwise("rsqrt", kernels.rsqrt, x)


@register()
def trunc(x: Tensor) -> Tensor:
    """Round towards 0, keeping the dtype, with a gradient of 0."""
    return on_reals("trunc", numeric(jnp.trunc), x=x)


@register()
def fmod(x: Tensor, rhs: Operand) -> Tensor:
    """The remainder of ``x / rhs`` with the sign of ``x``, where ``%`` has that of ``rhs``.

    Integers stay integers.
    """
    return checked_division("fmod", on_reals("fmod", arithmetic.fmod, x=x, rhs=rhs), rhs)


@register()
def lerp(x: Tensor, end: Operand, weight: Operand) -> Tensor:
    """``x + weight * (end - x)``: the point that fraction of the way from ``x`` to ``end``.

    ``weight`` may lie outside ``[0, 1]``. Weights of 0 and 1 give ``x`` and ``end`` exactly.
    """
    require_given("lerp", end=end, weight=weight)
    return elementwise("lerp", kernels.lerp, x, end, weight)


@register(skips_nan=("rhs",))
def copysign(x: Tensor, rhs: Operand) -> Tensor:
    """The magnitude of ``x`` with the sign of ``rhs``, in which -0.0 is negative.

    ``rhs`` gets no gradient, nor does an ``x`` of 0.
    """
    return on_reals("copysign", kernels.copysign, x=x, rhs=rhs)


@register(differentiable=False)
def signbit(x: Tensor) -> Tensor:
    """True where the sign bit is set: below 0, and for -0.0."""
    return on_reals("signbit", jnp.signbit, x=x)


@register()
def nextafter(x: Tensor, rhs: Operand) -> Tensor:
    """The float next to ``x`` in the direction of ``rhs``.

    ``x`` gets the gradient, unless the two are equal.
    """
    return on_reals("nextafter", kernels.nextafter, x=x, rhs=rhs)


@register(skips_nan=("x",))
def nan_to_num(
    x: Tensor, nan: Operand = 0.0, *, posinf: Operand | None = None, neginf: Operand | None = None
) -> Tensor:
    """Replace NaN and the infinities, in each part of a complex number.

    The result has the dtype of ``x``, which gets no gradient where it is replaced.

    Args:
        nan: What replaces NaN: a number, or a Tensor aligned with ``x``.
        posinf: The same for ``inf``; by default, the largest number of the dtype.
        neginf: The same for ``-inf``; by default, the lowest.
    """
    require_given("nan_to_num", nan=nan)
    require_real("nan_to_num", nan, posinf, neginf)
    return elementwise("nan_to_num", kernels.nan_to_num, x, nan, posinf, neginf)


@register(differentiable=False)
def isinf(x: Tensor) -> Tensor:
    """True where ``x`` is ``inf`` or ``-inf``."""
    return elementwise("isinf", jnp.isinf, x)


@register(differentiable=False)
def isclose(
    x: Tensor, rhs: Operand, *, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Tensor:
    """True where ``|x - rhs| <= atol + rtol * |rhs|``.

    An infinity is close only to itself.

    Args:
        rtol: The relative tolerance, at least 0.
        atol: The absolute tolerance, at least 0.
        equal_nan: Whether NaN is close to NaN.
    """
    require_given("isclose", rhs=rhs)
    require_not_below_zero("isclose", rtol=rtol, atol=atol)
    equal_nan = as_flag("isclose", "equal_nan", equal_nan)
    return elementwise("isclose", kernels.isclose, x, rhs, rtol, atol, equal_nan=equal_nan)
