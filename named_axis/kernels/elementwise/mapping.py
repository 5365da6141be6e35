"""Running a user's elementwise function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_ADVICE = "For a function that acts along axes, use na.lift."


def mapped(*arrays: Array, f: Callable[..., Any]) -> tuple[Array]:
    """``f`` of the arrays at their full shape. Scalars are passed as they are."""
    shape = jnp.broadcast_shapes(*(array.shape for array in arrays))
    result = f(*(jnp.broadcast_to(array, shape) if array.ndim else array for array in arrays))
    if not isinstance(result, Array):
        raise TypeError(f"map needs f to return one JAX array, but got {type(result).__name__}.")
    if result.shape != shape:
        raise ValueError(
            f"map needs an elementwise f, but it turned the shape {shape} into {result.shape}. "
            f"{_ADVICE}"
        )
    _require_works_on_scalars(f, arrays)
    return (result,)


def _require_works_on_scalars(f: Callable[..., Any], arrays: tuple[Array, ...]) -> None:
    """Reject an ``f`` that acts along axes, like a softmax: it would depend on stored order."""
    message = f"map needs an elementwise f, but this one does not map a scalar to one. {_ADVICE}"
    scalars = [jax.ShapeDtypeStruct((), a.dtype, weak_type=jax.typeof(a).weak_type) for a in arrays]
    try:
        result = jax.eval_shape(lambda *values: f(*values), *scalars)
    except (IndexError, ValueError) as error:
        raise ValueError(message) from error
    if result.shape:
        raise ValueError(message)
