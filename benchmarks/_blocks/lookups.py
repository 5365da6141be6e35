"""Blocks that index: losses over classes, embeddings, graph networks and sampling."""

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F

from benchmarks._blocks.block import Block, gain, indices, values, weight
from named_axis import losses


def stock_cross_entropy(logits, labels, axis):
    picked = jnp.take_along_axis(logits, jnp.expand_dims(labels, axis), axis)
    return jax.nn.logsumexp(logits, axis) - picked.squeeze(axis)


def language_head(title, tokens, embed, classes):
    return Block(
        title,
        [
            values(token=tokens, embed=embed),
            weight(vocab=classes, embed=embed),
            indices(classes, token=tokens),
        ],
        lambda x, w, labels: losses.cross_entropy(x.linear(w, "embed"), labels, "vocab"),
        lambda x, w, labels: stock_cross_entropy(x @ w.T, labels, 1),
        lambda x, w, labels: F.cross_entropy(F.linear(x, w), labels, reduction="none"),
    )


def cross_entropy(title, **shape):
    """The classes are the second axis, ``c``."""
    others = {name: extent for name, extent in shape.items() if name != "c"}
    return Block(
        title,
        [values(**shape), indices(shape["c"], **others)],
        lambda x, labels: losses.cross_entropy(x, labels, "c"),
        lambda x, labels: stock_cross_entropy(x, labels, 1),
        lambda x, labels: F.cross_entropy(x, labels, reduction="none"),
    )


def embedding(title, batch, time, embed, words):
    def ours(table, positions, scale, tokens):
        return (table.gather("vocab", tokens) + positions).layer_norm("embed", scale)

    def stock(table, positions, scale, tokens):
        return jax.nn.standardize(table[tokens] + positions, epsilon=1e-5) * scale

    def pytorch(table, positions, scale, tokens):
        return torch.layer_norm(F.embedding(tokens, table) + positions, scale.shape, scale)

    tables = values(vocab=words, embed=embed), values(time=time, embed=embed)
    inputs = [*tables, gain(embed=embed), indices(words, batch=batch, time=time)]
    return Block(title, inputs, ours, stock, pytorch)


def message_passing(title, nodes, edges, features):
    def ours(x, w, strength, senders, receivers):
        messages = x.gather("node", senders) * strength
        total = messages.scatter_add("edge", receivers, "node", nodes)
        return total.linear(w, "feature").relu()

    def stock(x, w, strength, senders, receivers):
        total = jax.ops.segment_sum(x[senders] * strength[:, None], receivers, nodes)
        return jax.nn.relu(total @ w.T)

    def pytorch(x, w, strength, senders, receivers):
        messages = x.index_select(0, senders) * strength[:, None]
        return F.linear(torch.zeros_like(x).index_add(0, receivers, messages), w).relu()

    x, w = values(node=nodes, feature=features), weight(out=features, feature=features)
    ends = indices(nodes, edge=edges)
    return Block(title, [x, w, values(edge=edges), ends, ends], ours, stock, pytorch)


def router(title, tokens, embed, experts):
    def ours(x, w):
        return x.linear(w, "embed").softmax("expert").top_k("expert", 2)[0]

    return Block(
        title,
        [values(token=tokens, embed=embed), weight(expert=experts, embed=embed)],
        ours,
        lambda x, w: jax.lax.top_k(jax.nn.softmax(x @ w.T), 2)[0],
        lambda x, w: F.linear(x, w).softmax(-1).topk(2).values,
    )


def top_k_sampling(title, batch, words, dtype):
    return Block(
        title,
        [values(batch=batch, vocab=words)],
        lambda x: (x / 0.8).top_k("vocab", 50)[0].softmax("vocab"),
        lambda x: jax.nn.softmax(jax.lax.top_k(x / 0.8, 50)[0]),
        lambda x: (x / 0.8).topk(50).values.softmax(-1),
        dtype,
        backward=False,
    )


def nucleus_sampling(title, batch, words):
    return Block(
        title,
        [values(batch=batch, vocab=words)],
        lambda x: x.sort("vocab", descending=True).softmax("vocab").cumsum("vocab"),
        lambda x: jax.nn.softmax(jnp.sort(x, descending=True)).cumsum(-1),
        lambda x: x.sort(descending=True).values.softmax(-1).cumsum(-1),
        backward=False,
    )


BLOCKS = [
    cross_entropy("GPT: cross-entropy, 256 tokens of 16,000 classes", token=256, c=16000),
    language_head("GPT: projection, cross-entropy, 256 tokens of 16,000 classes", 256, 128, 16000),
    cross_entropy("DeepLab: cross-entropy, 4x21x129x129", n=4, c=21, y=129, x=129),
    embedding("BERT: embedding, layer norm, 16x128 of 16,000x256", 16, 128, 256, 16000),
    message_passing("Graph: gather, scatter_add, linear, 50,000 edges", 5000, 50000, 64),
    router("Experts: softmax router, top 2 of 64, 4096 tokens", 4096, 256, 64),
    top_k_sampling("Sampling: top_k, softmax, 8x32,000, bfloat16", 8, 32000, "bfloat16"),
    nucleus_sampling("Sampling: sort, softmax, cumsum, 1x50,257", 1, 50257),
]
