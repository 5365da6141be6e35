"""Handing Tensors to xarray, which is imported only then."""

from __future__ import annotations

from typing import Any

from named_axis.checks.labels import map_aligned, map_in_order
from named_axis.core.axes import union
from named_axis.core.base import is_tensor, shape_of
from named_axis.display.optional import optional
from named_axis.display.text import host_values

_OP = "to_xarray"


def to_xarray(x: Any, *, like: Any = None) -> Any:
    """A copy as an ``xarray.DataArray``, with the names as its dimensions, in stored order.

    Args:
        x: A Tensor with concrete values, a dict of them, which gives a ``Dataset``, or any pytree
            of either.
        like: What was given to ``from_xarray``, or the first of those, whose order all the others
            took. Each axis that has its extent there gets its coordinates. Scalar coordinates are
            kept too, but not the name or the attributes of the data.

    Example:
        >>> import xarray
        >>> field = xarray.DataArray([1.0, 2.0], {"lat": [30, 60]})
        >>> (2 * na.from_xarray(field)).to_xarray(like=field).sel(lat=60).item()
        4.0
    """
    xarray = optional(_OP, "xarray")
    sources: list[Any] = []
    map_aligned(f"{_OP}'s like", lambda data: sources.append(data.coords.to_dataset()), like)

    def convert(node: Any) -> Any:
        if _is_dataset(node):
            union(_OP, *(shape_of(_OP, each) for each in node.values()))
            result = xarray.Dataset({name: variable(each) for name, each in node.items()})
        else:
            result = xarray.DataArray(variable(node))
        for source in sources:
            result = _with_coordinates(result, source)
        return result

    def variable(tensor: Any) -> Any:
        values = host_values(_OP, tensor).copy()
        return xarray.Variable(tensor.names, values)

    return map_in_order(convert, x, lambda node: is_tensor(node) or _is_dataset(node))


def _is_dataset(node: object) -> bool:
    return isinstance(node, dict) and all(map(is_tensor, node.values()))


def _with_coordinates(result: Any, source: Any) -> Any:
    """``result`` with each coordinate of ``source`` that fits it, and whose name is free."""
    unfit = [dim for dim, extent in source.sizes.items() if result.sizes.get(dim) != extent]
    source = source.drop_dims(unfit)
    taken = [*result.coords, *getattr(result, "data_vars", ())]
    taken += [dim for dim in result.dims if dim not in source.dims]
    return result.assign_coords(source.drop_vars(taken, errors="ignore").coords)
