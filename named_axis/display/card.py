"""A Tensor as an HTML card: inline styles only, no script, and nothing fetched."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable
from typing import Any, Literal

import jax
import numpy as np
from numpy.typing import NDArray

from named_axis.checks.arguments import require_choice
from named_axis.core.base import Tensor
from named_axis.display.heat_map import INFINITY_COLOUR, NAN_COLOUR, HeatMap, heat_map
from named_axis.display.images import ImageAxes, black_and_white, colour_image, image_axes
from named_axis.display.summary import Position, Summary, pooled, summarise
from named_axis.display.text import axes_of, dtype_of, labels_of, text, values_of

_THEMES = {
    "light": "color:#1f2328;background:#ffffff",
    "dark": "color:#e6edf3;background:#0d1117",
}
_TABLE_ROWS = 16
_TABLE_COLUMNS = 12
_MOST_CELLS = 256  # Along each side of a heat map.
_MOST_IMAGES = 8
_MOST_IMAGE_BYTES = 2**16  # Of all the images of a card together.
_LONGEST_NAME = 60

# The size of a heat map on the page, in CSS pixels.
_LARGEST_CELL = 24
_LONGEST_SIDE = 440
_LEAST_WIDTH = 120
_LEAST_STRIP_HEIGHT = 28
_LEAST_HEIGHT = 96
_GREATEST_HEIGHT = 300

# The size of a colour image on the page, likewise.
_LONE_IMAGE_SIDE = 224
_BATCH_IMAGE_SIDE = 80
_LEAST_IMAGE_SIDE = 16

# Translucent colours over the page's own suit any theme.
_CARD = (
    "display:inline-block;max-width:100%;box-sizing:border-box;overflow-x:auto;padding:10px 14px;"
    "border:1px solid #8885;border-radius:8px;text-align:left;"
    "font:13px/1.6 ui-monospace,SFMono-Regular,Menlo,Consolas,monospace"
)
_ROW = "display:flex;flex-wrap:wrap;align-items:center;gap:2px 10px"
_CHIP = "padding:0 7px;border-radius:5px;background:#4c8dff33"
_FAINT = "opacity:.72;font-weight:normal"
_ALERT = "border-radius:4px;background:#ff4d4d55"
_CELL = "padding:1px 8px;border:0;text-align:right;white-space:nowrap"
_TABLE = "border-collapse:collapse;margin:0;color:inherit;font:inherit;table-layout:auto"
_TABLE_ROW = "background:none"
_GRID = "display:grid;grid-template-columns:max-content max-content;gap:2px 4px"
_RULER = "display:flex;justify-content:space-between;gap:8px;overflow:hidden;white-space:nowrap"


def to_html(x: Tensor, theme: Literal["light", "dark"] | None = None) -> str:
    """The notebook card: shape, dtype, device, statistics, and a table, a heat map or images.

    It is one ``<div>`` that needs no script, style sheet or network.

    Args:
        x: Any Tensor. One without values to read, such as a traced one, shows why.
        theme: ``"light"`` or ``"dark"``. Without one, it takes the colours of the page around it.
    """
    if theme is not None:
        require_choice("to_html", "theme", theme, _THEMES)
    values = values_of(x)
    if dtype_of(x) is None:
        body = _tag("div", "", _escaped(text(x), 200))
    elif isinstance(values, str):
        body = _header(x) + _tag("div", _FAINT, values)
    elif not values.size:
        body = _header(x) + _tag("div", _FAINT, "empty")
    else:
        body = _header(x) + _values(labels_of(x), values)
    colours = "" if theme is None else _THEMES[theme]
    return _tag("div", f"{_CARD};{colours}", body)


def _tag(name: str, style: str, *children: str, attributes: str = "") -> str:
    return f'<{name} style="{style}"{attributes}>{"".join(children)}</{name}>'


def _escaped(words: object, limit: int = _LONGEST_NAME) -> str:
    shown = str(words)
    escaped = html.escape(shown if len(shown) <= limit else shown[: limit - 1] + "…")
    # Jupyter would typeset what lies between two dollar signs of one text node.
    return escaped.replace("$", "<span>$</span>").encode("ascii", "xmlcharrefreplace").decode()


def _header(x: Tensor) -> str:
    chips = [
        _tag("span", _CHIP, f"{_escaped(name or '?')}=<b>{_escaped(extent)}</b>")
        for name, extent in axes_of(x)
    ]
    notes = [dtype_of(x), _device(x._array)]
    if x._edge is not None:
        notes.append("requires grad")
    labels = [_tag("span", _FAINT, _escaped(note)) for note in notes if note]
    return _tag("div", _ROW, _tag("b", "", "Tensor"), *chips, *labels)


def _device(array: Any) -> str | None:
    if isinstance(array, jax.core.Tracer) or not isinstance(array, jax.Array) or array.is_deleted():
        return None
    devices = list(array.devices())
    platform = devices[0].platform
    if len(devices) > 1:
        return f"{len(devices)} {platform} devices"
    return f"{platform}:{devices[0].id}"


def _number(value: Any) -> str:
    if isinstance(value, np.integer | np.bool_):
        return str(value)
    return format(complex(value) if np.iscomplexobj(value) else float(value), ".4g")


def _values(names: list[str], values: NDArray[Any]) -> str:
    summary = summarise(values)
    statistics = _statistics(summary, of_magnitudes=values.dtype.kind == "c")
    if not values.ndim:
        return statistics + _tag("div", "font-size:18px", _number(values[()]))
    statistics += _first_positions(names, summary)
    rows = math.prod(values.shape[:-1])
    columns = values.shape[-1]
    if rows <= _TABLE_ROWS and columns <= _TABLE_COLUMNS:
        return statistics + _table(names, values)
    roles = image_axes(names, values)
    if roles is not None:
        return statistics + _images(names, values, roles, summary)
    return statistics + _picture(names, values, _focus(values, summary))


def _focus(values: NDArray[Any], summary: Summary) -> Position:
    """The position that a picture has to include. A NaN comes first, as masks hold infinities."""
    return summary.nans.first or summary.infinities.first or (0,) * values.ndim


def _at(names: list[str], position: Position, axes: Iterable[int]) -> str:
    return "at " + ", ".join(f"{_escaped(names[axis])}={position[axis]}" for axis in axes)


def _first_positions(names: list[str], summary: Summary) -> str:
    lines = [
        _tag("div", "", f"first {kind} {_at(names, found.first, range(len(names)))}")
        for kind, found in (("NaN", summary.nans), ("inf", summary.infinities))
        if found.first
    ]
    return _tag("div", "margin:-4px 0 8px", *lines) if lines else ""


def _statistics(summary: Summary, of_magnitudes: bool) -> str:
    def item(name: str, value: str, style: str = "") -> str:
        return _tag("span", style, _tag("span", _FAINT, name), " ", value)

    def count(name: str, number: int) -> str:
        style = f"{_ALERT};padding:0 5px" if number else ""
        return item(name, f"{number:,}", style)

    items = []
    if of_magnitudes:
        items.append(_tag("span", _FAINT, "magnitude:"))
    if summary.finite is not None:
        for name, value in zip(("min", "mean", "max"), summary.finite, strict=True):
            items.append(item(name, _number(value)))
    items.append(count("NaN", summary.nans.total))
    items.append(count("inf", summary.infinities.total))
    return _tag("div", f"{_ROW};margin:4px 0 8px", *items)


def _table(names: list[str], values: NDArray[Any]) -> str:
    """A column for each position of the last axis, and a row for each of the others'."""

    def heading(words: object, style: str = _FAINT, attributes: str = "") -> str:
        return _tag("th", f"{_CELL};{style}", _escaped(words), attributes=attributes)

    def cell(value: Any) -> str:
        return _tag("td", _CELL if np.isfinite(value) else f"{_CELL};{_ALERT}", _number(value))

    *row_names, column_name = names
    columns = values.shape[-1]
    corner = [heading("") for _ in row_names]
    title = heading(column_name, "text-align:center", f' colspan="{columns}"')
    row_titles = [heading(name, style="") for name in row_names]
    column_numbers = [heading(column) for column in range(columns)]
    rows = [
        _tag("tr", _TABLE_ROW, *corner, title),
        _tag("tr", f"{_TABLE_ROW};border-bottom:1px solid #8885", *row_titles, *column_numbers),
    ]
    for index in np.ndindex(values.shape[:-1]):
        rows.append(_tag("tr", _TABLE_ROW, *map(heading, index), *map(cell, values[index])))
    return _tag("table", _TABLE, *rows)


def _picture(names: list[str], values: NDArray[Any], focus: Position) -> str:
    """The last two axes that are longer than 1, with the others at ``focus``."""
    long_axes = [axis for axis, extent in enumerate(values.shape) if extent > 1]
    shown = long_axes[-2:]
    means, block = pooled(np.atleast_2d(_slice(values, shown, focus)), _MOST_CELLS)
    picture = heat_map(means)
    rulers = [_ruler(names[axis], values.shape[axis]) for axis in shown]
    image = _image("Heat map", picture.uri, *_size_on_page(means, is_strip=len(shown) == 1))
    notes = _notes(names, focus, long_axes[:-2], block[-len(shown) :])
    return _with_rulers(image, rulers) + _footer(_legend(picture, means), notes)


def _images(names: list[str], values: NDArray[Any], roles: ImageAxes, summary: Summary) -> str:
    """One colour image, or a strip of those around the focus."""
    batch = roles.batch
    axes = [roles.vertical, roles.horizontal, roles.channel]
    focus = _focus(values, summary)
    positions = [focus] if batch is None else _neighbours(focus, batch, values.shape[batch])
    rows, columns, channels = (values.shape[axis] for axis in axes)
    limit = math.isqrt(_MOST_IMAGE_BYTES // (len(positions) * channels))
    black, white = black_and_white(values, summary)
    scale = (_LONE_IMAGE_SIDE if batch is None else _BATCH_IMAGE_SIDE) / max(rows, columns)
    width, height = (max(round(n * scale), _LEAST_IMAGE_SIDE) for n in (columns, rows))

    images = []
    for position in positions:
        planes = np.moveaxis(_slice(values, axes, position), -1, 0)
        means, blocks = zip(*(pooled(plane, limit) for plane in planes), strict=True)
        images.append(_image("Image", colour_image(np.dstack(means), black, white), width, height))

    if batch is None:
        body = _with_rulers(
            images[0], [_ruler(names[axis], values.shape[axis]) for axis in axes[:2]]
        )
    else:
        flagged = focus[batch] if summary.nans.total or summary.infinities.total else None
        body = _strip(images, names[batch], positions[0][batch], flagged)
    hidden = [axis for axis, extent in enumerate(values.shape) if extent > 1 and axis not in roles]
    key = [f"{_escaped(names[roles.channel])} as {'RGBA'[:channels]},"]
    key += [f" {_number(black)} to {_number(white)}"]
    key += _marks(summary.nans.total > 0, summary.infinities.total > 0)
    return body + _footer(_tag("span", "", *key), _notes(names, focus, hidden, blocks[0]))


def _neighbours(focus: Position, axis: int, extent: int) -> list[Position]:
    """The positions along ``axis`` that fill one strip, with ``focus`` among them."""
    start = min(focus[axis] - focus[axis] % _MOST_IMAGES, max(extent - _MOST_IMAGES, 0))
    indices = range(start, extent)[:_MOST_IMAGES]
    return [(*focus[:axis], index, *focus[axis + 1 :]) for index in indices]


def _slice(values: NDArray[Any], axes: list[int], position: Position) -> NDArray[Any]:
    """A view of ``axes``, in that order, with the others at ``position``."""
    others = tuple(index for axis, index in enumerate(position) if axis not in axes)
    view: NDArray[Any] = np.moveaxis(values, axes, range(-len(axes), 0))[others]
    return view


def _notes(names: list[str], focus: Position, hidden: list[int], block: Position) -> list[str]:
    """Which slice a picture shows, and how many values make a pixel."""
    notes = [_at(names, focus, hidden)] if hidden else []
    if max(block) > 1:
        notes.append(f"means of {'&times;'.join(map(str, block))} values")
    return notes


def _footer(legend: str, notes: list[str]) -> str:
    return _tag("div", f"{_ROW};margin-top:4px", legend, *(_tag("span", _FAINT, n) for n in notes))


def _size_on_page(cells: NDArray[Any], is_strip: bool) -> tuple[int, int]:
    """The width and height of a heat map. A strip shows a single axis."""
    rows, columns = cells.shape
    scale = min(_LARGEST_CELL, _LONGEST_SIDE / max(rows, columns))
    width = max(round(columns * scale), _LEAST_WIDTH)
    height = round(rows * scale)
    if is_strip:
        return width, max(height, _LEAST_STRIP_HEIGHT)
    return width, max(min(height, _GREATEST_HEIGHT), _LEAST_HEIGHT)


def _image(description: str, uri: str, width: int, height: int) -> str:
    return (
        f'<img alt="{description}" src="{uri}" style="display:block;margin:0;max-width:none;'
        f'width:{width}px;height:{height}px;image-rendering:pixelated;outline:1px solid #8885">'
    )


def _with_rulers(image: str, rulers: list[str]) -> str:
    """The image, with the last ruler below it, and the other, if there is one, to its left."""
    *vertical, horizontal = rulers
    # The image alone sets the length of a ruler, however long the name on it.
    left = _tag("div", f"{_RULER};writing-mode:vertical-lr;contain:inline-size", *vertical)
    corner = _tag("div", "")
    below = _tag("div", f"{_RULER};contain:inline-size", horizontal)
    return _tag("div", _GRID, left, image, corner, below)


def _strip(images: list[str], name: str, start: int, flagged: int | None) -> str:
    """Images side by side, each over its position along the axis ``name``."""
    figures = []
    for index, image in enumerate(images, start):
        label = _tag("div", _ALERT if index == flagged else _FAINT, str(index))
        figures.append(_tag("div", "text-align:center", image, label))
    title = _tag("div", "text-align:center", _tag("b", "", _escaped(name)))
    strip = _tag("div", "display:flex;flex-wrap:wrap;gap:2px 6px", *figures)
    return _tag("div", "width:fit-content", strip, title)


def _legend(picture: HeatMap, cells: NDArray[Any]) -> str:
    gradient = _swatch(f"linear-gradient(90deg,{','.join(picture.colours)})", width=96)
    marks = _marks(bool(np.isnan(cells).any()), bool(np.isinf(cells).any()))
    return _tag("span", "", _number(picture.low), gradient, _number(picture.high), *marks)


def _marks(has_nan: bool, has_infinity: bool) -> list[str]:
    marks = [_swatch(NAN_COLOUR), "NaN"] if has_nan else []
    if has_infinity:
        marks += [_swatch(INFINITY_COLOUR), "inf"]
    return marks


def _ruler(name: str, extent: int) -> str:
    label = _tag("b", "overflow:hidden;text-overflow:ellipsis", _escaped(name))
    return _tag("span", _FAINT, "0") + label + _tag("span", _FAINT, str(extent - 1))


def _swatch(paint: str, width: int = 10) -> str:
    return _tag(
        "span", f"display:inline-block;width:{width}px;height:10px;margin:0 6px;background:{paint}"
    )
