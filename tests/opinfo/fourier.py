"""Fourier transforms and windows."""

import math

import named_axis as na
from tests.opinfo.positional import axes_at, axes_of, renamed, require_float32
from tests.opinfo.registry import translates


def over_one(f):
    def port(x, n=None, dim=-1, norm=None):
        return f(x, axes_at(x, dim), n=n, norm=norm or "backward")

    return port


def over_several(f, usual_dim):
    def port(x, s=None, dim=usual_dim, norm=None):
        if dim is None:
            dim = tuple(range(-(x.ndim if s is None else len(s)), 0))
        axes = axes_at(x, dim)
        n = s and {axis: size for axis, size in zip(axes, s, strict=True) if size != -1}
        return f(x, axes, n=n, norm=norm or "backward")

    return port


for name in ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]:
    f, in_complex = getattr(na.fft, name), name in ("ifft", "irfft", "hfft")
    translates(f"fft.{name}", in_complex=in_complex)(over_one(f))
    translates(f"fft.{name}2", in_complex=in_complex)(over_several(f, (-2, -1)))
    translates(f"fft.{name}n", in_complex=in_complex)(over_several(f, None))


def shift(f):
    return lambda x, dim=None: f(x, axes_of(x) if dim is None else axes_at(x, dim))


translates("fft.fftshift")(shift(na.fft.fftshift))
translates("fft.ifftshift")(shift(na.fft.ifftshift))


@translates("stft")
def stft(x, n_fft, hop_length=None, *, return_complex, **options):
    spectra = na.fft.stft(x, "j", n_fft, hop_length, freq="k", frame="l", **options)
    return spectra if return_complex else na.stack([spectra.real, spectra.imag], "m")


@translates("istft", in_complex=True)
def istft(x, n_fft, hop_length=None, win_length=None, onesided=None, **options):
    """The extents of the window and of the frequencies say what the two unused arguments do."""
    x = renamed(x, ("batch", "freq", "frame")[-x.ndim :])
    return na.fft.istft(x, "j", n_fft, hop_length, **options)


def window(entry):
    """Register ``f(n, periodic, **options)``."""

    def register(f):
        def port(n, *, sym, dtype, device, requires_grad, **options):
            require_float32(dtype)
            return f(n, not sym, **options)

        translates(f"signal.windows.{entry}")(port)
        return f

    return register


def ready_made(f):
    return lambda n, periodic, **options: f("j", n, periodic=periodic, **options)


for name in ["hann", "hamming", "blackman", "bartlett", "kaiser"]:
    window(name)(ready_made(getattr(na.fft, f"{name}_window")))


@window("general_hamming")
def general_hamming(n, periodic, alpha):
    return na.fft.hamming_window("j", n, periodic=periodic, alpha=alpha, beta=1 - alpha)


# The rarer windows are formulas of the distance from the middle.


def period(n, periodic):
    return n if periodic and n > 1 else n - 1


def from_middle(n, periodic):
    return na.arange("j", n, dtype=float) - period(n, periodic) / 2


@window("cosine")
def cosine(n, periodic):
    return (from_middle(n, periodic) * math.pi / (period(n, periodic) + 1)).cos()


@window("exponential")
def exponential(n, periodic, tau):
    return (-from_middle(n, periodic).abs() / tau).exp()


@window("gaussian")
def gaussian(n, periodic, std):
    return (-(from_middle(n, periodic) / std).square() / 2).exp()


@window("general_cosine")
def general_cosine(n, periodic, a):
    angle = from_middle(n, periodic) * 2 * math.pi / max(period(n, periodic), 1)
    return sum(weight * (harmonic * angle).cos() for harmonic, weight in enumerate(a))


@window("nuttall")
def nuttall(n, periodic):
    return general_cosine(n, periodic, [0.3635819, 0.4891775, 0.1365995, 0.0106411])
