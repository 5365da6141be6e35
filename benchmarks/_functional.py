"""One transformer, written with names and in ordinary JAX, over the same weights."""

import jax
import jax.numpy as jnp
import optax

import named_axis as na
from named_axis import losses

SIZES = na.Shape(batch=16, time=128, vocab=256, embed=256, head=4, dim=64, hidden=1024)


def inputs(layers):
    """Named parameters, tokens and targets."""
    keys = iter(jax.random.split(jax.random.key(0), 5 + 10 * layers))

    def weight(*axes, mean=0):
        return na.normal(SIZES.pick(*axes), next(keys), mean, 0.04)

    def layer():
        return {
            "norms": [(weight("embed", mean=1), weight("embed")) for _ in range(2)],
            "qkv": [weight("embed", "head", "dim") for _ in range(3)],
            "merge": weight("head", "dim", "embed"),
            "up": weight("embed", "hidden"),
            "down": weight("hidden", "embed"),
        }

    params = {
        "tokens": weight("vocab", "embed"),
        "positions": weight("time", "embed"),
        "layers": [layer() for _ in range(layers)],
        "output": weight("embed", "vocab"),
    }
    return params, *(na.randint(next(keys), SIZES.pick("batch", "time"), 0, 256) for _ in range(2))


def positional(tree):
    """The arrays of a tree of Tensors, with the heads flattened, as they would be by hand."""

    def flat(x):
        return (x.merge(("head", "dim"), "heads") if "head" in x.names else x).array

    return jax.tree.map(flat, tree, is_leaf=lambda x: isinstance(x, na.Tensor))


def named_loss(params, tokens, targets):
    x = params["tokens"].gather("vocab", tokens) + params["positions"]
    for layer in params["layers"]:
        h = x.layer_norm("embed", *layer["norms"][0])
        q, k, v = (h @ weight for weight in layer["qkv"])
        h = na.attention(q, k, v, feature="dim", query_axis="time", key_axis="time", causal=True)
        x += h.contract(layer["merge"], ("head", "dim"))
        x += (x.layer_norm("embed", *layer["norms"][1]) @ layer["up"]).gelu() @ layer["down"]
    return losses.cross_entropy(x @ params["output"], targets, "vocab", reduction="mean")


def _layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdims=True)
    return (
        centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5) * weight + bias
    )


def jax_loss(params, tokens, targets):
    x = params["tokens"][tokens] + params["positions"]
    for layer in params["layers"]:
        h = _layer_norm(x, *layer["norms"][0])
        q, k, v = ((h @ w).reshape(*tokens.shape, SIZES["head"], -1) for w in layer["qkv"])
        x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ layer["merge"]
        x += jax.nn.gelu(_layer_norm(x, *layer["norms"][1]) @ layer["up"]) @ layer["down"]
    return optax.softmax_cross_entropy_with_integer_labels(x @ params["output"], targets).mean()
