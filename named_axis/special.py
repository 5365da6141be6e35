"""Special functions, element by element. Integers give floats."""

from __future__ import annotations

from jax.scipy import special

from named_axis.checks.arguments import as_int, require_real
from named_axis.checks.values import require_probability
from named_axis.core.apply import elementwise
from named_axis.core.base import Operand, Tensor
from named_axis.core.registry import register
from named_axis.kernels.elementwise import special as kernels
from named_axis.kernels.precision import floating
from named_axis.ops.elementwise.complex_numbers import on_reals


@register(namespace="special")
def lgamma(x: Tensor) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    return on_reals("lgamma", kernels.lgamma, x=x)


@register(namespace="special")
def digamma(x: Tensor) -> Tensor:
    """The derivative of ``lgamma``: ``-inf`` at 0, and NaN at the negative integers."""
    return on_reals("digamma", kernels.digamma, x=x)


@register(namespace="special")
def polygamma(n: int, x: Tensor) -> Tensor:
    """The ``n``-th derivative of ``digamma``, for a Python int ``n`` of at least 0.

    For an ``n`` of 1 or more, it is infinite at 0 and the negative integers.
    """
    require_real("polygamma", x)
    return elementwise("polygamma", kernels.polygamma, x, n=as_int("polygamma", "n", n, at_least=0))


@register(namespace="special")
def gammainc(a: Operand, x: Operand) -> Tensor:
    """The regularised lower incomplete gamma function: the gamma distribution's CDF at ``x``.

    Both operands get a gradient, but that with respect to ``a`` cannot be differentiated again.

    Args:
        a: The shape, at least 0: a Tensor with any axes, or a number if ``x`` is a Tensor.
        x: At least 0: a number, or a Tensor aligned with ``a``.
    """
    return on_reals("gammainc", kernels.gammainc, a=a, x=x)


@register(namespace="special")
def gammaincc(a: Operand, x: Operand) -> Tensor:
    """``1 - gammainc(a, x)``, accurate in the tail.

    The gradients are as in ``gammainc``. The arguments are those of ``gammainc``.
    """
    return on_reals("gammaincc", kernels.gammaincc, a=a, x=x)


@register(namespace="special")
def zeta(x: Operand, q: Operand) -> Tensor:
    """The Hurwitz zeta function: the sum of ``(k + q) ** -x`` over ``k`` = 0, 1, 2 and so on.

    Outside those ranges it is infinite at the poles, and NaN elsewhere.

    Args:
        x: Above 1: a Tensor with any axes, or a number if ``q`` is a Tensor.
        q: Above 0: a number, or a Tensor aligned with ``x``. 1 gives Riemann's function.
    """
    return on_reals("zeta", kernels.zeta, x=x, q=q)


@register(namespace="special")
def erfc(x: Tensor) -> Tensor:
    """``1 - erf(x)``, accurate for large ``x``."""
    return on_reals("erfc", floating(special.erfc), x=x)


@register(namespace="special")
def erfcx(x: Tensor) -> Tensor:
    """``exp(x * x) * erfc(x)``, which does not underflow for large ``x``."""
    return on_reals("erfcx", kernels.erfcx, x=x)


@register(namespace="special")
def erfinv(x: Tensor) -> Tensor:
    """The inverse of ``erf``: infinite at -1 and 1, and NaN beyond them."""
    return on_reals("erfinv", floating(special.erfinv), x=x)


@register(namespace="special")
def ndtr(x: Tensor) -> Tensor:
    """The CDF of the standard normal distribution."""
    return on_reals("ndtr", floating(special.ndtr), x=x)


@register(namespace="special")
def ndtri(x: Tensor) -> Tensor:
    """The inverse of ``ndtr``: infinite at 0 and 1, and NaN beyond them."""
    return on_reals("ndtri", kernels.ndtri, x=x)


@register(namespace="special")
def log_ndtr(x: Tensor) -> Tensor:
    """``ln(ndtr(x))``, accurate far below 0."""
    return on_reals("log_ndtr", floating(special.log_ndtr), x=x)


@register(namespace="special")
def logit(x: Tensor, *, eps: Operand | None = None) -> Tensor:
    """``ln(x / (1 - x))``, the inverse of ``sigmoid``.

    Without ``eps`` it is infinite at 0 and 1, and NaN beyond them.

    Args:
        x: Probabilities, with any axes.
        eps: If given, ``x`` is first clamped to ``[eps, 1 - eps]``, and gets no gradient outside.
    """
    require_real("logit", x, eps)
    if eps is not None:
        require_probability("logit", eps=eps)
    return elementwise("logit", kernels.logit, x, eps)


@register(namespace="special")
def xlogy(x: Operand, y: Operand) -> Tensor:
    """``x * ln(y)``, and 0 where ``x`` is 0, unless ``y`` is NaN.

    One of the two may be a number. Where ``x`` is 0, ``y`` gets a gradient of 0.
    """
    return on_reals("xlogy", kernels.xlogy, x=x, y=y)


@register(namespace="special")
def xlog1py(x: Operand, y: Operand) -> Tensor:
    """``x * log1p(y)``, and 0 where ``x`` is 0, unless ``y`` is NaN.

    One of the two may be a number. Where ``x`` is 0, ``y`` gets a gradient of 0.
    """
    return on_reals("xlog1py", kernels.xlog1py, x=x, y=y)


@register(namespace="special")
def entr(x: Tensor) -> Tensor:
    """``-x * ln(x)``, a term of the entropy: 0 at 0, and ``-inf`` below it."""
    return on_reals("entr", floating(special.entr), x=x)


@register(namespace="special")
def sinc(x: Tensor) -> Tensor:
    """``sin(pi * x) / (pi * x)``, and 1 at 0."""
    return elementwise("sinc", kernels.sinc, x)


@register(namespace="special")
def i0(x: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return on_reals("i0", kernels.i0, x=x)


@register(namespace="special")
def i0e(x: Tensor) -> Tensor:
    """``exp(-|x|) * i0(x)``, which does not overflow."""
    return on_reals("i0e", floating(special.i0e), x=x)


@register(namespace="special")
def i1(x: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return on_reals("i1", floating(special.i1), x=x)


@register(namespace="special")
def i1e(x: Tensor) -> Tensor:
    """``exp(-|x|) * i1(x)``, which does not overflow."""
    return on_reals("i1e", floating(special.i1e), x=x)


# BEGIN GENERATED: `make generate` writes this from the op registry.
__all__ = [
    "digamma",
    "entr",
    "erfc",
    "erfcx",
    "erfinv",
    "gammainc",
    "gammaincc",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "lgamma",
    "log_ndtr",
    "logit",
    "ndtr",
    "ndtri",
    "polygamma",
    "sinc",
    "xlog1py",
    "xlogy",
    "zeta",
]
# END GENERATED
