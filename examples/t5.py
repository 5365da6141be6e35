"""T5, an encoder-decoder, with named axes, on the weights of T5-small from the Hugging Face hub.

python examples/t5.py "translate English to German: The house is old." --beams 4
"""

import argparse
import json
import math
from functools import partial
from pathlib import Path

import jax
from flax import nnx
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import named_axis as na
from named_axis import Tensor, nn

REPOSITORY = "google-t5/t5-small"
START, END = 0, 1
RENAME = {
    "block.0.layer.0.SelfAttention.relative_attention_bias": "position_bias",
    "layer.0.SelfAttention": "attention",
    "layer.1.EncDecAttention": "cross",
    "layer.1.DenseReluDense": "mlp",
    "layer.2.DenseReluDense": "mlp",
    **{f"layer.{i}.layer_norm": f"norms.{i}" for i in range(3)},
}


class Attention(nnx.Module):
    def __init__(self, sizes, rngs):
        embed, heads = sizes.pick("embed"), sizes.pick("head", "dim")
        linear = partial(nn.Linear, bias=False, rngs=rngs)
        self.q, self.k, self.v = (linear(embed, heads) for _ in range(3))
        self.o = linear(heads, embed)

    def keys_and_values(self, x):
        x = x.rename("time", "key")
        return self.k(x), self.v(x)

    def __call__(self, x, k, v, **options):
        axes = dict(feature="dim", query_axis="time", key_axis="key")
        return self.o(na.attention(self.q(x), k, v, **axes, scale=1, **options))


class Perceptron(nnx.Module):
    def __init__(self, sizes, rngs):
        self.wi = nn.Linear(sizes.pick("embed"), sizes.pick("hidden"), bias=False, rngs=rngs)
        self.wo = nn.Linear(sizes.pick("hidden"), sizes.pick("embed"), bias=False, rngs=rngs)

    def __call__(self, x):
        return self.wo(self.wi(x).relu())


class Block(nnx.Module):
    def __init__(self, sizes, is_decoder, rngs):
        self.attention, self.mlp = Attention(sizes, rngs), Perceptron(sizes, rngs)
        if is_decoder:
            self.cross = Attention(sizes, rngs)
        count = 3 if is_decoder else 2
        self.norms = nnx.List(nn.RMSNorm(sizes.pick("embed"), eps=1e-6) for _ in range(count))

    def __call__(self, x, cache=None, memory=None, memory_mask=None, **options):
        h = self.norms[0](x)
        k, v = self.attention.keys_and_values(h)
        k, v = (k, v) if cache is None else cache.append(k, v)
        x += self.attention(h, k, v, **options)
        if memory is not None:
            x += self.cross(self.norms[1](x), *memory, mask=memory_mask)
        return x + self.mlp(self.norms[-1](x))


def bucket(distance, count, farthest=128):
    """Half of the buckets hold one distance each. The others grow geometrically."""
    half = count // 2
    wide = [math.ceil(half * (farthest / half) ** (i / half)) for i in range(half)]
    return Tensor([*range(1, half), *wide], "edge").searchsorted(distance, "edge", right=True)


class Blocks(nnx.Module):
    """The encoder, or the decoder."""

    def __init__(self, sizes, is_decoder, rngs):
        self.position_bias = nn.Embedding(sizes.pick("bucket"), sizes.pick("head"), rngs=rngs)
        self.block = nn.Stack(partial(Block, sizes, is_decoder), sizes.pick("layer"), rngs=rngs)
        self.final_layer_norm = nn.RMSNorm(sizes.pick("embed"), eps=1e-6)

    def __call__(self, x, buckets, **options):
        return self.final_layer_norm(self.block(x, bias=self.position_bias(buckets), **options))


def distances(queries, keys):
    """How far each key lies before each query."""
    shape = {"time": queries, "key": keys}
    return na.arange("time", queries).broadcast_to(shape) - na.arange("key", keys)


class T5(nnx.Module):
    def __init__(self, sizes, rngs):
        self.sizes = sizes
        self.shared = nn.Embedding(sizes.pick("vocab"), sizes.pick("embed"), rngs=rngs)
        self.encoder, self.decoder = Blocks(sizes, False, rngs), Blocks(sizes, True, rngs)

    def encode(self, tokens, mask):
        """The memory: the keys and values of the source, for each layer of the decoder."""
        distance = distances(tokens.extent("time"), tokens.extent("time"))
        each_way = self.sizes["bucket"] // 2
        buckets = bucket(distance.abs(), each_way) + na.where(distance < 0, each_way, 0)
        x = self.encoder(self.shared(tokens), buckets, mask=mask)
        project = na.vmap(lambda cross: cross.keys_and_values(x), "layer")
        memory = project(self.decoder.block.stacked.cross)
        return [each.permute("layer", "batch", "head", "key", "dim") for each in memory]

    def decode(self, tokens, cache, memory, memory_mask):
        start = cache.length.tensor
        distance = distances(tokens.extent("time"), cache.capacity) + start
        buckets = bucket(distance, self.sizes["bucket"])
        options = dict(cache=cache, memory=memory, memory_mask=memory_mask)
        x = self.decoder(self.shared(tokens), buckets, causal=True, offset=start, **options)
        return self.shared.attend(x * self.sizes["embed"] ** -0.5)


def from_files(config_file, weights):
    config = json.loads(Path(config_file).read_bytes())
    sizes = na.Shape(
        vocab=config["vocab_size"],
        layer=config["num_layers"],
        embed=config["d_model"],
        hidden=config["d_ff"],
        head=config["num_heads"],
        dim=config["d_kv"],
        bucket=config["relative_attention_num_buckets"],
    )
    model = nnx.eval_shape(lambda: T5(sizes, nnx.Rngs(0)))  # Draws no weights.
    nn.load_torch_state_dict(model, weights, rename=RENAME, ignore="*.EncDecAttention.relative_*")
    return model


def pretrained():
    files = [hf_hub_download(REPOSITORY, name) for name in ("config.json", "model.safetensors")]
    return from_files(*files)


def step(tokens, state):
    model, *inputs = state
    return model.decode(tokens, *inputs), state


@jax.jit(static_argnames=("steps", "end", "pad", "top_k", "beams"))
def generate(model, sources, mask, steps, end=END, **options):
    """The tokens for each source, and their number, with nn.generate's options."""
    mask = mask.rename("time", "key")
    sizes = na.Shape({**model.sizes, **sources.shape, "key": steps})
    cache = nn.KeyValueCache(sizes.pick("layer", "batch", "head", "key", "dim"), "key")
    state = model, cache, model.encode(sources, mask), mask
    start = na.full({"batch": sizes["batch"], "time": 1}, START)
    return nn.generate(
        step, start, state, axis="time", vocab="vocab", steps=steps, end=end, **options
    )


def main():
    parser = argparse.ArgumentParser(description="Translate or summarise texts with T5.")
    parser.add_argument(
        "texts", nargs="*", default=["translate English to German: The house is old."]
    )
    parser.add_argument("--tokens", type=int, default=60)
    parser.add_argument("--beams", type=int, default=4)
    options = parser.parse_args()
    if options.tokens < 1 or options.beams < 1:
        parser.error("--tokens and --beams must be at least 1")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(options.texts)
    sources = Tensor([row.ids for row in rows], ("batch", "time"))
    mask = Tensor([row.attention_mask for row in rows], ("batch", "time"), bool)
    tokens, _ = generate(pretrained(), sources, mask, options.tokens, beams=options.beams)
    print(*tokenizer.decode_batch(tokens.to_list()), sep="\n")


if __name__ == "__main__":
    main()
