"""The examples on real weights, against PyTorch. ``make models`` runs this; it downloads 400 MB."""

import numpy as np
import pytest
import torch
from flax import nnx
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import named_axis as na
from examples import gpt2, resnet
from tests.helpers import python
from tests.models import torch_resnet

PROMPTS = ["The history of the telescope began when", "To bake bread, you will need"]
forward = nnx.jit(lambda model, x: model(x))


@pytest.fixture(scope="module")
def language():
    tokenizer = AutoTokenizer.from_pretrained(gpt2.REPOSITORY)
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


def test_gpt2_greedy_text(language):
    ours, theirs, tokenizer, inputs = language
    expected = theirs.generate(**inputs, max_new_tokens=40, do_sample=False, eos_token_id=None)
    tokens = gpt2.generate(ours, na.Tensor(inputs.input_ids.numpy(), ("batch", "time")), 40)
    assert tokens.to_numpy("batch", "time").tolist() == expected[:, -40:].tolist()
    assert python("examples/gpt2.py", PROMPTS[0]).stdout == tokenizer.decode(expected[0]) + "\n"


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
