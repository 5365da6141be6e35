"""Products and running products, in which no partial product overflows or underflows.

XLA multiplies in a tree. After a zero, the product of later factors could overflow on its own, and
make the result NaN. So the exponents of the factors are added apart from their mantissas.
"""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.precision import is_inexact, numeric
from named_axis.kernels.reductions.sums import AxisNumbers, count, first_position, flat_coordinates
from named_axis.kernels.scaling import exponent_of, ldexp, power_of_two, scaled
from named_axis.kernels.sizes import is_static
from named_axis.kernels.tuning import tunable

_BLOCK = 16
"""The product of this many mantissas is far from overflow."""

_Split = tuple[Array, Array]
"""A mantissa, and the exponent of the power of two that multiplies it, as a float."""


def normalised(mantissa: Array) -> _Split:
    exponent = jnp.where((mantissa != 0) & jnp.isfinite(mantissa), exponent_of(mantissa), 0)
    factor = power_of_two(-exponent, mantissa.dtype)
    return scaled(mantissa, factor), exponent.astype(factor.dtype)


def split_product(x: Array, axes: AxisNumbers) -> _Split:
    """Mantissas are multiplied in blocks, and those products are normalised in turn."""
    mantissa, exponents = normalised(x)
    exponent = exponents.sum(axes, keepdims=True)
    for axis in axes:
        while (extent := mantissa.shape[axis]) > 1:
            block = min(extent, _BLOCK)
            widths = [(0, -extent % block if i == axis else 0) for i in range(x.ndim)]
            padded = jnp.pad(mantissa, widths, constant_values=1)
            blocks = padded.reshape(
                *padded.shape[:axis], block, padded.shape[axis] // block, *padded.shape[axis + 1 :]
            )
            mantissa, exponents = normalised(blocks.prod(axis))
            exponent += exponents.sum(axes, keepdims=True)
    return mantissa, exponent


def _split_running_product(x: Array, axes: AxisNumbers) -> _Split:
    """Each factor is scaled so that the running product stays near 1."""
    (axis,) = axes
    logs = jnp.log2(jnp.abs(lax.stop_gradient(x)))
    exponents = jnp.round(jnp.cumsum(jnp.where(jnp.isfinite(logs), logs, 0), axis=axis))
    steps = jnp.diff(exponents, axis=axis, prepend=0)
    return jnp.cumprod(ldexp(x, -steps), axis), exponents


@tunable
def float_product(x: Array, *, axes: AxisNumbers, running: bool) -> Array:
    """The first zero is multiplied in last, so that its infinite gradient spoils no other."""
    first = first_position(x == 0, axes)
    positions = flat_coordinates(x.shape, axes)
    multiply = _split_running_product if running else split_product
    mantissa, exponent = multiply(jnp.where(positions == first, 1, x), axes)
    zero = jnp.where(positions == first, x, 0).sum(axes, keepdims=True)
    has_zero = positions >= first if running else first < count(x, axes)
    y = jnp.where(has_zero, mantissa * ldexp(zero, exponent), ldexp(mantissa, exponent))
    return y if running else y.squeeze(axes)


@numeric
def product(x: Array, *, axes: AxisNumbers, running: bool) -> Array:
    """The product over ``axes``, or with ``running`` each partial product along one axis."""
    can_split = running or is_static(count(x, axes))
    has_floats = is_inexact(x.dtype) and axes and 0 not in x.shape
    if has_floats and can_split:
        return float_product(x, axes=axes, running=running)
    if running:  # Narrow integers accumulate as they do in a product.
        return jnp.cumprod(x, axes[0], dtype=jnp.prod(x, ()).dtype)
    return jnp.prod(x, axes)
