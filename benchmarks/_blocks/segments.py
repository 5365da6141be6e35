"""Blocks that group or search: graph attention, pooling by segment, and binning."""

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F

from benchmarks._blocks.block import Block, indices, values, weight


def graph_attention(title, nodes, edges, heads, dim):
    def ours(x, scores, senders, receivers):
        shares = scores.leaky_relu(0.2).segment_softmax("edge", receivers, nodes)
        return (x.gather("node", senders) * shares).scatter_add("edge", receivers, "node", nodes)

    def stock(x, scores, senders, receivers):
        scores = jax.nn.leaky_relu(scores, 0.2)
        peaks = jax.ops.segment_max(jax.lax.stop_gradient(scores), receivers, nodes)
        weights = jnp.exp(scores - peaks[receivers])
        shares = weights / jax.ops.segment_sum(weights, receivers, nodes)[receivers]
        return jax.ops.segment_sum(x[senders] * shares[..., None], receivers, nodes)

    def pytorch(x, scores, senders, receivers):
        scores = F.leaky_relu(scores, 0.2)
        index = receivers.long()[:, None].expand_as(scores)
        zeros = scores.new_zeros(nodes, heads)
        peaks = zeros.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
        weights = (scores - peaks.gather(0, index)).exp()
        shares = weights / zeros.scatter_add(0, index, weights).gather(0, index)
        messages = x.index_select(0, senders) * shares[..., None]
        return torch.zeros_like(x).index_add(0, receivers, messages)

    ends = indices(nodes, edge=edges)
    inputs = [values(node=nodes, head=heads, dim=dim), values(edge=edges, head=heads), ends, ends]
    return Block(title, inputs, ours, stock, pytorch)


def max_pooling(title, points, cells, features):
    def ours(x, w, cell):
        return x.linear(w, "feature").scatter_reduce("point", cell, "cell", cells, "amax").tanh()

    def stock(x, w, cell):
        peaks = jax.ops.segment_max(x @ w.T, cell, cells)
        return jnp.tanh(jnp.where(peaks == -jnp.inf, 0, peaks))

    def pytorch(x, w, cell):
        index = cell.long()[:, None].expand_as(x)
        zeros = x.new_zeros(cells, features)
        return zeros.scatter_reduce(0, index, F.linear(x, w), "amax", include_self=False).tanh()

    x, w = values(point=points, feature=features), weight(out=features, feature=features)
    return Block(title, [x, w, indices(cells, point=points)], ours, stock, pytorch)


def binned_embedding(title, batch, fields, bins, embed):
    def ours(x, widths, table):
        edges = widths.abs().cumsum("bin")
        return table.gather("bin", edges.searchsorted(x.abs(), "bin")).mean("field")

    def stock(x, widths, table):
        return table[jnp.searchsorted(jnp.abs(widths).cumsum(), jnp.abs(x))].mean(1)

    def pytorch(x, widths, table):
        return F.embedding(torch.searchsorted(widths.abs().cumsum(0), x.abs()), table).mean(1)

    inputs = [
        values(batch=batch, field=fields),
        values(0.0, 4 / bins, bin=bins),
        values(bin=bins + 1, embed=embed),
    ]
    return Block(title, inputs, ours, stock, pytorch, backward=False)


def token_pruning(title, tokens, embed, size):
    def ours(x, keep, w):
        first = (keep > 0) & ((keep > 0).cumsum("token") <= size)
        return x.compress("token", first, size=size).linear(w, "embed")

    def stock(x, keep, w):
        return jnp.compress(keep > 0, x, 0, size=size) @ w.T

    def pytorch(x, keep, w):
        return F.linear(x[keep > 0][:size], w)

    x, w = values(token=tokens, embed=embed), weight(out=embed, embed=embed)
    return Block(title, [x, indices(2, token=tokens), w], ours, stock, pytorch)


BLOCKS = [
    graph_attention("Segments: softmax, gather, scatter_add, 50,000 edges", 5000, 50000, 4, 16),
    max_pooling("Segments: linear, amax, tanh, 30,000 points in 3,000 cells", 30000, 3000, 32),
    binned_embedding("Searching: searchsorted, embedding, 4096x16 in 256 bins", 4096, 16, 256, 16),
    token_pruning("Searching: compress, linear, 4,096 of 16,384 tokens", 16384, 64, 4096),
]
