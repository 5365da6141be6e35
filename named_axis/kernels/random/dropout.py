"""Dropout. Its mask is drawn at every step of training, so the cost of the bits matters."""

import jax
import jax.numpy as jnp
from jax import Array

from named_axis.kernels.holding import held
from named_axis.kernels.precision import widen


def _philox_key(key: Array) -> Array:
    """A key of JAX's Philox generator, which is one fused kernel where Threefry is a loop."""
    words = jax.random.key_data(key)
    if words.shape != (2,):
        words = jax.random.bits(key, (2,), jnp.uint32)
    philox: Array = jax.random.wrap_key_data(words, impl="philox4x32")
    return philox


def _random_words(key: Array, shape: tuple[int, ...]) -> Array:
    """Uniform 32-bit words, at the cost of 16 bits each.

    Two neighbours share a word, and the second swaps its halves. A comparison with a threshold
    reads the other's half only at a tie, once in 65,536 times, and so is exact for tiny rates too.
    """
    *others, length = shape or (1,)
    pairs = (length + 1) // 2
    words = jax.random.bits(_philox_key(key), (*others, pairs), jnp.uint32)[..., None]
    both = jnp.where(jnp.arange(2) == 0, words, (words << 16) | (words >> 16))
    return both.reshape(*others, 2 * pairs)[..., :length].reshape(shape)


def dropout(x: Array, rate: Array, key: Array) -> Array:
    """Zero each element with probability ``rate``, and scale the rest to keep the mean."""
    dtype, (x,) = widen(x)
    is_valid = (rate >= 0) & (rate <= 1)
    rate = rate.astype(x.real.dtype)
    keep = jnp.where(is_valid, 1 - rate, jnp.nan)
    threshold = jnp.where(keep > 0, rate * 2.0**32, 0).astype(jnp.uint32)
    # Held, or XLA would draw again for each reader, as in the backward pass.
    dropped = held((_random_words(key, x.shape) < threshold) | (keep == 0))
    return jnp.where(dropped, 0, x / jnp.where(keep == 0, 1, keep)).astype(dtype)
