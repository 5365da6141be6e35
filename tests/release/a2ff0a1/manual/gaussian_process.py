"""Gaussian-process regression: the posterior, and a kernel fitted by the marginal likelihood.

Inputs lie along ``point`` and ``feature``, and targets along ``point``. Any other axis of the
targets holds more outputs, which share one factorisation.
"""

import math
from typing import NamedTuple

import jax
import optax

import named_axis as na
from named_axis import Tensor
from named_axis.typing import Float

PAIRS = "point", "other"


class Kernel(NamedTuple):
    """A squared-exponential covariance, and the standard deviation of the noise."""

    length: Tensor
    amplitude: Tensor
    noise: Tensor


def covariance(kernel, x, other):
    """Between every point of ``x`` and every point of ``other``, whose axes have to differ."""
    distance = (x / kernel.length).cdist(other / kernel.length, "feature", exact=True)
    return kernel.amplitude**2 * (-0.5 * distance**2).exp()


def factorise(kernel, x):
    """The Cholesky factor of the covariance of the noisy targets."""
    identity = na.eye(dict.fromkeys(PAIRS, x.extent("point")))
    noisy = covariance(kernel, x, x.rename("point", "other")) + kernel.noise**2 * identity
    return na.linalg.cholesky(noisy, PAIRS)


def whiten(factor, values):
    """Values along ``point`` as independent standard normals, along ``other``."""
    return na.linalg.solve_triangular(factor, values, PAIRS, upper=False)


def log_likelihood(kernel, x, y):
    """The log density of the targets, with the function integrated out."""
    factor = factorise(kernel, x)
    scales = factor.diagonal(*PAIRS, "other")
    return (-0.5 * whiten(factor, y) ** 2 - scales.ln() - 0.5 * math.log(2 * math.pi)).sum()


@na.checked
def predict(
    kernel,
    x: Float[Tensor, "point feature"],
    y: Float[Tensor, "*outputs point"],
    queries: Float[Tensor, "query feature"],
) -> tuple[Float[Tensor, "*outputs query"], Float[Tensor, " query"]]:
    """The mean and the variance of the function at the queries."""
    factor = factorise(kernel, x)
    weights = whiten(factor, covariance(kernel, x, queries))
    mean = weights.contract(whiten(factor, y), "other")
    return mean, kernel.amplitude**2 - weights.square().sum("other")


def fit(x, y, steps=300):
    """The kernel that makes the targets likeliest. Adam moves the logarithms of its parameters."""
    optimizer = optax.adam(0.1)

    def exponentiated(logs):
        return Kernel(*(each.exp() for each in logs))

    @jax.jit
    def step(logs, state):
        gradients = na.grad(lambda logs: -log_likelihood(exponentiated(logs), x, y))(logs)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(logs, updates), state

    logs = [na.zeros({}) for _ in Kernel._fields]
    state = optimizer.init(logs)
    for _ in range(steps):
        logs, state = step(logs, state)
    return exponentiated(logs)


def noisy_sine(key, points=40, noise=0.2):
    """Inputs between -4 and 4, and their sines with noise added."""
    x_key, noise_key = jax.random.split(key)
    x = 8 * na.uniform({"point": points, "feature": 1}, x_key) - 4
    return x, x.sin().squeeze("feature") + na.normal({"point": points}, noise_key, std=noise)


if __name__ == "__main__":
    x, y = noisy_sine(jax.random.key(0))
    kernel = fit(x, y)
    queries = Tensor([[0.0], [math.pi / 2], [8.0]], ("query", "feature"))
    mean, variance = predict(kernel, x, y, queries)
    print(kernel, mean, variance.sqrt(), sep="\n")
