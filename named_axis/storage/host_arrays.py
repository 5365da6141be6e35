"""Lossless conversions of the NumPy arrays that are read from or written to a file."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 64  # On the CPU, jax.device_put shares memory that starts at a multiple of this.
_BLOCK = 2**18  # Values that are checked at a time, which bounds the scratch memory.


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "mM" and (dtype.kind == "b" or jnp.issubdtype(dtype, jnp.number))


def plain_array(op: str, where: str, value: Any) -> NDArray[Any]:
    """``np.asarray`` in native byte order. Raises for a masked array."""
    if np.ma.is_masked(np.ma.asanyarray(value) if isinstance(value, list | tuple) else value):
        raise ValueError(
            f"{op} got a masked array at {where}, whose hidden entries would become data. Say what "
            "they should be with .filled(value)."
        )
    array = np.asarray(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def device_array(op: str, where: str, value: Any) -> jax.Array:
    """Copy a NumPy array or a number to a device. Raises on integer overflow."""
    array = plain_array(op, where, value)
    if isinstance(value, int) or array.dtype.kind in "iu":
        dtype = np.dtype(
            jax.dtypes.canonicalize_dtype(int if isinstance(value, int) else array.dtype)
        )
        if array.dtype.kind == "O" or overflows(array, dtype):
            raise ValueError(
                f"{op} got integers at {where} that do not fit in {dtype}. Pass floats; 64 bits "
                "need jax_enable_x64."
            )
    # A Python number stays weakly typed.
    return jnp.array(array if isinstance(value, np.ndarray) else value)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """``np.empty``, aligned in memory so that JAX need not copy it."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return np.ndarray(shape, dtype, memory, start)


def bytes_of(array: NDArray[Any]) -> memoryview:
    """An array's bytes in row-major order: its own memory, if it is stored so."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def may_overflow(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    source_min, source_max = _range(source)
    target_min, target_max = _range(target)
    return source_min < target_min or source_max > target_max


def overflows(array: NDArray[Any], target: np.dtype[Any]) -> bool:
    """Whether a cast would overflow an integer, or make a finite number infinite or NaN."""
    if not array.size or not may_overflow(array.dtype, target):
        return False
    if not jnp.issubdtype(target, jnp.inexact):
        lowest, highest = _range(target)
        return int(array.min()) < lowest or int(array.max()) > highest
    with np.errstate(over="ignore", invalid="ignore"):
        return any(
            (np.isfinite(block) & ~np.isfinite(block.astype(target))).any()
            for block in _blocks(array)
        )


def _range(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0, 1
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.iinfo(dtype).min, jnp.iinfo(dtype).max
    return float(jnp.finfo(dtype).min), float(jnp.finfo(dtype).max)


def _blocks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    values = array.ravel(order="K")
    for start in range(0, values.size, _BLOCK):
        yield values[start : start + _BLOCK]
