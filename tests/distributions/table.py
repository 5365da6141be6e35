"""One row for each distribution and way to give its parameters, with its peer in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
from scipy import stats

from named_axis import Tensor
from named_axis import distributions as d

# Equal extents, so that only the names tell the axes apart.
SIZE = 3
BATCH = ("a", "b")


def reals(rng, shape):
    return rng.normal(size=shape)


def positive(rng, shape):
    return np.exp(rng.uniform(-1, 3, shape))


def scales(rng, shape):
    return rng.uniform(0.3, 1.2, shape)


def chances(rng, shape):
    return rng.uniform(0.05, 0.95, shape)


def lows(rng, shape):
    return -scales(rng, shape)


def factors(rng, shape):
    return np.tril(rng.normal(size=shape), -1) + np.eye(SIZE) * scales(rng, shape)


def definite(rng, shape):
    factor = factors(rng, shape)
    return factor @ factor.swapaxes(-1, -2) + np.eye(SIZE)


@dataclass
class Row:
    name: str
    parameters: dict[str, tuple[Callable, str]]
    """For each, what makes its values, and its last axes, a letter each."""
    cdf: Callable
    """SciPy's CDF of a draw, or of its last element, from one set of parameters."""
    ours: Callable | None = None
    theirs: Callable | None = None
    event: tuple[str, ...] = ()
    is_discrete: bool = False
    lacks: tuple[str, ...] = ()
    """What PyTorch has no formula for."""

    def __str__(self):
        return "-".join([self.name, *self.parameters])

    def arrays(self, seed=0, batch=BATCH):
        rng = np.random.default_rng(seed)
        return {
            name: np.float32(make(rng, (SIZE,) * (len(batch) + len(own))))
            for name, (make, own) in self.parameters.items()
        }

    def tensors(self, seed=0, batch=BATCH, dtype="float32"):
        """The first parameter is stored with its axes in reverse."""
        tensors = {
            name: Tensor(array, (*batch, *self.parameters[name][1]), dtype)
            for name, array in self.arrays(seed, batch).items()
        }
        name, first = next(iter(tensors.items()))
        return tensors | {name: Tensor(np.asarray(first.array).T, first.names[::-1])}

    def make(self, parameters):
        return (self.ours or getattr(d, self.name))(**parameters)

    def peer(self, torch, parameters):
        if self.theirs:
            return self.theirs(torch.distributions, **parameters)
        return getattr(torch.distributions, self.name)(**parameters)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def choices(weights):
    return stats.rv_discrete(values=(range(SIZE), weights / weights.sum())).cdf


def last_normal(loc, covariance):
    return stats.norm(loc[-1], np.sqrt(covariance[-1, -1])).cdf


def multivariate(name, make, covariance):
    return Row(
        "MultivariateNormal",
        {"loc": (reals, "i"), name: (make, "ij")},
        lambda loc, matrix: last_normal(loc, covariance(matrix)),
        lambda **given: d.MultivariateNormal(**given, axes=("i", "j")),
        event=("i",),
    )


def binomial(total, name, make, probs):
    return Row(
        "Binomial",
        {name: (make, "")},
        lambda x: stats.binom(total, probs(x)).cdf,
        lambda **given: d.Binomial(total, **given),
        lambda t, **given: t.Binomial(total, **given),
        is_discrete=True,
    )


def categorical(name, make, probs):
    return Row(
        "Categorical",
        {name: (make, "k")},
        lambda x: choices(probs(x)),
        lambda **given: d.Categorical(**given, axis="k"),
        is_discrete=True,
    )


LOC_SCALE = {"loc": (reals, ""), "scale": (scales, "")}

ROWS = [
    Row("Normal", LOC_SCALE, lambda loc, scale: stats.norm(loc, scale).cdf),
    Row("LogNormal", LOC_SCALE, lambda loc, scale: stats.lognorm(scale, 0, np.exp(loc)).cdf),
    Row("Laplace", LOC_SCALE, lambda loc, scale: stats.laplace(loc, scale).cdf),
    Row(
        "TanhNormal",
        LOC_SCALE,
        lambda loc, scale: lambda x: stats.norm(loc, scale).cdf(np.arctanh(x)),
        theirs=lambda t, **given: t.TransformedDistribution(t.Normal(**given), t.TanhTransform()),
        lacks=("entropy", "mean", "variance", "mode"),
    ),
    Row("StudentT", {"df": (positive, ""), **LOC_SCALE}, lambda *x: stats.t(*x).cdf, lacks=("kl",)),
    Row(
        "Uniform",
        {"low": (lows, ""), "high": (scales, "")},
        lambda low, high: stats.uniform(low, high - low).cdf,
    ),
    Row("Exponential", {"rate": (positive, "")}, lambda rate: stats.expon(0, 1 / rate).cdf),
    Row(
        "Gamma",
        {"concentration": (positive, ""), "rate": (scales, "")},
        lambda a, rate: stats.gamma(a, 0, 1 / rate).cdf,
    ),
    Row(
        "Beta",
        {"concentration1": (positive, ""), "concentration0": (positive, "")},
        lambda a, b: stats.beta(a, b).cdf,
    ),
    Row("Bernoulli", {"probs": (chances, "")}, lambda p: stats.bernoulli(p).cdf, is_discrete=True),
    Row(
        "Bernoulli",
        {"logits": (reals, "")},
        lambda logits: stats.bernoulli(sigmoid(logits)).cdf,
        is_discrete=True,
    ),
    binomial(40, "probs", chances, lambda p: p),
    binomial(7, "logits", reals, sigmoid),
    Row(
        "Poisson",
        {"rate": (positive, "")},
        lambda rate: stats.poisson(rate).cdf,
        is_discrete=True,
        lacks=("entropy",),
    ),
    categorical("probs", positive, lambda p: p),
    categorical("logits", reals, np.exp),
    Row(
        "Dirichlet",
        {"concentration": (positive, "i")},
        lambda a: stats.beta(a[-1], a[:-1].sum()).cdf,
        lambda concentration: d.Dirichlet(concentration, axis="i"),
        event=("i",),
    ),
    multivariate("scale_tril", factors, lambda factor: factor @ factor.T),
    multivariate("covariance_matrix", definite, lambda covariance: covariance),
    multivariate("precision_matrix", definite, np.linalg.inv),
    Row(
        "Mixture",
        {"logits": (reals, "k"), "loc": (reals, "k"), "scale": (scales, "k")},
        lambda logits, *rest: lambda x: stats.norm(*rest).cdf(x[:, None]) @ softmax(logits),
        lambda logits, **rest: d.Mixture(
            d.Categorical(logits=logits, axis="k"), d.Normal(**rest), axis="k"
        ),
        lambda t, logits, **rest: t.MixtureSameFamily(
            t.Categorical(logits=logits), t.Normal(**rest)
        ),
        lacks=("entropy", "mode", "kl"),
    ),
    Row(
        "Mixture",
        {"weights": (positive, "k"), "concentration": (positive, "ki")},
        lambda w, a: lambda x: stats.beta(a[:, -1], a[:, :-1].sum(1)).cdf(x[:, None]) @ w / w.sum(),
        lambda weights, concentration: d.Mixture(weights, d.Dirichlet(concentration, "i"), "k"),
        lambda t, weights, concentration: t.MixtureSameFamily(
            t.Categorical(weights), t.Dirichlet(concentration)
        ),
        event=("i",),
        lacks=("entropy", "mode", "kl"),
    ),
]

ONE_OF_EACH = list({row.name: row for row in reversed(ROWS)}.values())
KEY = jax.random.key(0)


def in_order(x, names):
    """A Tensor's values in float64, with its axes in this order."""
    assert set(x.names) == set(names)
    return np.asarray(x.array, np.float64).transpose([x.names.index(name) for name in names])
