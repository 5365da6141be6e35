"""SmolLM2-135M and T5-small, as the examples generate with them, against transformers.

Each token reads all the decoder's weights, so the time to read as many bytes is a floor.
"""

import time
from functools import partial

import jax
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

import named_axis as na
from benchmarks.harness import duration, ratio_quartiles, report, timed
from examples import llama, t5

TOKENS = 32
PROMPT = [504, 1463, 282, 260, 17064, 2585, 645, 260]
# "translate English to German: The house is wonderful.", with its sentence three times.
SOURCE = [13959, 1566, 12, 2968, 10, *[37, 629, 19, 1627, 5] * 3, t5.END]
TARGETS = {1: 0.4, 4: 0.45}  # By the number of beams.
COMPILE_SECONDS = 6


def reading(weights):
    """A call that reads as many bytes as these weights have, once for each token, on all cores."""
    memory = torch.ones(sum(array.nbytes for array in jax.tree.leaves(weights)) // 4)
    return lambda: [memory.sum().item() for _ in range(TOKENS)]


def measure(name, generate, model, theirs, prompt, decoder):
    tokens = na.Tensor([prompt], ("batch", "time"))
    mask = na.ones_like(tokens, dtype=bool)
    options = dict(max_new_tokens=TOKENS, do_sample=False, eos_token_id=None, pad_token_id=0)
    floor = reading(decoder)
    for beams, target in TARGETS.items():
        ours = partial(generate, model, tokens, mask, TOKENS, end=None, beams=beams)
        peer = partial(theirs.generate, torch.tensor([prompt]), num_beams=beams, **options)
        jax.clear_caches()
        start = time.perf_counter()
        found = ours()[0].to_numpy()
        first = time.perf_counter() - start
        np.testing.assert_array_equal(found, peer()[:, -TOKENS:])

        calls = {"ours": ours, "transformers": peer, "reading the weights": floor}
        times = timed(calls, rounds=3)
        seconds = np.median(times["ours"])
        print(f"{name}, {TOKENS} tokens, beams={beams}: {duration(seconds / TOKENS)} a token")
        for label, limit in (("transformers", target), ("reading the weights", None)):
            low, ratio, high = ratio_quartiles(times["ours"], times[label])
            detail = f"({low:.2f} to {high:.2f}; {duration(np.median(times[label]) / TOKENS)})"
            report(label, ratio, limit, detail)
        verdict = "met" if first - seconds <= COMPILE_SECONDS else "MISSED"
        print(
            f"    the first call takes {first:.1f} s, of which {first - seconds:.1f} s to trace "
            f"and compile: target {COMPILE_SECONDS} s {verdict}"
        )


def smollm2():
    theirs = AutoModelForCausalLM.from_pretrained(llama.REPOSITORY, dtype=torch.float32)
    model = llama.pretrained()
    measure("SmolLM2", llama.generate, model, theirs, PROMPT, model)


def t5_small():
    theirs = AutoModelForSeq2SeqLM.from_pretrained(t5.REPOSITORY)
    model = t5.pretrained()
    block = model.decoder.block.stacked  # The memory's keys and values are projected only once.
    decoder = model.shared, block.attention, block.cross.q, block.cross.o, block.mlp
    measure("T5-small", t5.generate, model, theirs, SOURCE, decoder)


if __name__ == "__main__":
    with torch.inference_mode():
        smollm2()
        t5_small()
