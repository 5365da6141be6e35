"""All-pairs shortest paths: square the matrix of distances in the min-plus semiring."""

import math

import named_axis as na
from named_axis.semirings import MIN_PLUS


def shortest_paths(lengths):
    """From edge lengths over ``source`` and ``target``, with infinity for no edge."""
    nodes = lengths.extent("source")
    staying = na.eq(*na.broadcast_tensors(na.arange("source", nodes), na.arange("target", nodes)))

    def square(known, _):
        first, second = known.rename("target", "via"), known.rename("source", "via")
        return first.contract(second, "via", MIN_PLUS), None

    doublings = math.ceil(math.log2(nodes))
    return na.scan(square, "round", length=doublings)(lengths.masked_fill(staying, 0))[0]


if __name__ == "__main__":
    edges = [[0, 4, 1, math.inf], [math.inf, 0, math.inf, 1], [math.inf, 2, 0, 7], [math.inf] * 4]
    print(shortest_paths(na.Tensor(edges, ("source", "target"))))
