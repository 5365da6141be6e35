"""SmolLM2-135M, as the examples fine-tune it, against transformers."""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import optax
import torch
from flax import nnx
from transformers import AutoModelForCausalLM

import named_axis as na
from benchmarks.harness import MIB, compare, temporary_bytes

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))  # One imports the other.
import finetune
import llama

LENGTH, RANK, RATE = 256, 8, 5e-4


def from_transformers():
    return AutoModelForCausalLM.from_pretrained(llama.REPOSITORY, dtype=torch.float32)


def compiled(f, *args):
    """``f`` for these arguments, and the seconds to trace, lower and compile it."""
    start = time.perf_counter()
    f.lower(*args).compile()
    return partial(f, *args), time.perf_counter() - start


class TorchLoRA(torch.nn.Module):
    def __init__(self, base, down):
        super().__init__()
        self.base = base
        self.down = torch.nn.Parameter(torch.tensor(down))
        self.up = torch.nn.Parameter(torch.zeros(base.out_features, RANK))

    def forward(self, x):
        return self.base(x) + x @ self.down.T @ self.up.T * 2


def torch_step(ours, tokens):
    """The same step in eager PyTorch, from the same adapters."""
    model = from_transformers().requires_grad_(False)
    for our_layer, layer in zip(ours.layers, model.model.layers, strict=True):
        for name in finetune.ADAPTED:
            down = np.asarray(getattr(our_layer, name).lora_a[...]).reshape(RANK, -1)
            base = getattr(layer.self_attn, f"{name}_proj")
            setattr(layer.self_attn, f"{name}_proj", TorchLoRA(base, down))
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, weight_decay=1e-4)
    row = torch.tensor(tokens)

    def step():
        optimizer.zero_grad()
        logits = model(row[None, :-1], use_cache=False).logits[0]
        loss = torch.nn.functional.cross_entropy(logits, row[1:])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        return loss

    return step


def finetuning():
    model = llama.pretrained()
    finetune.add_adapters(model, RANK, nnx.Rngs(0))
    tokens = np.random.default_rng(0).integers(model.sizes["vocab"], size=LENGTH + 1)
    rows = na.Tensor([[0]], ("part", "batch"))
    batch = [each.gather("row", rows) for each in finetune.packed([tokens], LENGTH)]
    structure, adapters, frozen = nnx.split(model, nnx.LoRAParam, ...)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(RATE))
    state = [adapters, optimizer.init(adapters)]
    fixed = structure, optimizer, frozen
    first, seconds = compiled(finetune.train_step, *fixed, *state, *batch)

    def ours():
        *state[:], loss = finetune.train_step(*fixed, *state, *batch)
        return loss

    theirs = torch_step(model, tokens)
    for _ in range(3):
        np.testing.assert_allclose(ours(), theirs().item(), rtol=1e-3)
    title = f"A LoRA training step, {LENGTH} tokens"
    compare(title, ours, {"PyTorch": theirs}, {"PyTorch": 1.0}, rounds=5, check=None)
    print(f"    compiles in {seconds:.1f} s; {temporary_bytes(first) / MIB:.0f} MiB of scratch")


if __name__ == "__main__":
    finetuning()
