import jax
import numpy as np
from scipy import optimize, spatial, stats

import named_axis as na
from examples import gaussian_process as gp
from tests.helpers import close, rand


def covariance(length, amplitude, x, other):
    return amplitude**2 * np.exp(-spatial.distance.cdist(x, other, "sqeuclidean") / (2 * length**2))


def log_likelihood(length, amplitude, noise, x, y):
    noisy = covariance(length, amplitude, x, x) + noise**2 * np.eye(len(x))
    return stats.multivariate_normal(cov=noisy).logpdf(y).sum()


@jax.enable_x64()
def test_the_posterior_and_the_likelihood_of_several_outputs():
    x, y, queries = (
        rand(0, point=9, feature=2),
        rand(1, task=9, point=9),
        rand(2, query=9, feature=2),
    )
    kernel = gp.Kernel(*map(na.Tensor, (0.8, 1.5, 0.3)))
    mean, variance = jax.jit(gp.predict)(kernel, x, y, queries)
    likelihood = jax.jit(gp.log_likelihood)(kernel, x, y)

    x, y, queries = x.to_numpy(), y.to_numpy(), queries.to_numpy()
    between = covariance(0.8, 1.5, queries, x)
    weights = between @ np.linalg.inv(covariance(0.8, 1.5, x, x) + 0.3**2 * np.eye(9))
    close(mean, weights @ y.T, "query task", 1e-9, 1e-12)
    close(variance, 1.5**2 - (weights * between).sum(1), "query", 1e-9, 1e-12)
    close(likelihood, log_likelihood(0.8, 1.5, 0.3, x, y), rtol=1e-9)


def test_the_fit_is_the_maximum_that_scipy_finds():
    x, y = gp.noisy_sine(jax.random.key(0))
    data = x.to_numpy().astype(float), y.to_numpy().astype(float)
    best = optimize.minimize(lambda logs: -log_likelihood(*np.exp(logs), *data), np.zeros(3))
    np.testing.assert_allclose([each.item() for each in gp.fit(x, y)], np.exp(best.x), rtol=1e-2)
