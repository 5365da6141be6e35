"""A hidden Markov model. One recursion gives the likelihood, the posteriors and the best path.

Everything is a log-probability: ``start`` over ``state``, ``moves`` over ``state`` and ``next``,
and ``evidence``, that of each observation in each state, over ``time`` and ``state``.
"""

import named_axis as na
from named_axis.semirings import LOG, MAX_PLUS


def score(start, moves, evidence, semiring):
    """The semiring's sum over all paths."""

    def advance(paths, seen):
        return paths.contract(moves, "state", semiring).rename("next", "state") + seen, None

    first, rest = evidence[{"time": 0}], evidence[{"time": slice(1, None)}]
    paths, _ = na.scan(advance, "time")(start + first, rest)
    return na.einsum(paths, out=(), semiring=semiring)


def log_likelihood(start, moves, evidence):
    return score(start, moves, evidence, LOG)


def posteriors(start, moves, evidence):
    """The probability of each state at each time. The backward algorithm is this gradient."""
    return na.grad(score, 2)(start, moves, evidence, LOG)


def viterbi(start, moves, evidence):
    """The likeliest path: only its states get a gradient."""
    return na.grad(score, 2)(start, moves, evidence, MAX_PLUS).argmax("state")


if __name__ == "__main__":
    emissions = na.Tensor([[0.9, 0.1], [0.2, 0.8]], ("state", "symbol")).ln()
    model = (
        na.Tensor([0.5, 0.5], "state").ln(),
        na.Tensor([[0.8, 0.2], [0.3, 0.7]], ("state", "next")).ln(),
        emissions.gather("symbol", [0, 0, 1, 0, 1, 1], "time"),
    )
    print(log_likelihood(*model), posteriors(*model), viterbi(*model), sep="\n")
