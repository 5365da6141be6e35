"""The keys and values that an attention layer has seen, for decoding a step at a time."""

from __future__ import annotations

import jax.numpy as jnp
from flax import nnx
from jax import Array, lax
from jax.typing import DTypeLike

from named_axis.axes import Shape, view
from named_axis.checks import concrete
from named_axis.core import apply
from named_axis.creation import zeros
from named_axis.errors import AxisError
from named_axis.tensor import Tensor

from ._state import Variable


class Cached(Variable, nnx.Cache[Array]):
    """One array of a ``KeyValueCache``."""


def _written(store: Array, new: Array, start: Array, *, axis: int) -> Array:
    """A write that does not fit is dropped, where ``dynamic_update_slice`` would shift it."""
    count = new.shape[axis]
    old = lax.dynamic_slice_in_dim(store, start, count, axis)
    new = jnp.where(start + count <= store.shape[axis], new.astype(store.dtype), old)
    return lax.dynamic_update_slice_in_dim(store, new, start, axis)


class KeyValueCache(nnx.Module):
    """Room for past keys and values, and the ``length`` in use. Make one with ``init_cache``.

    A call that is given the cache appends to it. It is a pytree, so it can be a loop's carry.
    """

    def __init__(self, shape: Shape, axis: str, dtype: DTypeLike) -> None:
        self.axis = axis
        self.keys, self.values = (Cached(zeros(shape, dtype=dtype)) for _ in range(2))
        self.length = Cached(zeros({}, dtype=jnp.int32))

    def _append(self, op: str, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Store new keys and values, and give all of them."""
        room, start = self.keys.tensor.shape, self.length.tensor
        for new in (k, v):
            if new.shape.without(self.axis) != room.without(self.axis):
                raise AxisError(
                    f"{op} cannot add keys or values of shape {new.shape} to a cache of {room}. "
                    "Give init_cache the other axes of the input."
                )
        count, capacity, used = k.extent(self.axis), room[self.axis], concrete(start)
        if count + (0 if used is None else int(used)) > capacity:
            raise IndexError(
                f"{op} cannot add {count} positions to a cache that has room for {capacity}"
                f"{'' if used is None else f' and holds {used}'}. Give init_cache a longer axis."
            )
        for store, new in ((self.keys, k), (self.values, v)):
            views, axis = (None, view(new.names, room)), tuple(room).index(self.axis)
            store.tensor = apply(
                _written, tuple(room), store.tensor, new, start, views=views, axis=axis
            )
        self.length.tensor = start + count
        return self.keys.tensor, self.values.tensor
