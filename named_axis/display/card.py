"""A Tensor as an HTML card: inline styles only, no script, and nothing fetched."""

from __future__ import annotations

import html
import math
from typing import Any, Literal

import jax
import numpy as np
from numpy.typing import NDArray

from named_axis.checks import require_choice
from named_axis.core import Tensor
from named_axis.display.heat_map import INFINITY_COLOUR, NAN_COLOUR, heat_map
from named_axis.display.summary import Summary, pooled, summarise
from named_axis.display.text import axes_of, dtype_of, text, values_of

_THEMES = {
    "light": "color:#1f2328;background:#ffffff",
    "dark": "color:#e6edf3;background:#0d1117",
}
_TABLE_ROWS, _TABLE_COLUMNS, _PIXELS, _LONGEST_NAME = 16, 12, 256, 60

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


def to_html(x: Tensor, theme: Literal["light", "dark"] | None = None) -> str:
    """The notebook card: shape, dtype, device, statistics, and a table or a heat map.

    Without a ``theme`` it takes the colours of the page around it.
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
        body = _header(x) + _values([name or "?" for name, _ in axes_of(x)], values)
    return _tag("div", f"{_CARD};{_THEMES.get(theme or '', '')}", body)


def _tag(name: str, style: str, *children: str, attributes: str = "") -> str:
    return f'<{name} style="{style}"{attributes}>{"".join(children)}</{name}>'


def _escaped(words: object, limit: int = _LONGEST_NAME) -> str:
    shown = str(words)
    escaped = html.escape(shown if len(shown) <= limit else shown[: limit - 1] + "…")
    # Jupyter would typeset what lies between two dollar signs of one text node.
    return escaped.replace("$", "<span>$</span>").encode("ascii", "xmlcharrefreplace").decode()


def _header(x: Tensor) -> str:
    notes = [dtype_of(x), _device(x._array), x._edge and "requires grad"]
    return _tag(
        "div",
        _ROW,
        _tag("b", "", "Tensor"),
        *(_tag("span", _CHIP, f"{_escaped(a or '?')}=<b>{_escaped(n)}</b>") for a, n in axes_of(x)),
        *(_tag("span", _FAINT, _escaped(note)) for note in notes if note),
    )


def _device(array: Any) -> str | None:
    if isinstance(array, jax.core.Tracer) or not isinstance(array, jax.Array) or array.is_deleted():
        return None
    first, *others = array.devices()
    return (
        f"{len(others) + 1} {first.platform} devices" if others else f"{first.platform}:{first.id}"
    )


def _number(value: Any) -> str:
    if isinstance(value, np.integer | np.bool_):
        return str(value)
    return format(complex(value) if np.iscomplexobj(value) else float(value), ".4g")


def _values(names: list[str], values: NDArray[Any]) -> str:
    statistics = _statistics(summarise(values), values.dtype.kind == "c")
    if not values.ndim:
        return statistics + _tag("div", "font-size:18px", _number(values[()]))
    is_small = values.shape[-1] <= _TABLE_COLUMNS and math.prod(values.shape[:-1]) <= _TABLE_ROWS
    return statistics + (_table if is_small else _picture)(names, values)


def _statistics(summary: Summary, of_magnitudes: bool) -> str:
    def item(name: str, value: str, style: str = "") -> str:
        return _tag("span", style, _tag("span", _FAINT, name), " ", value)

    finite = zip(("min", "mean", "max"), summary.finite or (), strict=False)
    counts = ("NaN", summary.nans), ("inf", summary.infinities)
    return _tag(
        "div",
        f"{_ROW};margin:4px 0 8px",
        _tag("span", _FAINT, "magnitude:") * of_magnitudes,
        *(item(name, _number(value)) for name, value in finite),
        *(item(name, f"{n:,}", f"{_ALERT};padding:0 5px" if n else "") for name, n in counts),
    )


def _table(names: list[str], values: NDArray[Any]) -> str:
    def heading(words: object, attributes: str = "", style: str = _FAINT) -> str:
        return _tag("th", f"{_CELL};{style}", _escaped(words), attributes=attributes)

    def cell(value: Any) -> str:
        return _tag("td", _CELL if np.isfinite(value) else f"{_CELL};{_ALERT}", _number(value))

    columns = values.shape[-1]
    rows = [
        [heading("")] * len(names[:-1])
        + [heading(names[-1], f' colspan="{columns}"', "text-align:center")],
        [*(heading(name, style="") for name in names[:-1]), *map(heading, range(columns))],
        *([*map(heading, at), *map(cell, values[at])] for at in np.ndindex(values.shape[:-1])),
    ]
    styles = ["background:none"] * len(rows)
    styles[1] += ";border-bottom:1px solid #8885"
    lines = (_tag("tr", style, *row) for style, row in zip(styles, rows, strict=True))
    return _tag(
        "table",
        "border-collapse:collapse;margin:0;color:inherit;font:inherit;table-layout:auto",
        *lines,
    )


def _picture(names: list[str], values: NDArray[Any]) -> str:
    """The last two axes that are longer than 1, at the first position of the others."""
    shown = [axis for axis, extent in enumerate(values.shape) if extent > 1][-2:]
    plane = values[tuple(slice(None) if axis in shown else 0 for axis in range(values.ndim))]
    means, block = pooled(np.atleast_2d(plane), _PIXELS)
    picture, scale = heat_map(means), min(24, 440 / max(means.shape))
    height, width = (
        max(round(n * scale), least) for n, least in zip(means.shape, (28, 120), strict=True)
    )
    if len(shown) == 2:
        height = max(min(height, 300), 96)
    *vertical, horizontal = (_ruler(names[axis], values.shape[axis]) for axis in shown)
    spread = "display:flex;justify-content:space-between;gap:8px;overflow:hidden;white-space:nowrap"
    image = (
        f'<img alt="Heat map" src="{picture.uri}" style="display:block;margin:0;max-width:none;'
        f'width:{width}px;height:{height}px;image-rendering:pixelated;outline:1px solid #8885">'
    )
    notes = [
        f"{_escaped(names[a])}=0" for a, n in enumerate(values.shape) if n > 1 and a not in shown
    ]
    notes = [f"at {', '.join(notes)}"] * bool(notes)
    if block != (1, 1):
        notes.append(f"means of {'&times;'.join(map(str, block[-len(shown) :]))} values")
    legend = [
        _number(picture.low),
        _swatch(f"linear-gradient(90deg,{','.join(picture.colours)})", 96),
        _number(picture.high),
        *([_swatch(NAN_COLOUR), "NaN"] if np.isnan(means).any() else []),
        *([_swatch(INFINITY_COLOUR), "inf"] if np.isinf(means).any() else []),
    ]
    grid = _tag(
        "div",
        "display:grid;grid-template-columns:max-content max-content;gap:2px 4px",
        _tag("div", f"{spread};writing-mode:vertical-lr;height:{height}px", *vertical),
        image,
        _tag("div", ""),
        _tag("div", f"{spread};width:{width}px", horizontal),
    )
    footer = [_tag("span", "", *legend), *(_tag("span", _FAINT, note) for note in notes)]
    return grid + _tag("div", f"{_ROW};margin-top:4px", *footer)


def _ruler(name: str, extent: int) -> str:
    label = _tag("b", "overflow:hidden;text-overflow:ellipsis", _escaped(name))
    return _tag("span", _FAINT, "0") + label + _tag("span", _FAINT, str(extent - 1))


def _swatch(paint: str, width: int = 10) -> str:
    return _tag(
        "span", f"display:inline-block;width:{width}px;height:10px;margin:0 6px;background:{paint}"
    )
