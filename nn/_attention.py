"""Multi-head attention."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from named_axis.axes import Names, Shape, ShapeLike, as_name, as_shape, positions
from named_axis.checks import as_flag, as_int
from named_axis.core import Operand, operand_shape
from named_axis.creation import arange
from named_axis.errors import AxisError
from named_axis.ops.attention import attention, with_mask
from named_axis.ops.masks import where
from named_axis.ops.structure import broadcast_tensors
from named_axis.tensor import Tensor

from ._cache import KeyValueCache
from ._dense import Linear
from ._dropout import Dropout
from ._layer import Layer, as_inputs, joined, project, size, stored_as, unused
from ._state import Param


class _Parts(NamedTuple):
    """The names that an embedding is split into."""

    head: str
    group: str
    """The query heads that share one key head."""
    dim: str


def _both(a: Tensor, b: Operand) -> Tensor:
    """Two masks as one, over the axes of either."""
    a, b = broadcast_tensors(a, Tensor(True).logical_and(b))
    return a & b


class MultiheadAttention(Layer):
    """Attention along ``axis``, between embeddings of ``shape``. It gives the output alone.

    ``heads`` is a count, for an axis named ``head``, or a shape with one axis. With fewer
    ``kv_heads``, runs of query heads share their keys and values. ``key_shape`` and
    ``value_shape`` are PyTorch's ``kdim`` and ``vdim``.

    >>> layer = nn.MultiheadAttention({"embed": 64}, 4, axis="time", rngs=nnx.Rngs(0))
    >>> layer(na.ones({"batch": 2, "time": 5, "embed": 64}), causal=True).shape
    Shape(batch=2, time=5, embed=64)
    """

    def __init__(
        self,
        shape: ShapeLike,
        heads: int | ShapeLike,
        *,
        axis: str,
        kv_heads: int | None = None,
        key_shape: ShapeLike | None = None,
        value_shape: ShapeLike | None = None,
        dropout: float = 0.0,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        op, self.shape, self.axis = self._op, self._sizes(shape), as_name(self._op, axis)
        self.key_shape = self.shape if key_shape is None else self._sizes(key_shape)
        self.value_shape = self.shape if value_shape is None else self._sizes(value_shape)
        for each in self._inputs:
            joined(op, each, {self.axis: 1})
        head, self.heads = self._one_axis("heads", self._or_extent("head", heads))
        self.kv_heads = as_int(op, "kv_heads", self.heads if kv_heads is None else kv_heads, 1)
        if size(self.shape) % self.heads or self.heads % self.kv_heads:
            raise AxisError(
                f"{op} needs {self.heads} heads to divide the size of {self.shape}, and "
                f"{self.kv_heads} kv_heads to divide the heads."
            )
        self._parts = _Parts(head, f"{head}_group", f"{head}_dim")
        self._make_projections(as_flag(op, "bias", bias), rngs)
        self.out_proj = Linear(
            self._split[0], self.shape, bias=bias, dtype=dtype, param_dtype=param_dtype, rngs=rngs
        )
        if bias:
            self.out_proj.bias = self._constant(0, self.shape)
        self.dropout = Dropout(dropout, rngs=rngs)

    @property
    def _inputs(self) -> tuple[Shape, Shape, Shape]:
        return self.shape, self.key_shape, self.value_shape

    @property
    def _split(self) -> tuple[Shape, Shape, Shape]:
        """The shapes that queries, keys and values are projected to."""
        head, group, dim = self._parts
        sizes = Shape({head: self.kv_heads, group: self.heads // self.kv_heads})
        width = {dim: size(self.shape) // self.heads}
        keys = joined(self._op, sizes.pick(head), width)
        return joined(self._op, sizes, width) if sizes[group] > 1 else keys, keys, keys

    def _make_projections(self, biased: bool, rngs: nnx.Rngs) -> None:
        """One weight for all three if their shapes agree, and likewise one bias, as in PyTorch."""

        def weight(outputs: Shape, inputs: Shape) -> Param:
            bound = math.sqrt(6 / (size(outputs) + size(inputs)))
            return self._uniform(rngs, bound, outputs, as_inputs(inputs, outputs))

        packed = joined(self._op, {unused("qkv", self._parts): 3}, self._split[0])
        one_bias = self.kv_heads == self.heads
        one_weight = one_bias and len({tuple(each.values()) for each in self._inputs}) == 1
        self.in_proj_weight = nnx.data(weight(packed, self.shape) if one_weight else None)
        self.in_proj_bias = nnx.data(self._constant(0, packed) if biased and one_bias else None)
        for role, outputs, inputs in zip("qkv", self._split, self._inputs, strict=True):
            if not one_weight:
                setattr(self, f"{role}_proj_weight", weight(outputs, inputs))
            if biased and not one_bias:
                setattr(self, f"{role}_proj_bias", self._constant(0, outputs))

    def _projected(self, xs: tuple[Tensor, ...], names: dict[str, str]) -> list[Tensor]:
        """The queries, keys and values, with their new axes called as ``names`` says."""
        op, role = self._op, unused("qkv", self._parts)
        packed = joined(op, {role: 3}, self._split[0])
        weights, biases = self._optional(self.in_proj_weight), self._optional(self.in_proj_bias)
        if weights is not None:
            weights = stored_as(op, weights, joined(op, packed, as_inputs(self.shape, packed)))
        biases = None if biases is None else stored_as(op, biases, packed)
        if weights is not None and xs[0] is xs[1] is xs[2]:  # One product serves all three.
            renamed = (
                unused(role, (*xs[0].names, *names.values())),
                *map(names.__getitem__, self._split[0]),
            )
            return list(
                project(op, xs[0], weights, biases, tuple(self.shape), renamed).unstack(renamed[0])
            )
        projected = []
        for i, (x, outputs, inputs) in enumerate(zip(xs, self._split, self._inputs, strict=True)):
            if weights is None:
                weight = self._value(getattr(self, f"{'qkv'[i]}_proj_weight"))
                weight = stored_as(op, weight, joined(op, outputs, as_inputs(inputs, outputs)))
            else:
                weight = weights.select(role, i)
            bias = self._optional(getattr(self, f"{'qkv'[i]}_proj_bias", None))
            bias = None if bias is None else stored_as(op, bias, outputs)
            bias = bias if biases is None else biases.select(role, i)
            renamed = tuple(names[name] for name in outputs)
            projected.append(project(op, x, weight, bias, tuple(inputs), renamed))
        return projected

    def _local_names(self, *taken: Names) -> dict[str, str]:
        """The parts of an embedding, under names that the inputs do not use."""
        names: dict[str, str] = {}
        for part in self._parts:
            names[part] = unused(
                part, {*names.values(), *(name for each in taken for name in each)}
            )
        return names

    def _by_group(self, x: Tensor | None, names: dict[str, str]) -> Tensor | None:
        """A mask or a bias for each head, split as the query heads are."""
        head, group = names[self._parts.head], names[self._parts.group]
        shape = operand_shape(self._op, x)
        if x is None or self.kv_heads == self.heads or head not in shape:
            return x
        return x.split(head, {head: self.kv_heads, group: self.heads // self.kv_heads})

    def init_cache(self, shape: ShapeLike) -> KeyValueCache:
        """An empty cache for inputs with these other axes. The extent of ``axis`` is its room."""
        room = as_shape(f"{self._op}.init_cache", shape)
        positions(f"{self._op}.init_cache", room, (self.axis,))
        room = room.without(*{*self.shape} & {*room})
        names = self._local_names(tuple(room))
        head, dim = ({names[name]: extent} for name, extent in self._split[1].items())
        stored = joined(self._op, room.without(self.axis), head, room.pick(self.axis), dim)
        return KeyValueCache(stored, self.axis, self.dtype or self.param_dtype)

    def __call__(
        self,
        q: Tensor,
        k: Tensor | None = None,
        v: Tensor | None = None,
        *,
        key_axis: str | None = None,
        mask: Tensor | None = None,
        causal: bool = False,
        bias: Tensor | None = None,
        offset: Operand | None = None,
        cache: KeyValueCache | None = None,
    ) -> Tensor:
        """``k`` is ``q`` by default, and ``v`` is ``k``. True in ``mask`` keeps a key.

        On a mask or a bias, ``axis`` means the keys, unless ``key_axis`` gives those a name of
        their own. With a ``cache``, the queries follow the positions in it, and see them too;
        the keys of a mask or a bias then span the cache's whole room.
        """
        op, axis = self._op, self.axis
        key_axis = axis if key_axis is None else as_name(op, key_axis)
        is_self = k is None or k is q
        k = q if k is None else k
        xs = tuple(map(self._input, (q, k, k if v is None else v), self._inputs))
        xs = xs[:1] * 3 if is_self and (v is None or v is q) else xs
        positions(op, xs[0].shape, (axis,))
        rests = (x.shape.without(*shape) for x, shape in zip(xs, self._inputs, strict=True))
        names = self._local_names(*map(tuple, rests))
        q, k, v = self._projected(xs, names)
        k, v = (x.rename(key_axis, axis) if key_axis in x.names else x for x in (k, v))
        positions(op, k.shape, (axis,))
        q, mask = with_mask(op, q, mask)
        mask, bias = (self._by_group(x, names) for x in (mask, bias))
        if cache is not None:
            if offset is not None:
                raise ValueError(f"{op} takes its offset from the cache. Leave offset= out.")
            start = cache.length.tensor
            k, v = cache._append(op, k, v)
            q = where(cache.length.tensor <= k.extent(axis), q, jnp.nan)
            if causal:
                offset = start
            else:
                filled = arange(key_axis, k.extent(axis)) < cache.length.tensor
                mask = filled if mask is None else _both(filled, mask)
        key = self.dropout._draw()
        y = attention(
            q,
            k.rename(axis, key_axis),
            v.rename(axis, key_axis),
            feature=names[self._parts.dim],
            query_axis=axis,
            key_axis=key_axis,
            mask=mask,
            bias=bias,
            causal=causal,
            offset=offset,
            dropout=0.0 if key is None else self.dropout.rate,
            key=key,
        )
        return self.out_proj._along(y, tuple(names[name] for name in self._split[0]))
