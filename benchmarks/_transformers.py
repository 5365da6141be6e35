"""One transformer three times: in our layers, in PyTorch's, and in stock Flax's."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
import torch
from flax import nnx

import named_axis as na
from named_axis import losses, nn


class Config(NamedTuple):
    layers: int
    width: int
    heads: int
    hidden: int
    vocab: int
    time: int
    dtype: Any = None
    """What the JAX layers compute in. The weights and the loss are float32."""


class Ours(nnx.Module):
    def __init__(self, config, rngs):
        embed = {"embed": config.width}
        shared = dict(dtype=config.dtype, rngs=rngs)
        options = dict(axis="time", dropout=0, activation="gelu", norm_first=True, **shared)
        self.tokens = nn.Embedding({"vocab": config.vocab}, embed, rngs=rngs)
        self.positions = nn.Param(na.normal({"time": config.time, **embed}, rngs.params()))
        self.layers = nnx.List(
            nn.TransformerEncoderLayer(embed, config.heads, config.hidden, **options)
            for _ in range(config.layers)
        )
        self.output = nn.Linear(embed, {"vocab": config.vocab}, **shared)

    def loss(self, tokens, targets):
        x = self.tokens(tokens) + self.positions.tensor
        for layer in self.layers:
            x = layer(x, causal=True)
        return losses.cross_entropy(
            self.output(x).astype(float), targets, "vocab", reduction="mean"
        )


class Torch(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        options = dict(dropout=0, activation="gelu", norm_first=True, batch_first=True)
        self.tokens, self.output = (
            torch.nn.Embedding(config.vocab, config.width),
            torch.nn.Linear(config.width, config.vocab),
        )
        self.positions = torch.nn.Parameter(torch.empty(config.time, config.width))
        self.layers = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(config.width, config.heads, config.hidden, **options)
            for _ in range(config.layers)
        )
        mask = torch.nn.Transformer.generate_square_subsequent_mask(config.time)
        self.register_buffer("mask", mask, persistent=False)

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions
        for layer in self.layers:
            x = layer(x, self.mask, is_causal=True)
        return self.output(x)


def _copy(stock, weight, bias):
    scale = stock.kernel if hasattr(stock, "kernel") else stock.scale
    scale[...], stock.bias[...] = weight.T.reshape(scale.shape), bias.reshape(stock.bias.shape)
    return stock


class FlaxLayer(nnx.Module):
    def __init__(self, config, ours, rngs):
        weights = jax.tree.map(jnp.asarray, nn.torch_state_dict(ours))
        shared = dict(dtype=config.dtype, rngs=rngs)

        def like(name, stock):
            return _copy(stock, weights[f"{name}.weight"], weights[f"{name}.bias"])

        self.norm1, self.norm2 = (
            like(f"norm{i}", nnx.LayerNorm(config.width, epsilon=1e-5, **shared)) for i in "12"
        )
        self.up = like("linear1", nnx.Linear(config.width, config.hidden, **shared))
        self.down = like("linear2", nnx.Linear(config.hidden, config.width, **shared))
        self.attend = nnx.MultiHeadAttention(config.heads, config.width, decode=False, **shared)
        like("self_attn.out_proj", self.attend.out)
        packed = (jnp.split(weights[f"self_attn.in_proj_{kind}"], 3) for kind in ("weight", "bias"))
        for role, *pair in zip(("query", "key", "value"), *packed, strict=True):
            _copy(getattr(self.attend, role), *pair)

    def __call__(self, x):
        x += self.attend(self.norm1(x), mask=nnx.make_causal_mask(x[..., 0]))
        return x + self.down(nnx.gelu(self.up(self.norm2(x)), approximate=False))


class Flax(nnx.Module):
    def __init__(self, config, ours, rngs):
        self.tokens = nnx.Embed(config.vocab, config.width, rngs=rngs)
        self.tokens.embedding[...] = ours.tokens.weight[...]
        self.positions = nnx.Param(ours.positions[...])
        self.layers = nnx.Sequential(*(FlaxLayer(config, layer, rngs) for layer in ours.layers))
        self.output = _copy(
            nnx.Linear(config.width, config.vocab, dtype=config.dtype, rngs=rngs),
            ours.output.weight[...],
            ours.output.bias[...],
        )

    def loss(self, tokens, targets):
        logits = self.output(self.layers(self.tokens(tokens) + self.positions[...]))
        return optax.softmax_cross_entropy_with_integer_labels(logits.astype(float), targets).mean()
