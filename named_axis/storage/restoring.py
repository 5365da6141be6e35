"""Convert an array read from a file to a leaf of the loaded tree."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Sharding
from numpy.typing import NDArray

from named_axis.sharding.placement import moved, placed, sharding_of
from named_axis.storage.checkpoint_format import Entry
from named_axis.storage.matching import axis_order


def restore(array: NDArray[Any], saved: Entry, target: Entry, value: Any) -> Any:
    """Give a saved array the axis order and sharding of ``value``, which ``target`` describes."""
    if target.kind == "python":
        return array if stays_on_host(saved) else on_device(array, saved, None)
    order = axis_order(saved, target) or []
    # The data of random keys has one more axis, which stays last.
    array = array.transpose(*order, *range(len(order), array.ndim))
    if isinstance(value, np.ndarray | np.generic):
        return array if isinstance(value, np.ndarray) else array[()]
    return on_device(array, saved, sharding_of(value))


def on_device(array: NDArray[Any], entry: Entry, sharding: Sharding | None) -> Any:
    """Convert a saved array back to the type of JAX array that was saved."""
    if entry.kind == "key":
        return moved(jax.random.wrap_key_data(jnp.asarray(array), impl=entry.value), sharding)
    if entry.kind == "weak" and jnp.result_type(type(array.item())) == array.dtype:
        return jax.device_put(jnp.asarray(array.item()), sharding)
    return placed(array, sharding)


def stays_on_host(entry: Entry) -> bool:
    """Whether a leaf loads as a Python or NumPy value when no sharding is given."""
    return entry.kind == "python" or (entry.kind == "numpy" and entry.names is None)
