"""Sums of squares and products that are scaled only if the unscaled result is out of range."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.products.distances import from_product, inner_products, root_of_positive
from named_axis.kernels.reductions.moments import scaled_squares, squared
from named_axis.kernels.reductions.products import float_product, normalised, split_product
from named_axis.kernels.reductions.sums import AxisNumbers, count
from named_axis.kernels.scaling import ldexp, scale_for_squares
from named_axis.kernels.sizes import known_above
from named_axis.kernels.varying import vary_like


def _is_large(x: Array, *operands: Any, **static: Any) -> bool:
    return known_above(x.size, 2**10)


@jax.custom_batching.custom_vmap
def all_mapped(flags: Array) -> Array:
    """``all``, over mapped axes too: with a mapped predicate, ``cond`` would run both branches."""
    return flags.all()


all_mapped.def_vmap(lambda size, is_mapped, flags: (all_mapped(flags), False))


def squares_are_in_range(squares: Array, floored_mean: Array) -> Array:
    """Whether a sum of squares is far from overflow, and its mean plus a floor from underflow."""
    limits = jnp.finfo(squares.dtype)
    in_range: Array = floored_mean >= limits.tiny / limits.eps
    in_range &= squares < limits.max * limits.eps
    return in_range


@scaled_squares.form("cpu", when=_is_large, unsharded=True)
def unscaled_squares_first(x: Array, floor: Array, *, axes: AxisNumbers) -> tuple[Array, Array]:
    """Finding the scale takes longer than the sum does, and is rarely needed."""
    squares = squared(x).sum(axes, keepdims=True)
    is_right = squares_are_in_range(squares, squares / count(x, axes) + floor**2)
    result: tuple[Array, Array] = lax.cond(
        all_mapped(is_right),
        lambda: (squares, vary_like(jnp.ones_like(squares), x)),
        lambda: scaled_squares.plain(x, floor, axes=axes),
    )
    return result


@from_product.form("cpu", when=_is_large, unsharded=True)
def unscaled_distances_first(a: Array, b: Array) -> Array:
    """A scale for each pair doubles the time, and is rarely needed."""

    def is_ordinary(x: Array, axis: int) -> Array:
        peak = jnp.abs(lax.stop_gradient(x)).max(axis, initial=0)
        ordinary: Array = all_mapped((peak == 0) | (scale_for_squares(peak) == 1))
        return ordinary

    def unscaled(a: Array, b: Array) -> Array:
        left, right, product = inner_products(a, b)
        return root_of_positive(left + right - 2 * product)

    needs_no_scale = is_ordinary(a, -1) & is_ordinary(b, -2)
    result: Array = lax.cond(needs_no_scale, unscaled, jax.checkpoint(from_product.plain), a, b)
    return result


def _is_in_range(y: Array) -> Array:
    """Whether a product shows no overflow, and no underflow that a later factor could undo."""
    in_range: Array = all_mapped(jnp.isfinite(y) & (y != 0))
    return in_range


def _slopes_rule(t: Array, slopes: Array, x: Array, y: Array, *, axes: AxisNumbers) -> Array:
    def gradient(x: Array) -> Any:
        y, pullback = jax.vjp(partial(float_product.plain, axes=axes, running=False), x)
        return pullback(jnp.ones_like(y))[0]

    tangent: Array = jax.jvp(gradient, (x,), (t,))[1]
    return tangent


@derivative(_slopes_rule, None)
def _slopes(x: Array, y: Array, *, axes: AxisNumbers) -> Array:
    """For each factor, the product of the others. ``y`` is the product of all."""

    def with_exponents_apart() -> Array:
        absorbs = (x == 0) | ~jnp.isfinite(x)
        ordinary = jnp.where(absorbs, 1, x)
        mantissa, exponent = split_product(ordinary, axes)
        own_mantissa, own_exponent = normalised(ordinary)
        others = mantissa / own_mantissa
        absorbed = others * jnp.where(absorbs, x, 1).prod(axes, keepdims=True)
        is_absorbed = absorbs.sum(axes, keepdims=True) > absorbs.astype(int)
        return jnp.where(is_absorbed, absorbed, ldexp(others, exponent - own_exponent))

    def by_division() -> Array:
        return jnp.expand_dims(y, axes) / x

    slopes: Array = lax.cond(_is_in_range(y), by_division, with_exponents_apart)
    return slopes


@float_product.form(
    "cpu", when=_is_large, valid=lambda x, axes, running: not running, unsharded=True
)
@derivative(lambda t, y, x, axes, running: (_slopes(x, y, axes=axes) * t).sum(axes))
def unscaled_product_first(x: Array, *, axes: AxisNumbers, running: bool) -> Array:
    """Keeping the exponents apart takes several times as long, and is rarely needed."""
    y = jnp.prod(x, axes)

    def exact() -> Array:
        return ldexp(*split_product(x, axes)).squeeze(axes)

    def unless_it_can_grow() -> Array:
        checked: Array = lax.cond(all_mapped(jnp.abs(x).max(axes) <= 1), lambda: y, exact)
        return checked

    result: Array = lax.cond(_is_in_range(y), lambda: y, unless_it_can_grow)
    return result
