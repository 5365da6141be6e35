"""Haliax's side of the suites. It is an optional peer: see ``_peers.haliax_side``."""

import haliax as hax
import jax
from flax import nnx

from benchmarks._stock_gpt2 import HEAD_SIZE, HEADS, greedy


def named(x):
    return hax.named(x.array, x.names)


def weights_of(ours):
    variables = nnx.to_flat_state(nnx.state(ours, nnx.Param))
    return {".".join(map(str, path)): named(variable.tensor) for path, variable in variables}


def transformer_loss(config, weights, tokens, targets):
    def linear(name, x, axis):
        return hax.dot(x, weights[f"{name}weight"], axis=axis) + weights[f"{name}bias"]

    def norm(name, x):
        axis = x.resolve_axis("embed")
        return hax.nn.LayerNorm(axis, weights[f"{name}weight"], weights[f"{name}bias"])(x)

    x = weights["tokens.weight"].take("vocab", tokens) + weights["positions"]
    mask = hax.nn.attention.causal_mask(hax.Axis("time", config.time), hax.Axis("key", config.time))
    for at in (f"layers.{i}." for i in range(config.layers)):
        q, k, v = linear(f"{at}self_attn.in_proj_", norm(f"{at}norm1.", x), "embed").unbind("qkv")
        k, v = (each.rename({"time": "key"}) for each in (k, v))
        y = hax.nn.attention.dot_product_attention("key", "head_dim", q, k, v, mask)
        x += linear(f"{at}self_attn.out_proj.", y, ("head", "head_dim"))
        y = hax.nn.gelu(linear(f"{at}linear1.", norm(f"{at}norm2.", x), "embed"), approximate=False)
        x += linear(f"{at}linear2.", y, "hidden")
    logits = linear("output.", x, "embed")
    hot = hax.nn.one_hot(targets, logits.resolve_axis("vocab"))
    return hax.nn.cross_entropy_loss(logits, "vocab", hot, reduction=hax.mean).scalar()


def attention(q, k, v, causal):
    q = hax.named(q, ("batch", "head", "time", "dim"))
    k, v = (hax.named(x, ("batch", "head", "key", "dim")) for x in (k, v))
    positions = q.resolve_axis("time"), k.resolve_axis("key")
    mask = hax.nn.attention.causal_mask(*positions) if causal else None
    return (
        hax.nn.attention.dot_product_attention("key", "dim", q, k, v, mask).rearrange(q.axes).array
    )


@jax.jit(static_argnames="count")
def gpt2(weights, prompt, count):
    keys, heads = hax.Axis("key", len(prompt) + count), {"head": HEADS, "dim": HEAD_SIZE}
    wte = hax.named(weights["wte.weight"], ("vocab", "embed"))
    wpe = hax.named(weights["wpe.weight"], ("position", "embed"))

    def linear(name, x, inner, outer):
        weight = hax.named(weights[f"{name}.weight"], (inner, outer))
        return hax.dot(x, weight, axis=inner) + hax.named(weights[f"{name}.bias"], outer)

    def norm(name, x):
        pair = (hax.named(weights[f"{name}.{kind}"], "embed") for kind in ("weight", "bias"))
        return hax.nn.LayerNorm(x.resolve_axis("embed"), *pair)(x)

    def predict(tokens, start, caches):
        tokens, filled = hax.named(tokens, "time"), []
        places = hax.arange(tokens.resolve_axis("time")) + start
        mask = hax.arange(keys).broadcast_axis(places.axes) <= places
        x = wte.take("vocab", tokens) + wpe.take("position", places)
        for i, cache in enumerate(caches):
            qkv = linear(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x), "embed", "packed")
            q, *new = qkv.unflatten_axis("packed", {"qkv": 3, **heads}).unbind("qkv")
            k, v = (
                old.updated_slice({"key": start}, each.rename({"time": "key"}))
                for old, each in zip(cache, new, strict=True)
            )
            filled.append((k, v))
            y = hax.nn.attention.dot_product_attention("key", "dim", q, k, v, mask)
            x += linear(f"h.{i}.attn.c_proj", y.flatten_axes(tuple(heads), "all"), "all", "embed")
            y = hax.nn.gelu(linear(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x), "embed", "hidden"))
            x += linear(f"h.{i}.mlp.c_proj", y, "hidden", "embed")
        logits = hax.dot(wte, norm("ln_f", x["time", -1]), axis="embed")
        return logits.argmax("vocab").array, filled

    return greedy(predict, hax.zeros({"key": keys.size, **heads}), prompt, count)


def eager_ops(*tensors):
    x, y, row, turned, w = map(named, tensors)
    return {
        "add, equal axes": lambda: x + y,
        "add, broadcast": lambda: x + row,
        "add, permuted": lambda: x + turned,
        "sum": lambda: x.sum("b"),
        "softmax": lambda: hax.nn.softmax(x, "c"),
        "contract": lambda: hax.dot(x, w, axis="c"),
    }


def from_numpy(values, names):
    return hax.named(jax.numpy.asarray(values), names)


def first_ops(x, y, row, w):
    yield x + y
    yield x * row
    yield x / 3
    yield x - x.mean("embed")
    yield hax.exp(x)
    yield hax.sqrt(hax.abs(x))
    yield hax.tanh(x)
    yield hax.nn.relu(x)
    yield hax.nn.gelu(x)
    yield hax.nn.sigmoid(x)
    yield hax.clip(x, -1, 1)
    yield x > y
    yield hax.where(x > 0, x, y)
    yield x.sum("batch")
    yield x.max("embed")
    yield x.var("embed")
    yield x.argmax("embed")
    yield hax.nn.softmax(x, "embed")
    yield hax.nn.logsumexp(x, "embed")
    yield hax.cumsum(x, "batch")
    yield hax.sort(x, "embed")
    yield hax.dot(x, w, axis="embed")
    yield x.rearrange(("embed", "batch"))
    yield x["batch", 0]
    yield x["embed", 2:6]
    yield hax.concatenate("batch", [x, y])
    yield hax.stack("pair", [x, y])
    yield x.astype(jax.numpy.int32)
    yield hax.ones((hax.Axis("i", 3), hax.Axis("j", 5)))
    yield hax.arange(hax.Axis("i", 10))
