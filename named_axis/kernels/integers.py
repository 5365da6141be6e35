"""Integers of any width and sign, compared and converted without wrapping round."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from named_axis.kernels.precision import DType, invalid, is_integer, result_dtype

_Comparison = Callable[[Array, Array], Array]


def _is_unsigned(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jnp.unsignedinteger)


def _exact(compare: _Comparison) -> _Comparison:
    """A comparison of the numbers themselves, where JAX would first cast one to the other."""

    def exact(a: Array, b: Array) -> Array:
        if not (is_integer(a.dtype) and is_integer(b.dtype)) or a.dtype == b.dtype:
            return compare(a, b)
        width = max(a.dtype.itemsize, b.dtype.itemsize)
        signed = np.dtype(f"i{width}")
        if not any(_is_unsigned(x) and x.dtype.itemsize == width for x in (a, b)):
            return compare(a.astype(signed), b.astype(signed))
        unsigned = np.dtype(f"u{width}")
        by_sign = compare((a >= 0).astype(unsigned), (b >= 0).astype(unsigned))
        by_size = compare(a.astype(unsigned), b.astype(unsigned))
        return jnp.where((a < 0) | (b < 0), by_sign, by_size)

    exact.__name__ = compare.__name__
    return exact


greater = _exact(jnp.greater)
greater_equal = _exact(jnp.greater_equal)
less = _exact(jnp.less)
less_equal = _exact(jnp.less_equal)
equal = _exact(jnp.equal)
not_equal = _exact(jnp.not_equal)


def as_index(index: Array) -> Array:
    """An index as the default int. One too large for that stays beyond every extent."""
    dtype = jnp.result_type(int)
    if _is_unsigned(index) and index.dtype.itemsize >= dtype.itemsize:
        index = jnp.minimum(index, index.dtype.type(np.iinfo(dtype).max))
    return index.astype(dtype)


def in_range(index: Array, extent: int) -> Array:
    index = as_index(index)
    return (index >= 0) & (index < extent)


def as_write_index(index: Array, extent: int) -> Array:
    """An index that is -1 if out of range, because ``Array.at`` would wrap it to 32 bits."""
    return jnp.where(in_range(index, extent), as_index(index), -1)


def modulo(x: Array, extent: int) -> Array:
    """``x % extent`` as the default int, even if the dtype of ``x`` cannot hold the extent."""
    wide = x if x.dtype.itemsize >= jnp.result_type(int).itemsize else x.astype(int)
    return (wide % jnp.asarray(extent).astype(wide.dtype)).astype(int)


def as_fill(value: Array, dtype: DType) -> Array:
    """A value to put in an array of ``dtype``. An integer that would wrap round is invalid."""
    if not (is_integer(dtype) and is_integer(value.dtype)) or np.can_cast(value.dtype, dtype):
        return value
    cast = value.astype(dtype)
    return jnp.where(equal(cast, value), cast, invalid(dtype))


def extremum(a: Array, b: Array, *, largest: bool) -> Array:
    """The larger or smaller integer. A Python int that wins, but does not fit, is invalid."""
    dtype = result_dtype(a, b)
    a_wins = greater_equal(a, b) if largest else less_equal(a, b)
    return jnp.where(a_wins, as_fill(a, dtype).astype(dtype), as_fill(b, dtype).astype(dtype))
