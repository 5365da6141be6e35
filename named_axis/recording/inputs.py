"""Validate the arrays and the devices that a network is run on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import export

from named_axis.core.axes import minus
from named_axis.core.errors import AxisError, did_you_mean, quoted
from named_axis.kernels.shards import may_be_sharded, unseen_devices
from named_axis.ops.shape.minimums import is_shorter
from named_axis.recording.interface import Port
from named_axis.storage.checkpoint_format import is_dtype_name
from named_axis.storage.host_arrays import device_array, overflows
from named_axis.trees.leaves import NamedLeaf

_RUN = "Network.run"


def fitted(port: Port, leaf: NamedLeaf) -> Any:
    """Validate a leaf, and return its array in the recorded axis order."""
    array = leaf.value
    names = leaf.names or ()
    wanted = port.names or ()
    if not isinstance(array, jax.Array | np.ndarray | np.generic | int | float | complex):
        raise TypeError(f"{_RUN} needs an array for {port.label}, not {type(array).__name__}.")
    if type(array) is int and port.dtype.startswith(("float", "bfloat", "complex")):
        array = float(array)  # It need not fit in an integer dtype on the way.
    if not isinstance(array, jax.Array):
        array = device_array(_RUN, port.label, array)
    found = Port(port.label, array.dtype.name, array.shape, leaf.names)
    mismatch = f"{_RUN} needs {port.label} to be {port}, but got {found}."
    if set(names) != set(wanted) or array.ndim != len(port.extents):
        raise AxisError(mismatch + did_you_mean(minus(names, wanted), minus(wanted, names)))
    if names != wanted:
        unnamed = array.ndim - len(names)
        array = array.transpose(*range(unnamed), *(unnamed + names.index(name) for name in wanted))
    for extent, actual in zip(port.extents, array.shape, strict=True):
        if isinstance(extent, int) and extent != actual:
            raise AxisError(f"{mismatch} To leave an axis free, record with dynamic=.")
        if isinstance(extent, str) and actual == 0:
            raise AxisError(f"{mismatch} A dynamic axis cannot be empty.")
    return array if array.dtype.name == port.dtype else _converted(port, array, mismatch)


def _converted(port: Port, array: jax.Array, mismatch: str) -> jax.Array:
    """Cast a weakly typed array, such as a Python number, to the recorded dtype if it fits."""
    dtype = np.dtype(port.dtype) if is_dtype_name(port.dtype) else None
    if dtype is None or not (
        jax.typeof(array).weak_type and jnp.result_type(array, dtype) == dtype
    ):
        raise TypeError(f"{mismatch} Convert it with astype().")
    is_known = not isinstance(array, jax.core.Tracer)
    if is_known and jnp.issubdtype(dtype, jnp.integer) and overflows(np.asarray(array), dtype):
        raise ValueError(f"{mismatch} Its value does not fit in {dtype}.")
    return array.astype(dtype)


def require_given_together(ports: list[Port], given: set[int]) -> None:
    """Refuse a recorded default beside a new array with which it shares a dynamic axis."""
    new = {axis: ports[i].label for i in sorted(given) for axis in ports[i].dynamic_axes}
    for position, port in enumerate(ports):
        for axis in port.dynamic_axes:
            if position not in given and axis in new:
                raise TypeError(
                    f"{_RUN} got {new[axis]} but not {port.label}, which shares the dynamic axis "
                    f"{axis!r} with it. Pass both; network.payload gives the recorded values."
                )


def require_free_extents(ports: list[Port], arrays: list[Any], minimums: dict[str, int]) -> None:
    """Refuse arrays that disagree on the extent of a dynamic axis, or are too short along it."""
    first: dict[str, tuple[int, str]] = {}
    for port, array in zip(ports, arrays, strict=True):
        for axis, actual in zip(port.extents, array.shape, strict=True):
            if isinstance(axis, str):
                extent, source = first.setdefault(axis, (actual, port.label))
                if actual != extent:
                    raise AxisError(
                        f"{_RUN} needs one extent for {axis!r}, but {source} has {extent} and "
                        f"{port.label} has {actual}."
                    )
    for axis, least in minimums.items():
        extent, source = first[axis]
        if is_shorter(extent, least):
            raise AxisError(
                f"{_RUN} needs {axis!r} to have an extent of at least {least}, for the network's "
                f"windows to fit, but {source} has {extent}. Pad it."
            )


def chosen_platform(arrays: Sequence[Any]) -> str | None:
    """The platform that committed arrays or ``jax.default_device`` choose, if either does."""
    known = (array for array in arrays if not isinstance(array, jax.core.Tracer))
    committed = (device for array in known if array.committed for device in array.devices())
    device = next(committed, jax.default_device.value)
    if device is None:
        return None
    if isinstance(device, str):
        device = jax.local_devices(backend=device)[0]
    if device.platform == "gpu":
        return "rocm" if "rocm" in device.client.platform_version else "cuda"
    return str(device.platform)


def require_devices(platforms: tuple[str, ...], devices: int, arrays: list[Any]) -> None:
    """Refuse a platform, or a number of devices, that the program was not lowered for."""
    if (here := _platform(arrays)) not in (*platforms, None):
        raise ValueError(
            f"{_RUN} is on {here}, but the network was recorded or saved for {quoted(platforms)}. "
            f"Move its arguments there with .to(), or save it with platforms=[{here!r}]."
        )
    if devices > 1 and (found := _device_count(arrays)) not in (devices, None):
        raise ValueError(
            f"{_RUN} is on {found} device(s), but the network was recorded under a mesh of "
            f"{devices}, and its program is sharded over them. Run it under jax.set_mesh with "
            "such a mesh, or record it again outside of one."
        )


def _platform(arrays: list[Any]) -> str | None:
    """Where a run would be, or None if ``jit`` or a mesh decides. JAX then checks as it lowers."""
    is_traced = any(isinstance(array, jax.core.Tracer) for array in arrays)
    if is_traced or not jax.sharding.get_abstract_mesh().empty:
        return None
    return chosen_platform(arrays) or export.default_export_platform()


def _device_count(arrays: list[Any]) -> int | None:
    """How many devices a run would use, or None if only the enclosing ``jit`` knows."""
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.empty:
        return int(mesh.size)
    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        return None if may_be_sharded(arrays) or unseen_devices() > 1 else 1
    return max((len(array.sharding.device_set) for array in arrays), default=1)
