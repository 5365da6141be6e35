"""A variational autoencoder, which finds the two numbers behind pictures of a disc.

A distribution has no event shape: a log-probability is summed over the names of one example.
"""

import math

import jax
import optax
from flax import nnx

import named_axis as na
from named_axis import nn
from named_axis.distributions import Bernoulli, Normal, kl_divergence

PIXELS, HIDDEN, LATENT = {"y": 12, "x": 12}, {"hidden": 64}, {"latent": 2}
PRIOR = Normal(0.0, 1.0)


def discs(key, count):
    """Black and white pictures, each of a disc in a random place."""
    row, column = na.uniform({"batch": count, "coord": 2}, key, 2, 9).unstack("coord")
    y, x = (na.arange(name, extent) for name, extent in PIXELS.items())
    row, column, y, x = na.broadcast_tensors(row, column, y, x)
    return ((y - row) ** 2 + (x - column) ** 2 < 9).astype(float)


class Autoencoder(nnx.Module):
    def __init__(self, rngs):
        self.encoder = nn.Linear(PIXELS, HIDDEN, rngs=rngs)
        self.encoder_head = nn.Linear(HIDDEN, {"parameter": 2, **LATENT}, rngs=rngs)
        self.decoder = nn.Linear(LATENT, HIDDEN, rngs=rngs)
        self.decoder_head = nn.Linear(HIDDEN, PIXELS, rngs=rngs)

    def encode(self, images):
        mean, log_scale = self.encoder_head(self.encoder(images).relu()).unstack("parameter")
        return Normal(mean, log_scale.exp())

    def decode(self, latent):
        return Bernoulli(logits=self.decoder_head(self.decoder(latent).relu()))


def elbo(model, images, key):
    """A lower bound on the log-likelihood of each image."""
    posterior = model.encode(images)
    fit = model.decode(posterior.sample(key)).log_prob(images).sum(PIXELS)
    return fit - kl_divergence(posterior, PRIOR).sum("latent")


def log_likelihood(model, images, key, samples=32):
    """A tighter bound, by importance sampling. The keys give each step a ``sample`` axis."""
    posterior = model.encode(images)
    latent = posterior.sample(na.split_key(key, {"sample": samples}))
    fit = model.decode(latent).log_prob(images).sum(PIXELS)
    log_weights = fit + (PRIOR.log_prob(latent) - posterior.log_prob(latent)).sum("latent")
    return log_weights.logsumexp("sample") - math.log(samples)


def loss(model, key):
    data_key, noise_key = jax.random.split(key)
    return -elbo(model, discs(data_key, 64), noise_key).mean().scalar()


def train(model, optimizer, key):
    optimizer.update(model, nnx.grad(loss)(model, key))


@nnx.jit
def evaluate(model, key):
    data_key, noise_key = jax.random.split(key)
    images = discs(data_key, 256)
    rebuilt = model.decode(model.encode(images).mean).mean > 0.5
    return {
        "independent pixels": -Bernoulli(probs=images.mean("batch")).entropy().sum(),
        "ELBO": elbo(model, images, noise_key).mean(),
        "importance sampling": log_likelihood(model, images, noise_key).mean(),
        "pixels rebuilt": (rebuilt == (images > 0)).mean(),
    }


def main(seed=0, steps=800):
    """Train. Return log-likelihoods of a new image, in nats, and the share of pixels rebuilt."""
    train_key, test_key = jax.random.split(jax.random.key(seed))
    model = Autoencoder(nnx.Rngs(seed))
    schedule = optax.cosine_decay_schedule(0.02, steps)
    optimizer = nnx.Optimizer(model, optax.adam(schedule), wrt=nnx.Param)
    step = nnx.jit_partial(train, model, optimizer, graph_updates=False, donate_argnums=0)
    for key in jax.random.split(train_key, steps):
        step(key)
    return {name: value.item() for name, value in evaluate(model, test_key).items()}


if __name__ == "__main__":
    for name, value in main().items():
        print(f"{name}: {value:.2f}")
