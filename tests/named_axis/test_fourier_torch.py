"""``na.fft`` against PyTorch, in the options and corners that its rows leave out."""

from functools import partial

import jax
import numpy as np
import pytest
import torch

import named_axis as na
from named_axis import fft
from named_axis.testing import assert_close
from tests.helpers import INF, NAN, close, rand, t
from tests.parity import Case, complex_normal, integers, normal, parity_tests, uniform

NORMS = ("backward", "forward", "ortho")
TRANSFORMS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")


def every_norm(name):
    """One axis is padded, and the other cropped to an odd length."""
    ours, theirs = getattr(fft, name), getattr(torch.fft, f"{name}n")
    x = (normal if name in ("rfft", "ihfft") else complex_normal)("a=5 batch b")
    return Case(
        name,
        lambda x: [ours(x, {"b": "a", "a": "k"}, n=(4, 3), norm=norm) for norm in NORMS],
        lambda x: [theirs(x, (4, 3), (2, 0), norm) for norm in NORMS],
        [x],
        "|".join(["k batch a"] * len(NORMS)),
        dtype="float64",
    )


stft = partial(torch.stft, return_complex=True)

CASES = [
    *map(every_norm, TRANSFORMS),
    Case(
        "four axes",
        lambda x: fft.irfft(fft.rfft(x, tuple("dcba")).square(), tuple("dcba"), n=3),
        lambda x: torch.fft.irfftn(
            torch.fft.rfftn(x, dim=(3, 2, 1, 0)) ** 2, [3] * 4, (3, 2, 1, 0)
        ),
        [normal("a b c d", scale=0.3)],
    ),
    Case("integers", lambda x: fft.rfft(x, "a"), torch.fft.rfft, [integers("a=4", -3, 4)]),
    Case(
        "the gradient of a magnitude of zero",
        lambda x: fft.rfft(x - x.detach() + 1, "a").abs(),
        lambda x: torch.fft.rfft(x - x.detach() + 1).abs(),
        [normal("a=4")],
    ),
    Case(
        "stft with a short window",
        lambda x, w: fft.stft(
            x, "t", 7, 3, window=w, pad_mode="constant", normalized=True, frame="t"
        ),
        lambda x, w: stft(x, 7, 3, 4, w, pad_mode="constant", normalized=True),
        [normal("batch t=20"), uniform("t=4")],
        "batch freq t",
        second_order=True,
    ),
    Case(
        "stft of a complex signal",
        lambda x: fft.stft(x, "t", 8, center=False),
        lambda x: stft(x, 8, window=torch.ones(8), center=False),
        [complex_normal("t=15")],
        "freq frame",
    ),
    Case(
        "istft to a length",
        lambda x, w: fft.istft(x, "t", 7, 2, window=w, normalized=True, length=8),
        lambda x, w: torch.istft(x, 7, 2, 4, w, normalized=True, length=8),
        [complex_normal("batch freq=4 frame=5"), uniform("t=4", low=0.5)],
        "batch t",
    ),
]

TestParity = parity_tests(CASES, eager_step=4)


@pytest.mark.parametrize("name", ["hann", "hamming", "blackman", "bartlett", "kaiser"])
@pytest.mark.parametrize("periodic", [True, False])
@jax.enable_x64()
def test_windows(name, periodic):
    ours, theirs = (getattr(module, f"{name}_window") for module in (fft, torch))
    options = {"hamming": dict(alpha=0.6, beta=0.3), "kaiser": dict(beta=5.0)}.get(name, {})
    for n in (0, 1, 2, 7, 400):
        for given in ({}, options):
            expected = theirs(n, periodic, *given.values(), dtype=torch.float64)
            close(ours("t", n, periodic=periodic, **given), expected, "t", 1e-12, 1e-14)
    assert ours("t", 3, dtype="bfloat16").dtype == "bfloat16"


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
@pytest.mark.parametrize("n", [1, 4, 5])
def test_frequencies_at_a_traced_spacing(name, n):
    found = jax.jit(lambda d: getattr(fft, name)("f", n, d))(0.1)
    close(found, getattr(torch.fft, name)(n, 0.1), "f")


@pytest.mark.parametrize("name", TRANSFORMS)
def test_nan_and_infinity_spoil_their_own_row_only(name):
    x = t([[1, NAN, 3, 4], [1, INF, 3, 4], [0, 0, 0, 0]], "row a")
    finite = np.isfinite(getattr(fft, name)(x, "a").to_numpy("row", "a"))
    expected = getattr(torch.fft, name)(torch.tensor(x.to_numpy())).isfinite()
    np.testing.assert_array_equal(finite, expected)


def test_half_precision_is_transformed_in_float32():
    x, window = rand(t=16).astype("bfloat16"), fft.hann_window("t", 8, dtype="bfloat16")
    found = fft.stft(x, "t", 8, window=window), fft.rfft(x, "t")
    wide = x.astype(float)
    assert_close(found, (fft.stft(wide, "t", 8, window=window.astype(float)), fft.rfft(wide, "t")))
    assert [y.dtype for y in found] == [np.complex64] * 2


def test_a_shape_gives_axes_or_lengths_under_the_new_names():
    x = rand(y=4, x=5)
    spectrum = fft.rfft(x, x.shape).rename({"y": "ky", "x": "kx"})
    assert_close(fft.irfft(spectrum, {"ky": "y", "kx": "x"}, n=x.shape), x, atol=1e-6, rtol=1e-5)


def test_istft_pads_with_zeros_beyond_the_last_frame():
    x = rand(t=8)
    again = jax.jit(lambda x: fft.istft(fft.stft(x, "t", 4, 2), "t", 4, 2, length=12))(x)
    values = x.to_numpy()
    close(again, [*values, values[-2], values[-3], 0, 0])


def test_a_recorded_signal_may_have_any_length():
    def power(x):
        return fft.stft(x, "t", 4, 2, window=fft.hann_window("t", 4), pad_mode="constant").abs()

    network = na.record(power, rand(t=8), dynamic="t")
    assert_close(network.run(rand(t=13)).output, power(rand(t=13)))


X, Z = na.ones({"a": 4, "b": 1}), na.ones({"frame": 3, "freq": 3}, dtype=complex)
HANN = fft.hann_window("t", 4)


def test_a_lost_sample_is_nan_under_jit():
    signal = jax.jit(lambda z: fft.istft(z, "t", 4, 2, window=HANN, center=False))(Z)
    assert np.isnan(signal.to_numpy()).tolist() == [True] + [False] * 7


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fft.fft(X, ()), na.AxisError, "one or more axes"),
        (lambda: fft.fft(X, {"a": "b"}), na.AxisError, "'b' twice"),
        (lambda: fft.fft(X, {"a": 8}), TypeError, "go in n="),
        (lambda: fft.fft(X, "a", n=0), ValueError, "at least 1"),
        (lambda: fft.fft(X, "a", n={"b": 2}), na.AxisError, "got n for 'b'"),
        (lambda: fft.fft(X, {"a": "k"}, n={"a": 2, "k": 3}), na.AxisError, "both of its names"),
        (lambda: fft.fft(X, "a", norm="orto"), ValueError, "ortho"),
        (lambda: fft.fft(na.ones({"a": 0}), "a"), na.AxisError, "is empty"),
        (lambda: fft.rfft(Z, "freq"), TypeError, "needs real values.*Use fft"),
        (lambda: fft.ihfft(Z, "freq"), TypeError, "needs real values.*Use ifft"),
        (lambda: fft.irfft(X, "b"), na.AxisError, "Pass n=1"),
        (lambda: na.record(partial(fft.fft, axis="a"), X, dynamic="a"), na.AxisError, "be fixed"),
        (lambda: fft.fftfreq("f", 4, 0), ValueError, "not 0"),
        (lambda: fft.hann_window("t", 4, dtype=int), TypeError, "float dtype"),
        (lambda: fft.kaiser_window("t", 4, beta=-1), ValueError, "at least 0"),
        (lambda: jax.jit(lambda b: fft.kaiser_window("t", 4, beta=b))(1.0), TypeError, "traced"),
        (lambda: fft.stft(X, "a", 4, window=HANN), na.AxisError, "stft found no axis 'a'"),
        (lambda: fft.stft(X, "a", 2, 1, window=X), na.AxisError, "window of 1 to n_fft=2"),
        (lambda: fft.stft(X, "a", 8), na.AxisError, "4 samples along 'a', too few"),
        (lambda: fft.stft(X, "a", 8, center=False), na.AxisError, "too few"),
        (lambda: fft.stft(X, "a", 4, freq="b"), na.AxisError, "'b' twice"),
        (lambda: fft.stft(X * 1j, "a", 4, onesided=True), TypeError, "cannot be onesided"),
        (lambda: fft.istft(Z.abs(), "t", 4), TypeError, "needs complex spectra"),
        (lambda: fft.istft(Z, "t", 8), na.AxisError, "5 or 8 frequencies"),
        (lambda: fft.istft(Z, "t", 4, return_complex=True), na.AxisError, "of 4 frequencies"),
        (lambda: fft.istft(Z, "t", 4, window=HANN * 1j), TypeError, "return_complex=True"),
        (lambda: fft.istft(Z, "t", 4, 4, window=HANN), ValueError, "every window is zero"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
