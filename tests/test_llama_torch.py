"""The Llama and fine-tuning examples against transformers, on a small random model."""

import re

import jax
import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

import named_axis as na
from examples import llama
from tests.helpers import ROOT, python

WORDS = "end unknown the quick brown fox jumps över a lazy dog".split()  # noqa: SIM905
ROWS = [[2, 3, 4, 5, 6], [8, 9], [7]]
forward = jax.jit(lambda model, tokens, **visible: model(tokens, **visible))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    config = LlamaConfig(
        vocab_size=len(WORDS),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        rope_theta=50.0,
        initializer_range=0.3,
        tie_word_embeddings=True,
        eos_token_id=0,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "unknown"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end").save_pretrained(folder)
    return folder


def their_logits(folder, row):
    return AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([row])).logits[0].detach()


def test_packed_documents_do_not_see_each_other(folder):
    tokens = na.Tensor([token for row in ROWS for token in row], "time")
    segments = na.Tensor([i for i, row in enumerate(ROWS) for _ in row], "time")
    logits = forward(llama.pretrained(folder), tokens, segments=segments)
    expected = torch.cat([their_logits(folder, row) for row in ROWS])
    np.testing.assert_allclose(logits.to_numpy("time", "vocab"), expected, atol=1e-4)


@pytest.mark.parametrize("separate", [False, True])
def test_greedy_text_of_a_left_padded_batch(folder, separate):
    model = llama.pretrained(folder)
    if separate:
        model.layers = model.layers.unstack()
    prompts, mask = llama.left_padded(ROWS)
    expected = AutoModelForCausalLM.from_pretrained(folder).generate(
        torch.tensor(prompts.to_list()),
        attention_mask=torch.tensor(mask.to_list()).long(),
        max_new_tokens=8,
        do_sample=False,
        pad_token_id=0,
    )[:, prompts.extent("time") :]
    expected = torch.nn.functional.pad(expected, (0, 8 - expected.shape[1]))
    tokens, _ = llama.generate(model, prompts, mask, 8, end=0)
    assert tokens.to_numpy("batch", "time").tolist() == expected.tolist()


def test_another_architecture_is_refused(folder, tmp_path):
    config = (folder / "config.json").read_text().replace('"silu"', '"gelu"')
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(SystemExit, match="hidden_act=gelu"):
        llama.pretrained(tmp_path)


def test_the_model_needs_no_raw_arrays():
    source = (ROOT / "examples" / "llama.py").read_text(encoding="utf-8")
    assert not re.search(r"\.array\b|\b(lift|tag|untag|lax)\b", source)


def finetune(folder, *arguments, **options):
    script = ROOT / "examples" / "finetune.py"
    return python(script, *arguments, "--model", folder, "--length", 16, **options)


@pytest.mark.slow
def test_finetuning_learns_resumes_and_exports(folder, tmp_path):
    text = tmp_path / "text"
    text.write_bytes("the quick brown fox jumps över a lazy dog\r\n\r\n".encode("utf-8-sig") * 20)
    tuned = tmp_path / "tuned"
    options = text, "--output", tuned, "--rate", 0.02
    finetune(folder, *options, "--steps", 3)
    assert "after step 3" in finetune(folder, *options, "--steps", 60).stdout
    text.write_text("a lazy fox " * 20)
    assert "another text" in finetune(folder, *options, check=False).stderr

    row = list(range(2, len(WORDS)))
    before, after = (their_logits(each, row) for each in (folder, tuned))
    labels = torch.tensor([*row[1:], 0])
    cross_entropy = torch.nn.functional.cross_entropy
    assert cross_entropy(after, labels) < cross_entropy(before, labels) / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cause"), [("missing", "No such file"), ("short", "too short"), ("wide", "--encoding")]
)
def test_a_bad_file_gets_one_line(folder, tmp_path, name, cause):
    (tmp_path / "short").write_text("the dog")
    (tmp_path / "wide").write_text("the dog", encoding="utf-16")
    result = finetune(folder, tmp_path / name, check=False, cwd=tmp_path)
    assert result.returncode == 1
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1
