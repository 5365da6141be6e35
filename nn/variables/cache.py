"""The keys and values that an attention layer has seen, for decoding a step at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

import named_axis as na
from named_axis import AxisError, Shape, Tensor
from named_axis.checks.arguments import as_int, require_integers
from named_axis.checks.values import readable, require_that
from named_axis.core.axes import as_name, as_shape, positions, require_within
from named_axis.core.base import shape_of
from named_axis.typing import Operand, ShapeLike

from ..variables.layer import Module
from ..variables.state import Variable

_OP = "KeyValueCache"
# The length after a traced crop or reorder that was out of range. From there, appends store NaN.
_INVALID = 2**30


class Cached(Variable, nnx.Cache[Array]):
    """One array of a ``KeyValueCache``."""

    is_updated_in_place = True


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
        window: For attention with this same ``window``, over any length of text. The capacity is
            then ``window + rollback``, whatever ``shape`` says, and it may leave ``axis`` out.
        rollback: More positions to keep, so that ``crop`` can go back so far from a full window.

    Attributes:
        keys: A variable, whose ``tensor`` has position ``p`` of the text at ``p`` along ``axis``.
            With a window, it is at ``p % capacity``.
        values: Likewise.
        length: A variable, whose int32 ``tensor`` counts the positions appended. It is a scalar,
            until ``crop`` gives each row its own.
        oldest: Only with a window: likewise, the first position that is still held.

    Example:
        >>> cache = nn.KeyValueCache({"time": 100, "dim": 8}, "time")
        >>> cache.length.tensor.item()
        0
    """

    axis: str
    window: int | None = None
    keys: Cached
    values: Cached
    length: Length
    oldest: Length

    def __init__(
        self,
        shape: ShapeLike,
        axis: str,
        dtype: DTypeLike = jnp.float32,
        *,
        window: int | None = None,
        rollback: int = 0,
    ) -> None:
        shape = as_shape(_OP, shape)
        self.axis = as_name(_OP, axis)
        rollback = as_int(_OP, "rollback", rollback, at_least=0)
        if window is not None:
            self.window = as_int(_OP, "window", window, at_least=1)
            self.oldest = Length(na.zeros({}, dtype=jnp.int32))
            shape = Shape({**shape, self.axis: self.window + rollback})
        positions(_OP, shape, (self.axis,))
        self.keys = Cached(na.zeros(shape, dtype=dtype))
        self.values = Cached(na.zeros(shape, dtype=dtype))
        self.length = Length(na.zeros({}, dtype=jnp.int32))

    @property
    def capacity(self) -> int:
        """How many positions it can hold."""
        return self.keys.tensor.extent(self.axis)

    @property
    def offset(self) -> Tensor:
        """The ``offset`` for attention to the keys that the next ``append`` returns."""
        length = self.length.tensor
        return length if self.window is None else na.minimum(length, self.window - 1)

    def positions(self, count: int) -> Tensor:
        """The positions in the text of the next ``count`` keys, as ``rope`` takes them.

        They have ``axis``, and any axes of ``length``.
        """
        return _counted(self.axis, count, self.length.tensor)

    def key_positions(self, count: int) -> Tensor:
        """The position in the text of each key that the next ``append``, of ``count``, returns.

        With a window they need not be in order, and a key that is not in use repeats the last.
        """
        if self.window is None:
            return na.arange(self.axis, self.capacity)
        length = self.length.tensor
        if self._appends_in_place(count):
            age = -_counted(self.axis, self.window, -length) % self.window
            return length - na.where(age <= length, age, 0)
        in_order = _counted(self.axis, self.window - 1 + count, length - self.offset)
        return na.minimum(in_order, length + count - 1)

    def align(self, x: Tensor, count: int, *, axis: str | None = None) -> Tensor:
        """A mask or a bias over the text, for the keys that the next ``append`` returns.

        Without a window, that is ``x`` itself.

        Args:
            x: Has an entry for each position from 0, at least to the end of that ``append``. If it
                is shorter, an eager call raises, and under ``jit`` attention gives NaN.
            count: How many positions will be appended.
            axis: The axis of ``x`` that runs over the keys, if not the cache's.
        """
        op = f"{_OP}.align"
        axis = self.axis if axis is None else as_name(op, axis)
        if self.window is None or axis not in shape_of(op, x):
            return x
        extent = x.extent(axis)

        def explain(used: object) -> IndexError:
            return IndexError(
                f"{_OP} with a window needs a mask, a bias or segments to span the whole text, but "
                f"got {x.shape} to add {count} positions to {used}."
            )

        if (used := readable(self.length.tensor)) is not None:
            require_that(used <= extent - count, explain, used)
        if x.dtype == bool:  # Beyond its end, a bool would read as False, and an int as invalid.
            x = x.astype(jnp.int8)
        return x.gather(axis, self.key_positions(count).rename({self.axis: axis}))

    def append(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Store new keys and values after those in use.

        Past the capacity, an eager call raises. A traced one stores NaN in the last positions, and
        still adds to ``length``. With a window, they replace the oldest instead.

        Args:
            k: The axes of the cache, with any extent along ``axis``.
            v: The shape of ``k``.

        Returns:
            The keys and values to attend to, with ``causal=True``, any ``window`` of the cache,
            and the ``offset`` that it had before this call. Without a window they span the
            capacity, and the first ``length`` are in use. They have the dtypes of ``k`` and ``v``,
            if the cache stores wider floats.

        Example:
            >>> cache = nn.KeyValueCache({"time": 3}, "time")
            >>> new = Tensor([7.0, 8.0], "time")
            >>> keys, values = cache.append(new, -new)
            >>> keys.to_list(), cache.length.tensor.item()
            ([7.0, 8.0, 0.0], 2)
        """
        self._require_fit(k, v)
        count = k.extent(self.axis)
        stored_k, all_k = self._appended(self.keys.tensor, k)
        stored_v, all_v = self._appended(self.values.tensor, v)
        self.keys.tensor, self.values.tensor = stored_k, stored_v
        self.length.tensor += count
        if self.window is not None:
            self.oldest.tensor = na.maximum(self.length.tensor - self.capacity, self.oldest.tensor)
        return _narrowed(all_k, k), _narrowed(all_v, v)

    def crop(self, length: Operand) -> None:
        """Forget all but the first ``length`` positions of the text, in place.

        It cannot lengthen a row, nor return to positions that a window has dropped, other than
        to 0. Then an eager call raises, and after a traced one, attention gives NaN for that row.

        Args:
            length: An int, or an int Tensor with axes of the rows. ``self.length`` gains those,
                and each row then appends at its own position. A loop's carry cannot gain axes,
                so give them before the loop.

        Example:
            >>> cache = nn.KeyValueCache({"batch": 2, "time": 3}, "time")
            >>> new = Tensor([[1.0, 2.0], [3.0, 0.0]], ("batch", "time"))
            >>> _ = cache.append(new, new)
            >>> cache.crop(Tensor([2, 1], "batch"))
            >>> nines = na.full({"batch": 2, "time": 1}, 9.0)
            >>> cache.append(nines, nines)[0].to_list()
            [[1.0, 2.0, 9.0], [3.0, 9.0, 0.0]]
        """
        op = f"{_OP}.crop"
        require_integers(op, length=length)
        if isinstance(length, int):
            as_int(op, "length", length, at_least=0)
        new = length if isinstance(length, Tensor) else Tensor(length)
        require_within(op, "a length", new.shape, self._other_axes(), "")
        old, new = na.broadcast_tensors(self.length.tensor, new)
        is_valid = (new >= 0) & (new <= old) & (old < _INVALID)

        def explain(wanted: Any, used: Any) -> IndexError:
            cause = "It cannot lengthen a row."
            if self.window is not None and np.all(np.less_equal(wanted, used)):
                cause = (
                    f"It has partly dropped the window of {self.window} that ends there. To go "
                    "back further, make the cache with a larger rollback=."
                )
            return IndexError(f"{op} cannot keep {wanted} of {used} positions. {cause}")

        kept = new.astype(jnp.int32)
        if self.window is not None:
            is_valid &= (kept == 0) | ((kept - self.window + 1).clamp(0) >= self.oldest.tensor)
        if (holds := readable(is_valid)) is not None:
            require_that(holds, explain, readable(new), readable(old))
        self._set("length", na.where(is_valid, kept, _INVALID))
        if self.window is not None:
            self._set("oldest", na.minimum(self.length.tensor, self.oldest.tensor))

    def reorder(self, axis: str, index: Tensor | Sequence[int]) -> None:
        """Make row ``i`` along ``axis`` what row ``index[i]`` was, in place, as to follow beams.

        Args:
            axis: An axis of the keys, other than that of the positions.
            index: A list of ints, or an int Tensor with ``axis``, at any extent, and any other
                axes of the rows. One out of range raises, or under ``jit`` makes its row NaN.

        Example:
            >>> cache = nn.KeyValueCache({"beam": 2, "time": 1}, "time")
            >>> new = Tensor([[1.0], [2.0]], ("beam", "time"))
            >>> _ = cache.append(new, new)
            >>> cache.reorder("beam", [1, 1, 0])
            >>> cache.keys.tensor.to_list()
            [[2.0], [2.0], [1.0]]
        """
        op = f"{_OP}.reorder"
        rows = self._other_axes()
        positions(op, rows, (as_name(op, axis),))
        if isinstance(index, Tensor):
            positions(op, index.shape, (axis,))
            require_within(op, "an index", index.shape.without(axis), rows, "")
        reordered = {
            name: variable.tensor.gather(axis, index)
            for name, variable in _variables(self).items()
            if axis in variable.tensor.names
        }
        if (length := reordered.get("length")) is not None:
            reordered["length"] = na.where(length < 0, _INVALID, length)
        for name, value in reordered.items():
            self._set(name, value)

    def _other_axes(self) -> Shape:
        return self.keys.tensor.shape.without(self.axis)

    def _set(self, name: str, value: Tensor) -> None:
        """Write to a variable, or replace it if the shape is new."""
        variable = getattr(self, name)
        if variable.tensor.shape == value.shape:
            variable.tensor = value
        else:
            setattr(self, name, type(variable)(value))

    def _appends_in_place(self, count: int) -> bool:
        """Whether the stored keys are those to attend to. One query needs them in no order."""
        return self.window is None or (count == 1 and self.capacity == self.window)

    def _slots(self, places: Tensor) -> Tensor:
        """Where positions of the text are stored."""
        if self.window is None:
            return places
        return na.where(self.length.tensor < _INVALID, places % self.capacity, -1)

    def _appended(self, stored: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        """The keys, or the values, to store and to attend to."""
        length = self.length.tensor
        count = new.extent(self.axis)
        if self._appends_in_place(count):
            if length.names:
                stored = stored.at[{self.axis: self._slots(self.positions(count))}].set(new)
            else:
                stored = stored.slice_scatter(new, self.axis, self._slots(length))
            return stored, stored

        # The last of the new keys overwrite those that the first queries need.
        places = self.positions(count)
        is_kept = places >= length + count - self.capacity
        written = stored.at[{self.axis: self._slots(places)}].set(new, mask=is_kept)
        both = na.concat([stored, new.astype(stored.dtype)], self.axis)
        wanted = self.key_positions(count)
        index = na.where(wanted < length, self._slots(wanted), wanted - length + self.capacity)
        return written, both.gather(self.axis, index)

    def _require_fit(self, k: Tensor, v: Tensor) -> None:
        shape = self.keys.tensor.shape
        for new in (k, v):
            if shape_of(_OP, new).without(self.axis) != shape.without(self.axis):
                raise AxisError(
                    f"{_OP} cannot add keys or values of shape {new.shape} to a cache of {shape}. "
                    "Give init_cache, or the cache's shape, the other axes of the input."
                )
        if k.shape != v.shape:
            raise AxisError(f"{_OP} needs a value for each key, but got {v.shape} for {k.shape}.")
        count = k.extent(self.axis)
        capacity = shape[self.axis]

        def explain(used: object = None) -> IndexError:
            holds = "" if used is None else f" and holds {used}"
            return IndexError(
                f"{_OP} cannot add {count} positions to a cache that has a capacity of "
                f"{capacity}{holds}. Give init_cache a longer axis."
            )

        used = readable(self.length.tensor)
        if used is not None:
            require_that(used < _INVALID, _explain_invalid)
        if self.window is not None:
            return
        if used is None:
            require_that(count <= capacity, explain)
        else:
            require_that(used <= capacity - count, explain, used)


@contextmanager
def restored_on_error(*caches: object) -> Iterator[None]:
    """Undo what a call that raises has appended. Any argument that is not a cache is skipped."""
    saved = [
        (variable, variable.get_raw_value())
        for cache in caches
        if isinstance(cache, KeyValueCache)
        for variable in _variables(cache).values()
    ]
    try:
        yield
    except BaseException:
        for variable, value in saved:
            if variable.get_raw_value() is not value:
                variable.set_raw_value(value)
        raise


def _variables(cache: KeyValueCache) -> dict[str, Variable]:
    return {name: value for name, value in vars(cache).items() if isinstance(value, Variable)}


def _explain_invalid() -> IndexError:
    return IndexError(
        f"{_OP} has an invalid length: a crop or a reorder under jit was out of range, or the text "
        "has reached 2**30 positions. Make a new cache."
    )


def _counted(axis: str, count: int, start: Tensor) -> Tensor:
    """``count`` ints along ``axis``, from each element of ``start``."""
    steps = na.arange(axis, count)
    if start.names:
        steps = steps.expand({**start.shape, axis: count})
    return steps + start


def _narrowed(stored: Tensor, new: Tensor) -> Tensor:
    """A cache that is wider than a model's floats must not promote all that follows it."""
    are_floats = all(jnp.issubdtype(x.dtype, jnp.floating) for x in (stored, new))
    is_wider = are_floats and stored.dtype.itemsize > new.dtype.itemsize
    return stored.astype(new.dtype) if is_wider else stored
