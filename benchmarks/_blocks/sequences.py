"""Blocks of transformers: attention, and normalisation between matrix products."""

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F

import named_axis as na
from benchmarks._blocks.block import Block, gain, values, weight

AXES = dict(feature="dim", query_axis="time", key_axis="time")


def attention(title, batch, queries, keys, heads, *, causal=False, dtype="float32"):
    """Attention and the projection after it, with the heads stored as a projection leaves them."""

    def ours(q, k, v, w):
        return na.attention(q, k, v, **AXES, causal=causal).linear(w, ("head", "dim"))

    def stock(q, k, v, w):
        y = jax.nn.dot_product_attention(q, k, v, is_causal=causal)
        return jnp.einsum("bthd,ehd->bte", y, w)

    def pytorch(q, k, v, w):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=causal)
        return F.linear(y.transpose(1, 2).flatten(2), w.flatten(1))

    qkv = [values(batch=batch, time=time, head=heads, dim=64) for time in (queries, keys, keys)]
    inputs = [*qkv, weight(embed=heads * 64, head=heads, dim=64)]
    return Block(title, inputs, ours, stock, pytorch, dtype)


def grouped_query(title, batch, queries, keys, *, decoding=False):
    """Eight heads of queries share two of keys."""
    causal = not decoding

    def ours(q, k, v):
        return na.attention(q, k, v, **AXES, causal=causal)

    def stock(q, k, v):
        y = jax.nn.dot_product_attention(q.reshape(batch, queries, 8, 64), k, v, is_causal=causal)
        return y.reshape(q.shape)

    def pytorch(q, k, v):
        heads = (x.transpose(1, 2) for x in (q.flatten(2, 3), k, v))
        y = F.scaled_dot_product_attention(*heads, is_causal=causal, enable_gqa=True)
        return y.transpose(1, 2).reshape(q.shape)

    q = values(batch=batch, time=queries, head=2, group=4, dim=64)
    kv = values(batch=batch, time=keys, head=2, dim=64)
    return Block(title, [q, kv, kv], ours, stock, pytorch, backward=not decoding)


def swiglu(title, batch, time, embed, hidden, *, dtype="float32", backward=True):
    def ours(x, scale, gate, up, down):
        y = x.rms_norm("embed", scale, eps=1e-5)
        return x + (y.linear(gate, "embed").silu() * y.linear(up, "embed")).linear(down, "hidden")

    def stock(x, scale, gate, up, down):
        y = x.astype(jnp.float32)
        y = (y * jax.lax.rsqrt(jnp.square(y).mean(-1, keepdims=True) + 1e-5)).astype(dtype) * scale
        return x + (jax.nn.silu(y @ gate.T) * (y @ up.T)) @ down.T

    def pytorch(x, scale, gate, up, down):
        y = F.rms_norm(x, scale.shape, scale, 1e-5)
        return x + F.linear(F.silu(F.linear(y, gate)) * F.linear(y, up), down)

    x, up = values(batch=batch, time=time, embed=embed), weight(hidden=hidden, embed=embed)
    inputs = [x, gain(embed=embed), up, up, weight(embed=embed, hidden=hidden)]
    return Block(title, inputs, ours, stock, pytorch, dtype, backward)


def mlp(title, batch, time, embed):
    def ours(x, scale, shift, up, bias, down):
        y = x.layer_norm("embed", scale, shift).linear(up, "embed", bias)
        return x + y.gelu_exact().linear(down, "hidden")

    def stock(x, scale, shift, up, bias, down):
        y = (jax.nn.standardize(x, epsilon=1e-5) * scale + shift) @ up.T + bias
        return x + jax.nn.gelu(y, approximate=False) @ down.T

    def pytorch(x, scale, shift, up, bias, down):
        y = F.linear(torch.layer_norm(x, scale.shape, scale, shift), up, bias)
        return x + F.linear(F.gelu(y), down)

    inputs = [
        values(batch=batch, time=time, embed=embed),
        gain(embed=embed),
        values(0.1, embed=embed),
        weight(hidden=4 * embed, embed=embed),
        values(0.1, hidden=4 * embed),
        weight(embed=embed, hidden=4 * embed),
    ]
    return Block(title, inputs, ours, stock, pytorch)


BLOCKS = [
    attention("BERT: attention, projection, 8x128 positions", 8, 128, 128, 4),
    attention(
        "ViT: attention, projection, 2x197 positions, bfloat16", 2, 197, 197, 6, dtype="bfloat16"
    ),
    attention("GPT: causal attention, projection, 2x512 positions", 2, 512, 512, 4, causal=True),
    attention("Whisper: attention, projection, 1x1500 positions", 1, 1500, 1500, 2),
    grouped_query("Llama: causal grouped-query attention, 1x512 positions", 1, 512, 512),
    grouped_query(
        "Llama: grouped-query attention, decoding 4x2048 keys", 4, 1, 2048, decoding=True
    ),
    mlp("ViT: layer norm, MLP, 2x197x384", 2, 197, 384),
    swiglu("Llama: RMS norm, SwiGLU, 2x128x512", 2, 128, 512, 1376),
    swiglu("Llama: RMS norm, SwiGLU, 2x128x512, bfloat16", 2, 128, 512, 1376, dtype="bfloat16"),
    swiglu(
        "Llama: RMS norm, SwiGLU, decoding 1x1x1024, bfloat16",
        1,
        1,
        1024,
        2816,
        dtype="bfloat16",
        backward=False,
    ),
]
