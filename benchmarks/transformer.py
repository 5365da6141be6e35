"""A training step of a transformer: 4 layers, width 256, 4 heads, 16x128 tokens, AdamW."""

from functools import partial

import torch
from flax import nnx

from benchmarks._peers import haliax_side
from benchmarks._training import JaxStep, TorchStep, compare_training, token_batch, torch_steps
from benchmarks._transformers import Config, Flax, Ours, Torch
from benchmarks.harness import compare, to_torch

LAYERS, WIDTH, HEADS, HIDDEN, VOCAB, BATCH, TIME = 4, 256, 4, 1024, 256, 16, 128
CONFIG = Config(LAYERS, WIDTH, HEADS, HIDDEN, VOCAB, TIME)
STEPS = 8
FLOPS = 6 * BATCH * TIME * WIDTH * (LAYERS * (4 * WIDTH + 2 * HIDDEN + 2 * TIME) + VOCAB)


if __name__ == "__main__":
    model, batch = Ours(CONFIG, nnx.Rngs(0)), token_batch(BATCH, TIME, VOCAB)
    peers = {
        **torch_steps(lambda: Torch(CONFIG), model, [*map(to_torch, batch)], "adamw"),
        "stock Flax": JaxStep(
            Flax(CONFIG, model, nnx.Rngs(0)), Flax.loss, [x.array for x in batch], "adamw"
        ),
    }
    if haliax := haliax_side():
        loss = partial(haliax.transformer_loss, CONFIG)
        named_batch = [*map(haliax.named, batch)]
        peers["Haliax"] = JaxStep(haliax.weights_of(model), loss, named_batch, "adamw")
    ours, targets = JaxStep(model, Ours.loss, batch, "adamw"), {"PyTorch": 1.0, "stock Flax": 1.0}
    compare_training("Transformer, one step a call", ours, peers, targets, FLOPS)
    pytorch = TorchStep(Torch(CONFIG), model, [*map(to_torch, batch)], "adamw")
    compare(
        f"Transformer, {STEPS} steps a call",
        JaxStep(model, Ours.loss, batch, "adamw", STEPS),
        {"PyTorch": lambda: torch.tensor([pytorch() for _ in range(STEPS)])},
        {"PyTorch": 1.2},
        rounds=5,
    )
