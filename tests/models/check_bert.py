"""``examples/bert.py`` on real weights, against ``transformers``. It downloads 90 MB."""

import numpy as np
import pytest
import torch
from flax import nnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from transformers import AutoModel, AutoTokenizer

from examples import bert
from named_axis import nn
from tests.helpers import python

SENTENCES = ["A cat sits on the mat.", "Un café, s'il vous plaît, 谢谢!", "Prices rose. " * 200]


@pytest.fixture(scope="module")
def ours():
    return bert.pretrained()


@pytest.fixture(scope="module")
def expected():
    """The features of the padded batch, its mask, and the vectors of sentence-transformers."""
    tokenizer = AutoTokenizer.from_pretrained(bert.REPOSITORY)
    inputs = tokenizer(
        SENTENCES, padding=True, truncation=True, max_length=bert.LONGEST, return_tensors="pt"
    )
    with torch.no_grad():
        features = AutoModel.from_pretrained(bert.REPOSITORY).eval()(**inputs).last_hidden_state
    mask = inputs.attention_mask.bool()
    means = torch.stack([row[real].mean(0) for row, real in zip(features, mask, strict=True)])
    return features.numpy(), mask.numpy(), torch.nn.functional.normalize(means).numpy()


def test_features_of_a_padded_batch(ours, expected):
    features, mask, _ = expected
    actual = nnx.jit(bert.Bert.__call__)(ours, *bert.tokenized(SENTENCES))
    error = np.abs(actual.to_numpy("batch", "time", "embed") - features)[mask]
    print(f"BERT: features within {error.max():.1e}")
    assert error.max() < 1e-4


def test_the_command_prints_similarities(expected):
    *_, vectors = expected
    result = python("examples/bert.py", *SENTENCES)
    printed = [float(line.split()[0]) for line in result.stdout.splitlines()]
    np.testing.assert_allclose(printed, (vectors @ vectors.T)[np.triu_indices(3, 1)], atol=6e-4)
    assert "sentence 3 is cut to 256 tokens" in result.stderr


def test_the_checkpoint_is_written_back(ours, tmp_path):
    path = tmp_path / "model.safetensors"
    nn.save_torch_state_dict(path, ours, rename=bert.RENAME, fuse=bert.FUSE)
    original = load_file(hf_hub_download(bert.REPOSITORY, "model.safetensors"))
    for key in ("pooler.dense.weight", "pooler.dense.bias", "embeddings.position_ids"):
        del original[key]
    np.testing.assert_equal(load_file(path), original)
