"""GPT-2 with named axes, on the weights from the Hugging Face hub.

python examples/gpt2.py "The history of the telescope" --tokens 40
"""

import argparse
import json
from pathlib import Path

import jax
from flax import nnx
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import named_axis as na
from named_axis import Tensor, nn
from named_axis.typing import Float, Int

REPOSITORY = "distilbert/distilgpt2"
RENAME = {
    "transformer.": "",
    "ln_1": "norm1",
    "ln_2": "norm2",
    "attn.c_attn.weight": "self_attn.in_proj_weight",
    "attn.c_attn.bias": "self_attn.in_proj_bias",
    "attn.c_proj": "self_attn.out_proj",
    "mlp.c_fc": "linear1",
    "mlp.c_proj": "linear2",
}

Tokens = Int[Tensor, "*batch time"]
Features = Float[Tensor, "*batch time embed"]
Logits = Float[Tensor, "*batch time vocab"]


class GPT2(nnx.Module):
    def __init__(self, config, rngs):
        embed, heads = {"embed": config["n_embd"]}, config["n_head"]
        block = dict(axis="time", activation=na.gelu, norm_first=True, rngs=rngs)
        self.wte = nn.Embedding({"vocab": config["vocab_size"]}, embed, rngs=rngs)
        self.wpe = nn.Embedding({"position": config["n_positions"]}, embed, rngs=rngs)
        self.h = nnx.List(
            nn.TransformerEncoderLayer(embed, heads, 4 * embed["embed"], **block)
            for _ in range(config["n_layer"])
        )
        self.ln_f = nn.LayerNorm(embed)

    @na.checked
    def features(self, tokens: Tokens, caches=None) -> Features:
        start = caches[0].length.tensor if caches else 0
        x = self.wte(tokens) + self.wpe(na.arange("time", tokens.extent("time")) + start)
        for layer, cache in zip(self.h, caches or [None] * len(self.h), strict=True):
            x = layer(x, causal=True, cache=cache)
        return self.ln_f(x)

    @na.checked
    def __call__(self, tokens: Tokens) -> Logits:
        return self.wte.attend(self.features(tokens))


def pretrained():
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())
    model = nnx.eval_shape(lambda: GPT2(config, nnx.Rngs(0)))  # Draws no weights.
    weights = hf_hub_download(REPOSITORY, "model.safetensors")
    # GPT-2 stores its matrices as (in, out), and its causal mask as if it were a weight.
    nn.load_torch_state_dict(
        model, weights, rename=RENAME, transpose="*.c_*.weight", ignore="*.attn.bias"
    )
    model.eval()
    return model


@jax.jit(static_argnames="count")
@na.checked
def generate(model, prompt: Tokens, count) -> Int[Tensor, "*batch time=_"]:
    """The ``count`` tokens that follow ``prompt``, each the most likely one."""
    capacity = {**prompt.shape, "time": prompt.extent("time") + count}
    if capacity["time"] > (limit := model.wpe.in_shape["position"]):
        raise ValueError(f"GPT-2 has {limit} positions, but this needs {capacity['time']}.")

    def predict(tokens, caches):
        last = model.features(tokens, caches).select("time", -1)
        return model.wte.attend(last).argmax("vocab")

    def step(carry, _):
        token, caches = carry
        token = predict(token.unsqueeze("time"), caches)
        return (token, caches), token

    caches = [layer.init_cache(capacity) for layer in model.h]
    first = predict(prompt, caches)
    _, rest = na.scan(step, "time", length=count - 1)((first, caches))
    return na.concat([first.unsqueeze("time"), rest], "time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Continue a text with GPT-2.")
    parser.add_argument("prompt", nargs="?", default="The history of the telescope")
    parser.add_argument("--tokens", type=int, default=40)
    arguments = parser.parse_args()
    if not arguments.prompt or arguments.tokens < 1:
        parser.error("it needs a prompt, and at least one token to generate")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    prompt = Tensor(tokenizer.encode(arguments.prompt).ids, "time")
    tokens = generate(pretrained(), prompt, arguments.tokens)
    print(arguments.prompt + tokenizer.decode(tokens.to_list()))
