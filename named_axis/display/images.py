"""Colour images: which Tensors hold them, and the colours that their values stand for."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from named_axis.display.heat_map import INFINITY_COLOUR, NAN_COLOUR, fractions
from named_axis.display.png import png_uri
from named_axis.display.summary import Summary

_CHANNELS = "channel", "channels", "rgb", "rgba", "color", "colour"
_PLANES = ("y", "x"), ("height", "width"), ("h", "w"), ("row", "col"), ("row", "column")


class ImageAxes(NamedTuple):
    """The positions of the axes of colour images. A single image has no ``batch``."""

    vertical: int
    horizontal: int
    channel: int
    batch: int | None


def named_plane(names: Iterable[str]) -> list[int] | None:
    """Where the vertical and the horizontal axis are, if their names say so."""
    lowered = [name.lower() for name in names]
    for pair in _PLANES:
        if set(pair) <= set(lowered):
            return [lowered.index(name) for name in pair]
    return None


def image_axes(names: list[str], values: NDArray[Any]) -> ImageAxes | None:
    """The image axes, if the names say that these are colour images. A size of 3 is not enough."""
    names = [name.lower() for name in names]
    plane = named_plane(names)
    channel = _channel_axis(names, values, _CHANNELS if plane is None else (*_CHANNELS, "c"))
    if channel is None or values.dtype.kind == "c":
        return None
    others = [axis for axis, extent in enumerate(values.shape) if extent > 1 and axis != channel]
    others.sort(key=lambda axis: names[axis] != "batch")
    plane = plane or [axis for axis in others if names[axis] != "batch"][-2:]
    if len(plane) < 2:
        return None
    batch = next((axis for axis in others if axis not in plane), None)
    return ImageAxes(plane[0], plane[1], channel, batch)


def _channel_axis(names: list[str], values: NDArray[Any], known: tuple[str, ...]) -> int | None:
    for axis, (name, extent) in enumerate(zip(names, values.shape, strict=True)):
        # Four channels of floats are more often features than a colour and its opacity.
        has_opacity = extent == 4 and (name == "rgba" or values.dtype == "uint8")
        if name in known and (extent == 3 or has_opacity):
            return axis
    return None


def black_and_white(values: NDArray[Any], summary: Summary) -> tuple[float, float]:
    """0 and 255 for integers, and 0 and 1 for the rest. Values beyond those use their own range."""
    white = 255 if values.dtype.kind in "iu" else 1
    low, _, high = summary.finite or (0, 0, 0)
    if low >= 0 and high <= white:
        return 0, white
    if low == high:
        return min(float(low), 0), max(float(high), 0)
    return float(low), float(high)


def colours(image: NDArray[Any], black: float, white: float) -> NDArray[Any]:
    """Channels, which come last, from 0 to 1. A pixel with a NaN or an infinity has its colour."""
    pixels = fractions(image, black, white).clip(0, 1)
    for found, colour in ((np.isinf(image), INFINITY_COLOUR), (np.isnan(image), NAN_COLOUR)):
        opaque = bytes.fromhex(colour[1:] + "ff")
        pixels[found.any(-1)] = [level / 255 for level in opaque[: image.shape[-1]]]
    return pixels


def colour_image(image: NDArray[Any], black: float, white: float) -> str:
    """Rows, columns and channels as a PNG."""
    return png_uri(np.rint(colours(image, black, white) * 255).astype(np.uint8))
