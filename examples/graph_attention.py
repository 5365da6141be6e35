"""A graph attention network, which labels the nodes of a graph from a few that are known.

A graph is two int Tensors along ``edge``: the ``senders`` and the ``receivers``. It has an edge
from each node to itself.
"""

import jax
import optax

import named_axis as na
from named_axis import Tensor
from named_axis.typing import Float, Int

Nodes = Float[Tensor, "node feature"]
Edges = Int[Tensor, " edge"]


@na.checked
def attend(layer, x: Nodes, senders: Edges, receivers: Edges) -> Float[Tensor, "node head dim"]:
    """For each node and head, an average of its neighbours, weighted by a learned score."""
    nodes = x.extent("node")
    values = x.linear(layer["weight"], "feature")
    as_sender = values.contract(layer["sender"], "dim").gather("node", senders)
    as_receiver = values.contract(layer["receiver"], "dim").gather("node", receivers)
    shares = (as_sender + as_receiver).leaky_relu(0.2).segment_softmax("edge", receivers, nodes)
    messages = values.gather("node", senders) * shares
    return messages.scatter_add("edge", receivers, "node", nodes)


@na.checked
def network(layers, x: Nodes, senders: Edges, receivers: Edges) -> Float[Tensor, "node class"]:
    """The logits of each node. The first layer joins its heads, and the second averages them."""
    hidden = attend(layers[0], x, senders, receivers).elu().merge(("head", "dim"), "feature")
    return attend(layers[1], hidden, senders, receivers).mean("head").rename("dim", "class")


def loss(layers, x, senders, receivers, labels, known):
    logits = network(layers, x, senders, receivers)
    return na.losses.cross_entropy(logits, labels, "class", mask=known, reduction="mean")


def new_layer(key, features, heads, dim):
    keys = jax.random.split(key, 3)
    shape = {"head": heads, "dim": dim}
    return {
        "weight": na.normal({**shape, "feature": features}, keys[0]) * features**-0.5,
        "sender": na.normal(shape, keys[1]) * dim**-0.5,
        "receiver": na.normal(shape, keys[2]) * dim**-0.5,
    }


def communities(key, nodes, classes, features):
    """A graph in which most edges join nodes of one class, whose features say little of it."""
    keys = jax.random.split(key, 3)
    labels = na.arange("node", nodes) % classes
    sender, receiver = na.broadcast_tensors(na.arange("from", nodes), na.arange("to", nodes))
    chance = na.where(sender % classes == receiver % classes, 0.2, 0.01)
    is_edge = (na.uniform(chance.shape, keys[0]) < chance) | (sender == receiver)
    edges = is_edge.nonzero("edge")
    centres = 0.4 * na.normal({"class": classes, "feature": features}, keys[1])
    x = centres.gather("class", labels) + na.normal({"node": nodes, "feature": features}, keys[2])
    return x, edges["from"], edges["to"], labels


def main(nodes=150, classes=3, features=16, steps=50):
    """Train on a fifth of the labels, and return the accuracy on the rest."""
    keys = jax.random.split(jax.random.key(0), 3)
    *graph, labels = communities(keys[0], nodes, classes, features)
    known = na.arange("node", nodes) < nodes // 5
    layers = [new_layer(keys[1], features, 4, 8), new_layer(keys[2], 4 * 8, 2, classes)]
    optimizer = optax.adam(0.01)

    @jax.jit(donate_argnums=(0, 1))
    def step(layers, state):
        updates, state = optimizer.update(na.grad(loss)(layers, *graph, labels, known), state)
        return optax.apply_updates(layers, updates), state

    state = optimizer.init(layers)
    for _ in range(steps):
        layers, state = step(layers, state)
    is_right = jax.jit(network)(layers, *graph).argmax("class") == labels
    return is_right.compress("node", ~known).astype(float).mean().item()


if __name__ == "__main__":
    print(f"Accuracy on the nodes without a label: {main():.0%}")
