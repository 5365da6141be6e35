"""The options of MultiheadAttention against PyTorch, and a small Gemma 2 against transformers."""

from functools import partial

import jax
import numpy as np
import pytest
import torch
import transformers
from flax import nnx

import named_axis as na
from named_axis import nn
from tests.helpers import close, rand, t

EMBED = {"embed": 8}
MASK = np.arange(7) >= np.array([[0], [3]])


def layer(**options):
    return nn.MultiheadAttention(EMBED, 4, axis="time", rngs=nnx.Rngs(0), **options)


def test_weights_and_a_projected_memory_match_pytorch():
    torch.manual_seed(0)
    theirs = torch.nn.MultiheadAttention(8, 4, batch_first=True)
    ours = layer()
    nn.load_torch_state_dict(ours, theirs.state_dict())
    x, k, v = rand(0, batch=2, time=3, embed=8), *(rand(i, batch=2, key=7, embed=8) for i in (1, 2))
    with torch.no_grad():
        inputs = (torch.tensor(each.to_numpy()) for each in (x, k, v))
        expected = theirs(*inputs, torch.tensor(~MASK), average_attn_weights=False)

    @jax.jit
    def both(ours):
        call = partial(ours, x, key_axis="key", mask=t(MASK, "batch key"), need_weights=True)
        return call(k, v), call(ours.project_memory(k, v, key_axis="key"))

    for y, weights in both(ours):
        close(y, expected[0].numpy(), "batch time embed")
        close(weights, expected[1].numpy(), "batch head time key")


def test_packed_sequences_give_what_they_give_apart():
    block = nn.TransformerEncoderLayer(
        EMBED, 2, 8, axis="time", head_dim=6, rope=True, dropout=0, rngs=nnx.Rngs(0)
    )
    call = jax.jit(partial(block, window=(1, 1), softcap=2.0))
    x = rand(part=2, time=3, embed=8)
    packed = call(x.merge(("part", "time"), "time"), segments=t([0, 0, 0, 1, 1, 1], "time"))
    close(packed, call(x).to_numpy("part", "time", "embed").reshape(6, 8), "time embed", atol=1e-5)


def test_the_last_queries_are_placed_by_a_cache_an_offset_or_positions():
    attend = partial(layer(rope=True, kv_heads=2), window=(2, 0))
    x = rand(time=5, embed=8)
    first, last = x.narrow("time", 0, 3), x.narrow("time", 3, 2)

    @jax.jit
    def each_way():
        cache = attend.func.init_cache({"time": 9})
        attend(first, cache=cache)
        pair = t([13, 14], "time"), na.arange("time", 5) + 10
        found = [
            attend(last, cache=cache),
            attend(last, x, offset=3),
            attend(last, x, offset=3, positions=pair),
        ]
        return attend(x, key_axis="key", need_weights=True), found

    (whole, weights), found = each_way()
    assert weights.shape == na.Shape(head=4, time=5, key=5)
    for y in found:
        close(y, whole.to_numpy("time", "embed")[3:], "time embed", atol=1e-5)


def test_misuse_is_refused():
    attend = layer()
    x = rand(time=2, embed=8)
    cache = attend.init_cache({"time": 4})
    with pytest.raises(ValueError, match="rope=True"):
        attend(x, positions=na.arange("time", 2))
    with pytest.raises(ValueError, match="no v or cache"):
        attend(x, (x, x), cache=cache)
    with pytest.raises(na.AxisError, match="projected memory"):
        attend(x, (x, x))
    with pytest.raises(na.AxisError, match="key_axis"):
        attend(x, cache=cache, causal=True, need_weights=True)
    assert cache.length.tensor.item() == 0


CONFIG = transformers.Gemma2Config(
    vocab_size=20,
    hidden_size=8,
    intermediate_size=12,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    head_dim=6,
    query_pre_attn_scalar=5,
    sliding_window=3,
    attn_logit_softcapping=1.5,
    final_logit_softcapping=3.0,
    initializer_range=0.5,
    attn_implementation="eager",
)
NORMS = ("input", "post_attention", "pre_feedforward", "post_feedforward")


class Block(nnx.Module):
    def __init__(self, rngs):
        hidden = {"hidden": CONFIG.intermediate_size}
        self.self_attn = nn.MultiheadAttention(
            EMBED, 4, axis="time", kv_heads=2, head_dim=6, rope=True, bias=False, rngs=rngs
        )
        self.gate = nn.Linear(EMBED, hidden, bias=False, rngs=rngs)
        self.up = nn.Linear(EMBED, hidden, bias=False, rngs=rngs)
        self.down = nn.Linear(hidden, EMBED, bias=False, rngs=rngs)
        self.norms = nnx.List([nn.RMSNorm(EMBED, eps=CONFIG.rms_norm_eps) for _ in NORMS])

    def init_cache(self, shape):
        return self.self_attn.init_cache(shape)

    def __call__(self, x, **options):
        scores = dict(
            softcap=CONFIG.attn_logit_softcapping, scale=CONFIG.query_pre_attn_scalar**-0.5
        )
        x += self.norms[1](self.self_attn(self.norms[0](x), causal=True, **scores, **options))
        h = self.norms[2](x)
        return x + self.norms[3](self.down(self.gate(h).gelu() * self.up(h)))


class Gemma2(nnx.Module):
    def __init__(self, rngs):
        self.embed_tokens = nn.Embedding({"vocab": CONFIG.vocab_size}, EMBED, rngs=rngs)
        self.layers = nn.Stack(Block, {"layer": 2}, rngs=rngs)
        self.norm = nn.RMSNorm(EMBED, eps=CONFIG.rms_norm_eps)

    def __call__(self, tokens, **options):
        windows = t([CONFIG.sliding_window, CONFIG.max_position_embeddings], "layer")
        x = self.layers(
            self.embed_tokens(tokens) * CONFIG.hidden_size**0.5, window=windows, **options
        )
        cap = CONFIG.final_logit_softcapping
        return cap * (self.embed_tokens.attend(self.norm(x)) / cap).tanh()


def test_gemma_2_matches_transformers_on_a_left_padded_batch():
    torch.manual_seed(0)
    theirs = transformers.Gemma2ForCausalLM(CONFIG).eval()
    tokens = np.random.default_rng(0).integers(1, 20, MASK.shape)
    positions = 2 * MASK.cumsum(1)  # A mere shift would not show whether they are used.
    with torch.no_grad():
        inputs = map(torch.tensor, (tokens, MASK.astype(int), positions))
        expected = theirs(*inputs).logits.numpy()

    # Gemma's norms store their scale less one.
    state = {k: x + 1 if "norm" in k else x for k, x in theirs.model.state_dict().items()}
    rename = {
        "o_proj": "out_proj",
        **{f"{name}_proj.weight": f"{name}_proj_weight" for name in "qkv"},
        **{f"mlp.{name}_proj": name for name in ("gate", "up", "down")},
        **{f"{name}_layernorm": f"norms.{i}" for i, name in enumerate(NORMS)},
    }
    model = nnx.eval_shape(lambda: Gemma2(nnx.Rngs(0)))
    nn.load_torch_state_dict(model, state, rename=rename)
    tokens, positions, mask = (t(x, "batch time") for x in (tokens, positions, MASK))

    @jax.jit
    def step(model, cache, tokens, positions):
        return model(tokens, mask=mask, positions=positions, cache=cache), cache

    whole, _ = step(model, None, tokens, positions)
    cache = model.layers.init_cache(tokens.shape)
    pieces = []
    for start, count in ((0, 4), (4, 1), (5, 1), (6, 1)):
        logits, cache = step(
            model, cache, *(x.narrow("time", start, count) for x in (tokens, positions))
        )
        pieces.append(logits)
    for logits in (whole, na.concat(pieces, "time")):
        found = logits.to_numpy("batch", "time", "vocab")
        assert np.isfinite(found).all()
        np.testing.assert_allclose(found[MASK], expected[MASK], atol=1e-4)
