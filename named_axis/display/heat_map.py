"""A plane of numbers as a small PNG, with its colour scale."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from named_axis.display.png import png_uri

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
    levels = np.select(
        [np.isnan(plane), np.isinf(plane)],
        [_LEVELS, _LEVELS + 1],
        np.rint(fractions(plane, low, high) * (_LEVELS - 1)),
    )
    return HeatMap(png_uri(levels.astype(np.uint8), _palette(colours)), colours, low, high)


def fractions(values: NDArray[Any], low: float, high: float) -> NDArray[Any]:
    """How far each finite value is from ``low`` to ``high``, and 0 for the rest."""
    shown = np.where(np.isfinite(values), values, low)
    half_range = high / 2 - low / 2  # Halved, so as not to overflow.
    return (shown / 2 - low / 2) / (half_range or 1)


def _palette(colours: tuple[str, ...]) -> bytes:
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    at = np.linspace(0, len(stops) - 1, _LEVELS)
    ramp = np.stack([np.interp(at, range(len(stops)), channel) for channel in stops.T], 1)
    special = bytes.fromhex(NAN_COLOUR[1:] + INFINITY_COLOUR[1:])
    return ramp.round().astype(np.uint8).tobytes() + special
