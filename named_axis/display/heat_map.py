"""A plane of numbers as a small PNG, with its colour scale."""

from __future__ import annotations

import base64
import struct
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

NAN_COLOUR = "#ff00ff"
INFINITY_COLOUR = "#00e000"
_ONE_SIGN = "#1b2a55", "#2a6f97", "#4fb0a5", "#f4e27a"
_BOTH_SIGNS = "#1f5aa6", "#8db8dd", "#f2f2f2", "#eba27f", "#b3261e"
_LEVELS = 253  # Odd, so that zero has the middle one; the palette also holds the two above.


class HeatMap(NamedTuple):
    uri: str
    colours: tuple[str, ...]
    low: float
    high: float


def heat_map(plane: NDArray[Any]) -> HeatMap:
    """A pixel for each value. If there are both signs, the scale is centred on zero."""
    finite = plane[np.isfinite(plane)]
    low = float(finite.min()) if finite.size else 0.0
    high = float(finite.max()) if finite.size else 0.0
    colours: tuple[str, ...] = _ONE_SIGN
    if low < 0 < high:
        colours = _BOTH_SIGNS
        high = max(-low, high)
        low = -high
    shown = np.where(np.isfinite(plane), plane, low)
    half_range = high / 2 - low / 2  # Halved, so as not to overflow.
    fraction = (shown / 2 - low / 2) / (half_range or 1)
    levels = np.select(
        [np.isnan(plane), np.isinf(plane)],
        [_LEVELS, _LEVELS + 1],
        np.rint(fraction * (_LEVELS - 1)),
    )
    png = _png(levels.astype(np.uint8), _palette(colours))
    return HeatMap(f"data:image/png;base64,{base64.b64encode(png).decode()}", colours, low, high)


def _palette(colours: tuple[str, ...]) -> bytes:
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    at = np.linspace(0, len(stops) - 1, _LEVELS)
    ramp = np.stack([np.interp(at, range(len(stops)), channel) for channel in stops.T], 1)
    special = bytes.fromhex(NAN_COLOUR[1:] + INFINITY_COLOUR[1:])
    return ramp.round().astype(np.uint8).tobytes() + special


def _png(levels: NDArray[np.uint8], palette: bytes) -> bytes:
    height, width = levels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0)  # 8 bits, with a palette.
    rows = zlib.compress(np.pad(levels, ((0, 0), (1, 0))).tobytes())  # A leading 0 means no filter.
    chunks = [
        _chunk(b"IHDR", header),
        _chunk(b"PLTE", palette),
        _chunk(b"IDAT", rows),
        _chunk(b"IEND", b""),
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def _chunk(kind: bytes, data: bytes) -> bytes:
    length = struct.pack(">I", len(data))
    checksum = struct.pack(">I", zlib.crc32(kind + data))
    return length + kind + data + checksum
