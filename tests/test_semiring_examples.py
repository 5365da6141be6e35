import itertools

import numpy as np
from scipy.sparse import csgraph

from examples import hidden_markov, independent_set, shortest_paths
from tests.helpers import INF, close, t


def test_shortest_paths():
    rng = np.random.default_rng(0)
    lengths = np.where(rng.random((40, 40)) < 0.05, rng.uniform(1, 9, (40, 40)), INF)
    expected = csgraph.shortest_path(np.where(np.isinf(lengths), 0, lengths))
    assert np.isinf(expected).any()
    close(shortest_paths.shortest_paths(t(lengths, "source target")), expected, "source target")


def test_hidden_markov():
    rng = np.random.default_rng(0)
    start, moves, evidence = rng.dirichlet([1] * 3), rng.dirichlet([1] * 3, 3), rng.random((6, 3))
    moves[0, 1] = 0
    paths = np.array(list(itertools.product(range(3), repeat=6)))
    chances = start[paths[:, 0]] * moves[paths[:, :-1], paths[:, 1:]].prod(1)
    chances *= evidence[range(6), paths].prod(1)
    model = t(start, "state").ln(), t(moves, "state next").ln(), t(evidence, "time state").ln()

    close(hidden_markov.log_likelihood(*model), np.log(chances.sum()))
    expected = np.tensordot(chances, np.eye(3)[paths], 1) / chances.sum()
    close(hidden_markov.posteriors(*model), expected, "time state")
    close(hidden_markov.viterbi(*model), paths[chances.argmax()])


def test_independent_set():
    rng = np.random.default_rng(0)
    weights = rng.uniform(1, 9, 10)
    edges = [pair for pair in itertools.combinations(range(10), 2) if rng.random() < 0.25]
    subsets = itertools.product([False, True], repeat=10)
    allowed = [s for s in subsets if not any(s[i] and s[j] for i, j in edges)]
    best = max(allowed, key=lambda subset: weights @ subset)
    total, chosen = independent_set.independent_set(t(weights, "vertex"), edges)
    close(total, weights @ best)
    assert chosen.to_list() == list(best)
