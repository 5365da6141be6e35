"""A transformer's encoder layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import Tensor
from named_axis.checks import as_flag, require_choice
from named_axis.ops.attention import Segments, Window
from named_axis.typing import Initializer, Operand, ShapeLike

from ._attention import MultiheadAttention, Rope
from ._cache import KeyValueCache
from ._dense import Linear
from ._dropout import Dropout
from ._layer import Layer
from ._norms import LayerNorm

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": na.relu, "gelu": na.gelu_exact}


class TransformerEncoderLayer(Layer):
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
        wide = self._or_extent("hidden", hidden)
        shared: dict[str, Any] = dict(bias=bias, dtype=dtype, param_dtype=param_dtype, rngs=rngs)
        projecting: dict[str, Any] = dict(shared, weight_init=weight_init, bias_init=bias_init)
        self.self_attn = MultiheadAttention(
            self.shape,
            heads,
            axis=axis,
            kv_heads=kv_heads,
            head_dim=head_dim,
            rope=rope,
            dropout=dropout,
            **projecting,
        )
        self.linear1 = Linear(self.shape, wide, **projecting)
        self.linear2 = Linear(wide, self.shape, **projecting)
        self.norm1 = LayerNorm(self.shape, eps=layer_norm_eps, **shared)
        self.norm2 = LayerNorm(self.shape, eps=layer_norm_eps, **shared)
        self.dropout = Dropout(dropout, rngs=rngs)

    def init_cache(self, shape: ShapeLike) -> KeyValueCache:
        """An empty cache for the attention, for decoding a step at a time.

        Args:
            shape: The inputs' other axes. The extent of ``axis`` is the room to reserve.

        Returns:
            A cache to pass to each call, which appends to it.

        Example:
            >>> layer = nn.TransformerEncoderLayer({"c": 8}, 2, 32, axis="time", rngs=nnx.Rngs(0))
            >>> layer.init_cache({"time": 100}).keys.tensor.shape
            Shape(head=2, time=100, head_dim=4)
        """
        return self.self_attn.init_cache(shape)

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

        Args:
            x: Has ``axis`` and ``shape``. Its other axes are batch axes.
            key_axis: A name of its own for the keys' axis, for a mask or a bias that has both.
                Without it, ``axis`` on those means the keys.
            mask: True keeps a key. It has any of the batch axes, the heads, queries and keys.
            causal: Whether a query sees only the keys up to its own position.
            bias: Added to the scores. It has the axes that a mask may have.
            cache: From ``init_cache``. The call appends to it, and the queries follow the positions
                in it and see them too. The keys of a mask or a bias then span its whole room.
            window: As in ``na.attention``: with ``causal``, the last so many keys; or
                ``(left, right)``.
            segments: For packed sequences, ints along ``axis``: a query sees only the keys with
                its number. Or a pair, for the queries and the keys, as a cache needs.
            softcap: The scores become ``softcap * tanh(scores / softcap)``, before bias and mask.
            scale: Multiplies the scores. By default, one over the root of the size of a head.
            positions: For ``rope``: along ``axis`` and any batch axes, as for a left-padded batch.
                By default they count on from the cache's length, or from 0.

        Returns:
            The axes of ``x``.
        """

        def attend(x: Tensor) -> Tensor:
            y = self.self_attn(
                x,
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
            return self.dropout(y)

        def feed_forward(x: Tensor) -> Tensor:
            hidden = self.dropout(self.activation(self.linear1(x)))
            return self.dropout(self.linear2(hidden))

        x = self.read_input(x, self.shape)
        for block, norm in ((attend, self.norm1), (feed_forward, self.norm2)):
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x
