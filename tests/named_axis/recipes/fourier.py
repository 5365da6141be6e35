"""Fourier transforms."""

import named_axis as na
from tests.calls import Input, Recipe, complex_valued, positive
from tests.named_axis.recipes.common import BA, CUBE, X

Z, Z_CUBE = Input("batch a", complex_valued), Input("a batch b", complex_valued)
WINDOW = Input("time=8", positive)


def _stft(torch, x, window):
    return torch.stft(x, 8, 4, window=window, return_complex=True)


RECIPES = [
    Recipe(na.fft.fft, X, {"a": "k"}).like(lambda torch, x: torch.fft.fft(x), "batch k"),
    Recipe(na.fft.ifft, Z, "a", n=6).like(lambda torch, z: torch.fft.ifft(z, 6)),
    Recipe(na.fft.rfft, CUBE, BA).like(lambda torch, x: torch.fft.rfftn(x, dim=(2, 0))),
    Recipe(na.fft.irfft, Z_CUBE, BA, n={"a": 5}).like(
        lambda torch, z: torch.fft.irfftn(z, (4, 5), (2, 0))
    ),
    Recipe(na.fft.hfft, Z, "a").like(lambda torch, z: torch.fft.hfft(z)),
    Recipe(na.fft.ihfft, X, "a", norm="ortho").like(
        lambda torch, x: torch.fft.ihfft(x, norm="ortho")
    ),
    Recipe(na.fft.fftshift, Input("batch a=5"), "a").like(
        lambda torch, x: torch.fft.fftshift(x, 1)
    ),
    Recipe(na.fft.ifftshift, Input("batch a=5"), "a").like(
        lambda torch, x: torch.fft.ifftshift(x, 1)
    ),
    Recipe(na.fft.stft, Input("batch time=12"), "time", 8, 4, window=WINDOW).like(
        _stft, "batch freq frame"
    ),
    Recipe(
        na.fft.istft,
        Input("batch k=5 step", complex_valued),
        "time",
        8,
        4,
        window=WINDOW,
        frame="step",
        freq="k",
    ).like(lambda torch, z, window: torch.istft(z, 8, 4, window=window), "batch time"),
]
