"""A training step of a transformer: 4 layers, width 256, 4 heads, 16x128 tokens, AdamW."""

import haliax as hax
import torch
from flax import nnx

from benchmarks._training import JaxStep, TorchStep, compare_training, token_batch, torch_steps
from benchmarks._transformers import Config, Flax, Ours, Torch
from benchmarks.harness import compare, to_torch

LAYERS, WIDTH, HEADS, HIDDEN, VOCAB, BATCH, TIME = 4, 256, 4, 1024, 256, 16, 128
CONFIG = Config(LAYERS, WIDTH, HEADS, HIDDEN, VOCAB, TIME)
STEPS = 8
FLOPS = 6 * BATCH * TIME * WIDTH * (LAYERS * (4 * WIDTH + 2 * HIDDEN + 2 * TIME) + VOCAB)


def to_haliax(x):
    return hax.named(x.array, x.names)


def haliax_weights(ours):
    variables = nnx.to_flat_state(nnx.state(ours, nnx.Param))
    return {".".join(map(str, path)): to_haliax(variable.tensor) for path, variable in variables}


def haliax_loss(weights, tokens, targets):
    def linear(name, x, axis):
        return hax.dot(x, weights[f"{name}weight"], axis=axis) + weights[f"{name}bias"]

    def norm(name, x):
        axis = x.resolve_axis("embed")
        return hax.nn.LayerNorm(axis, weights[f"{name}weight"], weights[f"{name}bias"])(x)

    x = weights["tokens.weight"].take("vocab", tokens) + weights["positions"]
    mask = hax.nn.attention.causal_mask(hax.Axis("time", TIME), hax.Axis("key", TIME))
    for at in (f"layers.{i}." for i in range(LAYERS)):
        q, k, v = linear(f"{at}self_attn.in_proj_", norm(f"{at}norm1.", x), "embed").unbind("qkv")
        k, v = (each.rename({"time": "key"}) for each in (k, v))
        y = hax.nn.attention.dot_product_attention("key", "head_dim", q, k, v, mask)
        x += linear(f"{at}self_attn.out_proj.", y, ("head", "head_dim"))
        y = hax.nn.gelu(linear(f"{at}linear1.", norm(f"{at}norm2.", x), "embed"), approximate=False)
        x += linear(f"{at}linear2.", y, "hidden")
    logits = linear("output.", x, "embed")
    hot = hax.nn.one_hot(targets, logits.resolve_axis("vocab"))
    return hax.nn.cross_entropy_loss(logits, "vocab", hot, reduction=hax.mean).scalar()


if __name__ == "__main__":
    model, batch = Ours(CONFIG, nnx.Rngs(0)), token_batch(BATCH, TIME, VOCAB)
    peers = {
        **torch_steps(lambda: Torch(CONFIG), model, [*map(to_torch, batch)], "adamw"),
        "stock Flax": JaxStep(
            Flax(CONFIG, model, nnx.Rngs(0)), Flax.loss, [x.array for x in batch], "adamw"
        ),
        "Haliax": JaxStep(haliax_weights(model), haliax_loss, [*map(to_haliax, batch)], "adamw"),
    }
    ours, targets = JaxStep(model, Ours.loss, batch, "adamw"), {"PyTorch": 1.2, "stock Flax": 1.0}
    compare_training("Transformer, one step a call", ours, peers, targets, FLOPS)
    pytorch = TorchStep(Torch(CONFIG), model, [*map(to_torch, batch)], "adamw")
    compare(
        f"Transformer, {STEPS} steps a call",
        JaxStep(model, Ours.loss, batch, "adamw", STEPS),
        {"PyTorch": lambda: torch.tensor([pytorch() for _ in range(STEPS)])},
        {"PyTorch": 1.2},
        rounds=5,
    )
