"""A transformer's encoder and decoder layers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import Shape, Tensor
from named_axis.checks.arguments import as_flag, require_choice
from named_axis.ops.products.attention import Segments, Window
from named_axis.typing import Initializer, Operand, ShapeLike

from ..layers.attention import Memory, MultiheadAttention, Rope
from ..layers.dense import Linear
from ..layers.dropout import Dropout
from ..layers.norms import LayerNorm
from ..variables.cache import KeyValueCache, restored_on_error
from ..variables.layer import Layer

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": na.relu, "gelu": na.gelu_exact}


class _TransformerLayer(Layer):
    _has_cross_attention: ClassVar[bool] = False

    shape: Shape
    activation: Callable[[Tensor], Tensor]
    norm_first: bool
    self_attn: MultiheadAttention
    linear1: Linear
    linear2: Linear
    norm1: LayerNorm
    norm2: LayerNorm
    dropout: Dropout
    multihead_attn: MultiheadAttention  # This and norm3 are in a decoder layer only.
    norm3: LayerNorm

    def __init__(
        self,
        shape: ShapeLike,
        heads: int | ShapeLike,
        hidden: int | ShapeLike = 2048,
        *,
        axis: str,
        kv_heads: int | None = None,
        head_dim: int | None = None,
        rope: bool | Rope = False,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        norm_first: bool = False,
        bias: bool = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        if not callable(activation):
            require_choice(self._op, "activation", activation, _ACTIVATIONS)
            activation = _ACTIVATIONS[activation]
        self.activation = activation
        self.norm_first = as_flag(self._op, "norm_first", norm_first)
        self.shape = self.read_shape(shape)
        wide = self._read_shape_or_extent("hidden", hidden)
        shared: dict[str, Any] = dict(bias=bias, dtype=dtype, param_dtype=param_dtype, rngs=rngs)
        projecting: dict[str, Any] = dict(shared, weight_init=weight_init, bias_init=bias_init)
        attending: dict[str, Any] = dict(
            projecting, kv_heads=kv_heads, head_dim=head_dim, dropout=dropout
        )
        self.self_attn = MultiheadAttention(self.shape, heads, axis=axis, rope=rope, **attending)
        self.linear1 = Linear(self.shape, wide, **projecting)
        self.linear2 = Linear(wide, self.shape, **projecting)
        self.norm1 = LayerNorm(self.shape, eps=layer_norm_eps, **shared)
        self.norm2 = LayerNorm(self.shape, eps=layer_norm_eps, **shared)
        self.dropout = Dropout(dropout, rngs=rngs)
        if self._has_cross_attention:
            self.multihead_attn = MultiheadAttention(self.shape, heads, axis=axis, **attending)
            self.norm3 = LayerNorm(self.shape, eps=layer_norm_eps, **shared)

    def init_cache(self, shape: ShapeLike, **options: Any) -> KeyValueCache:
        """An empty cache for the self-attention.

        The arguments are those of ``MultiheadAttention.init_cache``.
        """
        return self.self_attn.init_cache(shape, **options)

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))

    def _residual(self, x: Tensor, block: Callable[[Tensor], Tensor], norm: LayerNorm) -> Tensor:
        if self.norm_first:
            return x + self.dropout(block(norm(x)))
        return norm(x + self.dropout(block(x)))


class TransformerEncoderLayer(_TransformerLayer):
    """Self-attention along ``axis``, then a two-layer perceptron, each with a residual and a norm.

    Args:
        shape: The axes of an embedding.
        heads: A count, for an axis named ``head``, or a shape with one axis.
        hidden: The perceptron's width: an extent, for an axis named ``hidden``, or a shape.
        axis: The axis of the positions.
        kv_heads: With fewer than ``heads``, runs of query heads share their keys and values.
        head_dim: The size of a head. By default, the heads divide the size of ``shape``.
        rope: Whether queries and keys get rotary positions. For other options than the defaults,
            pass a function such as ``partial(na.rope, base=1e6)``.
        dropout: The rate of every dropout in the layer.
        activation: A function, ``"relu"``, or ``"gelu"``, which as in PyTorch is ``gelu_exact``.
        layer_norm_eps: The ``eps`` of the two norms.
        norm_first: Whether a norm comes before its block, and not after the residual.
        bias: Whether the projections and the norms add learned biases.
        weight_init: A JAX initialiser, which sees each projection as ``(inputs, outputs)``. By
            default, PyTorch's. The norms start as the identity in any case.
        bias_init: A JAX initialiser for the projections' biases. By default, PyTorch's.
        dtype: The dtype to compute in. By default, inputs and weights promote as in any op.
        param_dtype: The dtype to store the weights in.
        rngs: The source of the initial weights, and of the dropout's keys.

    Example:
        >>> layer = nn.TransformerEncoderLayer({"embed": 8}, 2, 32, axis="time", rngs=nnx.Rngs(0))
        >>> layer(na.ones({"time": 5, "embed": 8}), causal=True).shape
        Shape(time=5, embed=8)
    """

    def __call__(
        self,
        x: Tensor,
        *,
        key_axis: str | None = None,
        mask: Tensor | None = None,
        causal: bool = False,
        bias: Tensor | None = None,
        cache: KeyValueCache | None = None,
        window: Window | None = None,
        segments: Segments | None = None,
        softcap: Operand | None = None,
        scale: Operand | None = None,
        positions: Operand | None = None,
    ) -> Tensor:
        """Apply the two blocks.

        The options are those of ``MultiheadAttention.__call__``.

        Args:
            x: Has ``axis`` and ``shape``. Its other axes are batch axes.
        """
        attend = partial(
            self.self_attn,
            key_axis=key_axis,
            mask=mask,
            causal=causal,
            bias=bias,
            cache=cache,
            window=window,
            segments=segments,
            softcap=softcap,
            scale=scale,
            positions=positions,
        )
        with restored_on_error(cache):
            x = self._residual(self.read_input(x, self.shape), attend, self.norm1)
            return self._residual(x, self._feed_forward, self.norm2)


class TransformerDecoderLayer(_TransformerLayer):
    """Self-attention, attention to a memory, and a perceptron, each with a residual and a norm.

    ``axis`` runs over the positions of the memory too. Only the self-attention gets ``rope``. The
    arguments are those of ``TransformerEncoderLayer``.

    Example:
        >>> layer = nn.TransformerDecoderLayer({"embed": 8}, 2, 32, axis="time", rngs=nnx.Rngs(0))
        >>> memory = na.ones({"time": 50, "embed": 8})
        >>> layer(na.ones({"time": 5, "embed": 8}), memory, causal=True).shape
        Shape(time=5, embed=8)
    """

    _has_cross_attention = True

    def project_memory(self, memory: Tensor, *, memory_axis: str | None = None) -> Memory:
        """Project an encoder's output once, for all steps. Pass the pair to a call as ``memory``.

        Args:
            memory: Has ``shape``, and ``axis`` or ``memory_axis``.
            memory_axis: The axis of its positions, if not ``axis``.
        """
        return self.multihead_attn.project_memory(memory, key_axis=memory_axis)

    def __call__(
        self,
        x: Tensor,
        memory: Tensor | Memory,
        *,
        key_axis: str | None = None,
        mask: Tensor | None = None,
        causal: bool = False,
        bias: Tensor | None = None,
        cache: KeyValueCache | None = None,
        window: Window | None = None,
        positions: Operand | None = None,
        memory_axis: str | None = None,
        memory_mask: Tensor | None = None,
        memory_bias: Tensor | None = None,
    ) -> Tensor:
        """Apply the three blocks.

        A query sees all the memory, even with ``causal``: only the options that start with
        ``memory_`` apply to it. Other options are those of ``MultiheadAttention.__call__``.

        Args:
            x: Has ``axis`` and ``shape``. Its other axes are batch axes.
            memory: An encoder's output, with ``shape``, and ``axis`` or ``memory_axis`` at any
                extent. Or the pair from ``project_memory``.
            memory_axis: As ``key_axis``, for the positions of the memory.
            memory_mask: As ``mask``: true keeps a position of the memory.
            memory_bias: As ``bias``, for the attention to the memory.
        """
        if not isinstance(memory, Tensor | tuple):
            raise TypeError(
                f"{self._op} needs a memory: a Tensor, or the pair from project_memory, but got "
                f"{type(memory).__name__}. For a decoder without one, call a "
                "TransformerEncoderLayer with causal=True."
            )
        attend = partial(
            self.self_attn,
            key_axis=key_axis,
            mask=mask,
            causal=causal,
            bias=bias,
            cache=cache,
            window=window,
            positions=positions,
        )
        attend_to_memory = partial(
            self.multihead_attn, k=memory, key_axis=memory_axis, mask=memory_mask, bias=memory_bias
        )
        with restored_on_error(cache):
            x = self._residual(self.read_input(x, self.shape), attend, self.norm1)
            x = self._residual(x, attend_to_memory, self.norm2)
            return self._residual(x, self._feed_forward, self.norm3)
