"""The dtype rules: scalars never widen a result, and half precision computes in float32."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

F = TypeVar("F", bound=Callable[..., Any])
DType = np.dtype[Any]


def is_inexact(dtype: DType) -> bool:
    return jnp.issubdtype(dtype, jnp.inexact)


def is_integer(dtype: DType) -> bool:
    return jnp.issubdtype(dtype, jnp.integer)


def result_dtype(*arrays: Array | None, inexact: bool = False) -> DType:
    """The dtype of a result of these operands; with ``inexact``, integers give a float."""
    given = [array for array in arrays if array is not None]
    dtype = jnp.result_type(*given)
    if inexact:
        return dtype if is_inexact(dtype) else jnp.result_type(float)
    if not any(is_inexact(jnp.result_type(array)) for array in given):
        _require_common_integer(dtype, given)
    return dtype


def _require_common_integer(dtype: DType, arrays: list[Array]) -> None:
    """No integer holds both the widest unsigned one and a signed one: JAX would wrap or round."""
    types = map(jax.typeof, arrays)
    typed = {each.dtype for each in types if is_integer(each.dtype) and not each.weak_type}
    if len(typed) > 1 and (is_inexact(dtype) or not all(np.can_cast(t, dtype) for t in typed)):
        names = " and ".join(sorted(map(str, typed)))
        raise TypeError(
            f"No integer dtype holds all the values of {names}. Convert one side with astype()."
        )


def working_dtype(dtype: DType) -> DType:
    return np.dtype(np.float32) if is_inexact(dtype) and dtype.itemsize < 4 else dtype


def product_dtype(dtype: DType) -> DType:
    """The dtype in which an accelerator multiplies matrices within a larger kernel."""
    return dtype if dtype in (jnp.bfloat16, jnp.float16) else working_dtype(dtype)


def cast_all(dtype: DType, *arrays: Array | None) -> list[Array]:
    """The arrays in one dtype. An absent operand stays None."""
    return [cast(Array, a) if a is None else lax.convert_element_type(a, dtype) for a in arrays]


def widen(*arrays: Array | None, inexact: bool = True) -> tuple[DType, list[Array]]:
    """The dtype of the result, and the operands in the dtype to compute in."""
    dtype = result_dtype(*arrays, inexact=inexact)
    return dtype, cast_all(working_dtype(dtype), *arrays)


def broadcast_as(dtype: DType, x: Array, shape: tuple[int, ...]) -> Array:
    """``x`` cast and broadcast, such that its gradient is summed in the working dtype."""
    wide = lax.convert_element_type(lax.convert_element_type(x, dtype), working_dtype(dtype))
    return lax.convert_element_type(jnp.broadcast_to(wide, shape), dtype)


def _rounding_once(kernel: F, inexact: bool) -> F:
    @wraps(kernel)
    def rounded(*arrays: Array | None, **static: Any) -> Any:
        dtype = result_dtype(*arrays, inexact=inexact)
        work = working_dtype(dtype)
        if is_integer(dtype):  # A Python int keeps its width, so that uint8 % 256 is right.
            given = (array.dtype for array in arrays if array is not None)
            work = max(dtype, *given, key=lambda each: each.itemsize)
        result = kernel(*cast_all(work, *arrays), **static)
        return jax.tree.map(lambda y: y.astype(dtype) if y.dtype == work else y, result)

    return cast(F, rounded)


def _cached(decorator: F) -> F:
    """``functools.cache``, keeping the decorator's generic type."""
    return cast(F, cache(decorator))


@_cached
def numeric(kernel: F) -> F:
    """Give a kernel operands of one dtype, float32 or wider if a float, and round its result.

    ``numeric(jnp.floor)`` is always the same object, so an op can pass it to ``apply``.
    """
    return _rounding_once(kernel, inexact=False)


@_cached
def floating(kernel: F) -> F:
    """As ``numeric``, for a kernel that takes integers as floats."""
    return _rounding_once(kernel, inexact=True)


def lowest(dtype: DType) -> Any:
    """The value that loses every maximum."""
    if is_inexact(dtype):
        return -np.inf
    return False if dtype == np.bool_ else dtype.type(np.iinfo(dtype).min)


def highest(dtype: DType) -> Any:
    """The value that loses every minimum."""
    if is_inexact(dtype):
        return np.inf
    return True if dtype == np.bool_ else dtype.type(np.iinfo(dtype).max)


def invalid(dtype: DType) -> Any:
    """What an out-of-range read gives when it cannot raise."""
    return np.nan if is_inexact(dtype) else lowest(dtype)
