"""Turning users' data into JAX arrays, without losing any of it."""

from __future__ import annotations

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from named_axis.core import Tensor

Placement: TypeAlias = jax.Device | jax.sharding.Sharding | str
"""A JAX device, a sharding, or the name of a local device, such as ``"cpu"`` or ``"cuda:1"``."""


def as_placement(device: Placement) -> Any:
    """A device or a sharding; a string such as ``"cpu"`` or ``"cuda:1"`` names a local device."""
    if not isinstance(device, str):
        return device
    platform, _, number = device.partition(":")
    try:
        return jax.local_devices(backend=platform)[int(number or 0)]
    except (RuntimeError, IndexError, ValueError):
        known = ", ".join(map(str, jax.local_devices()))
        raise ValueError(f"There is no device {device!r}. This process has {known}.") from None


def as_array(op: str, data: Any, dtype: DTypeLike | None, device: Placement | None) -> jax.Array:
    """``data`` as an array that is not weakly typed, and shares no memory with a NumPy array."""
    if isinstance(data, Tensor):
        raise TypeError(f"{op} got a Tensor, which has names already. Use rename() or astype().")
    if isinstance(data, jax.Array):
        as_it_is = dtype is None and not getattr(data, "weak_type", False)
        array = data if as_it_is else data.astype(dtype or data.dtype)
    else:
        array = _from_host(op, data, dtype)
    return array if device is None else jax.device_put(array, as_placement(device))


def _from_host(op: str, data: Any, dtype: DTypeLike | None) -> jax.Array:
    try:
        host = np.asarray(data)
    except jax.errors.TracerArrayConversionError:
        traced = jnp.asarray(data, dtype)
        return traced.astype(traced.dtype)
    except ValueError:
        raise ValueError(f"{op} got ragged data: its rows must all have one length.") from None
    if host.dtype.kind in "OSUMm":
        raise TypeError(f"{op} needs numbers, but got {type(data).__name__} of dtype {host.dtype}.")
    target = jax.dtypes.canonicalize_dtype(host.dtype if dtype is None else dtype)
    if host.dtype.kind in "iu" and target.kind in "iu" and host.dtype != target and host.size:
        limits = np.iinfo(target)
        if host.min() < limits.min or host.max() > limits.max:
            raise ValueError(
                f"{op} got integers that do not fit in {target}. Pass a wider or a float dtype; "
                "64 bits need jax_enable_x64."
            )
    return jnp.array(host, dtype or target)
