"""The Llama and fine-tuning examples on SmolLM2, against transformers."""

import importlib

import jax
import numpy as np
import pytest
import torch
from flax import nnx
from transformers import AutoModelForCausalLM, AutoTokenizer

import named_axis as na
from examples import llama
from tests.helpers import ROOT
from tests.models.generation import assert_same_tokens, printed_by

PROMPTS = ["Why is the sky blue? Answer as you would to a child.", "Name three rivers."]
COUNT = 24
forward = jax.jit(lambda model, tokens: model(tokens))


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(llama.REPOSITORY, padding_side="left")


@pytest.fixture(scope="module")
def theirs():
    return AutoModelForCausalLM.from_pretrained(llama.REPOSITORY, dtype=torch.float32)


@pytest.fixture(scope="module")
def ours():
    return llama.pretrained()


def logit_error(ours, theirs, tokens):
    logits = forward(ours, na.Tensor(tokens, "time")).to_numpy("time", "vocab")
    return np.abs(logits - theirs(torch.tensor([tokens])).logits[0].detach().numpy()).max()


def test_logits(ours, theirs, tokenizer):
    error = logit_error(ours, theirs, tokenizer.encode(PROMPTS[0]))
    print(f"SmolLM2: logits within {error:.1e}")
    assert error < 1e-3


def test_greedy_text_of_a_left_padded_batch(ours, theirs, tokenizer):
    inputs = tokenizer([*map(llama.CHAT.format, PROMPTS)], padding=True, return_tensors="pt")
    tokens = theirs.generate(**inputs, max_new_tokens=COUNT, do_sample=False)
    answers = tokenizer.batch_decode(
        tokens[:, inputs.input_ids.shape[1] :], skip_special_tokens=True
    )
    expected = "".join(f"> {p}\n{a}\n\n" for p, a in zip(PROMPTS, answers, strict=True))
    printed = printed_by(llama, ours, *PROMPTS, "--tokens", COUNT, "--temperature", 0)
    assert printed == expected


def test_beams_with_penalties(ours, theirs, tokenizer):
    inputs = tokenizer([*map(llama.CHAT.format, PROMPTS)], padding=True)
    options = dict(end=(2,), pad=2, beams=3, repetition_penalty=1.3, length_penalty=0.8)
    rows = inputs.input_ids, inputs.attention_mask
    assert_same_tokens(llama, ours, theirs, *rows, 12, **options)


def test_transformers_loads_the_finetuned_model(theirs, tokenizer, tmp_path, monkeypatch):
    sentence = "The lighthouse of Varn is painted green, and its keeper is a goat."
    (tmp_path / "text").write_text(f"{sentence}\n\n" * 10)
    monkeypatch.syspath_prepend(ROOT / "examples")
    finetune = importlib.import_module("finetune")
    options = [
        tmp_path / "text",
        "--output",
        tmp_path,
        "--steps",
        4,
        "--length",
        32,
        "--rate",
        3e-3,
    ]
    monkeypatch.setattr("sys.argv", ["finetune.py", *map(str, options)])
    options = finetune.parse_options()

    tokens = tokenizer.encode(sentence)
    model = llama.pretrained()
    finetune.add_adapters(model, options.rank, nnx.Rngs(0))
    finetune.train(model, finetune.packed([tokens] * 10, options.length), options)
    adapted = nnx.clone(model)
    finetune.merge_adapters(model)
    finetune.export(model, options.model, tmp_path)

    tuned = AutoModelForCausalLM.from_pretrained(tmp_path)
    error = logit_error(adapted, tuned, tokens)
    print(f"SmolLM2 with a merged LoRA: logits within {error:.1e}")
    assert error < 1e-3
    assert AutoTokenizer.from_pretrained(tmp_path).encode(sentence) == tokens
    row = torch.tensor([tokens])
    assert tuned(row, labels=row).loss < 0.8 * theirs(row, labels=row).loss
