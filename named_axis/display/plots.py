"""Drawing a Tensor with matplotlib, which is imported only then."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from named_axis.axes import Names, as_names, minus, positions
from named_axis.core import Tensor, shape_of
from named_axis.display.optional import optional
from named_axis.display.summary import as_real
from named_axis.display.text import host_values
from named_axis.errors import AxisError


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
    """Draw one or two axes with matplotlib, and give its ``Axes``.

    With ``x`` alone it draws lines along that axis, one for each position of the other; ``x`` may
    also be a Tensor of coordinates. Otherwise two axes make a heat map. ``options`` go to ``plot``
    or to ``imshow``. Complex values are drawn as magnitudes.
    """
    shape = shape_of("plot", tensor)
    if len(shape) not in (1, 2):
        raise AxisError(f"plot draws one or two axes, but got {shape}. Index or reduce the others.")
    if isinstance(x, Tensor) and (x.ndim != 1 or y is not None or x.shape.items() - shape.items()):
        raise AxisError(f"plot needs x to be coordinates along one axis of {shape}, and no y.")
    if not isinstance(x, str | Tensor | None):
        raise TypeError(f"plot needs x to be an axis name or a Tensor, not {type(x).__name__}.")
    across = x.names[0] if isinstance(x, Tensor) else x
    positions("plot", shape, as_names("plot", [name for name in (across, y) if name is not None]))
    if y is not None and len(shape) == 1:
        raise AxisError(f"plot got y={y!r} for {shape}. A single axis goes along x.")
    across = across or minus(shape, [y or ""])[-1]
    others = minus(shape, [across])
    values = _drawn(tensor, (*others, across))
    ax = ax or optional("plot", "matplotlib.pyplot").gca()
    if others and (y is not None or x is None):
        image = ax.imshow(values, **{"aspect": "auto", "interpolation": "nearest", **options})
        ax.figure.colorbar(image, ax=ax)
        ax.set_ylabel(others[0], parse_math=False)
        ax.yaxis.get_major_locator().set_params(integer=True)
    else:
        coordinates = _drawn(x, x.names) if isinstance(x, Tensor) else np.arange(shape[across])
        lines = ax.plot(coordinates, values.T, **options)
        if others and 0 < len(lines) <= 12 and "label" not in options:
            ax.legend(lines, range(len(lines)), title=others[0]).get_title().set_parse_math(False)
    if not isinstance(x, Tensor) and ax.get_xscale() == "linear":
        ax.locator_params("x", integer=True)
    ax.set_xlabel(across, parse_math=False)
    return ax
