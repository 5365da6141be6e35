"""Pixels as a PNG that a page can embed."""

from __future__ import annotations

import base64
import struct
import zlib

import numpy as np
from numpy.typing import NDArray

_COLOUR_TYPES = {1: 3, 3: 2, 4: 6}  # By the number of channels: a palette, RGB and RGBA.


def png_uri(pixels: NDArray[np.uint8], palette: bytes = b"") -> str:
    """Rows of RGB or RGBA pixels, or of indices into ``palette``, as a ``data:`` URI."""
    height, width, channels = np.atleast_3d(pixels).shape
    header = struct.pack(">IIBBBBB", width, height, 8, _COLOUR_TYPES[channels], 0, 0, 0)
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # A leading 0 means no filter.
    chunks = [
        _chunk(b"IHDR", header),
        _chunk(b"PLTE", palette) if palette else b"",
        _chunk(b"IDAT", zlib.compress(rows.tobytes())),
        _chunk(b"IEND", b""),
    ]
    png = b"\x89PNG\r\n\x1a\n" + b"".join(chunks)
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _chunk(kind: bytes, data: bytes) -> bytes:
    length = struct.pack(">I", len(data))
    checksum = struct.pack(">I", zlib.crc32(kind + data))
    return length + kind + data + checksum
