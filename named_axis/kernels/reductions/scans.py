"""Running sums and extremes along one axis, in the dtype of the operand."""

import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.elementwise.masks import coordinates
from named_axis.kernels.tuning import tunable


@tunable
def running_sum(x: Array, *, axis: int) -> Array:
    return jnp.cumsum(x, axis=axis, dtype=x.dtype)  # With jax2onnx, `axis` is keyword-only.


@tunable
def running_best(x: Array, *, axis: int, largest: bool) -> Array:
    """The running maximum or minimum. It is not to be differentiated."""
    return lax.cummax(x, axis) if largest else lax.cummin(x, axis)


def last_marked(marks: Array, axis: int) -> Array:
    """The last position so far that is marked, or else 0."""
    positions = jnp.where(marks, coordinates(marks.shape, axis), 0)
    return running_best(positions, axis=axis, largest=True)


@tunable
def fill_forward(x: Array, marks: Array, *, axis: int) -> Array:
    """The last value so far that is marked. The first position has to be."""
    return jnp.take_along_axis(x, last_marked(marks, axis), axis, mode="promise_in_bounds")


def previous(x: Array, axis: int, first: float, reverse: bool = False) -> Array:
    """The value before each along an axis, or with ``reverse`` after it, or else ``first``."""
    shift = (-1, 1, 0) if reverse else (1, -1, 0)
    widths = [shift if each == axis else (0, 0, 0) for each in range(x.ndim)]
    return lax.pad(x, jnp.array(first, x.dtype), widths)
