"""``log_prob`` and ``sample`` under jit, beside the same by hand in JAX, and PyTorch."""

import statistics
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import random
from jax.scipy import special, stats
from jax.scipy.linalg import solve_triangular
from torch import distributions as t

from benchmarks.harness import agree, duration, report, seconds_per_call, to_torch
from named_axis import Tensor
from named_axis import distributions as d

SIZES = {"small": 256, "large": 65_536}
WIDTH = 8
ROUNDS = 5
SAMPLE_SECONDS = 0.004

# A parameter's range, and its axes. Every element has parameters of its own.
REAL, SCALE, SHAPE = (-1, 1, "n"), (0.5, 1, "n"), (0.5, 20, "n")
REALS, SCALES = (-1, 1, "nk"), (0.5, 1, "nk")


def pick(x, index):
    return jnp.take_along_axis(x, index[:, None], 1)[:, 0]


def normal(key, loc, scale):
    return loc + scale * random.normal(key, loc.shape)


def multivariate_log_prob(x, loc, factor):
    z = solve_triangular(factor, (x - loc).T, lower=True)
    return stats.norm.logpdf(z).sum(0) - jnp.log(jnp.diag(factor)).sum()


def mixture_log_prob(x, logits, loc, scale):
    return special.logsumexp(
        jax.nn.log_softmax(logits) + stats.norm.logpdf(x[:, None], loc, scale), 1
    )


def mixture_sample(key, logits, loc, scale):
    first, second = random.split(key)
    choice = random.categorical(first, logits)
    return normal(second, pick(loc, choice), pick(scale, choice))


def dirichlet_log_prob(x, a):
    return (special.xlogy(a - 1, x) - special.gammaln(a)).sum(1) + special.gammaln(a.sum(1))


# The parameters, and log_prob and sample by hand.
BY_HAND = {
    "Normal": ([REAL, SCALE], stats.norm.logpdf, normal),
    "LogNormal": (
        [REAL, SCALE],
        lambda x, *p: stats.norm.logpdf(jnp.log(x), *p) - jnp.log(x),
        lambda *p: jnp.exp(normal(*p)),
    ),
    "TanhNormal": (
        [REAL, SCALE],
        lambda x, *p: stats.norm.logpdf(jnp.arctanh(x), *p) - jnp.log1p(-x * x),
        lambda *p: jnp.tanh(normal(*p)),
    ),
    "Laplace": (
        [REAL, SCALE],
        stats.laplace.logpdf,
        lambda key, loc, scale: loc + scale * random.laplace(key, loc.shape),
    ),
    "StudentT": (
        [(3, 20, "n"), REAL, SCALE],
        stats.t.logpdf,
        lambda key, df, loc, scale: loc + scale * random.t(key, df, df.shape),
    ),
    "Uniform": (
        [(-1, 0, "n"), SCALE],
        lambda x, low, high: stats.uniform.logpdf(x, low, high - low),
        lambda key, low, high: random.uniform(key, low.shape, minval=low, maxval=high),
    ),
    "Exponential": (
        [SCALE],
        lambda x, rate: jnp.log(rate) - rate * x,
        lambda key, rate: random.exponential(key, rate.shape) / rate,
    ),
    "Gamma": (
        [SHAPE, SCALE],
        lambda x, a, rate: stats.gamma.logpdf(x, a, scale=1 / rate),
        lambda key, a, rate: random.gamma(key, a) / rate,
    ),
    "Beta": ([(1, 20, "n"), (1, 20, "n")], stats.beta.logpdf, random.beta),
    "Bernoulli": (
        [REAL],
        lambda x, logits: x * logits - jax.nn.softplus(logits),
        lambda key, logits: random.bernoulli(key, jax.nn.sigmoid(logits)).astype(float),
    ),
    "Binomial": (
        [(0.05, 0.95, "n")],
        lambda x, p: stats.binom.logpmf(x, 50, p),
        lambda key, p: random.binomial(key, 50, p),
    ),
    "Poisson": ([SHAPE], stats.poisson.logpmf, random.poisson),
    "Categorical": (
        [REALS],
        lambda x, logits: pick(jax.nn.log_softmax(logits), x),
        random.categorical,
    ),
    "Dirichlet": ([(1, 20, "nk")], dirichlet_log_prob, random.dirichlet),
    "MultivariateNormal": (
        [REALS, (0.5, 1, "kj")],
        multivariate_log_prob,
        lambda key, loc, factor: loc + random.normal(key, loc.shape) @ factor.T,
    ),
    "Mixture": ([REALS, REALS, SCALES], mixture_log_prob, mixture_sample),
}

# Ours and PyTorch's, where they are not the class of that name with the parameters in order.
CONSTRUCTORS = {
    "TanhNormal": (
        d.TanhNormal,
        lambda *p: t.TransformedDistribution(t.Normal(*p), t.TanhTransform()),
    ),
    "Bernoulli": (partial(d.Bernoulli, None), partial(t.Bernoulli, None)),
    "Binomial": (partial(d.Binomial, 50), partial(t.Binomial, 50)),
    "Categorical": (partial(d.Categorical, None, axis="k"), partial(t.Categorical, None)),
    "Dirichlet": (partial(d.Dirichlet, axis="k"), t.Dirichlet),
    "MultivariateNormal": (
        lambda loc, factor: d.MultivariateNormal(loc, scale_tril=factor, axes=("k", "j")),
        lambda loc, factor: t.MultivariateNormal(loc, scale_tril=factor),
    ),
    "Mixture": (
        lambda logits, *p: d.Mixture(d.Categorical(None, logits, axis="k"), d.Normal(*p), "k"),
        lambda logits, *p: t.MixtureSameFamily(t.Categorical(None, logits), t.Normal(*p)),
    ),
}


def contenders(name, size):
    """For ``log_prob`` and ``sample``: ours, by hand and PyTorch's, each from the parameters."""
    ranges, log_prob, sample = BY_HAND[name]
    ours, theirs = CONSTRUCTORS.get(name) or (getattr(d, name), getattr(t, name))
    rng, key = np.random.default_rng(0), random.key(0)
    rows = size // WIDTH if "k" in ranges[0][2] else size
    arrays = []
    for low, high, axes in ranges:
        values = rng.uniform(low, high, [rows if axis == "n" else WIDTH for axis in axes])
        arrays.append(jnp.asarray(np.float32(np.tril(values) if "j" in axes else values)))
    tensors = [to_torch(x) for x in arrays]
    value = theirs(*tensors).sample()
    x = jnp.asarray(value.numpy())

    # The names go on inside jit, so that both programs take and return the same arrays.
    def named(arrays):
        return ours(*(Tensor(x, tuple(each[2])) for x, each in zip(arrays, ranges, strict=True)))

    def our_log_prob(x, *arrays):
        return named(arrays).log_prob(Tensor(x, ("n", "k")[: x.ndim])).array

    calls = {
        "log_prob": (
            partial(jax.jit(our_log_prob), x, *arrays),
            partial(jax.jit(log_prob), x, *arrays),
            lambda: theirs(*tensors).log_prob(value),
        ),
        "sample": (
            partial(jax.jit(lambda key, *arrays: named(arrays).sample(key).array), key, *arrays),
            partial(jax.jit(sample), key, *arrays),
            lambda: theirs(*tensors).sample(),
        ),
    }
    for call in calls["log_prob"][1:]:
        agree(calls["log_prob"][0](), call())
    assert all(call().shape == x.shape for call in calls["sample"])
    return calls


def ratios(calls):
    """Our seconds, and the median over rounds of their ratio to each peer's."""
    repeats = [max(1, round(SAMPLE_SECONDS / seconds_per_call(call, 1))) for call in calls]
    times = np.array([list(map(seconds_per_call, calls, repeats)) for _ in range(ROUNDS)])
    return np.median(times[:, 0]), *np.median(times[:, :1] / times[:, 1:], axis=0)


def main():
    torch.manual_seed(0)
    t.Distribution.set_default_validate_args(False)  # Its fastest setting.
    for label, size in SIZES.items():
        print(f"{label}, {size:,} numbers: ours; ratio to JAX by hand; ratio to PyTorch")
        found = []
        for name in BY_HAND:
            for method, calls in contenders(name, size).items():
                seconds, by_hand, pytorch = ratios(calls)
                found.append((by_hand, pytorch))
                print(f"    {name + '.' + method:28} {duration(seconds):>9}", end="")
                print(f" {by_hand:6.2f}x {pytorch:6.2f}x", flush=True)
        by_hand, pytorch = zip(*found, strict=True)
        report("JAX by hand, worst", max(by_hand), 1.1)
        report("JAX by hand, geometric mean", statistics.geometric_mean(by_hand))
        report("PyTorch, geometric mean", statistics.geometric_mean(pytorch), 0.7)


if __name__ == "__main__":
    main()
