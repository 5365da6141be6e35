"""``examples/vit.py`` and ``nn.compare`` on real weights. It downloads 350 MB."""

import numpy as np
import pytest
import torch
from flax import nnx
from PIL import Image
from transformers import ViTForImageClassification

import named_axis as na
from examples import vit
from named_axis import nn
from tests.helpers import python

PHOTO = Image.effect_mandelbrot((300, 260), (-2, -1, 1, 1), 50)
IMAGE = vit.prepared(PHOTO)
PIXELS = torch.tensor(IMAGE.to_numpy("channel", "y", "x"))[None]


@pytest.fixture(scope="module")
def theirs():
    return ViTForImageClassification.from_pretrained(vit.REPOSITORY).requires_grad_(False)


@pytest.fixture(scope="module")
def loaded():
    return vit.pretrained()


@pytest.fixture
def ours(loaded):
    return nnx.clone(loaded)


def first(ours, theirs):
    return nn.compare(ours, theirs, (IMAGE,), (PIXELS,), rename=vit.RENAME).first


def test_logits_and_the_count_of_parameters(ours, theirs):
    images = na.stack([IMAGE, IMAGE.flip("x")], "batch")
    expected = theirs(torch.cat([PIXELS, PIXELS.flip(-1)])).logits.numpy()
    error = np.abs(nnx.jit(vit.ViT.__call__)(ours, images).to_numpy("batch", "class") - expected)
    print(f"ViT: logits within {error.max():.1e}")
    assert error.max() < 1e-4
    assert nn.summary(ours, images).parameters == theirs.num_parameters()


def test_a_wrong_gelu(ours, theirs):
    ours.layers.stacked.mlp.activation = na.gelu
    assert first(ours, theirs) == "layers.0.mlp"


def test_a_wrong_eps(ours, theirs):
    ours.layers.stacked.norm1.eps = 1e-5  # PyTorch's default, where this model has 1e-12.
    assert first(ours, theirs) == "layers.0.norm1"


def test_a_transposed_square_weight(ours, theirs):
    weight = ours.layers.stacked.attention.o.weight
    weight[7] = weight[7].reshape(768, 768).T.reshape(weight.shape[1:])
    assert first(ours, theirs) == "layers.7.attention.o"


def test_the_command_names_the_class_and_finds_no_difference(theirs, tmp_path):
    PHOTO.save(tmp_path / "photo.png")
    lines = python("examples/vit.py", tmp_path / "photo.png", "--compare").stdout.splitlines()
    assert lines[0].endswith(theirs.config.id2label[theirs(PIXELS).logits.argmax().item()])
    assert lines[-2].startswith("(model)")
    assert lines[-1] == "The models agree."
