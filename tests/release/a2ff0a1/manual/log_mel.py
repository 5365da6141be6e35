"""Whisper's front end: from audio at 16 kHz, along ``time``, to its log-mel spectrogram."""

import math

import named_axis as na
from named_axis import Tensor
from named_axis.typing import Float

RATE, N_FFT, HOP = 16_000, 400, 160

# Slaney's mel scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
KNEE_HERTZ, KNEE_MELS, LOG_STEP = 1000, 15, math.log(6.4) / 27


def mel_filters(count):
    """Triangles of equal area over ``freq``, whose corners are evenly spaced in mels."""
    top = KNEE_MELS + math.log(RATE / 2 / KNEE_HERTZ) / LOG_STEP
    mels = na.linspace("mel", 0, top, count + 2)
    above = ((mels - KNEE_MELS) * LOG_STEP).exp()
    corners = KNEE_HERTZ * na.where(mels < KNEE_MELS, mels / KNEE_MELS, above)
    low, peak, high = (corners.narrow("mel", start, count) for start in range(3))
    hertz = na.fft.rfftfreq("freq", N_FFT, 1 / RATE).expand({"mel": count})
    triangles = na.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).relu()
    return triangles * 2 / (high - low)


@na.checked
def log_mel(audio: Float[Tensor, "*batch time"], mels=80) -> Float[Tensor, "*batch frame mel"]:
    """The loudness of each band in each frame, scaled as Whisper takes it."""
    window = na.fft.hann_window("time", N_FFT)
    spectra = na.fft.stft(audio, "time", N_FFT, HOP, window=window)[{"frame": slice(None, -1)}]
    power = spectra.real.square() + spectra.imag.square()
    bels = power.contract(mel_filters(mels), "freq").clamp(min=1e-10).ln() / math.log(10)
    return (bels.maximum(bels.amax(("frame", "mel")) - 8) + 4) / 4


if __name__ == "__main__":
    seconds = na.arange("time", RATE) / RATE
    features = log_mel((2 * math.pi * 2000 * seconds.square()).sin())
    print(f"A rising chirp gives {features.shape}. The loudest band of every tenth frame:")
    print(features.argmax("mel")[{"frame": slice(None, None, 10)}].to_list())
