"""Small random models of ``transformers``: loaded, run, and written back for it to load."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers
from flax import nnx
from safetensors.torch import load_file, load_model

import named_axis as na
from examples import bert, gpt2
from named_axis import nn
from tests.helpers import close, t

SIZES = dict(vocab_size=11, hidden_size=8, num_hidden_layers=2, num_attention_heads=2)


def randomised(model):
    """Biases and norms start as constants, under which a wrong key would not show."""
    torch.manual_seed(0)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    return model.eval()


def assert_written_back(theirs, ours, folder, **options):
    path = folder / "model.safetensors"
    original = {key: value.clone() for key, value in load_file(path).items()}
    path.unlink()
    nn.save_torch_state_dict(path, ours, **options)
    torch.testing.assert_close(load_file(path), original, rtol=0, atol=0)
    again = type(theirs).from_pretrained(folder, dtype=theirs.dtype).state_dict()
    state = theirs.state_dict()
    torch.testing.assert_close({key: again[key] for key in state}, dict(state), rtol=0, atol=0)


def test_bert(tmp_path):
    config = transformers.BertConfig(**SIZES, intermediate_size=12, max_position_embeddings=6)
    theirs = randomised(transformers.BertModel(config, add_pooling_layer=False))
    theirs.save_pretrained(tmp_path)
    ours = bert.from_files(tmp_path / "config.json", tmp_path)

    rows = np.array([[1, 5, 7, 3, 9, 2], [1, 4, 2, 0, 0, 0]])
    tokens, mask, types = (t(each, "batch time") for each in (rows, rows != 0, rows % 2))

    def features(rows, types):
        inputs = dict(input_ids=rows, attention_mask=rows != 0, token_type_ids=types)
        outputs = theirs(**{name: torch.tensor(value) for name, value in inputs.items()})
        return outputs.last_hidden_state.detach().numpy()

    actual = jax.jit(bert.Bert.__call__)(ours, tokens, mask, types)
    close(actual, features(rows, rows % 2), "batch time embed", atol=1e-5)
    unpadded = features(rows[1:, :3], 0 * rows[1:, :3])[0].mean(0)
    vector = bert.embed(ours, tokens, mask)[{"batch": 1}]
    close(vector, unpadded / np.linalg.norm(unpadded), atol=1e-5)
    with pytest.raises(ValueError, match="6 positions, but this needs 7"):
        ours(na.zeros({"time": 7}, dtype=int), None)
    assert_written_back(theirs, ours, tmp_path, rename=bert.RENAME, fuse=bert.FUSE)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_gpt2_is_written_back(tmp_path, dtype):
    config = transformers.GPT2Config(**SIZES, n_positions=6, bos_token_id=0, eos_token_id=0)
    theirs = randomised(transformers.GPT2LMHeadModel(config)).to(getattr(torch, dtype))
    theirs.save_pretrained(tmp_path)
    sizes = json.loads((tmp_path / "config.json").read_bytes())
    ours = nnx.eval_shape(lambda: gpt2.GPT2(sizes, nnx.Rngs(0)))
    options = dict(rename=gpt2.RENAME, transpose="*.c_*.weight", ignore="*.attn.bias")
    nn.load_torch_state_dict(ours, tmp_path, **options)
    nnx.update(ours, jax.tree.map(lambda x: x.astype(jnp.dtype(dtype)), nnx.state(ours, nnx.Param)))
    assert_written_back(theirs, ours, tmp_path, **options)


def test_safetensors_ties_the_key_that_was_left_out(tmp_path):
    table = nn.Embedding({"vocab": 3}, {"embed": 2}, rngs=nnx.Rngs(0))
    head = nn.Linear({"embed": 2}, {"vocab": 3}, bias=False, rngs=nnx.Rngs(1))
    head.weight = table.weight
    nn.save_torch_state_dict(tmp_path / "model.safetensors", nnx.Dict(head=head, table=table))
    theirs = torch.nn.ModuleDict(
        dict(head=torch.nn.Linear(2, 3, bias=False), table=torch.nn.Embedding(3, 2))
    )
    theirs.head.weight = theirs.table.weight
    load_model(theirs, tmp_path / "model.safetensors")
    close(table.weight.tensor, theirs.head.weight.detach().numpy(), "vocab embed")
