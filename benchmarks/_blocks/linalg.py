"""Blocks around a factorisation."""

import jax
import jax.numpy as jnp
import torch

import named_axis as na
from benchmarks._blocks.block import Block, values

AXES = "i", "j"


def gaussian_process(title, points, features, outputs):
    def ours(x, y):
        gram = x.contract(x.rename("i", "j"), "feature") + na.eye(dict.fromkeys(AXES, points))
        return na.linalg.solve_triangular(na.linalg.cholesky(gram, AXES), y, AXES, upper=False)

    def stock(x, y):
        factor = jnp.linalg.cholesky(x @ x.T + jnp.eye(points))
        return jax.scipy.linalg.solve_triangular(factor, y, lower=True)

    def pytorch(x, y):
        factor = torch.linalg.cholesky(x @ x.T + torch.eye(points))
        return torch.linalg.solve_triangular(factor, y, upper=False)

    inputs = [values(0.1, i=points, feature=features), values(i=points, output=outputs)]
    return Block(title, inputs, ours, stock, pytorch)


def spectrum(title, batch, channels, samples):
    def ours(x):
        covariance = x.contract(x.rename("i", "j"), "sample") / samples
        return na.linalg.eigvalsh(covariance, AXES, "mode").ln()

    return Block(
        title,
        [values(batch=batch, i=channels, sample=samples)],
        ours,
        lambda x: jnp.log(jnp.linalg.eigvalsh(x @ x.mT / samples)),
        lambda x: torch.linalg.eigvalsh(x @ x.mT / samples).log(),
    )


BLOCKS = [
    gaussian_process("Linalg: Gram matrix, cholesky, solve_triangular, 512 points", 512, 64, 16),
    spectrum("Linalg: covariance, eigvalsh, log, 64 of 32x32", 64, 32, 256),
]
