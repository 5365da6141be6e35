"""The few numbers that describe a large array, found on the host without copying it whole."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

_CHUNK = 2**20

Position = tuple[int, ...]


class Occurrences(NamedTuple):
    """How many values are of one kind, and where the first is in stored order."""

    total: int = 0
    first: Position | None = None


class Summary(NamedTuple):
    """The least, mean and greatest of the finite values, if there are any, and the other values."""

    finite: tuple[Any, float, Any] | None
    nans: Occurrences
    infinities: Occurrences


def as_real(values: NDArray[Any]) -> NDArray[Any]:
    """Floats as float64 and complex numbers as magnitudes. Integers stay exact."""
    if values.dtype.kind == "c":
        return np.abs(values.astype(np.complex128))
    return values if values.dtype.kind in "iu" else values.astype(np.float64)


def position_of(offset: int | np.integer[Any], values: NDArray[Any]) -> Position:
    """The position of the value at ``offset`` in stored order."""
    return tuple(map(int, np.unravel_index(offset, values.shape)))


def _chunks(values: NDArray[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    flat = values.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        yield start, flat[start : start + _CHUNK]


def non_finite(values: NDArray[Any]) -> tuple[Occurrences, Occurrences]:
    """The NaNs and the infinities. A complex value that has both is a NaN."""
    nans = infinities = Occurrences()
    if not jnp.issubdtype(values.dtype, jnp.inexact):
        return nans, infinities

    def including(seen: Occurrences, found: NDArray[np.bool_], start: int) -> Occurrences:
        if not found.any():
            return seen
        first = seen.first or position_of(start + found.argmax(), values)
        return Occurrences(seen.total + int(np.count_nonzero(found)), first)

    for start, chunk in _chunks(values):
        finite = np.isfinite(chunk)
        if not finite.all():
            is_nan = np.isnan(chunk)
            nans = including(nans, is_nan, start)
            infinities = including(infinities, ~(finite | is_nan), start)
    return nans, infinities


def summarise(values: NDArray[Any]) -> Summary:
    nans, infinities = non_finite(values)
    count = values.size - nans.total - infinities.total
    if not count:
        return Summary(None, nans, infinities)
    parts = []
    for _, chunk in _chunks(values):
        finite = as_real(chunk if count == values.size else chunk[np.isfinite(chunk)])
        if finite.size:
            # Dividing first keeps the sum of the largest floats finite.
            parts.append((finite.min(), finite.max(), (finite / count).sum()))
    lows, highs, shares = zip(*parts, strict=True)
    return Summary((min(lows), math.fsum(shares), max(highs)), nans, infinities)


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
