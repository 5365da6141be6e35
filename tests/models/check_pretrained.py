"""The examples on real weights, against PyTorch. ``make models`` runs this; it downloads 650 MB."""

import numpy as np
import pytest
import torch
from flax import nnx
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

import named_axis as na
from examples import gpt2, resnet, t5
from tests.helpers import python
from tests.models import torch_resnet
from tests.models.generation import assert_same_tokens, printed_by

PROMPTS = ["The history of the telescope began when", "To bake bread, you will need"]
UNEVEN = [PROMPTS[0], "To bake bread,"]
SOURCES = [
    "translate English to German: The house is old.",
    "translate English to French: When the rain had stopped, we walked down to the harbour.",
]
forward = nnx.jit(lambda model, x: model(x))


@pytest.fixture(scope="module")
def language():
    tokenizer = AutoTokenizer.from_pretrained(gpt2.REPOSITORY, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    theirs = AutoModelForCausalLM.from_pretrained(gpt2.REPOSITORY).eval()
    return gpt2.pretrained(), theirs, tokenizer, tokenizer(PROMPTS, return_tensors="pt")


def test_gpt2_logits(language):
    ours, theirs, _, inputs = language
    logits = forward(ours, na.Tensor(inputs.input_ids.numpy(), ("batch", "time")))
    error = np.abs(
        logits.to_numpy("batch", "time", "vocab") - theirs(**inputs).logits.detach().numpy()
    )
    print(f"GPT-2: logits within {error.max():.1e}")
    assert error.max() < 1e-3


def test_gpt2_greedy_text_of_a_left_padded_batch(language):
    ours, theirs, tokenizer, _ = language
    inputs = tokenizer(UNEVEN, padding=True, return_tensors="pt")
    expected = theirs.generate(**inputs, max_new_tokens=20, do_sample=False)
    texts = tokenizer.batch_decode(expected, skip_special_tokens=True)
    assert printed_by(gpt2, ours, *UNEVEN, "--tokens", 20) == "\n".join(texts) + "\n"


def test_gpt2_beams_with_penalties(language):
    ours, theirs, tokenizer, _ = language
    inputs = tokenizer(UNEVEN, padding=True)
    ends = tokenizer.eos_token_id, *tokenizer.encode(".")
    options = dict(end=ends, pad=ends[0], beams=4, repetition_penalty=1.3, length_penalty=2.0)
    assert_same_tokens(gpt2, ours, theirs, inputs.input_ids, inputs.attention_mask, 16, **options)


def test_t5_text():
    ours = t5.pretrained()
    tokenizer = AutoTokenizer.from_pretrained(t5.REPOSITORY)
    theirs = AutoModelForSeq2SeqLM.from_pretrained(t5.REPOSITORY)
    inputs = tokenizer(SOURCES, padding=True, return_tensors="pt")
    expected = theirs.generate(**inputs, max_new_tokens=24)
    texts = tokenizer.batch_decode(expected, skip_special_tokens=True)
    printed = printed_by(t5, ours, *SOURCES, "--tokens", 24, "--beams", 1)
    assert printed.splitlines() == texts

    inputs = tokenizer(SOURCES, padding=True, padding_side="left")
    options = dict(end=(t5.END,), pad=0, beams=4, repetition_penalty=1.5, length_penalty=2.0)
    rows = inputs.input_ids, inputs.attention_mask
    assert_same_tokens(t5, ours, theirs, *rows, 24, **options)


def test_resnet_logits(tmp_path):
    theirs = torch_resnet.ResNet18(1000).eval()
    theirs.load_state_dict(load_file(hf_hub_download(resnet.REPOSITORY, "model.safetensors")))
    photos = [Image.effect_mandelbrot((300, 260), (-2, -1, 1, 1), 50), Image.radial_gradient("L")]
    images = [*map(resnet.prepared, photos), na.normal({"channel": 3, "y": 224, "x": 224}, 1)]
    images = na.stack(images, "batch")
    expected = theirs(torch.tensor(images.to_numpy("batch", "channel", "y", "x"))).detach().numpy()
    error = np.abs(forward(resnet.pretrained(), images).to_numpy("batch", "class") - expected)
    print(f"ResNet-18: logits within {error.max():.1e}")
    assert error.max() < 1e-4
    photos[0].save(tmp_path / "photo.png")
    printed = python("examples/resnet.py", tmp_path / "photo.png").stdout
    assert printed.startswith(f"class {expected[0].argmax()}:")
