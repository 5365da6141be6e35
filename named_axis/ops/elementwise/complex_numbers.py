"""Making complex numbers, and taking them apart."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp

from named_axis.checks.arguments import require_given, require_real
from named_axis.core.apply import Kernel, elementwise
from named_axis.core.base import Operand, Tensor
from named_axis.core.registry import register
from named_axis.kernels.elementwise import complex_numbers as kernels


def on_reals(op: str, kernel: Kernel, **operands: Any) -> Tensor:
    """``elementwise``, for a kernel that takes no complex numbers."""
    require_given(op, **operands)
    require_real(op, *operands.values())
    return elementwise(op, kernel, *operands.values())


@register(method=False)
def real(x: Tensor) -> Tensor:
    """The real part, which is also the property ``x.real``."""
    return elementwise("real", jnp.real, x)


@register(method=False)
def imag(x: Tensor) -> Tensor:
    """The imaginary part, which is also the property ``x.imag``. That of a real number is 0."""
    return elementwise("imag", jnp.imag, x)


@register()
def conj(x: Tensor) -> Tensor:
    """The complex conjugate. A real number is its own."""
    return elementwise("conj", jnp.conj, x)


@register()
def angle(x: Tensor) -> Tensor:
    """The phase in radians, from ``-pi`` to ``pi``, whose gradient at 0 is 0."""
    return elementwise("angle", kernels.angle, x)


@register(method=False)
def complex(re: Operand, im: Operand) -> Tensor:
    """The complex numbers ``re + im * 1j``. One of the two may be a number.

    float64 gives complex128, and any other dtype complex64.
    """
    return on_reals("complex", kernels.from_parts, re=re, im=im)


@register(method=False)
def polar(abs: Operand, angle: Operand) -> Tensor:
    """The complex numbers ``abs * exp(angle * 1j)``, for an ``angle`` in radians.

    One of the two may be a number. float64 gives complex128, and any other dtype complex64.
    """
    return on_reals("polar", kernels.from_polar, abs=abs, angle=angle)
