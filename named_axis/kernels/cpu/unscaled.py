"""Sums of squares and products that are scaled only if the unscaled result is out of range."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.reductions.moments import Sums, scaled_sums, sums_at
from named_axis.kernels.reductions.products import float_product, xla_product
from named_axis.kernels.reductions.sums import AxisNumbers, count
from named_axis.kernels.sizes import known_above
from named_axis.kernels.varying import vary_like


def _is_large(x: Array, *operands: Any, **static: Any) -> bool:
    return known_above(x.size, 2**10)


@jax.custom_batching.custom_vmap
def _all(flags: Array) -> Array:
    """``all``, over mapped axes too: with a mapped predicate, ``cond`` would run both branches."""
    return flags.all()


_all.def_vmap(lambda size, is_mapped, flags: (_all(flags), False))


@scaled_sums.form("cpu", when=_is_large, unsharded=True)
def unscaled_sums_first(x: Array, shift: Array | None, floor: Array, *, axes: AxisNumbers) -> Sums:
    """Finding the scale takes longer than the sums do, and is rarely needed."""
    sums = sums_at(x, shift, jnp.ones((), floor.dtype), axes)
    sums = sums._replace(scale=vary_like(jnp.ones_like(sums.squares), x))
    limits = jnp.finfo(x.dtype)
    has_digits = sums.squares / count(x, axes) + floor**2 >= limits.tiny / limits.eps
    in_range = _all(has_digits & (sums.squares < limits.max * limits.eps))
    result: Sums = lax.cond(
        in_range, lambda: sums, lambda: scaled_sums.plain(x, shift, floor, axes=axes)
    )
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
