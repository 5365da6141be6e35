"""Multi-head attention."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, overload

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import AxisError, Shape, Tensor
from named_axis.checks.arguments import as_flag, as_int
from named_axis.core.axes import as_name, as_shape, minus, positions
from named_axis.ops.products.attention import Segments, Window, require_on_keys
from named_axis.typing import Initializer, Operand, ShapeLike

from ..layers.dense import Linear
from ..layers.dropout import Dropout, dropout_key
from ..layers.projections import HeadProjections, Parts
from ..variables.cache import KeyValueCache, restored_on_error
from ..variables.shapes import Projection, joined, size, unused

Rope: TypeAlias = Callable[[Tensor, Operand, str], Tensor]
Memory: TypeAlias = tuple[Tensor, Tensor]
Positions: TypeAlias = Operand | tuple[Operand, Operand]


class _Options(TypedDict, total=False):
    key_axis: str | None
    mask: Tensor | None
    causal: bool
    bias: Tensor | None
    offset: Operand | None
    cache: KeyValueCache | None
    append: bool
    window: Window | None
    segments: Segments | None
    softcap: Operand | None
    scale: Operand | None
    positions: Positions | None


class MultiheadAttention(HeadProjections):
    """Attention along ``axis``, between embeddings of ``shape``.

    Args:
        shape: The axes of an embedding, in the queries and in the result.
        heads: A count, for an axis named ``head``, or a shape with one axis.
        axis: The axis of the positions.
        kv_heads: With fewer than ``heads``, runs of query heads share their keys and values.
        head_dim: The size of a head. By default, the heads divide the size of ``shape``.
        rope: Whether queries and keys get rotary positions. For other options than the defaults,
            pass a function such as ``partial(na.rope, base=1e6)``.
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

    rope: bool | Rope
    dropout: Dropout

    def __init__(
        self,
        shape: ShapeLike,
        heads: int | ShapeLike,
        *,
        axis: str,
        kv_heads: int | None = None,
        head_dim: int | None = None,
        rope: bool | Rope = False,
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
        head, self.heads = self._read_one_axis("heads", self._read_shape_or_extent("head", heads))
        self.kv_heads = as_int(op, "kv_heads", self.heads if kv_heads is None else kv_heads, 1)
        if (head_dim is None and size(self.shape) % self.heads) or self.heads % self.kv_heads:
            raise AxisError(
                f"{op} needs {self.heads} heads to divide the size of {self.shape}, and "
                f"{self.kv_heads} kv_heads to divide the heads."
            )
        if head_dim is None:
            head_dim = size(self.shape) // self.heads
        self.head_dim = as_int(op, "head_dim", head_dim, 1)
        self.rope = rope if callable(rope) else as_flag(op, "rope", rope)

        self._parts = Parts(head, f"{head}_group", f"{head}_dim")
        _, group, dim = self._parts
        width = self.head_dim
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

        # As in PyTorch, the three projections are packed into one variable where they can be.
        new_weight = partial(self._new_in_weight, weight_init, rngs)
        extents = {tuple(projection.weight.values()) for projection in self._projections}
        self.in_proj_weight = nnx.data(None)
        if self.kv_heads == self.heads and len(extents) == 1:
            roles = self._packed.outputs.pick(self._role_axis)
            self.in_proj_weight = new_weight(self._packed, roles)
        else:
            weights = map(new_weight, self._projections)
            self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = weights
        self.in_proj_bias = nnx.data(None)
        if as_flag(op, "bias", bias):
            new_bias = partial(self._new_in_bias, bias_init, rngs)
            if self.kv_heads == self.heads:
                self.in_proj_bias = new_bias(self._packed.outputs)
            else:
                biases = (new_bias(projection.outputs) for projection in self._projections)
                self.q_proj_bias, self.k_proj_bias, self.v_proj_bias = biases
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

    def init_cache(
        self, shape: ShapeLike, *, window: int | None = None, rollback: int = 0
    ) -> KeyValueCache:
        """An empty cache, for decoding a step at a time. Pass it to each call, which appends to it.

        Args:
            shape: The inputs' other axes, and ``axis``, whose extent is the capacity.
            window: The ``window`` of every call. The cache then holds only so many positions, for
                any length of text, and ``shape`` needs no ``axis``.
            rollback: More positions to keep, so that ``crop`` can go back so far from a full
                window.
        """
        op = f"{self._op}.init_cache"
        given = as_shape(op, shape)
        if window is None:
            positions(op, given, (self.axis,))
        batch = given.pick(*minus(given, (self.axis, *self.shape)))
        local = self._local_names((*batch, self.axis))
        stored = {
            **batch,
            local[self._parts.head]: self.kv_heads,
            self.axis: given.get(self.axis, 0),
            local[self._parts.dim]: self.head_dim,
        }
        dtype = self.dtype or self.param_dtype
        return KeyValueCache(Shape(stored), self.axis, dtype, window=window, rollback=rollback)

    def project_memory(
        self, k: Tensor, v: Tensor | None = None, *, key_axis: str | None = None
    ) -> Memory:
        """Project an encoder's output once, for all the steps of decoding.

        Args:
            k: Has ``key_shape``, and ``axis`` or ``key_axis``.
            v: Has ``value_shape``, and the positions of ``k``. By default it is ``k``.
            key_axis: The axis of the positions, if not ``axis``.

        Returns:
            The keys and the values of each head, along ``axis``. Pass the pair to a call as ``k``.

        Example:
            >>> layer = nn.MultiheadAttention({"embed": 8}, 2, axis="time", rngs=nnx.Rngs(0))
            >>> memory = layer.project_memory(na.ones({"time": 50, "embed": 8}))
            >>> layer(na.ones({"time": 1, "embed": 8}), memory).shape
            Shape(time=1, embed=8)
        """
        key_axis = self.axis if key_axis is None else as_name(self._op, key_axis)
        local = self._local_names((self.axis,))
        last = local[self._parts.head], self.axis, local[self._parts.dim]  # As in a cache.

        def stored(x: Tensor) -> Tensor:
            x = self._along_axis(x, key_axis)
            return x.permute((*minus(x.names, last), *last))

        keys, values = self._project_memory(k, k if v is None else v)
        return stored(keys), stored(values)

    @overload
    def __call__(
        self,
        q: Tensor,
        k: Tensor | Memory | None = None,
        v: Tensor | None = None,
        *,
        need_weights: Literal[False] = False,
        **options: Unpack[_Options],
    ) -> Tensor: ...
    @overload
    def __call__(
        self,
        q: Tensor,
        k: Tensor | Memory | None = None,
        v: Tensor | None = None,
        *,
        need_weights: Literal[True],
        **options: Unpack[_Options],
    ) -> tuple[Tensor, Tensor]: ...
    def __call__(
        self,
        q: Tensor,
        k: Tensor | Memory | None = None,
        v: Tensor | None = None,
        *,
        key_axis: str | None = None,
        mask: Tensor | None = None,
        causal: bool = False,
        bias: Tensor | None = None,
        offset: Operand | None = None,
        cache: KeyValueCache | None = None,
        append: bool = False,
        window: Window | None = None,
        segments: Segments | None = None,
        softcap: Operand | None = None,
        scale: Operand | None = None,
        positions: Positions | None = None,
        need_weights: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Attend from ``q`` to ``k``.

        Args:
            q: Has ``axis`` and ``shape``. Its other axes are batch axes.
            k: Has ``key_shape``, and ``axis`` or ``key_axis``. By default it is ``q``. Or it is
                the pair from ``project_memory``.
            v: Has ``value_shape``, and the positions of ``k``. By default it is ``k``.
            key_axis: A name of its own for the keys' axis, for a mask or a bias that has both.
                Without it, ``axis`` on those means the keys.
            mask: True keeps a key. It has any of the batch axes, the heads, queries and keys.
            causal: Whether a query sees only the keys up to its own position.
            bias: Added to the scores. It has the axes that a mask may have.
            offset: For ``causal`` and ``window``: query ``i`` is at key ``i + offset``.
            cache: From ``init_cache``. The call appends to it, and the queries follow the positions
                in it and see them too. The keys of a mask or a bias then span its capacity. If it
                has a window, they span the whole text, the call needs that ``window``, and the
                keys of any weights are at its ``key_positions``.
            append: Confirms that a ``k`` other than ``q`` holds new keys for the cache. A memory
                that is the same at every step needs no cache.
            window: As in ``na.attention``: with ``causal``, the last so many keys; or
                ``(left, right)``.
            segments: For packed sequences, ints along ``axis``: a query sees only the keys with
                its number. Or a pair, for the queries and the keys, as a cache needs.
            softcap: The scores become ``softcap * tanh(scores / softcap)``, before bias and mask.
            scale: Multiplies the scores. By default, one over the root of the size of a head.
            positions: For ``rope``: along ``axis`` and any batch axes, as for a left-padded batch.
                By default they count on from the cache's length, or from 0. Those of the queries
                follow ``offset``. If the keys' differ from the queries', pass a pair.
            need_weights: Whether to give the attention weights too. It needs a ``key_axis``.

        Returns:
            The axes of ``q``. With ``need_weights``, a pair of that and the weights, which have the
            batch axes, the heads, ``axis`` and ``key_axis``. PyTorch's are their mean over heads.
        """
        key_axis = self.axis if key_axis is None else as_name(self._op, key_axis)
        if cache is not None and offset is not None:
            raise ValueError(f"{self._op} takes its offset from the cache. Leave offset= out.")
        if isinstance(k, tuple):
            if len(k) != 2 or v is not None or cache is not None:
                raise ValueError(
                    f"{self._op} takes the pair from project_memory alone, with no v or cache."
                )
            q, k, v, local = self._split_heads_with_memory(q, *k)
        else:
            k = q if k is None else k
            v = k if v is None else v
            if cache is not None and k is not q and not as_flag(self._op, "append", append):
                raise ValueError(
                    f"{self._op} got a cache, and keys other than its queries, which every call "
                    "would append again. To attend to a fixed memory, leave cache= out, and pass "
                    "project_memory(memory). If each call has new keys, pass append=True."
                )
            if cache is None:
                k, v = (x if x is q else self._zero_padding(x, mask, key_axis) for x in (k, v))
            q, k, v, local = self._split_heads(q, k, v)
        k = self._along_axis(k, key_axis)
        v = self._along_axis(v, key_axis)
        feature = local[self._parts.dim]
        q, k = self._apply_rope(q, k, feature, positions, key_axis, offset, cache)
        if cache is not None:
            for role, x in (("mask", mask), ("bias", bias)):  # The op sees only the whole cache.
                require_on_keys(self._op, role, x, self.axis, key_axis, k.extent(self.axis))
        if isinstance(segments, tuple) and len(segments) == 2:
            segments = segments[0], _rename_if_present(segments[1], self.axis, key_axis)
        options: dict[str, Any] = dict(
            feature=feature,
            key_axis=key_axis,
            mask=self._split_groups(mask, local),
            bias=self._split_groups(bias, local),
            causal=causal,
            window=window,
            segments=segments,
            softcap=softcap,
            scale=scale,
            need_weights=need_weights,
        )
        if cache is None:
            return self._project_output(self._attend(q, k, v, offset=offset, **options), local)
        with restored_on_error(cache):
            return self._project_output(self._attend_cached(q, k, v, cache, options), local)

    def _attend_cached(
        self, q: Tensor, k: Tensor, v: Tensor, cache: KeyValueCache, options: dict[str, Any]
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Append the keys and values, and attend to all that the cache then has in use."""
        key_axis, count = options["key_axis"], k.extent(self.axis)
        limit: int | None = cache.capacity
        if cache.window is not None:
            self._require_window(cache.window, options["window"], q.extent(self.axis), count)
            options, limit = _aligned(options, cache, count)
        offset = cache.offset
        k, v = cache.append(k, v)
        length = cache.length.tensor
        if limit is not None:  # A traced overflow cannot raise.
            q = na.where(length <= limit, q, jnp.nan)
        if not options["causal"]:
            in_use = length if cache.window is None else offset + count
            slots = na.arange(key_axis, k.extent(self.axis))
            if in_use.names:
                slots = slots.expand({**in_use.shape, **slots.shape})
            options = {**options, "mask": _mask_and(options["mask"], slots < in_use)}
        is_placed = options["causal"] or options["window"] is not None
        return self._attend(q, k, v, offset=offset if is_placed else None, **options)

    def _require_window(self, held: int, window: Any, queries: int, keys: int) -> None:
        """Check that a call asks for just the keys that a cache with a window returns."""
        op = f"{self._op} with a cache that has window={held}"
        if isinstance(window, tuple | list) and len(window) == 2:
            matches = as_int(op, "window", window[0]) == held - 1
        else:
            matches = window is not None and as_int(op, "window", window) == held
        if not matches:
            raise ValueError(
                f"{op} needs causal=True and window={held}, or window=({held - 1}, right), but got "
                f"window={window}."
            )
        if queries != keys:
            raise AxisError(f"{op} needs a new key for each query, but got {keys} for {queries}.")

    def _apply_rope(
        self,
        q: Tensor,
        k: Tensor,
        feature: str,
        given: Positions | None,
        key_axis: str,
        offset: Operand | None,
        cache: KeyValueCache | None,
    ) -> tuple[Tensor, Tensor]:
        """Rotate the queries and the new keys. By default, positions continue from the cache's."""
        if self.rope is False:
            if given is not None:
                raise ValueError(f"{self._op} got positions, but was not made with rope=True.")
            return q, k
        of_queries: Operand
        of_keys: Operand
        if given is None:
            count = partial(na.arange, self.axis) if cache is None else cache.positions
            of_queries, of_keys = count(q.extent(self.axis)), count(k.extent(self.axis))
            if offset is not None:
                shifts = offset.shape if isinstance(offset, Tensor) else {}
                of_queries = of_queries.expand({**shifts, **of_queries.shape}) + offset
        elif isinstance(given, tuple):
            if len(given) != 2:
                raise ValueError(f"{self._op} needs a Tensor of positions, or a pair of them.")
            of_queries, of_keys = given[0], _rename_if_present(given[1], key_axis, self.axis)
        else:
            of_queries = of_keys = given
        rope = na.rope if self.rope is True else self.rope
        return rope(q, of_queries, feature), rope(k, of_keys, feature)

    def _along_axis(self, x: Tensor, key_axis: str) -> Tensor:
        """Keys or values with their positions along ``axis``, as a cache has them."""
        if key_axis in x.names:
            x = x.rename(key_axis, self.axis)
        if self.axis not in x.names:
            raise AxisError(
                f"{self._op} found no axis {self.axis!r} in the keys or values, whose heads are "
                f"{x.shape}. Name their positions with key_axis=, or a decoder's memory_axis=."
            )
        return x

    def _zero_padding(self, memory: Tensor, mask: Tensor | None, key_axis: str) -> Tensor:
        """Zeros where the mask hides a position from all, so that NaN there spoils no weight."""
        if not isinstance(memory, Tensor) or not isinstance(mask, Tensor):
            return memory
        axis = key_axis if key_axis in memory.names else self.axis
        outer = memory.rename(axis, key_axis).shape if axis in memory.names else {}
        shared = [name for name in mask.names if name in minus(outer, self.key_shape)]
        if key_axis not in shared or any(mask.extent(name) != outer[name] for name in shared):
            return memory  # Attention reports a mask that does not fit.
        seen = mask.astype(bool).any(minus(mask.names, shared))
        return na.where(seen.rename(key_axis, axis), memory, na.zeros_like(memory))

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, *, key_axis: str, **options: Any
    ) -> Tensor | tuple[Tensor, Tensor]:
        key = dropout_key(self.dropout)
        result: Tensor | tuple[Tensor, Tensor] = na.attention(
            q,
            k.rename(self.axis, key_axis),
            v.rename(self.axis, key_axis),
            query_axis=self.axis,
            key_axis=key_axis,
            dropout=0.0 if key is None else self.dropout.rate,
            key=key,
            **options,
        )
        return result

    def _project_output(
        self, attended: Tensor | tuple[Tensor, Tensor], local: dict[str, str]
    ) -> Tensor | tuple[Tensor, Tensor]:
        if isinstance(attended, Tensor):
            return self._merge_heads(attended, local)
        y, weights = attended
        return self._merge_heads(y, local), self._merge_groups(weights, local)


def _rename_if_present(x: Any, old: str, new: str) -> Any:
    return x.rename(old, new) if isinstance(x, Tensor) and old in x.names else x


def _aligned(
    options: dict[str, Any], cache: KeyValueCache, count: int
) -> tuple[dict[str, Any], int | None]:
    """The options for the keys in a window, and the longest text that any segments allow."""
    key_axis = options["key_axis"]
    align = partial(cache.align, count=count, axis=key_axis)
    aligned: dict[str, Any] = {
        role: align(options[role]) for role in ("mask", "bias") if isinstance(options[role], Tensor)
    }
    segments, limit = options["segments"], None
    if isinstance(segments, tuple | list) and len(segments) == 2:
        aligned["segments"] = segments[0], align(segments[1])
        limit = segments[1].extent(key_axis)
    elif segments is not None:
        raise AxisError(
            "A cache needs a pair of segments: those of the queries, and those of the whole text."
        )
    return options | aligned, limit


def _mask_and(mask: Tensor | None, keep: Tensor) -> Tensor:
    """``mask`` where ``keep`` holds, and false elsewhere, over the axes of either."""
    if mask is None:
        return keep
    if isinstance(mask, Tensor):
        keep, mask = na.broadcast_tensors(keep, mask)
        return na.where(keep, mask, na.zeros_like(mask))
    return na.where(keep, mask, False)
