"""Blocks around a Fourier transform."""

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F

import named_axis as na
from benchmarks._blocks.block import Block, values

MODES, N_FFT, HOP = 16, 400, 160


def spectral(x, re, im):
    low = na.fft.rfft(x, {"x": "k"}).narrow("k", 0, MODES)
    mixed = low.contract(na.complex(re, im), "channel").rename("out", "channel")
    return (x + na.fft.irfft(mixed, {"k": "x"}, n=x.extent("x"))).relu()


def stock_spectral(x, re, im):
    mixed = jnp.einsum("bck,cok->bok", jnp.fft.rfft(x)[..., :MODES], jax.lax.complex(re, im))
    return jax.nn.relu(x + jnp.fft.irfft(mixed, x.shape[-1]))


def torch_spectral(x, re, im):
    mixed = torch.einsum("bck,cok->bok", torch.fft.rfft(x)[..., :MODES], torch.complex(re, im))
    return F.relu(x + torch.fft.irfft(mixed, x.shape[-1]))


def log_mel(audio, filters):
    spectra = na.fft.stft(audio, "time", N_FFT, HOP, window=na.fft.hann_window("time", N_FFT))
    return (spectra.real.square() + spectra.imag.square()).contract(filters, "freq").ln()


def stock_log_mel(audio, filters):
    padded = jnp.pad(audio, ((0, 0), (N_FFT // 2, N_FFT // 2)), "reflect")
    starts = jnp.arange(0, audio.shape[1] + 1, HOP)
    frames = padded[:, starts[:, None] + jnp.arange(N_FFT)]
    spectra = jnp.fft.rfft(frames * jnp.hanning(N_FFT + 1)[None, None, :-1])
    return jnp.log((spectra.real**2 + spectra.imag**2) @ filters)


def torch_log_mel(audio, filters):
    spectra = torch.stft(audio, N_FFT, HOP, window=torch.hann_window(N_FFT), return_complex=True)
    return ((spectra.real**2 + spectra.imag**2).mT @ filters).log()


_MIXING = values(0.1, channel=64, out=64, k=MODES)

BLOCKS = [
    Block(
        "Fourier operator: rfft, mix 16 modes, irfft, relu",
        [values(batch=16, channel=64, x=1024), _MIXING, _MIXING],
        spectral,
        stock_spectral,
        torch_spectral,
    ),
    Block(
        "Whisper: stft, power, mel filters, log",
        [values(batch=4, time=160_000), values(0.1, 1.0, freq=N_FFT // 2 + 1, mel=80)],
        log_mel,
        stock_log_mel,
        torch_log_mel,
    ),
]
