"""Drawing a Tensor with matplotlib and xarray, which are imported only then."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from named_axis.core.axes import Names, Shape, as_names, minus, positions
from named_axis.core.base import Tensor, shape_of
from named_axis.core.errors import AxisError
from named_axis.display.images import black_and_white, colours, named_plane
from named_axis.display.optional import optional
from named_axis.display.summary import as_real, summarise
from named_axis.display.text import host_values

_LONGEST_LEGEND = 12
_ROBUST_PERCENTILES = 2, 98  # As in xarray.


def _drawn(x: Tensor, order: Names) -> NDArray[Any]:
    return as_real(host_values("plot", x)).transpose(positions("plot", x.shape, order))


def plot(
    tensor: Tensor,
    /,
    x: str | Tensor | None = None,
    y: str | None = None,
    *,
    ax: Any = None,
    row: str | None = None,
    col: str | None = None,
    rgb: str | None = None,
    **options: Any,
) -> Any:
    """Draw one or two axes with matplotlib.

    With ``x`` alone it draws lines along that axis, one for each position of the other. Otherwise
    two axes make a heat map. ``row``, ``col`` and ``rgb`` each take one more axis, and need xarray.

    Args:
        tensor: One or two axes besides ``row``, ``col`` and ``rgb``. Complex values are drawn as
            magnitudes.
        x: The axis to draw across, or a Tensor of coordinates along it. By default, the last axis
            that is not ``y``; a colour image goes by names such as ``height`` and ``width``.
        y: The vertical axis of a heat map.
        ax: The matplotlib axes to draw on; by default, the current ones. Panels make their own.
        row: An axis that gets a row of panels for each position.
        col: An axis that gets a column of panels for each position.
        rgb: An axis of red, green, blue and perhaps opacity, which makes a colour image. Integers
            run from 0 to 255 and floats from 0 to 1, unless the values go beyond that.
            A pixel with a NaN is magenta, and one with an infinity green.
        **options: For matplotlib's ``plot`` or ``imshow``. With ``row``, ``col`` or ``rgb`` they
            are for xarray's ``plot.line`` or ``plot.imshow``, as ``col_wrap`` and ``size`` are.

    Returns:
        The matplotlib axes, labelled with the names. With ``row`` or ``col``, xarray's
        ``FacetGrid``, which has them as ``axs`` and the figure as ``fig``.

    Example:
        >>> from matplotlib.figure import Figure
        >>> ax = na.ones({"run": 3, "step": 10}).plot("step", ax=Figure().subplots())
        >>> len(ax.lines), ax.get_xlabel()
        (3, 'step')
    """
    shape = shape_of("plot", tensor)
    roles = {"row": row, "col": col, "rgb": rgb}
    given = {role: name for role, name in roles.items() if name is not None}
    if given:
        return _plot_with_xarray(tensor, x, y, given, ax, options)
    across = _horizontal_axis(shape, x, y)
    others = minus(shape, [across])
    values = _drawn(tensor, (*others, across))
    ax = ax or optional("plot", "matplotlib.pyplot").gca()
    only_x_is_given = x is not None and y is None
    if others and not only_x_is_given:
        _draw_heat_map(ax, values, others[0], options)
    else:
        coordinates = _drawn(x, x.names) if isinstance(x, Tensor) else np.arange(shape[across])
        lines = ax.plot(coordinates, values.T, **options)
        if others and 0 < len(lines) <= _LONGEST_LEGEND and "label" not in options:
            legend = ax.legend(lines, range(len(lines)), title=others[0])
            legend.get_title().set_parse_math(False)
    if not isinstance(x, Tensor) and ax.get_xscale() == "linear":
        ax.locator_params("x", integer=True)
    ax.set_xlabel(across, parse_math=False)
    return ax


def _horizontal_axis(shape: Shape, x: str | Tensor | None, y: str | None) -> str:
    """The axis to draw along x, after checking that ``x`` and ``y`` suit the shape."""
    if len(shape) not in (1, 2):
        raise AxisError(
            f"plot draws one or two axes, but got {shape}. "
            "Index or reduce the others, or give them as row=, col= or rgb=."
        )
    if not isinstance(x, str | Tensor | None):
        raise TypeError(f"plot needs x to be an axis name or a Tensor, not {type(x).__name__}.")
    if isinstance(x, Tensor):
        is_along_one_axis = x.ndim == 1 and x.shape.items() <= shape.items()
        if not is_along_one_axis or y is not None:
            raise AxisError(f"plot needs x to be coordinates along one axis of {shape}, and no y.")
        x = x.names[0]
    given = as_names("plot", [name for name in (x, y) if name is not None])
    positions("plot", shape, given)
    if y is not None and len(shape) == 1:
        raise AxisError(f"plot got y={y!r} for {shape}. A single axis goes along x.")
    return minus(shape, given)[-1] if x is None else x


def _plot_with_xarray(
    tensor: Tensor,
    x: str | Tensor | None,
    y: str | None,
    roles: dict[str, str],
    ax: Any,
    options: dict[str, Any],
) -> Any:
    """Panels or a colour image. ``roles`` has the axes given as ``row``, ``col`` and ``rgb``."""
    shape = tensor.shape
    named = [*roles.values(), *(name for name in (x, y) if isinstance(name, str))]
    positions("plot", shape, as_names("plot", named))
    panel = shape.pick(*minus(shape, roles.values()))
    has_panels = "row" in roles or "col" in roles
    if not tensor.size:
        raise ValueError(f"plot has nothing to draw in {shape}.")
    if has_panels and ax is not None:
        raise ValueError("plot makes a new figure for row= and col=, so it cannot draw on ax=.")
    if "rgb" in roles:
        _require_colour_image(shape, panel, roles["rgb"], x)
        if x is None and y is None and (plane := named_plane(panel)):
            y = list(panel)[plane[0]]
    if not panel:
        raise AxisError(
            f"plot needs an axis to draw in each panel, but {roles} take all of {shape}."
        )
    across = _horizontal_axis(panel, x, y)
    others = minus(panel, [across])

    optional("plot", "matplotlib")
    coordinates = {_literal(name): np.arange(extent) for name, extent in shape.items()}
    if isinstance(x, Tensor):
        coordinates[_literal(across)] = _drawn(x, x.names)
    values = _drawn(tensor, tensor.names)
    if "rgb" in roles:
        values, options = _as_colours(values, tensor.names.index(roles["rgb"]), **options)
    array = optional("plot", "xarray").DataArray(values, coordinates, list(coordinates))
    where = {role: _literal(name) for role, name in {**roles, "x": across}.items()}

    only_x_is_given = x is not None and y is None
    if "rgb" in roles or (others and not only_x_is_given):
        defaults = {"yincrease": options.get("origin") == "lower"}
        drawn = array.plot.imshow(**where, y=_literal(others[0]), ax=ax, **{**defaults, **options})
    else:
        has_legend = bool(others) and shape[others[0]] <= _LONGEST_LEGEND
        hue = _literal(others[0]) if others else None
        drawn = array.plot.line(**where, hue=hue, **{"add_legend": has_legend, **options})

    for each in drawn.axs.flat if has_panels else [drawn.axes]:
        if each.images:
            each.locator_params("y", integer=True)
        if not isinstance(x, Tensor) and each.get_xscale() == "linear":
            each.locator_params("x", integer=True)
        if "rgb" in roles:
            each.set_aspect("equal")
    return drawn if has_panels else drawn.axes


def _as_colours(
    values: NDArray[Any],
    channel: int,
    /,
    vmin: float | None = None,
    vmax: float | None = None,
    robust: bool = False,
    **options: Any,
) -> tuple[NDArray[Any], dict[str, Any]]:
    """The colours to draw, and the options with which xarray draws them as they are."""
    black, white = black_and_white(values, summarise(values))
    if robust and (finite := values[np.isfinite(values)]).size:
        low, high = np.percentile(finite.astype(float), _ROBUST_PERCENTILES)
        black, white = (low, high) if low < high else (black, white)
    limits = black if vmin is None else vmin, white if vmax is None else vmax
    pixels = colours(np.moveaxis(values, channel, -1), *limits)
    # Without a norm, xarray stretches panels to the range of their values.
    norm = optional("plot", "matplotlib.colors").Normalize(0, 1)
    return np.moveaxis(pixels, -1, channel), {**options, "norm": norm}


def _require_colour_image(shape: Shape, panel: Shape, rgb: str, x: str | Tensor | None) -> None:
    if shape[rgb] not in (3, 4):
        raise AxisError(f"plot needs rgb={rgb!r} to have 3 or 4 positions, but got {shape}.")
    if len(panel) != 2:
        raise AxisError(
            f"plot needs two axes for a colour image, besides rgb, row and col, but has {panel}."
        )
    if isinstance(x, Tensor):
        raise TypeError("plot needs x to be an axis name for a colour image, not a Tensor.")


def _literal(name: str) -> str:
    """A label in which matplotlib finds no formula."""
    return name.replace("$", r"\$")


def _draw_heat_map(ax: Any, values: NDArray[Any], vertical: str, options: dict[str, Any]) -> None:
    image = ax.imshow(values, **{"aspect": "auto", "interpolation": "nearest", **options})
    ax.figure.colorbar(image, ax=ax)
    ax.set_ylabel(vertical, parse_math=False)
    ax.yaxis.get_major_locator().set_params(integer=True)
