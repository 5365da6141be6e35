"""``nn.generate`` against transformers, through the examples, on small random models."""

import numpy as np
import pytest
import torch
import transformers
from transformers.models.t5.modeling_t5 import T5Attention

import named_axis as na
from examples import gpt2, llama, t5
from tests.models.generation import assert_same_tokens

VOCAB = 13
PENALTIES = [(1.0, 1.0), (1.4, 2.0), (3.0, 0.0), (0.8, -0.7), (1.2, 0.6)]
CONFIGS = {
    gpt2: transformers.GPT2Config(
        vocab_size=VOCAB, n_embd=16, n_layer=2, n_head=2, n_positions=32, initializer_range=0.3
    ),
    llama: transformers.LlamaConfig(
        vocab_size=VOCAB,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.3,
        tie_word_embeddings=True,
    ),
    t5: transformers.T5Config(
        vocab_size=VOCAB, d_model=16, d_ff=16, d_kv=8, num_layers=2, num_heads=2
    ),
}


@pytest.fixture(scope="module", params=CONFIGS, ids=lambda example: example.__name__)
def models(request, tmp_path_factory):
    example, folder = request.param, tmp_path_factory.mktemp("model")
    kind = (
        transformers.AutoModelForSeq2SeqLM if example is t5 else transformers.AutoModelForCausalLM
    )
    torch.manual_seed(0)
    theirs = kind.from_config(CONFIGS[example]).eval()
    theirs.generation_config.decoder_start_token_id = t5.START
    if example is t5:  # As initialised, it would repeat its input, and barely attend.
        for weight in theirs.parameters():
            torch.nn.init.normal_(weight, std=0.4 if weight.ndim > 1 else 1.5)
    theirs.save_pretrained(folder)
    if example is llama:
        return example, llama.pretrained(folder), theirs
    return example, example.from_files(folder / "config.json", folder), theirs


@pytest.mark.parametrize(("beams", "end"), [(1, (3, 7)), (2, (5,)), (4, (3, 7, 8))])
def test_left_padded_batches_with_penalties(models, beams, end):
    rng = np.random.default_rng(beams)
    mask = np.arange(5) >= np.arange(10)[:, None] % 5
    lengths = set()
    for repetition, length in PENALTIES:
        prompts = np.where(mask, rng.integers(1, VOCAB, size=mask.shape), 0)
        options = dict(beams=beams, repetition_penalty=repetition, length_penalty=length)
        lengths |= {*assert_same_tokens(*models, prompts, mask, 10, end=end, pad=0, **options)}
    assert len(lengths) > 2


@pytest.mark.parametrize("count", [16, 32])
def test_the_buckets_of_t5(count):
    expected = T5Attention._relative_position_bucket(-torch.arange(-5, 300), False, count)
    assert t5.bucket(na.arange("key", 305) - 5, count).to_list() == expected.tolist()
