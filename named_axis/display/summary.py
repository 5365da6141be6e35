"""The few numbers that describe a large array, found on the host without copying it whole."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_CHUNK = 2**20


class Summary(NamedTuple):
    """The least, mean and greatest of the finite values, if there are any, and the other counts."""

    finite: tuple[Any, float, Any] | None
    nans: int
    infinities: int


def as_real(values: NDArray[Any]) -> NDArray[Any]:
    """Floats as float64 and complex numbers as magnitudes. Integers stay exact."""
    if values.dtype.kind == "c":
        return np.abs(values.astype(np.complex128))
    return values if values.dtype.kind in "iu" else values.astype(np.float64)


def summarise(values: NDArray[Any]) -> Summary:
    flat = values.reshape(-1)
    nans = 0
    parts = []
    for start in range(0, flat.size, _CHUNK):
        chunk = as_real(flat[start : start + _CHUNK])
        nans += int(np.isnan(chunk).sum())
        finite = chunk[np.isfinite(chunk)]
        if finite.size:
            # Dividing first keeps the sum of the largest floats finite.
            parts.append((finite.min(), finite.max(), (finite / flat.size).sum(), finite.size))
    if not parts:
        return Summary(None, nans, flat.size - nans)
    lows, highs, shares, counts = zip(*parts, strict=True)
    mean = math.fsum(shares) * (flat.size / sum(counts))
    infinities = flat.size - nans - sum(counts)
    return Summary((min(lows), mean, max(highs)), nans, infinities)


def pooled(plane: NDArray[Any], limit: int) -> tuple[NDArray[Any], tuple[int, int]]:
    """The means of blocks, at most ``limit`` along each side, and the size of a block.

    A block that holds a NaN or an infinity shows it.
    """
    height, width = (math.ceil(extent / limit) for extent in plane.shape)
    step = width * max(_CHUNK // (height * width), 1)  # Whole blocks, about a chunk at a time.
    rows = []
    for top in range(0, plane.shape[0], height):
        band = plane[top : top + height]
        tiles = (band[:, left : left + step] for left in range(0, plane.shape[1], step))
        rows.append(np.concatenate([_block_means(tile, width) for tile in tiles]))
    return np.stack(rows), (height, width)


def _block_means(tile: NDArray[Any], width: int) -> NDArray[Any]:
    starts = np.arange(0, tile.shape[1], width)
    widths = np.diff(starts, append=tile.shape[1])
    with np.errstate(invalid="ignore", over="ignore"):
        means: NDArray[Any] = np.add.reduceat(as_real(tile).mean(0), starts) / widths
    return means
