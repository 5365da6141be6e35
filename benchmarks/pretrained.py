"""Inference with the two examples, on weights that are downloaded from the Hugging Face hub."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import named_axis as na
from benchmarks import _stock_gpt2
from benchmarks._peers import haliax_side, takes_part
from benchmarks._training import matmul_rate
from benchmarks.harness import MIB, compare, compile_seconds, normal, temporary_bytes, to_torch
from examples import gpt2, resnet
from tests.models import torch_resnet

PROMPT, TOKENS, IMAGES = [464, 2106, 286, 262, 24344, 2540, 618, 262], 64, 8


def rates(call, count, unit, seconds, ratios):
    theirs = ", ".join(f"{name} {count * ratio / seconds:.0f}" for name, ratio in ratios.items())
    print(f"    {unit} a second: ours {count / seconds:.0f}, {theirs}")
    scratch = temporary_bytes(call) / MIB
    print(f"    compiles in {compile_seconds(call):.1f} s; {scratch:.0f} MiB of scratch")


def from_transformers(compiled):
    model = AutoModelForCausalLM.from_pretrained(gpt2.REPOSITORY).eval()
    options = dict(max_new_tokens=TOKENS, do_sample=False, eos_token_id=None, pad_token_id=0)
    if compiled:  # A cache that grows would be compiled again.
        model.forward, options["cache_implementation"] = torch.compile(model.forward), "static"
    return model, lambda: model.generate(torch.tensor([PROMPT]), **options)[0, -TOKENS:]


def decoding():
    theirs, eager = from_transformers(compiled=False)
    weights = {k: jnp.asarray(v.numpy()) for k, v in theirs.transformer.state_dict().items()}
    ours = partial(gpt2.generate, gpt2.pretrained(), na.Tensor(PROMPT, "time"), None, TOKENS)
    peers = {
        "transformers": eager,
        "stock JAX": partial(_stock_gpt2.in_jax, weights, jnp.array(PROMPT), TOKENS),
    }
    if takes_part("torch.compile"):
        peers["torch.compile"] = from_transformers(compiled=True)[1]
    if haliax := haliax_side():
        peers["Haliax"] = partial(haliax.gpt2, weights, jnp.array(PROMPT), TOKENS)
    result = compare(
        f"GPT-2, {TOKENS} greedy tokens after {len(PROMPT)}, batch 1",
        ours,
        peers,
        {"transformers": 1.0},
        rounds=7,
        check=lambda a, b: np.testing.assert_array_equal(a[0].to_list(), b.tolist()),
    )
    rates(ours, TOKENS, "tokens", *result)
    flops = 2 * theirs.num_parameters() * TOKENS
    print(f"    {flops / result[0] / matmul_rate():.0%} of the matmul rate: memory is the limit")


def classifying():
    theirs = torch_resnet.ResNet18(1000).eval()
    theirs.load_state_dict(load_file(hf_hub_download(resnet.REPOSITORY, "model.safetensors")))
    images = normal(batch=IMAGES, channel=3, y=224, x=224)
    ours = partial(jax.jit(resnet.ResNet18.__call__), resnet.pretrained(), images)
    peers = {"PyTorch": partial(theirs, to_torch(images))}
    rates(ours, IMAGES, "images", *compare(f"ResNet-18, {IMAGES} images of 224x224", ours, peers))


if __name__ == "__main__":
    with torch.inference_mode():
        decoding()
        classifying()
