"""A maximum-weight independent set, read off the gradient of a max-plus tensor network."""

import math

import named_axis as na
from named_axis.semirings import MAX_PLUS


def best_weight(weights, edges):
    """Each vertex is an axis of extent 2, out or in. An edge forbids both of its ends being in."""
    vertices = [
        na.stack([na.zeros({}), weight], f"v{i}")
        for i, weight in enumerate(weights.unstack("vertex"))
    ]
    rules = [na.Tensor([[0, 0], [0, -math.inf]], (f"v{i}", f"v{j}")) for i, j in edges]
    return na.einsum(*vertices, *rules, out=(), semiring=MAX_PLUS)


def independent_set(weights, edges):
    """The best total weight, and which vertices make it up."""
    total, gradient = na.value_and_grad(best_weight)(weights, edges)
    return total, gradient > 0


if __name__ == "__main__":
    ring = [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0)]
    print(*independent_set(na.Tensor([3.0, 1.0, 4.0, 1.0, 5.0], "vertex"), ring), sep="\n")
