"""The keys and values that an attention layer has seen, for decoding a step at a time."""

from __future__ import annotations

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

import named_axis as na
from named_axis import AxisError, Tensor
from named_axis.checks.values import readable, require_that
from named_axis.core.axes import as_name, as_shape, positions
from named_axis.core.base import shape_of
from named_axis.typing import ShapeLike

from ..variables.layer import Module
from ..variables.state import Variable

_OP = "KeyValueCache"


class Cached(Variable, nnx.Cache[Array]):
    """One array of a ``KeyValueCache``."""


class Length(Cached):
    """The positions in use. In a loop over another axis of the keys, each slice starts from it."""

    describes_siblings = True


class KeyValueCache(Module):
    """Past keys and values, and the ``length`` in use. A layer's ``init_cache`` makes one.

    A call that is given the cache appends to it. It is a pytree, so it can be a loop's carry.
    A function under plain ``jax.jit`` appends to a copy, and has to return the cache.

    Args:
        shape: The axes of the keys, and of the values. The extent of ``axis`` is the capacity.
            With the axis of a ``Stack``, each layer gets its own slice, and they share one length.
        axis: The axis to append along.
        dtype: The dtype to store them in. A model's own takes the least memory and time.

    Example:
        >>> cache = nn.KeyValueCache({"time": 100, "dim": 8}, "time")
        >>> cache.length.tensor.item()
        0
    """

    axis: str
    keys: Cached
    values: Cached
    length: Length

    def __init__(self, shape: ShapeLike, axis: str, dtype: DTypeLike = jnp.float32) -> None:
        shape = as_shape(_OP, shape)
        self.axis = as_name(_OP, axis)
        positions(_OP, shape, (self.axis,))
        self.keys = Cached(na.zeros(shape, dtype=dtype))
        self.values = Cached(na.zeros(shape, dtype=dtype))
        self.length = Length(na.zeros({}, dtype=jnp.int32))

    def append(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Store new keys and values after those in use.

        Past the capacity, an eager call raises. A traced one stores NaN in the last positions, and
        still adds to ``length``.

        Args:
            k: The axes of the cache, with any extent along ``axis``.
            v: The shape of ``k``.

        Returns:
            All the keys and values, up to the capacity. The first ``length`` are in use. They have
            the dtypes of ``k`` and ``v``, if the cache stores wider floats.

        Example:
            >>> cache = nn.KeyValueCache({"time": 3}, "time")
            >>> new = Tensor([7.0, 8.0], "time")
            >>> keys, values = cache.append(new, -new)
            >>> keys.to_list(), cache.length.tensor.item()
            ([7.0, 8.0, 0.0], 2)
        """
        self._require_capacity(k, v)
        start = self.length.tensor
        self.keys.tensor = self.keys.tensor.slice_scatter(k, self.axis, start)
        self.values.tensor = self.values.tensor.slice_scatter(v, self.axis, start)
        self.length.tensor = start + k.extent(self.axis)
        return _narrowed(self.keys.tensor, k), _narrowed(self.values.tensor, v)

    def _require_capacity(self, k: Tensor, v: Tensor) -> None:
        shape = self.keys.tensor.shape
        capacity = shape[self.axis]
        for new in (k, v):
            if shape_of(_OP, new).without(self.axis) != shape.without(self.axis):
                raise AxisError(
                    f"{_OP} cannot add keys or values of shape {new.shape} to a cache of {shape}. "
                    "Give init_cache, or the cache's shape, the other axes of the input."
                )
        if k.shape != v.shape:
            raise AxisError(f"{_OP} needs a value for each key, but got {v.shape} for {k.shape}.")
        count = k.extent(self.axis)

        def explain(used: object = None) -> IndexError:
            holds = "" if used is None else f" and holds {used}"
            return IndexError(
                f"{_OP} cannot add {count} positions to a cache that has a capacity of "
                f"{capacity}{holds}. Give init_cache a longer axis."
            )

        used = readable(self.length.tensor)
        if used is None:
            require_that(count <= capacity, explain)
        else:
            require_that(used <= capacity - count, explain, used)


def _narrowed(stored: Tensor, new: Tensor) -> Tensor:
    """A cache that is wider than a model's floats must not promote all that follows it."""
    are_floats = all(jnp.issubdtype(x.dtype, jnp.floating) for x in (stored, new))
    is_wider = are_floats and stored.dtype.itemsize > new.dtype.itemsize
    return stored.astype(new.dtype) if is_wider else stored
