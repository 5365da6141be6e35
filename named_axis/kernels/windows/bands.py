"""PyTorch's resampling weights, computed with NumPy as a banded matrix for each axis."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from named_axis.kernels.precision import DType

_Floats = NDArray[Any]


class Band(NamedTuple):
    """Output ``j`` is the sum over ``k`` of ``weights[j, k] * x[starts[j] + k]``.

    A weight of zero stands for no tap at all, so it may point past the end.
    """

    starts: NDArray[Any]
    weights: _Floats


def band_of(outputs: NDArray[Any], inputs: NDArray[Any], weights: _Floats, count: int) -> Band:
    """The band with these entries, summing those that coincide."""
    outputs, inputs, weights = np.broadcast_arrays(outputs, inputs, weights)
    used = weights != 0
    outputs, inputs, weights = outputs[used], inputs[used], weights[used]
    starts = np.full(count, inputs.max(initial=0))
    np.minimum.at(starts, outputs, inputs)
    offsets = inputs - starts[outputs]
    dense = np.zeros((count, offsets.max(initial=0) + 1), weights.dtype)
    np.add.at(dense, (outputs, offsets), weights)
    return Band(starts, dense)


def transposed(band: Band, extent: int) -> Band:
    """The band of the gradient, for an input of ``extent``."""
    outputs = np.arange(len(band.starts))[:, None]
    offsets = np.arange(band.weights.shape[1])
    return band_of(band.starts[:, None] + offsets, outputs, band.weights, extent)


def tiled(band: Band, extent: int, tiles: int) -> tuple[NDArray[Any], _Floats]:
    """The band as dense matrices, ``(tiles, outputs, inputs)``, and the first input of each.

    Rows of zeros fill the last tile. A single tile takes the whole ``extent``.
    """
    size = -(-len(band.starts) // tiles)
    tiles = -(-len(band.starts) // size)
    outputs, taps = np.nonzero(band.weights)
    inputs = band.starts[outputs] + taps
    tile, row = np.divmod(outputs, size)
    starts = np.full(tiles, extent)
    np.minimum.at(starts, tile, inputs)
    span = extent if tiles == 1 else (inputs - starts[tile]).max() + 1
    starts = np.minimum(starts, extent - span)
    matrices = np.zeros((tiles, size, span), band.weights.dtype)
    matrices[tile, row, inputs - starts[tile]] = band.weights[outputs, taps]
    return starts, matrices


def bins(extent: int, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Where each adaptive bin starts and ends. Neighbours may overlap."""
    edges = np.arange(count + 1) * extent
    return edges[:-1] // count, -(-edges[1:] // count)


def _step(extent: int, count: int, factor: float | None, real: type[np.floating[Any]]) -> Any:
    """How many inputs apart the outputs are: by the scale ``factor``, or else by the extents."""
    return real(extent) / real(count) if factor is None else real(1 / factor)


def nearest(extent: int, count: int, exact: bool, factor: float | None) -> NDArray[Any]:
    """The input that each output copies. PyTorch computes it in float32."""
    centres = np.arange(count, dtype=np.float32) + (0.5 if exact else 0)
    found: NDArray[Any] = (centres * _step(extent, count, factor, np.float32)).astype(int)
    return found.clip(max=extent - 1)


def _triangle(distance: _Floats) -> _Floats:
    weights: _Floats = np.maximum(1 - abs(distance), 0)
    return weights


def _cubic(distance: _Floats, a: float) -> _Floats:
    """Keys' cubic convolution kernel."""
    d = abs(distance)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
    return np.where(d < 1, near, np.where(d < 2, far, 0))


def _antialiased(
    extent: int, count: int, scale: Any, radius: int, weigh: Callable[[_Floats], _Floats]
) -> Band:
    """The band of a filter that is stretched, when shrinking, to cover every input."""
    stretch = max(scale, scale.dtype.type(1))
    outputs = np.arange(count)[:, None]
    centres = scale * (outputs.astype(scale.dtype) + 0.5)
    first = np.maximum((centres - radius * stretch + 0.5).astype(int), 0)
    ends = np.minimum((centres + radius * stretch + 0.5).astype(int), extent)
    inputs = first + np.arange((ends - first).max())
    distances = (inputs.astype(scale.dtype) - centres + 0.5) / stretch
    weights = np.where(inputs < ends, weigh(distances), 0)
    return band_of(outputs, inputs, weights / weights.sum(1, keepdims=True), count)


def resampling(
    extent: int,
    count: int,
    mode: str,
    align_corners: bool,
    antialias: bool,
    dtype: DType,
    factor: float | None = None,
) -> Band:
    """The band from ``extent`` to ``count`` positions.

    Coordinates are rounded to ``dtype`` at each step, as PyTorch rounds them.
    """
    outputs = np.arange(count)[:, None]
    if mode == "area":
        starts, ends = (edge[:, None] for edge in bins(extent, count))
        inputs = starts + np.arange((ends - starts).max())
        return band_of(outputs, inputs, ((inputs < ends) / (ends - starts)).astype(dtype), count)
    real = dtype.type
    if align_corners:
        scale = real(extent - 1) / real(count - 1) if count > 1 else real(0)
    else:
        scale = _step(extent, count, factor, real)
    if antialias and mode == "linear":
        return _antialiased(extent, count, scale, 1, _triangle)
    if antialias:
        return _antialiased(extent, count, scale, 2, lambda distance: _cubic(distance, -0.5))
    at = outputs.astype(dtype)
    source = scale * at if align_corners else scale * (at + 0.5) - 0.5
    if mode == "linear":
        source = np.maximum(source, 0)
        inputs = np.floor(source) + np.arange(2, dtype=dtype)
        weights = _triangle(source - inputs)
    else:
        inputs = np.floor(source) + np.arange(-1, 3, dtype=dtype)
        weights = _cubic(source - inputs, -0.75)
    return band_of(outputs, np.clip(inputs.astype(int), 0, extent - 1), weights, count)
