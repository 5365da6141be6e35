"""The grouped product of a mixture of experts, and sampling from a large vocabulary."""

from functools import partial

import jax
import numpy as np
import torch
from jax import lax
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

import named_axis as na
from benchmarks.harness import compare, normal, to_torch, torch_with_gradients, with_gradients

ROWS, GROUPS = 2048, 32
LOOP = "PyTorch loop"


def _sizes():
    rng = np.random.default_rng(0)
    return {
        "equal": np.full(GROUPS, ROWS // GROUPS),
        "routed at random": rng.multinomial(ROWS, np.full(GROUPS, 1 / GROUPS)),
        "skewed": rng.multinomial(ROWS, rng.dirichlet(np.full(GROUPS, 0.5))),
    }


def _named(sizes, x, weight):
    return x.grouped_contract(weight, "embed", rows="token", group="expert", sizes=sizes)


def _loop(sizes, inner_last, x, weight):
    pairs = zip(x.split(sizes), weight.unbind(), strict=True)
    return torch.cat([rows @ (matrix.T if inner_last else matrix) for rows, matrix in pairs])


def _with_traced_sizes(sizes, x, weight):
    """A constant would let XLA specialise the program to these sizes."""
    return _named(jax.tree.map(lax.optimization_barrier, sizes), x, weight)


def grouped(kind, counts, inner_last=False):
    matrix = dict(hidden=512, embed=256) if inner_last else dict(embed=256, hidden=512)
    x, weight = normal(token=ROWS, embed=256), normal(1, 0.05, expert=GROUPS, **matrix)
    sizes = na.Tensor(counts, "expert", int)
    loop = partial(_loop, counts.tolist(), inner_last)
    title = f"grouped_contract, 2,048 rows, 32 groups, 256 to 512, {kind}"

    peers = {LOOP: partial(loop, to_torch(x), to_torch(weight))}
    if kind == "equal":
        peers["lax.ragged_dot"] = partial(
            jax.jit(lax.ragged_dot), x.array, weight.array, sizes.array
        )
    compare(title, partial(jax.jit(_named), sizes, x, weight), peers, {LOOP: 1.5}, rounds=9)
    ours = with_gradients(partial(_with_traced_sizes, sizes), x, weight)
    compare("  with gradients", ours, {LOOP: torch_with_gradients(loop, x, weight)}, rounds=9)


def sampling(batch, top_k):
    logits = normal(std=3.0, batch=batch, vocab=49152)
    warpers = [TemperatureLogitsWarper(0.7), TopPLogitsWarper(0.9)]
    if top_k is not None:
        warpers.insert(1, TopKLogitsWarper(top_k))

    def filtered(scores=to_torch(logits)):  # noqa: B008
        for warper in warpers:
            scores = warper(None, scores)
        return scores

    @jax.jit
    def ours(key, logits):
        return na.categorical(key, logits, "vocab", temperature=0.7, top_k=top_k, top_p=0.9)

    key = jax.random.key(0)
    np.testing.assert_array_equal(
        ours(key, logits), jax.random.categorical(key, filtered().numpy())
    )
    peers = {"transformers": lambda: torch.multinomial(filtered().softmax(-1), 1)}
    title = f"categorical, {batch} x 49,152, top_k={top_k}, top_p=0.9"
    compare(title, partial(ours, key, logits), peers, check=None, rounds=5)


if __name__ == "__main__":
    for kind, counts in _sizes().items():
        grouped(kind, counts)
    grouped("skewed, stored as by nn.Linear", _sizes()["skewed"], inner_last=True)
    sampling(1, None)
    sampling(8, 50)
