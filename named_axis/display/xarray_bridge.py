"""Handing a Tensor to xarray, which is imported only then."""

from __future__ import annotations

from typing import Any

from named_axis.core.base import Tensor
from named_axis.display.optional import optional
from named_axis.display.text import host_values


def to_xarray(x: Tensor) -> Any:
    """A copy as an ``xarray.DataArray``, with the names as its dimensions.

    The values have to be concrete. The result has no coordinates, and is in stored order.
    """
    xarray = optional("to_xarray", "xarray")
    return xarray.DataArray(host_values("to_xarray", x).copy(), dims=x.names)
