"""Values and gradients against ``torch.distributions`` in float64."""

import math

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import named_axis as na
from named_axis import Tensor
from named_axis import distributions as d
from tests.distributions.table import BATCH, KEY, ROWS, in_order

t = torch.distributions
INF = math.inf


def tracked(values, dtype=torch.float64):
    return torch.tensor(np.float32(values), dtype=dtype, requires_grad=True)


def results(library, p, q, value, lacks):
    formulas = {
        "log_prob": lambda: p.log_prob(value),
        "entropy": p.entropy,
        "kl": lambda: library.kl_divergence(p, q),
        "mean": lambda: p.mean,
        "variance": lambda: p.variance,
        "mode": lambda: p.mode,
    }
    return {name: formula() for name, formula in formulas.items() if name not in lacks}


def objective(found):
    """A sum of the finite results, each with a weight of its own."""
    names = sorted(set(found) - {"mode"})
    return sum(
        weight * found[name].nan_to_num(posinf=0, neginf=0).sum()
        for weight, name in enumerate(names, 1)
    )


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_values_and_gradients(row):
    p, q = ({name: tracked(x) for name, x in row.arrays(seed).items()} for seed in (0, 1))
    torch.manual_seed(0)
    drawn = row.peer(torch, p).sample((3,))
    is_float = drawn.is_floating_point()
    value = tracked(drawn) if is_float else drawn
    expected = results(t, row.peer(torch, p), row.peer(torch, q), value, row.lacks)
    objective(expected).backward()

    def ours(p, q, value):
        found = results(d, row.make(p), row.make(q), value, row.lacks)
        return objective(found).array, found

    names = ("n", *BATCH, *row.event)
    x = Tensor(np.float32(drawn.detach()).T, names[::-1])
    gradient = jax.jit(jax.grad(ours, (0, 1, 2), has_aux=True))
    (by_p, by_q, by_value), found = gradient(row.tensors(0), row.tensors(1), x)
    for name, result in found.items():
        order = [each for each in names if each in result.names]
        assert_allclose(in_order(result, order), expected[name].detach(), 1e-4, 5e-5, err_msg=name)
    for gradients, leaves in ((by_p, p), (by_q, q)):
        for name, leaf in leaves.items():
            order = (*BATCH, *row.parameters[name][1])
            wanted = 0 if leaf.grad is None else leaf.grad
            assert_allclose(in_order(gradients[name], order), wanted, 1e-3, 1e-3, err_msg=name)
    if is_float and value.grad is not None:
        assert_allclose(in_order(by_value, names), value.grad, 1e-3, 1e-3)


# For each class, rows of its parameters and then a value.
EDGES = {
    "Normal": [(0, 1e-20, 1e-20), (1e30, 1e25, 0), (0, 1, INF)],
    "Exponential": [(2, 0), (1e-30, 1e30), (1e30, 0)],
    "Uniform": [(-1, 2, -1), (-1, 2, 2), (0, 1e-30, 0)],
    "StudentT": [(1e7, 0, 1, 2), (1e-6, 0, 1, 2), (1, 0, 1, 1e15), (2, 0, 1, 0)],
    "Gamma": [(1, 2, 0), (2, 2, 0), (0.5, 2, 0), (1e-8, 1, 1e-30), (1e6, 1024, 977), (1e6, 1, 5e5)],
    "Beta": [(1, 2, 0), (2, 1, 1), (2, 2, 1), (0.5, 2, 0), (1e-6, 1e-6, 0.3), (1e6, 1e6, 0.5)],
    "Poisson": [(0, 0), (0, 1), (1e-30, 2), (1e7, 1e7 + 3000), (3, 1e6)],
    "Binomial": [(0, 0.3, 0), (9, 0.3, 9), (1e6, 0.25, 250_100), (1e6, 2**-18, 3)],
}


@pytest.mark.parametrize("name", EDGES)
def test_boundaries_and_extreme_parameters(name):
    *parameters, value = np.float32(EDGES[name]).T
    ours = getattr(d, name)(*(Tensor(x, "i") for x in parameters))
    theirs = getattr(t, name)(*(torch.tensor(x).double() for x in parameters))
    expected = theirs.log_prob(torch.tensor(value).double())
    assert_allclose(ours.log_prob(Tensor(value, "i")).array, expected, 2e-5, 5e-5)
    if name not in ("Poisson", "Binomial"):
        assert_allclose(ours.entropy().array, theirs.entropy(), 2e-5, 5e-5)


@pytest.mark.parametrize("name", ["Bernoulli", "Binomial", "Categorical"])
def test_probabilities_of_0_and_1_are_clamped_as_in_pytorch(name):
    probs, value = np.float32([0, 0, 1, 1, 1e-10]), np.float32([0, 1, 0, 1, 1])
    names, options = ("i",), {}
    if name == "Categorical":
        probs, names, options = np.stack([1 - probs, probs], 1), ("i", "k"), {"axis": "k"}
    leaf = tracked(probs, torch.float32)
    theirs = getattr(t, name)(probs=leaf)
    expected = theirs.log_prob(torch.tensor(value))
    expected.sum().backward()

    def ours(probs):
        found = getattr(d, name)(probs=probs, **options).log_prob(Tensor(value, "i"))
        return found.sum().array, found

    gradient, found = jax.jit(jax.grad(ours, has_aux=True))(Tensor(probs, names))
    assert_allclose(found.array, expected.detach(), 1e-5, 5e-6)
    assert_allclose(gradient.array, leaf.grad, atol=1e-6)


def test_divergences_between_probabilities_of_0_and_1():
    p, q = np.float32([[0, 0, 1, 1, 0.3, 0.3, 0], [0, 1, 0, 1, 0, 1, 0.3]])
    expected = t.kl_divergence(t.Bernoulli(torch.tensor(p)), t.Bernoulli(torch.tensor(q)))
    found = d.kl_divergence(d.Bernoulli(Tensor(p, "i")), d.Bernoulli(Tensor(q, "i")))
    assert_allclose(found.array, expected, atol=1e-6)


@pytest.mark.parametrize("given", ["logits", "probs"])
def test_masked_choices_are_as_if_absent(given):
    scores = np.float32([[0.5, np.nan, 2, 1], [1, INF, 0.1, 3]])
    keep = np.array([True, False, True, True])
    p, q = (tracked(row[keep]) for row in scores)
    peers = [t.Categorical(**{given: leaf}) for leaf in (p, q)]
    expected = peers[0].entropy() + 2 * t.kl_divergence(*peers) + peers[0].log_prob(torch.tensor(1))
    expected.backward()

    def ours(rows):
        p, q = (d.Categorical(**{given: x}, axis="k", mask=Tensor(keep, "k")) for x in rows)
        return p.entropy() + 2 * d.kl_divergence(p, q) + p.log_prob(2)

    found, gradients = jax.jit(na.value_and_grad(ours))([Tensor(row, "k") for row in scores])
    assert_allclose(found.item(), expected.item(), 1e-5)
    for gradient, leaf in zip(gradients, (p, q), strict=True):
        assert_allclose(gradient.array, np.insert(leaf.grad.numpy(), 1, 0), 1e-4, 1e-6)


@pytest.mark.parametrize("row", [row for row in ROWS if row.name != "Gamma"][::3], ids=str)
def test_draws_have_a_gradient_where_pytorch_has_rsample(row):
    gradients = jax.jit(na.grad(lambda p: row.make(p).sample(KEY).astype(float).square().sum()))
    moved = any(np.any(x) for x in jax.tree.leaves(gradients(row.tensors())))
    peer = row.peer(torch, {name: tracked(x) for name, x in row.arrays().items()})
    assert moved == peer.has_rsample


def test_the_gradient_of_each_gamma_draw():
    a = Tensor(np.repeat(np.float32([0.05, 0.7, 1, 6, 300, 1e5]), 50), "i")
    draws, slopes = jax.jit(
        lambda a: jax.jvp(lambda a: d.Gamma(a, 1).sample(KEY), (a,), (na.ones_like(a),))
    )(a)
    pair = (torch.tensor(np.float64(x.array)) for x in (a, draws))
    # PyTorch's is a rational approximation.
    assert_allclose(slopes.array, torch._standard_gamma_grad(*pair), 2e-3, 1e-30)
