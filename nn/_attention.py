"""Multi-head attention."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import AxisError, Shape, Tensor
from named_axis.axes import as_name, as_shape, minus, positions
from named_axis.checks import as_flag, as_int
from named_axis.ops.attention import warn_unless_on_keys
from named_axis.typing import Initializer, Operand, ShapeLike

from ._cache import KeyValueCache, append_memory
from ._dense import Linear
from ._dropout import Dropout, dropout_key
from ._initialisers import NO_AXES
from ._layer import Layer
from ._shapes import Projection, each_unused, joined, size, unused
from ._state import Param

_ROLES = ("q", "k", "v")


class _Parts(NamedTuple):
    """The names that an embedding is split into."""

    head: str
    group: str
    """The query heads that share one key head."""
    dim: str


class MultiheadAttention(Layer):
    """Attention along ``axis``, between embeddings of ``shape``. It gives the output alone.

    Args:
        shape: The axes of an embedding, in the queries and in the result.
        heads: A count, for an axis named ``head``, or a shape with one axis.
        axis: The axis of the positions.
        kv_heads: With fewer than ``heads``, runs of query heads share their keys and values.
        key_shape: The axes of an embedding in the keys, if not ``shape``: PyTorch's ``kdim``.
        value_shape: Likewise for the values: PyTorch's ``vdim``.
        dropout: The rate at which attention weights are dropped while training.
        bias: Whether the projections add learned biases.
        weight_init: A JAX initialiser. It sees each of the four projections as
            ``(inputs, outputs)``, even where three are packed. By default, PyTorch's.
        bias_init: A JAX initialiser for each bias, which it sees as flat. By default, zeros.
        dtype: The dtype to compute in. By default, inputs and weights promote as in any op.
        param_dtype: The dtype to store the weights in.
        rngs: The source of the initial weights, and of the dropout's keys.

    Example:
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
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        op = self._op
        self.shape = self.read_shape(shape)
        self.axis = as_name(op, axis)
        self.key_shape = self.shape if key_shape is None else self.read_shape(key_shape)
        self.value_shape = self.shape if value_shape is None else self.read_shape(value_shape)
        for embedding in (self.shape, self.key_shape, self.value_shape):
            joined(op, embedding, {self.axis: 1})
        head, self.heads = self._one_axis("heads", self._or_extent("head", heads))
        self.kv_heads = as_int(op, "kv_heads", self.heads if kv_heads is None else kv_heads, 1)
        if size(self.shape) % self.heads or self.heads % self.kv_heads:
            raise AxisError(
                f"{op} needs {self.heads} heads to divide the size of {self.shape}, and "
                f"{self.kv_heads} kv_heads to divide the heads."
            )
        self._parts = _Parts(head, f"{head}_group", f"{head}_dim")
        self._work_out_shapes()

        self._make_weights(weight_init, rngs)
        self.in_proj_bias: Param | None = nnx.data(None)
        if as_flag(op, "bias", bias):
            self._make_biases(bias_init, rngs)
        self.out_proj = Linear(
            self._projections[0].outputs,
            self.shape,
            bias=bias,
            weight_init=weight_init,
            bias_init=jax.nn.initializers.zeros if bias_init is None else bias_init,
            dtype=dtype,
            param_dtype=param_dtype,
            rngs=rngs,
        )
        self.dropout = Dropout(dropout, rngs=rngs)

    def _work_out_shapes(self) -> None:
        op = self._op
        head, group, dim = self._parts
        width = size(self.shape) // self.heads
        keys = Shape({head: self.kv_heads, dim: width})
        queries = keys
        if self.kv_heads < self.heads:
            queries = Shape({head: self.kv_heads, group: self.heads // self.kv_heads, dim: width})
        self._role_axis = unused("qkv", self._parts)
        self._packed = Projection.between(op, self.shape, joined(op, {self._role_axis: 3}, queries))
        self._projections = (
            Projection.between(op, self.shape, queries),
            Projection.between(op, self.key_shape, keys),
            Projection.between(op, self.value_shape, keys),
        )
        self._output = Projection.between(op, queries, self.shape)

    def _make_weights(self, init: Initializer | None, rngs: nnx.Rngs) -> None:
        """One weight for the three projections if their extents agree, as in PyTorch."""

        def weight(projection: Projection, blocks: Shape = NO_AXES) -> Param:
            outputs = projection.outputs
            bound = math.sqrt(6 / (size(outputs) + size(projection.inputs)))
            return self._new_weight(init, rngs, bound, outputs, projection.inputs, blocks=blocks)

        extents = {tuple(projection.weight.values()) for projection in self._projections}
        self.in_proj_weight: Param | None = nnx.data(None)
        if self.kv_heads == self.heads and len(extents) == 1:
            self.in_proj_weight = weight(self._packed, self._packed.outputs.pick(self._role_axis))
            return
        for role, projection in zip(_ROLES, self._projections, strict=True):
            setattr(self, f"{role}_proj_weight", weight(projection))

    def _make_biases(self, init: Initializer | None, rngs: nnx.Rngs) -> None:
        """One bias for the three projections if they have as many heads."""

        def bias(shape: Shape) -> Param:
            return self._param(self.initial_value(shape, init, rngs, default=0), shape)

        if self.kv_heads == self.heads:
            self.in_proj_bias = bias(self._packed.outputs)
            return
        for role, projection in zip(_ROLES, self._projections, strict=True):
            setattr(self, f"{role}_proj_bias", bias(projection.outputs))

    def init_cache(self, shape: ShapeLike) -> KeyValueCache:
        """An empty cache, for decoding a step at a time.

        Args:
            shape: The inputs' other axes. The extent of ``axis`` is the room to reserve.

        Returns:
            A cache to pass to each call, which appends to it.

        Example:
            >>> layer = nn.MultiheadAttention({"embed": 8}, 2, axis="time", rngs=nnx.Rngs(0))
            >>> layer.init_cache({"batch": 3, "time": 100}).keys.tensor.shape
            Shape(batch=3, head=2, time=100, head_dim=4)
        """
        op = f"{self._op}.init_cache"
        given = as_shape(op, shape)
        positions(op, given, (self.axis,))
        batch = given.pick(*minus(given, (self.axis, *self.shape)))
        local = self._local_names((*batch, self.axis))
        stored = {
            **batch,
            local[self._parts.head]: self.kv_heads,
            self.axis: given[self.axis],
            local[self._parts.dim]: size(self.shape) // self.heads,
        }
        return KeyValueCache(Shape(stored), self.axis, self.dtype or self.param_dtype)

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
        """Attend from ``q`` to ``k``.

        Args:
            q: Has ``axis`` and ``shape``. Its other axes are batch axes.
            k: Has ``key_shape``, and ``axis`` or ``key_axis``. By default it is ``q``.
            v: Has ``value_shape``, and the positions of ``k``. By default it is ``k``.
            key_axis: A name of its own for the keys' axis, for a mask or a bias that has both.
                Without it, ``axis`` on those means the keys.
            mask: True keeps a key. It has any of the batch axes, the heads, queries and keys.
            causal: Whether a query sees only the keys up to its own position.
            bias: Added to the scores. It has the axes that a mask may have.
            offset: With ``causal``, query ``i`` sees key ``j`` if ``j <= i + offset``.
            cache: From ``init_cache``. The call appends to it, and the queries follow the positions
                in it and see them too. The keys of a mask or a bias then span its whole room.

        Returns:
            The axes of ``q``.
        """
        key_axis = self.axis if key_axis is None else as_name(self._op, key_axis)
        if cache is not None and offset is not None:
            raise ValueError(f"{self._op} takes its offset from the cache. Leave offset= out.")
        k = q if k is None else k
        v = k if v is None else v
        memory = None if k is q else (k, v)
        q, k, v, local = self._split_heads(q, k, v)
        k = self._along_axis(k, key_axis)
        v = self._along_axis(v, key_axis)
        if cache is not None:
            mask = self._over_room("mask", mask, k, key_axis, cache)
            bias = self._over_room("bias", bias, k, key_axis, cache)
        mask = self._by_group(mask, local)
        attend = partial(
            self._attend,
            feature=local[self._parts.dim],
            key_axis=key_axis,
            bias=self._by_group(bias, local),
            causal=causal,
        )
        if cache is None:
            return self._merge_heads(attend(q, k, v, mask=mask, offset=offset), local)

        start = cache.length.tensor
        if memory is None:
            k, v = cache.append(k, v)
        else:
            k, v = append_memory(self._op, cache, k, v, memory)
        room = k.extent(self.axis)
        q = na.where(cache.length.tensor <= room, q, jnp.nan)  # A traced overflow cannot raise.
        try:
            if causal:
                y = attend(q, k, v, mask=mask, offset=start)
            else:
                in_use = na.arange(key_axis, room) < cache.length.tensor
                y = attend(q, k, v, mask=_restricted(mask, in_use), offset=None)
        except Exception:
            cache.length.tensor = start  # A refused call adds nothing to the cache.
            raise
        return self._merge_heads(y, local)

    def _local_names(self, taken: Iterable[str]) -> dict[str, str]:
        """A name for each axis that the projections make, apart from those of their operands."""
        summed = [name for each in (self._packed, *self._projections) for name in each.inputs]
        return each_unused((*self._parts, self._role_axis), {*taken, *summed})

    def _split_heads(
        self, q: Tensor, k: Tensor, v: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, dict[str, str]]:
        """The projected queries, keys and values, and the names that their new axes were given."""
        is_self_attention = q is k is v
        q = self.read_input(q, self.shape)
        k = self.read_input(k, self.key_shape)
        v = self.read_input(v, self.value_shape)
        positions(self._op, q.shape, (self.axis,))
        other_axes = (
            *minus(q.names, self.shape),
            *minus(k.names, self.key_shape),
            *minus(v.names, self.value_shape),
        )
        local = self._local_names(other_axes)
        if is_self_attention and self.in_proj_weight is not None:  # One product serves all three.
            weight = self.read_weight(self.in_proj_weight, self._packed.weight)
            bias = self.read_weight(self.in_proj_bias, self._packed.outputs)
            q, k, v = _project(q, self._packed, weight, bias, local).unstack(local[self._role_axis])
        else:
            q, k, v = (self._project_one(index, x, local) for index, x in enumerate((q, k, v)))
        return q, k, v, local

    def _project_one(self, index: int, x: Tensor, local: dict[str, str]) -> Tensor:
        """Apply the projection of ``_ROLES[index]``, whether its weights are packed or not."""
        role = _ROLES[index]
        projection = self._projections[index]
        if self.in_proj_weight is None:
            weight = self.read_weight(getattr(self, f"{role}_proj_weight"), projection.weight)
        else:
            weights = self.read_weight(self.in_proj_weight, self._packed.weight)
            weight = weights.select(self._role_axis, index)
            projection = replace(projection, inputs=self._packed.inputs, weight=weight.shape)
        if self.in_proj_bias is None:
            bias = self.read_weight(getattr(self, f"{role}_proj_bias", None), projection.outputs)
        else:
            biases = self.read_weight(self.in_proj_bias, self._packed.outputs)
            bias = biases.select(self._role_axis, index)
        return _project(x, projection, weight, bias, local)

    def _along_axis(self, x: Tensor, key_axis: str) -> Tensor:
        """Keys or values with their positions along ``axis``, as a cache has them."""
        if key_axis in x.names:
            x = x.rename(key_axis, self.axis)
        positions(self._op, x.shape, (self.axis,))
        return x

    def _over_room(
        self, role: str, x: Tensor | None, k: Tensor, key_axis: str, cache: KeyValueCache
    ) -> Tensor | None:
        """Give ``attention``'s warning, which it cannot give once ``k`` has joined a cache."""
        count = k.extent(self.axis)
        if x is None or not warn_unless_on_keys(self._op, role, x, self.axis, key_axis, count):
            return x
        return x.expand({key_axis: cache.keys.tensor.extent(self.axis)})

    def _by_group(self, x: Tensor | None, local: dict[str, str]) -> Tensor | None:
        """A mask or a bias for each head, split as the query heads are."""
        head = local[self._parts.head]
        if self.kv_heads == self.heads or not isinstance(x, Tensor) or head not in x.names:
            return x
        group = local[self._parts.group]
        return x.split(head, {head: self.kv_heads, group: self.heads // self.kv_heads})

    def _attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        feature: str,
        key_axis: str,
        mask: Tensor | None,
        bias: Tensor | None,
        causal: bool,
        offset: Operand | None,
    ) -> Tensor:
        key = dropout_key(self.dropout)
        return na.attention(
            q,
            k.rename(self.axis, key_axis),
            v.rename(self.axis, key_axis),
            feature=feature,
            query_axis=self.axis,
            key_axis=key_axis,
            mask=mask,
            bias=bias,
            causal=causal,
            offset=offset,
            dropout=0.0 if key is None else self.dropout.rate,
            key=key,
        )

    def _merge_heads(self, y: Tensor, local: dict[str, str]) -> Tensor:
        """The output projection, over the heads under their local names."""
        weight = self.read_weight(self.out_proj.weight, self._output.weight)
        bias = self.read_weight(self.out_proj.bias, self.shape)
        summed = {local[name]: stored for name, stored in self._output.summed.items()}
        return y.linear(weight, summed, bias)


def _project(
    x: Tensor, projection: Projection, weight: Tensor, bias: Tensor | None, local: dict[str, str]
) -> Tensor:
    """``linear``, with the outputs under their ``local`` names."""
    outputs = {name: local[name] for name in projection.outputs}
    if bias is not None:
        bias = bias.rename(outputs)
    return x.linear(weight.rename(outputs), projection.summed, bias)


def _restricted(mask: Tensor | None, keep: Tensor) -> Tensor:
    """``mask`` where ``keep`` holds, and false elsewhere, over the axes of either."""
    if mask is None:
        return keep
    if isinstance(mask, Tensor):
        keep, mask = na.broadcast_tensors(keep, mask)
        return na.where(keep, mask, na.zeros_like(mask))
    return na.where(keep, mask, False)
