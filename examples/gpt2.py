"""GPT-2 with named axes, on the weights from the Hugging Face hub.

python examples/gpt2.py "The history of the telescope" "To bake bread," --tokens 40 --beams 4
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
    def features(self, tokens: Tokens, caches=None, mask=None) -> Features:
        """``mask`` is false at the padding. With caches, it spans their capacity."""
        start, count = caches[0].length.tensor if caches else 0, tokens.extent("time")
        if mask is None:
            positions = na.arange("time", count) + start
        else:
            positions = (mask.cumsum("time") - 1).clamp(0).narrow("time", start, count)
        x = self.wte(tokens) + self.wpe(positions)
        for layer, cache in zip(self.h, caches or [None] * len(self.h), strict=True):
            x = layer(x, causal=True, cache=cache, mask=mask)
        return self.ln_f(x)

    @na.checked
    def __call__(self, tokens: Tokens) -> Logits:
        return self.wte.attend(self.features(tokens))


def from_files(config_file, weights):
    config = json.loads(Path(config_file).read_bytes())
    model = nnx.eval_shape(lambda: GPT2(config, nnx.Rngs(0)))  # Draws no weights.
    # GPT-2 stores its matrices as (in, out), and its causal mask as if it were a weight.
    nn.load_torch_state_dict(
        model, weights, rename=RENAME, transpose="*.c_*.weight", ignore="*.attn.bias"
    )
    model.eval()
    return model


def pretrained():
    files = [hf_hub_download(REPOSITORY, name) for name in ("config.json", "model.safetensors")]
    return from_files(*files)


def step(tokens, state):
    model, caches, mask = state
    return model.wte.attend(model.features(tokens, caches, mask)[{"time": -1}]), state


@jax.jit(static_argnames=("steps", "end", "pad", "top_k", "beams"))
def generate(model, prompts, mask, steps, **options):
    """The tokens after each prompt, and their number, with nn.generate's options."""
    capacity = {**prompts.shape, "time": prompts.extent("time") + steps}
    if capacity["time"] > (limit := model.wpe.in_shape["position"]):
        raise ValueError(f"GPT-2 has {limit} positions, but this needs {capacity['time']}.")
    mask = None if mask is None else mask.pad("time", 0, steps, value=True)
    state = model, [layer.init_cache(capacity) for layer in model.h], mask
    return nn.generate(step, prompts, state, axis="time", vocab="vocab", steps=steps, **options)


def main():
    parser = argparse.ArgumentParser(description="Continue texts with GPT-2.")
    parser.add_argument("prompts", nargs="*", default=["The history of the telescope"])
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--beams", type=int, default=1)
    options = parser.parse_args()
    if not all(options.prompts) or options.tokens < 1 or options.beams < 1:
        parser.error("it needs prompts that are not empty, and --tokens and --beams of at least 1")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    end = tokenizer.token_to_id("<|endoftext|>")
    tokenizer.enable_padding(direction="left", pad_id=end)
    rows = tokenizer.encode_batch(options.prompts)
    prompts = Tensor([row.ids for row in rows], ("batch", "time"))
    mask = Tensor([row.attention_mask for row in rows], ("batch", "time"), bool)
    tokens, _ = generate(pretrained(), prompts, mask, options.tokens, end=end, beams=options.beams)
    for prompt, text in zip(options.prompts, tokenizer.decode_batch(tokens.to_list()), strict=True):
        print(prompt + text)


if __name__ == "__main__":
    main()
