"""rope against the rotary embeddings of transformers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from transformers import LlamaConfig
from transformers.models.gpt_neox import modeling_gpt_neox as neox
from transformers.models.gptj import modeling_gptj as gptj
from transformers.models.llama import modeling_llama as llama

import named_axis as na
from named_axis import AxisError, Tensor
from tests.helpers import close, rand

AXES = "batch head time dim"
X = rand(batch=8, head=8, time=8, dim=8)
COTANGENT = rand(1, **X.shape)
POSITIONS = Tensor(np.random.default_rng(0).integers(0, 64, (8, 8)), ("batch", "time"))
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def as_torch(x):
    return torch.from_numpy(np.array(x))


def embedding(dim, **parameters):
    parameters = {"rope_type": "default", "rope_theta": 500.0} | parameters
    return llama.LlamaRotaryEmbedding(LlamaConfig(head_dim=dim, rope_parameters=parameters))


def like_llama(rotary, turn=llama.apply_rotary_pos_emb):
    return lambda x: turn(x, x, *rotary(x, as_torch(POSITIONS)))[0]


def check(theirs, **options):
    x = as_torch(X).requires_grad_()
    expected = theirs(x)
    expected.backward(as_torch(COTANGENT))

    @jax.jit
    def traced(x, positions):
        y, pullback = jax.vjp(lambda x: x.rope(positions, "dim", **options), x)
        return y, *pullback(COTANGENT.permute(x.names))

    y, gradient = traced(X.permute(("time", "dim", "batch", "head")), POSITIONS)
    for result in (y, X.rope(POSITIONS, "dim", **options)):
        close(result, expected.detach(), AXES, atol=2e-5)
    close(gradient, x.grad, AXES, atol=2e-5)


def test_llama():
    check(like_llama(embedding(8)), base=500)


def test_the_scaled_frequencies_of_llama_3():
    rotary = embedding(8, **LLAMA3)
    assert not torch.allclose(rotary.inv_freq, embedding(8).inv_freq)
    check(like_llama(rotary), frequencies=Tensor(rotary.inv_freq.numpy(), "dim"))


def test_the_partial_rotation_of_gpt_neox():
    rotary = embedding(4)
    frequencies = Tensor(rotary.inv_freq.numpy(), "pair")
    check(like_llama(rotary, neox.apply_rotary_pos_emb), frequencies=frequencies)


@pytest.mark.parametrize(
    ("width", "options"), [(8, {}), (4, {"frequencies": Tensor([1.0, 0.01], "dim")})]
)
def test_gpt_j(width, options):
    def theirs(x):
        table = gptj.create_sinusoidal_positions(64, width)[as_torch(POSITIONS)]
        turned = gptj.apply_rotary_pos_emb(x.transpose(1, 2)[..., :width], *table.chunk(2, -1))
        return torch.cat([turned.transpose(1, 2), x[..., width:]], -1)

    check(theirs, interleaved=True, **options)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_is_rounded_once_at_positions_that_it_cannot_hold(dtype):
    x = X.astype(dtype)
    wide = as_torch(x.astype(jnp.float32))
    cos, sin = embedding(8)(wide, as_torch(POSITIONS) + 4000)
    y = x.rope(POSITIONS + 4000, "dim", base=500)
    assert y.dtype == dtype
    expected, _ = llama.apply_rotary_pos_emb(wide, wide, cos, sin)
    close(y, expected, AXES, rtol=float(jnp.finfo(dtype).eps), atol=1e-3)


def test_one_position_and_a_base_for_each_head():
    x = rand(head=2, dim=4)
    y = x.rope(3, "dim", base=Tensor([4.0, 100.0], "head"))
    z = np.asarray(x)[:, :2] + 1j * np.asarray(x)[:, 2:]
    z *= np.exp(3j * np.array([[1, 0.5], [1, 0.1]]))
    close(y, np.concatenate([z.real, z.imag], 1))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rand(dim=3).rope(0, "dim"), AxisError, "has to be even"),
        (lambda: X.rope(na.arange("tme", 8), "dim"), AxisError, "Did you mean 'time'"),
        (lambda: X.rope(na.arange("time", 7), "dim"), AxisError, "'time'"),
        (lambda: X.rope(na.arange("dim", 8), "dim"), AxisError, "and so not 'dim'"),
        (lambda: X.rope(jnp.arange(8), "dim"), AxisError, "have no names"),
        (lambda: X.rope(None, "dim"), TypeError, "needs positions"),
        (lambda: X.rope(0, "dim", base=0), ValueError, "base to be finite and positive"),
        (lambda: X.rope(0, "dim", frequencies=rand(dim=8)), AxisError, "only 4 pairs"),
        (lambda: X.rope(0, "dim", frequencies=rand(head=8)), AxisError, "frequencies along 'dim'"),
        (lambda: X.rope(0, "dim", base=5, frequencies=rand(dim=4)), TypeError, "got both"),
    ],
)
def test_what_it_refuses(call, error, message):
    with pytest.raises(error, match=message):
        call()
