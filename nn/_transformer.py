"""A transformer's encoder layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from named_axis.axes import ShapeLike
from named_axis.checks import as_flag, require_choice
from named_axis.ops.activations import gelu_exact, relu
from named_axis.tensor import Tensor

from ._attention import MultiheadAttention
from ._cache import KeyValueCache
from ._dense import Linear
from ._dropout import Dropout
from ._layer import Layer
from ._norms import LayerNorm

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": relu, "gelu": gelu_exact}


class TransformerEncoderLayer(Layer):
    """Self-attention along ``axis``, then a two-layer perceptron, each with a residual and a norm.

    ``hidden`` is an extent, for an axis named ``hidden``, or a shape. ``activation`` is a function,
    ``"relu"``, or ``"gelu"``, which as in PyTorch means ``gelu_exact``.
    """

    def __init__(
        self,
        shape: ShapeLike,
        heads: int | ShapeLike,
        hidden: int | ShapeLike = 2048,
        *,
        axis: str,
        kv_heads: int | None = None,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        norm_first: bool = False,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        if not callable(activation):
            require_choice(self._op, "activation", activation, _ACTIVATIONS)
            activation = _ACTIVATIONS[activation]
        self.activation, self.norm_first = activation, as_flag(self._op, "norm_first", norm_first)
        self.shape, wide = self._sizes(shape), self._or_extent("hidden", hidden)
        shared: dict[str, Any] = dict(bias=bias, dtype=dtype, param_dtype=param_dtype, rngs=rngs)
        self.self_attn = MultiheadAttention(
            self.shape, heads, axis=axis, kv_heads=kv_heads, dropout=dropout, **shared
        )
        self.linear1 = Linear(self.shape, wide, **shared)
        self.linear2 = Linear(wide, self.shape, **shared)
        self.norm1 = LayerNorm(self.shape, eps=layer_norm_eps, **shared)
        self.norm2 = LayerNorm(self.shape, eps=layer_norm_eps, **shared)
        self.dropout = Dropout(dropout, rngs=rngs)

    def init_cache(self, shape: ShapeLike) -> KeyValueCache:
        """An empty cache for the attention: see ``MultiheadAttention.init_cache``."""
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
    ) -> Tensor:
        """The options are those of ``MultiheadAttention``."""

        def attend(x: Tensor) -> Tensor:
            y = self.self_attn(
                x, key_axis=key_axis, mask=mask, causal=causal, bias=bias, cache=cache
            )
            return self.dropout(y)

        def feed_forward(x: Tensor) -> Tensor:
            return self.dropout(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        x = self._input(x, self.shape)
        for block, norm in ((attend, self.norm1), (feed_forward, self.norm2)):
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x
