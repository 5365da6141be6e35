"""Llama with named axes, on the weights of SmolLM2 from the Hugging Face hub.

python examples/llama.py "Why is the sky blue?" "Name three rivers." --tokens 60
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

import jax
from flax import nnx
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from tokenizers import Tokenizer

import named_axis as na
from named_axis import Tensor, nn
from named_axis.typing import Float, Int

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
RENAME = {
    "model.embed_tokens": "embedding",
    "model.layers": "layers",
    "model.norm": "norm",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "mlp_norm",
    **{f"self_attn.{name}_proj": name for name in "qkvo"},
    **{f"mlp.{name}_proj": name for name in ("gate", "up", "down")},
}
SUPPORTED = dict(
    model_type="llama", hidden_act="silu", tie_word_embeddings=True, rope_type="default"
)
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
AXES = dict(feature="dim", query_axis="time", key_axis="time")

Tokens = Int[Tensor, "*batch time"]
Features = Float[Tensor, "*batch time embed"]
Logits = Float[Tensor, "*batch time vocab"]


class Block(nnx.Module):
    def __init__(self, sizes, eps, base, rngs):
        embed, hidden = sizes.pick("embed"), sizes.pick("hidden")
        queries, keys = sizes.pick("head", "group", "dim"), sizes.pick("head", "dim")
        linear = partial(nn.Linear, bias=False, rngs=rngs)
        self.attention_norm, self.mlp_norm = nn.RMSNorm(embed, eps=eps), nn.RMSNorm(embed, eps=eps)
        self.q, self.k, self.v = linear(embed, queries), linear(embed, keys), linear(embed, keys)
        self.o = linear(queries, embed)
        self.gate, self.up = linear(embed, hidden), linear(embed, hidden)
        self.down = linear(hidden, embed)
        self.base = base

    @na.checked
    def __call__(
        self, x: Features, positions: Int[Tensor, "time ..."], cache=None, **visible
    ) -> Features:
        h = self.attention_norm(x)
        q = self.q(h).rope(positions, "dim", base=self.base)
        k = self.k(h).rope(positions, "dim", base=self.base)
        k, v = (k, self.v(h)) if cache is None else cache.append(k, self.v(h))
        x += self.o(na.attention(q, k, v, **AXES, causal=True, **visible))
        h = self.mlp_norm(x)
        return x + self.down(self.gate(h).silu() * self.up(h))


class Llama(nnx.Module):
    def __init__(self, sizes, eps, base, *, rngs):
        self.sizes = sizes
        self.embedding = nn.Embedding(sizes.pick("vocab"), sizes.pick("embed"), rngs=rngs)
        self.layers = nn.Stack(partial(Block, sizes, eps, base), sizes.pick("layer"), rngs=rngs)
        self.norm = nn.RMSNorm(sizes.pick("embed"), eps=eps)

    @na.checked
    def features(self, tokens: Tokens, cache=None, **visible) -> Features:
        """``visible`` is ``mask=`` or ``segments=``, as ``na.attention`` takes them."""
        count = tokens.extent("time")
        positions = na.arange("time", count) if cache is None else cache.positions(count)
        offset = 0 if cache is None else cache.offset
        x = self.layers(self.embedding(tokens), positions, cache, offset=offset, **visible)
        return self.norm(x)

    @na.checked
    def __call__(self, tokens: Tokens, **visible) -> Logits:
        return self.embedding.attend(self.features(tokens, **visible))


def fetch(source, name, *, required=True):
    """A file of a folder, or of a repository on the hub. One that is not required may be None."""
    try:
        if not Path(source).is_dir():
            return Path(hf_hub_download(source, name))
        return Path(source, name).resolve(strict=True)
    except (OSError, ValueError, EntryNotFoundError) as error:
        if required:
            sys.exit(f"error: cannot get {name} of {source}: {str(error).splitlines()[0]}")
        return None


def read_config(source):
    config = json.loads(fetch(source, "config.json").read_bytes())
    rotary = config.get("rope_parameters") or config.get("rope_scaling") or {}
    found = {"rope_type": rotary.get("type", "default"), **rotary, **config}
    for name, value in SUPPORTED.items():
        if found.get(name) != value:
            sys.exit(f"error: {source} has {name}={found.get(name)}, but this needs {value}")
    return config


def end_tokens(source):
    end = read_config(source).get("eos_token_id")
    if end is None:
        sys.exit(f"error: the config.json of {source} has no eos_token_id")
    return tuple(end) if isinstance(end, list) else (end,)


def pretrained(source=REPOSITORY):
    config = read_config(source)
    heads = config["num_attention_heads"]
    sizes = na.Shape(
        vocab=config["vocab_size"],
        layer=config["num_hidden_layers"],
        embed=config["hidden_size"],
        hidden=config["intermediate_size"],
        head=config["num_key_value_heads"],
        group=heads // config["num_key_value_heads"],
        dim=config.get("head_dim") or config["hidden_size"] // heads,
    )
    base = (config.get("rope_parameters") or config)["rope_theta"]
    model = nnx.eval_shape(lambda: Llama(sizes, config["rms_norm_eps"], base, rngs=nnx.Rngs(0)))
    weights = source if Path(source).is_dir() else fetch(source, "model.safetensors")
    nn.load_torch_state_dict(model, weights, rename=RENAME)
    return model


def left_padded(rows):
    """Lists of tokens as one Tensor, and the mask of those that are real."""
    return na.pad_sequence([Tensor(row, "time") for row in rows], "time", "batch", side="left")


def step(tokens, state):
    model, cache, mask = state
    # Rotary attention depends only on distances, so padding need not shift the positions.
    last = model.features(tokens, cache, mask=mask)[{"time": -1}]
    return model.embedding.attend(last), state


@jax.jit(static_argnames=("steps", "end", "pad", "top_k", "beams"))
def generate(model, prompts, mask, steps, **options):
    """The tokens after each prompt, and their number, with nn.generate's options."""
    prompts = na.where(mask, prompts, prompts[{"time": -1}])  # So padding is never a repetition.
    mask = mask.pad("time", 0, steps, value=True)
    sizes = na.Shape({**model.sizes, **mask.shape})
    cache = nn.KeyValueCache(sizes.pick("layer", "batch", "head", "time", "dim"), "time")
    state = model, cache, mask
    return nn.generate(step, prompts, state, axis="time", vocab="vocab", steps=steps, **options)


def main():
    parser = argparse.ArgumentParser(description="Answer several prompts at once.")
    parser.add_argument(
        "prompts", nargs="*", default=["Why is the sky blue?", "Name three rivers."]
    )
    parser.add_argument("--model", default=REPOSITORY, help="a folder, or a name on the hub")
    parser.add_argument("--tokens", type=int, default=60)
    parser.add_argument("--temperature", type=float, default=0.7, help="0 takes the most likely")
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plain", action="store_true", help="continue the text, with no chat")
    options = parser.parse_args()
    if not all(options.prompts) or options.tokens < 1:
        parser.error("it needs prompts that are not empty, and at least one token to generate")
    if not options.temperature >= 0 or not 0 < options.top_p <= 1:
        parser.error("--temperature must be at least 0, and --top-p above 0 and at most 1")

    model = pretrained(options.model)
    tokenizer = Tokenizer.from_file(str(fetch(options.model, "tokenizer.json")))
    texts = options.prompts if options.plain else map(CHAT.format, options.prompts)
    answers, _ = generate(
        model,
        *left_padded([tokenizer.encode(text).ids for text in texts]),
        options.tokens,
        end=end_tokens(options.model),
        key=jax.random.key(options.seed) if options.temperature else None,
        temperature=options.temperature,
        top_p=options.top_p,
    )
    for prompt, answer in zip(options.prompts, answers.unstack("batch"), strict=True):
        print(f"> {prompt}\n{tokenizer.decode(answer.to_list())}\n")


if __name__ == "__main__":
    main()
