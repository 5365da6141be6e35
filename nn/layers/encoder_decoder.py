"""A transformer's encoder and decoder, and the two together."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import Shape, Tensor
from named_axis.checks.arguments import as_int
from named_axis.typing import Initializer, ShapeLike

from ..layers.attention import Memory
from ..layers.dense import Linear
from ..layers.norms import LayerNorm
from ..layers.transformer import TransformerDecoderLayer, TransformerEncoderLayer
from ..variables.cache import KeyValueCache, restored_on_error
from ..variables.copies import copied
from ..variables.layer import Layer, Module
from ..variables.shapes import size
from ..variables.streams import next_key


class _Layers(Module):
    num_layers: int
    layers: nnx.List[Any]
    norm: Callable[[Tensor], Tensor] | None

    def __init__(
        self,
        layer: nnx.Module | Callable[[], nnx.Module],
        num_layers: int,
        *,
        norm: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        op = type(self).__name__
        self.num_layers = as_int(op, "num_layers", num_layers, at_least=1)
        if not callable(layer):
            raise TypeError(
                f"{op} needs a layer, or a function that makes one, but got {type(layer).__name__}."
            )
        if norm is not None and not callable(norm):
            raise TypeError(f"{op} needs norm to be a layer, but got {type(norm).__name__}.")
        make = partial(_clone_with_new_streams, layer) if isinstance(layer, nnx.Module) else layer
        self.layers = nnx.List([make() for _ in range(self.num_layers)])
        self.norm = norm

    def init_cache(self, shape: ShapeLike, **options: Any) -> list[KeyValueCache]:
        """Empty caches, one for each layer. Pass the list to each call, which appends to them.

        The arguments are those of ``MultiheadAttention.init_cache``.
        """
        return [layer.init_cache(shape, **options) for layer in self.layers]

    def _one_per_layer(self, given: Any, method: str) -> list[Any]:
        """Check that ``given``, the result of ``method``, has an entry for each layer."""
        if isinstance(given, Sequence | nnx.List) and len(given) == self.num_layers:
            return list(given)
        raise TypeError(
            f"{type(self).__name__} needs what its {method} gives: a list with an entry for each "
            f"of its {self.num_layers} layers."
        )

    def _run(self, x: Tensor, inputs: list[tuple[Any, ...]], cache: Any, options: Any) -> Tensor:
        """Apply the layers, each with its own further ``inputs``, and then the norm."""
        caches = None if cache is None else self._one_per_layer(cache, "init_cache")
        with restored_on_error(*caches or ()):
            for index, layer in enumerate(self.layers):
                own = {} if caches is None else {"cache": caches[index]}
                x = layer(x, *inputs[index], **own, **options)
            return x if self.norm is None else self.norm(x)


def _clone_with_new_streams(layer: nnx.Module) -> nnx.Module:
    """With the same streams, all the copies would drop the same values."""
    copy = copied(layer)
    for old, new in zip(_streams(layer), _streams(copy), strict=True):
        new.key.set_value(next_key(old))
    return copy


def _streams(layer: nnx.Module) -> list[nnx.RngStream]:
    return [node for _, node in nnx.iter_graph(layer) if isinstance(node, nnx.RngStream)]


class TransformerEncoder(_Layers):
    """Encoder layers in turn, and then a norm. To compile many layers as one, use a ``Stack``.

    Args:
        layer: A ``TransformerEncoderLayer`` to copy, so that as in PyTorch all start alike. Or a
            function without arguments, which is called to make each.
        num_layers: The number of layers.
        norm: A layer for the result, such as a ``LayerNorm``.

    Example:
        >>> layer = nn.TransformerEncoderLayer({"embed": 8}, 2, 32, axis="time", rngs=nnx.Rngs(0))
        >>> nn.TransformerEncoder(layer, 2)(na.ones({"time": 5, "embed": 8})).shape
        Shape(time=5, embed=8)
    """

    def __call__(
        self, x: Tensor, *, cache: Sequence[KeyValueCache] | None = None, **options: Any
    ) -> Tensor:
        """Apply the layers.

        Args:
            x: Has the layers' ``axis`` and ``shape``. Its other axes are batch axes.
            cache: From ``init_cache``.
            **options: For every layer, such as ``mask`` and ``causal``.
        """
        return self._run(x, [()] * self.num_layers, cache, options)


class TransformerDecoder(_Layers):
    """Decoder layers in turn, which all read one memory, and then a norm.

    Args:
        layer: A ``TransformerDecoderLayer`` to copy, so that as in PyTorch all start alike. Or a
            function without arguments, which is called to make each.
        num_layers: The number of layers.
        norm: A layer for the result, such as a ``LayerNorm``.

    Example:
        >>> layer = nn.TransformerDecoderLayer({"embed": 8}, 2, 32, axis="time", rngs=nnx.Rngs(0))
        >>> decoder = nn.TransformerDecoder(layer, 2)
        >>> memory = decoder.project_memory(na.ones({"time": 50, "embed": 8}))
        >>> cache = decoder.init_cache({"time": 100})
        >>> decoder(na.ones({"time": 1, "embed": 8}), memory, causal=True, cache=cache).shape
        Shape(time=1, embed=8)
    """

    def project_memory(self, memory: Tensor, *, memory_axis: str | None = None) -> list[Memory]:
        """Project an encoder's output once, for all the steps of decoding.

        Pass the list, which has keys and values for each layer, to a call as ``memory``. The
        arguments are those of ``TransformerDecoderLayer.project_memory``.
        """
        return [layer.project_memory(memory, memory_axis=memory_axis) for layer in self.layers]

    def __call__(
        self,
        x: Tensor,
        memory: Tensor | Sequence[Memory],
        *,
        cache: Sequence[KeyValueCache] | None = None,
        **options: Any,
    ) -> Tensor:
        """Apply the layers.

        Args:
            x: Has the layers' ``axis`` and ``shape``. Its other axes are batch axes.
            memory: An encoder's output, or the list from ``project_memory``.
            cache: From ``init_cache``.
            **options: For every layer, such as ``causal`` and ``memory_mask``.
        """
        if isinstance(memory, Tensor):
            return self._run(x, [(memory,)] * self.num_layers, cache, options)
        pairs = self._one_per_layer(memory, "project_memory")
        if not all(isinstance(pair, tuple) for pair in pairs):
            raise TypeError(
                f"{type(self).__name__} needs a Tensor as its memory, or the list from its own "
                "project_memory, which has a pair for each layer."
            )
        return self._run(x, [(pair,) for pair in pairs], cache, options)


class Transformer(Layer):
    """An ``encoder`` and a ``decoder``, each of which ends in a ``LayerNorm``.

    Other arguments are those of ``TransformerEncoderLayer``.

    Args:
        axis: The axis of the positions, in the source and in the target.
        num_encoder_layers: The depth of the encoder.
        num_decoder_layers: The depth of the decoder.
        weight_init: A JAX initialiser, which sees each projection as ``(inputs, outputs)``. By
            default, PyTorch's: Xavier's uniform. The norms start as the identity in any case.

    Example:
        >>> depths = dict(num_encoder_layers=1, num_decoder_layers=1)
        >>> model = nn.Transformer({"embed": 8}, 2, 32, axis="time", **depths, rngs=nnx.Rngs(0))
        >>> source, target = na.ones({"time": 50, "embed": 8}), na.ones({"time": 5, "embed": 8})
        >>> model(source, target, causal=True).shape
        Shape(time=5, embed=8)
    """

    shape: Shape
    encoder: TransformerEncoder
    decoder: TransformerDecoder

    def __init__(
        self,
        shape: ShapeLike,
        heads: int | ShapeLike = 8,
        hidden: int | ShapeLike = 2048,
        *,
        axis: str,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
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
        self.shape = self.read_shape(shape)
        shared: dict[str, Any] = dict(bias=bias, dtype=dtype, param_dtype=param_dtype, rngs=rngs)
        options: dict[str, Any] = dict(
            shared,
            axis=axis,
            dropout=dropout,
            activation=activation,
            layer_norm_eps=layer_norm_eps,
            norm_first=norm_first,
            weight_init=weight_init,
            bias_init=bias_init,
        )
        self.encoder = TransformerEncoder(
            partial(TransformerEncoderLayer, self.shape, heads, hidden, **options),
            as_int(self._op, "num_encoder_layers", num_encoder_layers, at_least=1),
            norm=LayerNorm(self.shape, eps=layer_norm_eps, **shared),
        )
        self.decoder = TransformerDecoder(
            partial(TransformerDecoderLayer, self.shape, heads, hidden, **options),
            as_int(self._op, "num_decoder_layers", num_decoder_layers, at_least=1),
            norm=LayerNorm(self.shape, eps=layer_norm_eps, **shared),
        )
        if weight_init is None:
            self._redraw_matrices(rngs)

    def _redraw_matrices(self, rngs: nnx.Rngs) -> None:
        """Xavier's uniform for every ``Linear``. The attention's other weights start so anyway."""
        for _, module in nnx.iter_modules(self):
            if isinstance(module, Linear):
                weight = module.weight
                bound = math.sqrt(6 / (size(module.in_shape) + size(module.out_shape)))
                uniform = partial(na.uniform, low=-bound, high=bound)
                weight.tensor = self.initial_value(weight.tensor.shape, None, rngs, default=uniform)

    def __call__(
        self,
        source: Tensor,
        target: Tensor,
        *,
        causal: bool = False,
        key_axis: str | None = None,
        source_mask: Tensor | None = None,
        target_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Tensor:
        """Encode ``source``, and decode ``target``. For other options, call the two halves.

        Args:
            source: Has ``axis`` and ``shape``. Its other axes are batch axes.
            target: Likewise, with any extent along ``axis``. The result has its axes.
            causal: Whether a position of the target sees the target only up to itself.
            key_axis: A name of its own for the keys' axis, for masks that have both queries and
                keys. Without it, ``axis`` on a mask means the keys.
            source_mask: True keeps a position of the source, in the encoder.
            target_mask: True keeps a position of the target, in the decoder.
            memory_mask: True keeps a position of the source, in the decoder. As in PyTorch,
                padding has to be masked both here and in ``source_mask``.
        """
        memory = self.encoder(source, key_axis=key_axis, mask=source_mask)
        return self.decoder(
            target,
            memory,
            causal=causal,
            key_axis=key_axis,
            mask=target_mask,
            memory_axis=key_axis,
            memory_mask=memory_mask,
        )
