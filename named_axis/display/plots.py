"""Drawing a Tensor with matplotlib, which is imported only then."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from named_axis.axes import Names, Shape, as_names, minus, positions
from named_axis.core import Tensor, shape_of
from named_axis.display.optional import optional
from named_axis.display.summary import as_real
from named_axis.display.text import host_values
from named_axis.errors import AxisError

_LONGEST_LEGEND = 12


def _drawn(x: Tensor, order: Names) -> NDArray[Any]:
    return as_real(host_values("plot", x)).transpose(positions("plot", x.shape, order))


def plot(
    tensor: Tensor,
    /,
    x: str | Tensor | None = None,
    y: str | None = None,
    *,
    ax: Any = None,
    **options: Any,
) -> Any:
    """Draw one or two axes with matplotlib.

    With ``x`` alone it draws lines along that axis, one for each position of the other. Otherwise
    two axes make a heat map.

    Args:
        tensor: One or two axes. Complex values are drawn as magnitudes.
        x: The axis to draw across, or a Tensor of coordinates along it. By default, the last axis
            that is not ``y``.
        y: The vertical axis of a heat map.
        ax: The matplotlib axes to draw on; by default, the current ones.
        **options: For matplotlib's ``plot`` or ``imshow``.

    Returns:
        The matplotlib axes, labelled with the names.

    Example:
        >>> from matplotlib.figure import Figure
        >>> ax = na.ones({"run": 3, "step": 10}).plot("step", ax=Figure().subplots())
        >>> len(ax.lines), ax.get_xlabel()
        (3, 'step')
    """
    shape = shape_of("plot", tensor)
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
        raise AxisError(f"plot draws one or two axes, but got {shape}. Index or reduce the others.")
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


def _draw_heat_map(ax: Any, values: NDArray[Any], vertical: str, options: dict[str, Any]) -> None:
    image = ax.imshow(values, **{"aspect": "auto", "interpolation": "nearest", **options})
    ax.figure.colorbar(image, ax=ax)
    ax.set_ylabel(vertical, parse_math=False)
    ax.yaxis.get_major_locator().set_params(integer=True)
