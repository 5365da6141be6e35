"""The Fourier operator and the log-mel spectrogram, against PyTorch and exact answers."""

import jax
import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from transformers import WhisperFeatureExtractor

import named_axis as na
from examples import fourier_operator as operator
from examples.log_mel import RATE, log_mel
from tests.helpers import close

KEY = jax.random.key(1)
burgers = jax.jit(operator.burgers, static_argnums=(1, 2))


def test_log_mel_is_whispers():
    rng = np.random.default_rng(0)
    seconds = np.arange(RATE) / RATE
    chirp = np.sin(2 * np.pi * 2000 * seconds**2) + 0.02 * rng.normal(size=RATE)
    quiet_then_silent = 0.01 * rng.normal(size=RATE) * (seconds < 0.5)
    audio = np.float32([chirp, quiet_then_silent])
    expected = WhisperFeatureExtractor(chunk_length=1)(audio, sampling_rate=RATE).input_features
    features = jax.jit(log_mel)(na.Tensor(audio.T, ("time", "batch")))
    close(features, expected, "batch mel frame", rtol=0, atol=1e-4)


def test_the_training_data_solve_the_equation():
    before, after = burgers(KEY, 1, 128)
    k = np.arange(65)

    def rate(_, u):
        slope, curvature = (np.fft.irfft((1j * k) ** n * np.fft.rfft(u)) for n in (1, 2))
        return operator.VISCOSITY * curvature - (operator.DRIFT + u) * slope

    start = np.float64(before.to_numpy("batch", "x")[0])
    solution = solve_ivp(rate, (0, operator.DURATION), start, rtol=1e-8, atol=1e-8)
    close(after, solution.y[None, :, -1], "batch x", atol=1e-5)


def torch_error(params, before, after):
    h = before[..., None] * params["embed"]
    for layer in params["layers"]:
        low = torch.fft.rfft(h, dim=1)[:, : len(layer["spectral"])]
        mixed = torch.einsum("bkc,kco->bko", low, layer["spectral"])
        h = torch.fft.irfft(mixed, h.shape[1], dim=1) + h @ layer["local"] + layer["bias"]
        h = torch.nn.functional.gelu(h, approximate="tanh")
    return ((h @ params["read"] - after).norm(dim=1) / after.norm(dim=1)).mean()


def test_the_operator_has_pytorchs_gradients():
    params, states = operator.initialise(KEY), burgers(KEY, 1, 128)
    theirs = jax.tree.map(
        lambda x: torch.tensor(x.to_numpy(), requires_grad=True),
        params,
        is_leaf=lambda x: isinstance(x, na.Tensor),
    )
    torch_error(theirs, *(torch.tensor(x.to_numpy("batch", "x")) for x in states)).backward()
    ours = jax.jit(operator.gradients)(params, *states)
    for gradient, leaf in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(gradient, leaf.grad, rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_the_operator_learns_and_carries_over_to_a_finer_grid():
    params = operator.train(jax.random.key(0), steps=300)
    assert jax.jit(operator.relative_error)(params, *burgers(KEY, 20, 128)).item() < 0.05
