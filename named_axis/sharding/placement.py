"""Put arrays on devices, in one process or across several."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, NamedSharding, Sharding
from numpy.typing import NDArray


def sharding_of(value: Any) -> Sharding | None:
    """The sharding of an array or a shape struct, or None if it is uncommitted."""
    sharding: Sharding | None = getattr(value, "sharding", None)
    if isinstance(value, jax.Array):
        return sharding if value.committed else None
    if isinstance(sharding, NamedSharding) and isinstance(sharding.mesh, AbstractMesh):
        mesh = jax.sharding.get_mesh()
        return None if mesh.empty else NamedSharding(mesh, sharding.spec)
    return sharding


def placed(array: NDArray[Any], sharding: Sharding | None) -> Any:
    """Put a host array on devices. Each process transfers only its addressable shards."""
    if sharding is None:
        return jax.device_put(array)
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def moved(array: Any, sharding: Sharding | None) -> Any:
    """``jax.device_put``, extended to shard random keys over several processes."""
    if not jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return jax.device_put(array, sharding)
    data = jax.device_put(jax.random.key_data(array), sharding)
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(array))
