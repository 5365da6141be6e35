"""Cached greedy decoding of GPT-2 as one would write it in plain JAX.

It takes the hub's weights under their own keys, and runs the whole generation in one call.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

LAYERS, HEADS, HEAD_SIZE = 6, 12, 64


def greedy(predict, empty, prompt, count):
    """``predict(tokens, start, caches)`` gives the next token, and the new caches."""

    def step(carry, start):
        carry = predict(carry[0][None], start, carry[1])
        return carry, carry[0]

    carry = predict(prompt, 0, [(empty, empty)] * LAYERS)
    _, rest = lax.scan(step, carry, len(prompt) + jnp.arange(count - 1))
    return jnp.append(carry[0], rest)


@jax.jit(static_argnames="count")
def in_jax(weights, prompt, count):
    room = len(prompt) + count

    def linear(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name, x):
        return jax.nn.standardize(x) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def predict(tokens, start, caches):
        places, filled = start + jnp.arange(len(tokens)), []
        x = weights["wte.weight"][tokens] + weights["wpe.weight"][places]
        for i, cache in enumerate(caches):
            qkv = linear(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x))
            q, *new = jnp.unstack(qkv.reshape(-1, 3, HEADS, HEAD_SIZE), axis=1)
            k, v = map(
                partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0), cache, new
            )
            filled.append((k, v))
            y = jax.nn.dot_product_attention(q, k, v, mask=jnp.arange(room) <= places[:, None])
            x += linear(f"h.{i}.attn.c_proj", y.reshape(x.shape))
            y = jax.nn.gelu(linear(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x)))
            x += linear(f"h.{i}.mlp.c_proj", y)
        return (weights["wte.weight"] @ norm("ln_f", x[-1])).argmax(), filled

    return greedy(predict, jnp.zeros((room, HEADS, HEAD_SIZE)), prompt, count)
