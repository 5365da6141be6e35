"""Discrete Fourier transforms along named axes, with their frequencies and windows.

There is no ``fft2`` or ``fftn``: each transform takes any number of axes.
"""

import typing as _typing

from named_axis.core import hints as _hints
from named_axis.core import namespaces as _namespaces

from ._frequencies import fftfreq, rfftfreq
from ._windows import bartlett_window, blackman_window, hamming_window, hann_window, kaiser_window

# BEGIN GENERATED: `make generate` writes this from the op registry.
# isort: off
from ._short_time import stft
from ._short_time import istft
from ._transforms import fft
from ._transforms import ifft
from ._transforms import rfft
from ._transforms import irfft
from ._transforms import hfft
from ._transforms import ihfft
from ._transforms import fftshift
from ._transforms import ifftshift
# isort: on

__all__ = [
    "bartlett_window",
    "blackman_window",
    "fft",
    "fftfreq",
    "fftshift",
    "hamming_window",
    "hann_window",
    "hfft",
    "ifft",
    "ifftshift",
    "ihfft",
    "irfft",
    "istft",
    "kaiser_window",
    "rfft",
    "rfftfreq",
    "stft",
]
# END GENERATED

if not _typing.TYPE_CHECKING:
    __getattr__ = _hints.module_getattr(__name__, _hints.FOURIER)

_namespaces.publish(__name__)
