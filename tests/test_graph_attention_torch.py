"""The example against a PyTorch network that attends over a dense adjacency matrix."""

import jax
import numpy as np
import torch
import torch.nn.functional as F

from examples import graph_attention
from tests import parity
from tests.parity import Case, given, normal

NODES = 6
ADJACENT = (np.random.default_rng(0).random((NODES, NODES)) < 0.4) | np.eye(NODES, dtype=bool)


def dense_layer(x, weight, sender, receiver):
    values = torch.einsum("nf,hdf->hnd", x, weight)
    scores = F.leaky_relu(values @ receiver[..., None] + (values @ sender[..., None]).mT, 0.2)
    return scores.where(torch.tensor(ADJACENT), -torch.inf).softmax(-1) @ values


def theirs(x, senders, receivers, labels, known, *weights):
    hidden = F.elu(dense_layer(x, *weights[:3])).transpose(0, 1).flatten(1)
    logits = dense_layer(hidden, *weights[3:]).mean(0)
    return logits, F.cross_entropy(logits[known], labels[known])


def ours(x, senders, receivers, labels, known, *weights):
    names = "weight", "sender", "receiver"
    layers = [dict(zip(names, each, strict=True)) for each in (weights[:3], weights[3:])]
    graph = layers, x, senders, receivers
    return graph_attention.network(*graph), graph_attention.loss(*graph, labels, known)


def test_values_and_gradients():
    receivers, senders = np.random.default_rng(1).permutation(np.argwhere(ADJACENT)).T
    inputs = [
        normal(f"node={NODES} feature"),
        given(senders, "edge"),
        given(receivers, "edge"),
        given(np.arange(NODES) % 3, "node"),
        given(np.arange(NODES) < 4, "node"),
        normal("head dim feature"),
        *(normal("head dim", seed) for seed in (1, 2)),
        normal("head dim feature=9", scale=0.3),
        *(normal("head dim", seed) for seed in (3, 4)),
    ]
    parity.check(Case("graph attention", ours, theirs, inputs, "node class|"), jax.jit)


def test_it_learns():
    assert graph_attention.main() > 0.8  # Guessing gets a third.
