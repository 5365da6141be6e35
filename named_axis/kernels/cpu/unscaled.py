"""Sums of squares and products that are scaled only if the unscaled result is out of range."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.products.distances import from_product, inner_products, root_of_positive
from named_axis.kernels.reductions.moments import scaled_squares, squared
from named_axis.kernels.reductions.products import float_product, xla_product
from named_axis.kernels.reductions.sums import AxisNumbers, count
from named_axis.kernels.scaling import scale_for_squares
from named_axis.kernels.sizes import known_above
from named_axis.kernels.varying import vary_like


def _is_large(x: Array, *operands: Any, **static: Any) -> bool:
    return known_above(x.size, 2**10)


@jax.custom_batching.custom_vmap
def _all(flags: Array) -> Array:
    """``all``, over mapped axes too: with a mapped predicate, ``cond`` would run both branches."""
    return flags.all()


_all.def_vmap(lambda size, is_mapped, flags: (_all(flags), False))


@scaled_squares.form("cpu", when=_is_large, unsharded=True)
def unscaled_squares_first(x: Array, floor: Array, *, axes: AxisNumbers) -> tuple[Array, Array]:
    """Finding the scale takes longer than the sum does, and is rarely needed."""
    squares = squared(x).sum(axes, keepdims=True)
    limits = jnp.finfo(x.dtype)
    is_right = squares / count(x, axes) + floor**2 >= limits.tiny / limits.eps
    is_right &= squares < limits.max * limits.eps
    result: tuple[Array, Array] = lax.cond(
        _all(is_right),
        lambda: (squares, vary_like(jnp.ones_like(squares), x)),
        lambda: scaled_squares.plain(x, floor, axes=axes),
    )
    return result


@from_product.form("cpu", when=_is_large, unsharded=True)
def unscaled_distances_first(a: Array, b: Array) -> Array:
    """A scale for each pair doubles the time, and is rarely needed."""

    def is_ordinary(x: Array, axis: int) -> Array:
        peak = jnp.abs(lax.stop_gradient(x)).max(axis, initial=0)
        ordinary: Array = _all((peak == 0) | (scale_for_squares(peak) == 1))
        return ordinary

    def unscaled(a: Array, b: Array) -> Array:
        left, right, product = inner_products(a, b)
        return root_of_positive(left + right - 2 * product)

    needs_no_scale = is_ordinary(a, -1) & is_ordinary(b, -2)
    result: Array = lax.cond(needs_no_scale, unscaled, jax.checkpoint(from_product.plain), a, b)
    return result


def _stayed_in_range(x: Array, y: Array) -> Array:
    """Whether ``y`` shows no overflow, and no underflow that a later factor could undo."""
    x, y = lax.stop_gradient((x, y))
    in_range: Array = lax.cond(
        _all(jnp.isfinite(y) & (y != 0)),
        lambda: vary_like(jnp.array(True), x),
        lambda: _all(jnp.abs(x) <= 1),
    )
    return in_range


def _product_rule(t: Array, y: Array, x: Array, **static: Any) -> Array:
    def tangent_of(product: Any) -> Any:
        return jax.checkpoint(lambda x, t: jax.jvp(partial(product, **static), (x,), (t,))[1])

    in_range = _stayed_in_range(x, xla_product(lax.stop_gradient(x), **static))
    tangent: Array = lax.cond(
        in_range, tangent_of(xla_product), tangent_of(float_product.plain), x, t
    )
    return tangent


@float_product.form("cpu", when=_is_large, unsharded=True)
@derivative(_product_rule)
def unscaled_product_first(x: Array, *, axes: AxisNumbers, running: bool) -> Array:
    """Keeping the exponents apart takes several times as long, and is rarely needed."""
    y = xla_product(x, axes=axes, running=running)
    exact = partial(float_product.plain, x, axes=axes, running=running)
    result: Array = lax.cond(_stayed_in_range(x, y), lambda: y, exact)
    return result
