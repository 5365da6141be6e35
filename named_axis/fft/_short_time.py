"""The spectra of overlapping frames of a signal, and the way back."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from named_axis.checks.arguments import as_flag, as_int, require_choice
from named_axis.checks.values import readable, require_that
from named_axis.core.axes import Shape, as_name, as_names, positions, replaced, require_within
from named_axis.core.base import extent_of, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.creation.constants import ones
from named_axis.kernels.precision import result_dtype, working_dtype
from named_axis.kernels.shape.structure import PAD_MODES
from named_axis.ops.shape.pieces import PadMode
from named_axis.tensor import Tensor

from ._arguments import as_length, is_complex
from ._transforms import Norm, fft, ifft, irfft, rfft

_MIN_OVERLAP = 1e-11
"""Below this sum of squared windows, a sample cannot be recovered, as in PyTorch."""


def _hop(op: str, hop_length: int | None, n_fft: int) -> int:
    return as_length(op, "hop_length", n_fft // 4 if hop_length is None else hop_length)


def _norm(op: str, normalized: bool) -> Norm:
    return "ortho" if as_flag(op, "normalized", normalized) else "backward"


def _widened(x: Tensor) -> Tensor:
    """In the dtype of the transform, so that the product with a window is not rounded first."""
    dtype = working_dtype(result_dtype(x._array, inexact=True))
    return x if x.dtype == dtype else x.astype(dtype)


def _full_window(op: str, window: Tensor, axis: str, n_fft: int, others: Shape) -> Tensor:
    """``window``, in the middle of ``n_fft`` points."""
    size = extent_of(op, window, axis)
    require_within(op, "a window", window.shape.without(axis), others)
    if not 1 <= size <= n_fft:
        raise AxisError(
            f"{op} needs a window of 1 to n_fft={n_fft} points, but got {window.shape}."
        )
    window = _widened(window)
    if size == n_fft:
        return window
    before = (n_fft - size) // 2
    return window.pad_zeros(axis, before, n_fft - size - before)


def _windowed(frames: Tensor, window: Tensor) -> Tensor:
    """Their product. One may be real and the other complex, even under strict promotion."""
    dtype = np.promote_types(frames.dtype, window.dtype)
    return frames.astype(dtype) * window.astype(dtype)


@register(namespace="fft")
def stft(
    x: Tensor,
    axis: str,
    n_fft: int,
    hop_length: int | None = None,
    *,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: PadMode = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    frame: str = "frame",
    freq: str = "freq",
) -> Tensor:
    """The short-time Fourier transform: the spectrum of each windowed frame of a signal.

    Args:
        x: Real or complex, with ``axis`` and any others.
        axis: The axis of the samples.
        n_fft: The number of samples in a frame.
        hop_length: The step from one frame to the next; by default, ``n_fft // 4``.
        window: Weights along ``axis``, which may have other axes of ``x``; by default, all ones.
            One shorter than ``n_fft`` is padded with zeros at both ends.
        center: Pad each end by ``n_fft // 2``, so that frame ``t`` is centred on the sample
            ``t * hop_length``.
        pad_mode: How to pad, as for ``pad``.
        normalized: Divide by ``sqrt(n_fft)``.
        onesided: Keep only the ``n_fft // 2 + 1`` frequencies from zero up; by default, if both
            ``x`` and ``window`` are real.
        frame: The name of the axis that counts the frames.
        freq: The name of the axis of the frequencies.

    Returns:
        Complex values, with ``frame`` and ``freq`` in place of ``axis``.

    Example:
        >>> audio, window = na.ones({"time": 1600}), na.fft.hann_window("time", 400)
        >>> na.fft.stft(audio, "time", 400, 160, window=window).shape
        Shape(frame=11, freq=201)
    """
    op = "stft"
    samples = extent_of(op, x, axis)
    replaced(op, x.shape, (axis,), as_names(op, (frame, freq)))
    n_fft = as_length(op, "n_fft", n_fft)
    hop_length = _hop(op, hop_length, n_fft)
    require_choice(op, "pad_mode", pad_mode, PAD_MODES)
    if window is not None:
        window = _full_window(op, window, axis, n_fft, x.shape.without(axis))
    is_real = not (is_complex(x) or is_complex(window))
    onesided = is_real if onesided is None else as_flag(op, "onesided", onesided)
    if onesided and not is_real:
        raise TypeError(f"{op} cannot be onesided for a complex signal or window.")

    x = _widened(x)
    try:
        if as_flag(op, "center", center):
            x = x.pad(axis, n_fft // 2, n_fft // 2, mode=pad_mode)
        frames = x.rename(axis, frame).unfold(frame, freq, n_fft, hop_length)
    except AxisError as error:
        raise AxisError(
            f"{op} got {samples} samples along {axis!r}, too few for n_fft={n_fft}: {error}"
        ) from None
    if window is not None:
        frames = _windowed(frames, window.rename(axis, freq))
    transform = rfft if onesided else fft
    return transform(frames, freq, norm=_norm(op, normalized))


def _require_overlap(op: str, overlap: Tensor, hop_length: int) -> None:
    if (values := readable(overlap)) is None:
        return
    message = (
        f"{op} cannot recover samples at which every window is zero, as some are with "
        f"hop_length={hop_length}. Use a shorter hop, center=True, or a window without zeros."
    )
    require_that(~(abs(values) < _MIN_OVERLAP), lambda: ValueError(message))


@register(namespace="fft")
def istft(
    x: Tensor,
    axis: str,
    n_fft: int,
    hop_length: int | None = None,
    *,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    length: int | None = None,
    return_complex: bool = False,
    frame: str = "frame",
    freq: str = "freq",
) -> Tensor:
    """The inverse of ``stft``: the signal whose frames are nearest to these, by least squares.

    Other arguments are those of ``stft``.

    Args:
        x: Spectra, with ``frame``, ``freq`` and any other axes. There are ``n_fft // 2 + 1``
            frequencies, or all ``n_fft``.
        axis: The name of the new axis, of the samples.
        window: As it was for ``stft``, along ``axis``. A sample at which every frame's window is
            zero is an error, or under ``jit`` is NaN.
        length: The number of samples to give. Any beyond the last frame are zeros. By default, a
            centred signal ends at the centre of the last frame.
        return_complex: Give a complex signal, which takes all ``n_fft`` frequencies.

    Example:
        >>> audio, window = na.normal({"time": 100}, 7), na.fft.hann_window("time", 16)
        >>> spectra = na.fft.stft(audio, "time", 16, window=window)
        >>> again = na.fft.istft(spectra, "time", 16, window=window, length=100)
        >>> (again - audio).abs().amax().item() < 1e-5
        True
    """
    op = "istft"
    shape = shape_of(op, x)
    positions(op, shape, as_names(op, (frame, freq)))
    replaced(op, shape, (frame, freq), (as_name(op, axis),))
    n_fft = as_length(op, "n_fft", n_fft)
    hop_length = _hop(op, hop_length, n_fft)
    return_complex = as_flag(op, "return_complex", return_complex)
    allowed = (n_fft,) if return_complex else (n_fft // 2 + 1, n_fft)
    if shape[freq] not in allowed or shape[frame] == 0:
        raise AxisError(
            f"{op} with n_fft={n_fft} and return_complex={return_complex} needs one or more frames "
            f"of {' or '.join(map(str, allowed))} frequencies, but got {shape}."
        )
    if not is_complex(x):
        raise TypeError(
            f"{op} needs complex spectra, but got {x.dtype}. Give magnitudes a phase with na.polar."
        )
    inverse = ifft if return_complex else irfft
    frames = inverse(x, freq, n=n_fft, norm=_norm(op, normalized))
    if window is None:
        window = ones({axis: n_fft}, dtype=jnp.finfo(frames.dtype).dtype)
    window = _full_window(op, window, axis, n_fft, shape.without(frame, freq)).rename(axis, freq)
    if is_complex(window) and not return_complex:
        raise TypeError(f"{op} needs return_complex=True for a complex window.")

    covered = n_fft + hop_length * (shape[frame] - 1)
    start = n_fft // 2 if as_flag(op, "center", center) else 0
    if length is None:
        length = kept = covered - 2 * start
    else:
        length = as_int(op, "length", length, at_least=1)
        kept = jax.core.min_dim(length, covered - start)

    def overlap_add(pieces: Tensor) -> Tensor:
        total = pieces.fold(frame, freq, covered, hop_length)
        return total.narrow(frame, start, kept).rename(frame, axis)

    frames = _windowed(frames, window)
    squares = window.square().astype(frames.dtype)
    overlap = overlap_add(squares.expand({**squares.shape, frame: shape[frame]}))
    _require_overlap(op, overlap, hop_length)
    signal = overlap_add(frames) / overlap
    return signal if kept == length else signal.pad_zeros(axis, 0, length - kept)
