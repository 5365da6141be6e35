"""Random draws from a JAX key."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from named_axis.kernels.precision import DType, cast_all, widen, working_dtype
from named_axis.kernels.tuning import tunable


@tunable
def draw(
    key: Array, *, sample: Callable[..., Array], shape: tuple[int, ...], dtype: DTypeLike
) -> Array:
    """Call a sampler of ``jax.random``."""
    return sample(key, shape, dtype)


def between(unit: Array, low: Array, high: Array) -> Array:
    """Stretch draws from ``[0, 1)``, as ``jax.random.uniform`` does."""
    low, high = low.astype(unit.dtype), high.astype(unit.dtype)
    return unit * (high - low) + low


def below(x: Array, low: Array, high: Array) -> Array:
    """Keep draws below ``high``, which rounding may have reached."""
    return jnp.minimum(x, jnp.nextafter(high.astype(x.dtype), low.astype(x.dtype)))


def truncated_normal(
    lower: Array, upper: Array, key: Array, *, shape: tuple[int, ...], dtype: DType
) -> Array:
    """Half precision draws in float32, as its own uniform draws are too coarse for the tails."""
    work = working_dtype(dtype)
    lower, upper = cast_all(work, lower, upper)
    drawn = jax.random.truncated_normal(key, lower, upper, shape, work)
    return jnp.where(lower < upper, drawn, jnp.nan).astype(dtype)


def straight_through(soft: Array, *, axes: tuple[int]) -> Array:
    """One-hot at the first largest value, with the gradient of ``soft``."""
    (axis,) = axes
    hard = jax.nn.one_hot(soft.argmax(axis), soft.shape[axis], dtype=soft.dtype, axis=axis)
    return hard + (soft - lax.stop_gradient(soft))


def dropout(x: Array, rate: Array, key: Array) -> Array:
    """Zero each element with probability ``rate``, and scale the rest to keep the mean."""
    dtype, (x,) = widen(x)
    keep = 1 - rate.astype(x.dtype)
    unit = draw(key, sample=jax.random.uniform, shape=x.shape, dtype=keep.dtype)
    dropped = unit >= keep  # Not if it is NaN.
    return jnp.where(dropped, 0, x / jnp.where(keep == 0, 1, keep)).astype(dtype)
