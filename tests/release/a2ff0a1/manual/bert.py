"""BERT with named axes, on the weights of a sentence encoder from the Hugging Face hub.

python examples/bert.py "A cat sits on the mat." "A kitten rests on a rug." "Prices rose in May."
"""

import argparse
import itertools
import json
import sys
from pathlib import Path

import jax
from flax import nnx
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import named_axis as na
from named_axis import Tensor, nn
from named_axis.typing import Bool, Float, Int

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
LONGEST = 256  # Tokens. It is where sentence-transformers cuts this model's inputs.
RENAME = {
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "positions",
    "embeddings.token_type_embeddings": "types",
    "embeddings.LayerNorm": "norm",
    "encoder.layer": "layers",
    "attention.self": "self_attn",
    "attention.output.dense": "self_attn.out_proj",
    "attention.output.LayerNorm": "norm1",
    "intermediate.dense": "linear1",
    "output.dense": "linear2",
    "output.LayerNorm": "norm2",
}
FUSE = {
    "in_proj_weight": ("query.weight", "key.weight", "value.weight"),
    "in_proj_bias": ("query.bias", "key.bias", "value.bias"),
}
UNUSED = ("pooler.*", "embeddings.position_ids")

Tokens = Int[Tensor, "*batch time"]
Features = Float[Tensor, "*batch time embed"]
Mask = Bool[Tensor, "*batch time"]


class Bert(nnx.Module):
    def __init__(self, config, rngs):
        embed, eps = {"embed": config["hidden_size"]}, config["layer_norm_eps"]

        def layer(rngs):
            return nn.TransformerEncoderLayer(
                embed,
                config["num_attention_heads"],
                config["intermediate_size"],
                axis="time",
                dropout=config["hidden_dropout_prob"],
                activation=config["hidden_act"],
                layer_norm_eps=eps,
                rngs=rngs,
            )

        places = {"position": config["max_position_embeddings"]}
        self.words = nn.Embedding({"vocab": config["vocab_size"]}, embed, rngs=rngs)
        self.positions = nn.Embedding(places, embed, rngs=rngs)
        self.types = nn.Embedding({"type": config["type_vocab_size"]}, embed, rngs=rngs)
        self.norm = nn.LayerNorm(embed, eps=eps)
        self.layers = nn.Stack(layer, {"layer": config["num_hidden_layers"]}, rngs=rngs)

    @na.checked
    def __call__(self, tokens: Tokens, mask: Mask | None, types: Tokens | None = None) -> Features:
        """``mask`` is false at padding. ``types`` is 1 in the second sentence of a pair."""
        length = tokens.extent("time")
        if length > (limit := self.positions.in_shape["position"]):
            raise ValueError(f"BERT has {limit} positions, but this needs {length}.")
        x = self.words(tokens) + self.positions(na.arange("time", length))
        x += self.types(na.zeros_like(tokens) if types is None else types)
        return self.layers(self.norm(x), mask=mask)


def from_files(config, weights):
    config = json.loads(Path(config).read_bytes())
    model = nnx.eval_shape(lambda: Bert(config, nnx.Rngs(0)))  # Draws no weights.
    nn.load_torch_state_dict(model, weights, rename=RENAME, fuse=FUSE, ignore=UNUSED)
    model.eval()
    return model


def pretrained():
    config = hf_hub_download(REPOSITORY, "config.json")
    return from_files(config, hf_hub_download(REPOSITORY, "model.safetensors"))


def tokenized(sentences):
    """The tokens of each sentence, padded to the longest, and the mask of those that are real."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(LONGEST)
    rows = tokenizer.encode_batch(sentences)
    for number, row in enumerate(rows, 1):
        if row.overflowing:
            print(f"warning: sentence {number} is cut to {LONGEST} tokens", file=sys.stderr)
    tokens = Tensor([row.ids for row in rows], ("batch", "time"))
    return tokens, Tensor([row.attention_mask for row in rows], ("batch", "time"), bool)


@jax.jit
@na.checked
def embed(model, tokens: Tokens, mask: Mask) -> Float[Tensor, "*batch embed"]:
    """A unit vector for each sentence: the direction of the mean of its tokens' features."""
    return model(tokens, mask).masked_mean(mask, "time").normalize("embed")


def shortened(sentence, width=44):
    line = " ".join(sentence.split())
    return line if len(line) <= width else line[: width - 3] + "..."


def main():
    parser = argparse.ArgumentParser(description="Give the cosine similarities of sentences.")
    parser.add_argument("sentences", nargs="+")
    sentences = parser.parse_args().sentences
    if len(sentences) < 2 or not all(map(str.strip, sentences)):
        parser.error("it needs at least two sentences, each in quotes, and none empty")
    vectors = embed(pretrained(), *tokenized(sentences))
    similarities = vectors.contract(vectors.rename({"batch": "other"}), "embed")
    labels = [shortened(sentence) for sentence in sentences]
    for i, j in itertools.combinations(range(len(sentences)), 2):
        print(f"{similarities[{'batch': i, 'other': j}].item():6.3f}  {labels[i]} | {labels[j]}")


if __name__ == "__main__":
    main()
