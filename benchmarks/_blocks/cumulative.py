"""Blocks with masks, quantiles, running ops and triangles."""

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F

import named_axis as na
from benchmarks._blocks.block import Block, indices, values, weight


def masked_pooling(title, batch, time, embed):
    """The mean plus the deviation of the frames of a padded batch."""

    def ours(x, w, lengths):
        keep = na.arange("time", time).expand({"batch": batch}) < lengths + 2
        frames = x.linear(w, "embed").relu()
        return frames.mean("time", mask=keep) + frames.std("time", mask=keep)

    def stock(x, w, lengths):
        keep = (jnp.arange(time) < lengths[:, None] + 2)[..., None]
        frames = jax.nn.relu(x @ w.T)
        return frames.mean(1, where=keep) + frames.std(1, ddof=1, where=keep)

    def pytorch(x, w, lengths):
        keep = (torch.arange(time) < lengths[:, None] + 2)[..., None].expand(x.shape)
        frames = F.linear(x, w).relu()
        return torch.masked.mean(frames, 1, mask=keep) + torch.masked.std(frames, 1, mask=keep)

    x, w = values(batch=batch, time=time, embed=embed), weight(out=embed, embed=embed)
    return Block(title, [x, w, indices(time, batch=batch)], ours, stock, pytorch)


def dynamic_threshold(title, batch, pixels):
    return Block(
        title,
        [values(batch=batch, pixel=pixels)],
        lambda x: (x / x.abs().quantile(0.995, "pixel")).clamp(-1, 1),
        lambda x: jnp.clip(x / jnp.quantile(abs(x), 0.995, 1, keepdims=True), -1, 1),
        lambda x: (x / x.abs().quantile(0.995, 1, keepdim=True)).clamp(-1, 1),
        backward=False,
    )


def rendering(title, rays, samples):
    return Block(
        title,
        [values(mean=3, ray=rays, sample=samples), values(ray=rays, sample=samples)],
        lambda x, colour: (x.sigmoid().cumprod("sample") * colour).trapezoid("sample"),
        lambda x, colour: jnp.trapezoid(jax.nn.sigmoid(x).cumprod(1) * colour),
        lambda x, colour: torch.trapezoid(x.sigmoid().cumprod(1) * colour),
    )


def ranking_loss(title, lists, items):
    return Block(
        title,
        [values(list=lists, item=items)],
        lambda x: x.logcumsumexp("item") - x,
        lambda x: jax.lax.cumlogsumexp(x, 1) - x,
        lambda x: x.logcumsumexp(1) - x,
    )


def linear_attention(title, batch, time, embed):
    def ours(q, k, v):
        return q.contract(k, "embed").tril(("query", "key")).contract(v, "key")

    keys = values(batch=batch, key=time, embed=embed)
    return Block(
        title,
        [values(batch=batch, query=time, embed=embed), keys, keys],
        ours,
        lambda q, k, v: jnp.tril(q @ k.mT) @ v,
        lambda q, k, v: (q @ k.mT).tril() @ v,
    )


def gated_recurrence(title, batch, time, embed):
    def compose(a, b):
        return a[0] * b[0], a[1] * b[0] + b[1]

    def ours(x, w):
        return na.associative_scan(compose, "time")((x.sigmoid(), x * w))[1]

    def stock(x, w):
        return jax.lax.associative_scan(compose, (jax.nn.sigmoid(x), x * w), axis=1)[1]

    def pytorch(x, w):
        states = [torch.zeros(batch, embed)]
        for decay, drive in zip(x.sigmoid().unbind(1), (x * w).unbind(1), strict=True):
            states.append(decay * states[-1] + drive)
        return torch.stack(states[1:], 1)

    inputs = [values(batch=batch, time=time, embed=embed), values(embed=embed)]
    return Block(title, inputs, ours, stock, pytorch)


BLOCKS = [
    masked_pooling("x-vector: linear, masked mean and std, 32x200x128", 32, 200, 128),
    dynamic_threshold("Imagen: threshold at a quantile, 8x12,288", 8, 12288),
    rendering("NeRF: sigmoid, cumprod, trapezoid, 4096x64", 4096, 64),
    ranking_loss("ListMLE: logcumsumexp, 1024x128", 1024, 128),
    linear_attention("Linear attention: contract, tril, contract, 16x256x64", 16, 256, 64),
    gated_recurrence("minGRU: sigmoid, associative_scan, 8x512x128", 8, 512, 128),
]
