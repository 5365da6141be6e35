"""Turning users' data into JAX arrays, without losing any of it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from named_axis.core.axes import Names, as_names
from named_axis.core.base import Tensor, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.host import fits_on_host, require_unmasked, snapshot

Placement: TypeAlias = jax.Device | jax.sharding.Sharding | str
"""A JAX device, a sharding, or the name of a local device, such as ``"cpu"`` or ``"cuda:1"``."""

_DLPACK_CPU = 1


def _is_dtype(value: object) -> bool:
    """Whether this is a dtype of JAX, NumPy or PyTorch, or the name of one."""
    if isinstance(value, str):
        return value in np.sctypeDict
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.dtype):
        return True
    return isinstance(value, type | np.dtype)


def as_placement(device: Placement) -> Any:
    """A device or a sharding; a string such as ``"cpu"`` or ``"cuda:1"`` names a local device."""
    if _is_dtype(device):
        raise TypeError(
            f"A device was expected, but {device!r} is a dtype. Use astype() to change the dtype."
        )
    if isinstance(device, Tensor):
        raise TypeError("A device was expected, but got a Tensor. Pass its .device.")
    if not isinstance(device, str):
        return device
    platform, _, number = device.partition(":")
    try:
        return jax.local_devices(backend=platform)[int(number or 0)]
    except (RuntimeError, IndexError, ValueError):
        known = ", ".join(map(str, jax.local_devices()))
        raise ValueError(f"There is no device {device!r}. This process has {known}.") from None


def is_xarray(data: object, *classes: str) -> bool:
    """Whether ``data`` is of one of these classes of xarray's. It does not import xarray."""
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(data, tuple(getattr(xarray, c) for c in classes))


def names_of(data: Any) -> Names | None:
    """The names of a Tensor, a named variable or an xarray array. None for data that has none."""
    if isinstance(data, Tensor):
        return data.names
    if hasattr(type(data), "tensor"):
        return names_of(data.tensor)
    if not is_xarray(data, "DataArray", "Variable"):
        return None
    placeholders = tuple(f"dim_{axis}" for axis in range(data.ndim))
    return None if data.dims == placeholders else tuple(data.dims)


def _positional(op: str, data: Any, names: Names | None) -> Any:
    """``data``, with each part that has names of its own in the order of the last of ``names``."""
    if isinstance(data, Sequence) and not isinstance(data, str | bytes | memoryview):
        if set(map(type, data)) <= {bool, int, float, complex}:
            return data
        return [_positional(op, item, names) for item in data]
    require_unmasked(op, data)
    own = names_of(data)
    if own is None:
        return data
    data = data.tensor if hasattr(type(data), "tensor") else data
    if isinstance(data, Tensor):
        shape_of(op, data)
    array = data.array if isinstance(data, Tensor) else data.values
    if names is None or not own:
        return array
    wanted = names[-len(own) :]
    if set(wanted) != set(own):
        raise AxisError(
            f"{op} got data that has the axes {own} already, where the names {names} call for "
            f"{wanted}. To give it other names, rename() it first."
        )
    return array.transpose([own.index(name) for name in wanted])


def as_array(
    op: str,
    data: Any,
    dtype: DTypeLike | None,
    device: Placement | None,
    names: Names | None = None,
) -> jax.Array:
    """``data`` as an array that is not weakly typed, and shares no memory with a NumPy array.

    ``names`` are those that the array will get. Any that ``data`` has are aligned with them.
    """
    if isinstance(dtype, np.dtype | str) and not np.dtype(dtype).isnative:
        dtype = np.dtype(dtype).newbyteorder("=")
    if isinstance(data, Tensor):
        raise TypeError(f"{op} got a Tensor, which has names already. Use rename() or astype().")
    if isinstance(data, jax.Array):
        as_it_is = dtype is None and not getattr(data, "weak_type", False)
        array = data if as_it_is else data.astype(dtype or data.dtype)
    else:
        array = _from_host(op, _positional(op, data, names), dtype)
    return array if device is None else jax.device_put(array, as_placement(device))


def named_index(op: str, index: Any, like: Tensor) -> Any:
    """An xarray array as a Tensor, or as NumPy's if it has no names. Anything else is unchanged."""
    if not is_xarray(index, "DataArray", "Variable"):
        return index
    if (names := names_of(index)) is None:
        return index.values
    with jax.ensure_compile_time_eval():  # So that it can be read under jit too.
        return like._wrap(as_array(op, index.values, None, None), as_names(op, names))


def _from_host(op: str, data: Any, dtype: DTypeLike | None) -> jax.Array:
    try:
        host = np.asanyarray(data)
    except jax.errors.TracerArrayConversionError:
        traced = jnp.asarray(data, dtype)
        return traced.astype(traced.dtype)
    except ValueError:
        raise ValueError(f"{op} got ragged data: its rows must all have one length.") from None
    if host.dtype.kind in "OSUMm":
        raise TypeError(f"{op} needs numbers, but got {type(data).__name__} of dtype {host.dtype}.")
    require_unmasked(op, host)
    host = snapshot(host)
    target = jax.dtypes.canonicalize_dtype(host.dtype if dtype is None else dtype)
    if host.dtype.kind in "iu" and target.kind in "iu" and host.dtype != target and host.size:
        limits = np.iinfo(target)
        if host.min() < limits.min or host.max() > limits.max:
            raise ValueError(
                f"{op} got integers that do not fit in {target}. Pass a wider or a float dtype; "
                "64 bits need jax_enable_x64."
            )
    if fits_on_host() and (dtype is None or dtype == target):  # Or JAX may have to warn.
        array: jax.Array = jax.device_put(host.astype(target, copy=False))
        return array
    return jnp.asarray(host, dtype or target)


def read_dlpack(op: str, data: Any, copy: bool) -> Any:
    """Another library's array, for ``as_array``, which copies and checks one that is NumPy's."""
    if isinstance(data, Tensor):
        raise TypeError(f"{op} got a Tensor, which has names already. Use rename() or astype().")
    if not hasattr(data, "__dlpack__"):
        raise TypeError(f"{op} needs an array with __dlpack__, but got {type(data).__name__}.")
    require_unmasked(op, data)
    if hasattr(data, "resolve_neg"):  # PyTorch exports a lazily negated view without its sign.
        data = data.resolve_neg()
    is_on_host = data.__dlpack_device__()[0] == _DLPACK_CPU
    # JAX reads neither gaps between elements nor read-only memory, and NumPy has no bfloat16.
    if is_on_host and copy:
        with suppress(BufferError, RuntimeError):
            return np.from_dlpack(data)
    try:
        with jax.enable_x64():  # Or an int64 would wrap round unseen.
            array = jnp.from_dlpack(data)
    except (BufferError, jax.errors.JaxRuntimeError) as error:
        if is_on_host and not copy:
            return read_dlpack(op, data, copy=True)
        raise BufferError(f"{op} cannot read this {type(data).__name__}: {error}") from None
    if array.dtype != jax.dtypes.canonicalize_dtype(array.dtype):
        return np.asarray(array)
    # Even with its own copy=True, JAX may share the memory.
    with jax.ensure_compile_time_eval():
        return jnp.copy(array).block_until_ready() if copy else array
