"""Embeddings that are pooled over bags of indices."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import AxisError, Tensor
from named_axis.checks.arguments import require_choice, require_integers
from named_axis.checks.values import readable, require_that
from named_axis.core.axes import as_name, positions, require_within
from named_axis.core.base import shape_of
from named_axis.typing import Initializer, ShapeLike

from ..layers.dense import Embedding
from ..variables.shapes import joined


class _AxisBags(NamedTuple):
    """Bags that each span an axis."""

    axis: str

    def sum(self, x: Tensor) -> Tensor:
        return x.sum(self.axis)

    def is_largest(self, x: Tensor) -> Tensor:
        return x == x.amax(self.axis)

    def amax(self, x: Tensor) -> Tensor:
        return x.amax(self.axis)


class _OffsetBags(NamedTuple):
    """Bags that are consecutive segments of an axis."""

    axis: str
    bag_ids: Tensor
    bag_axis: str
    bag_count: int

    def sum(self, x: Tensor) -> Tensor:
        return x.scatter_add(self.axis, self.bag_ids, self.bag_axis, self.bag_count)

    def is_largest(self, x: Tensor) -> Tensor:
        return x == self.amax(x).gather(self.bag_axis, self.bag_ids)

    def amax(self, x: Tensor) -> Tensor:
        return x.scatter_reduce(self.axis, self.bag_ids, self.bag_axis, self.bag_count, "amax")


class EmbeddingBag(Embedding):
    """The sum, the mean or the maximum of the vectors in each bag of indices. An empty bag gives 0.

    Other arguments are those of ``Embedding``.

    Args:
        axis: The axis of the indices along which a bag lies.
        mode: ``"mean"``, ``"sum"`` or ``"max"``.
        padding_idx: A row that starts at zero, and is left out of every bag, and of its count.

    Example:
        >>> bags = nn.EmbeddingBag({"vocab": 256}, {"embed": 64}, axis="word", rngs=nnx.Rngs(0))
        >>> bags(Tensor([[3, 1, 4], [1, 5, 9]], ("text", "word"))).shape
        Shape(text=2, embed=64)
        >>> bags(Tensor([3, 1, 4, 1, 5], "word"), Tensor([0, 2, 3], "text")).shape
        Shape(text=3, embed=64)
    """

    axis: str
    mode: str

    def __init__(
        self,
        in_shape: ShapeLike,
        out_shape: ShapeLike,
        *,
        axis: str,
        mode: str = "mean",
        padding_idx: int | None = None,
        weight_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        require_choice(self._op, "mode", mode, ("mean", "sum", "max"))
        super().__init__(
            in_shape,
            out_shape,
            padding_idx=padding_idx,
            weight_init=weight_init,
            dtype=dtype,
            param_dtype=param_dtype,
            rngs=rngs,
        )
        self.axis = as_name(self._op, axis)
        joined(self._op, self.out_shape, {self.axis: 1})
        self.mode = mode

    def __call__(
        self,
        indices: Tensor,
        offsets: Tensor | None = None,
        *,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        """Look up rows, and pool them.

        Args:
            indices: Ints, with ``axis`` and none of the axes of ``out_shape``.
            offsets: Where each bag starts on ``axis``: ints along one new axis, which rise from 0.
                Others are an error, or under ``jit`` give NaN. By default, a bag spans ``axis``.
            per_sample_weights: For ``"sum"``, a factor for each index, with any of their axes.

        Returns:
            The axes of ``indices``, without ``axis`` or with that of ``offsets`` in its place, and
            then ``out_shape``. The gradient of a maximum goes to the first of any ties.
        """
        op = self._op
        rows = super().__call__(indices)
        positions(op, indices.shape, (self.axis,))
        if per_sample_weights is not None:
            if self.mode != "sum":
                raise ValueError(f"{op} takes per_sample_weights only with mode='sum'.")
            shape = shape_of(op, per_sample_weights)
            require_within(op, "per_sample_weights", shape, indices.shape)
            rows = rows * self._cast(per_sample_weights)
        if offsets is None:
            return self._pool(rows, indices, _AxisBags(self.axis))
        bags, is_valid = self._read_offsets(offsets, rows)
        return self._pool(rows, indices, bags) * na.where(is_valid, 1, jnp.nan).astype(rows.dtype)

    def _read_offsets(self, offsets: Tensor, rows: Tensor) -> tuple[_OffsetBags, Tensor]:
        """The bags, and whether the offsets are valid. Invalid ones raise unless traced."""
        op = self._op
        shape = shape_of(op, offsets)
        require_integers(op, offsets=offsets)
        if len(shape) != 1 or not offsets.size or set(shape) & set(rows.names):
            raise AxisError(
                f"{op} needs offsets along one axis that is not empty, and is none of "
                f"{rows.names}, but got {shape}."
            )
        ((bag_axis, count),) = shape.items()
        length = rows.extent(self.axis)
        offsets = offsets.astype(int)
        is_in_order = (offsets == offsets.sort(bag_axis)) & (offsets <= length)
        is_valid = is_in_order.all() & (offsets.select(bag_axis, 0) == 0)
        if (known := readable(is_valid)) is not None:
            message = (
                f"{op} needs offsets that start at 0, never fall, and end within the {length} "
                f"indices along {self.axis!r}."
            )
            require_that(known, lambda: ValueError(message))
        begun = offsets.searchsorted(na.arange(self.axis, length), bag_axis, right=True)
        return _OffsetBags(self.axis, begun - 1, bag_axis, count), is_valid

    def _pool(self, rows: Tensor, indices: Tensor, bags: _AxisBags | _OffsetBags) -> Tensor:
        if self.padding_idx is None:
            keep = na.ones_like(indices).astype(bool)
        else:
            keep = indices != self.padding_idx
        if self.mode == "max" and rows.size:
            values = na.where(keep, rows.detach(), -jnp.inf)
            # The gradient marks the maxima. Under jit, a comparison of floats could miss them.
            best, pullback = na.vjp(bags.amax, values)
            is_tied = keep & (pullback(na.ones_like(best))[0] > 0)
            length = rows.extent(self.axis)
            is_first = bags.is_largest(na.where(is_tied, -na.arange(self.axis, length), -length))
            keep = (is_tied & is_first) | values.isnan()
        total = bags.sum(na.where(keep, rows, 0))
        if self.mode != "mean":
            return total
        return total / bags.sum(keep.astype(int)).maximum(1).astype(total.dtype)
