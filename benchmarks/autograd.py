"""Eager autograd, beside ``jax.grad`` without jit."""

import jax
import jax.numpy as jnp

from benchmarks.harness import compare, normal

X, TARGETS = normal(0, batch=32, embed=16), normal(1, batch=32, out=4)
WEIGHTS = [normal(2, embed=16, hidden=64), normal(3, hidden=64), normal(4, hidden=64, out=4)]


def backward():
    up, bias, down = leaves = [weight.with_grad() for weight in WEIGHTS]
    ((X @ up + bias).relu() @ down - TARGETS).square().mean().backward()
    return [leaf.grad for leaf in leaves]


def plain_loss(weights):
    up, bias, down = weights
    return jnp.square(jax.nn.relu(X.array @ up + bias) @ down - TARGETS.array).mean()


if __name__ == "__main__":
    arrays, gradient = [weight.array for weight in WEIGHTS], jax.grad(plain_loss)
    title = "Forward and backward() of a 16-64-4 perceptron on 32 examples"
    compare(title, backward, {"jax.grad": lambda: gradient(arrays)}, {"jax.grad": 0.5})
