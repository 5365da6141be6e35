"""Putting xarray's objects in one order of labels, before their coordinates are dropped."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import jax

from named_axis.checks.conversion import is_xarray
from named_axis.core.errors import AxisError

_SHOWN = 4
_FIX = "Choose the labels with xarray.align() or sel(), or convert them in separate calls."


def map_in_order(f: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool]) -> Any:
    """``jax.tree.map``, but a dict is visited in its own order, where JAX sorts the keys."""

    def visit(node: Any) -> Any:
        if type(node) is not dict or is_leaf(node):
            return f(node)
        return {key: map_in_order(f, value, is_leaf) for key, value in node.items()}

    return jax.tree.map(visit, tree, is_leaf=lambda node: type(node) is dict or is_leaf(node))


def map_aligned(op: str, f: Callable[[Any], Any], tree: Any) -> Any:
    """``f`` of each DataArray and Dataset, with each dimension in the order of its first labels."""
    extents: dict[Hashable, int] = {}
    labels: dict[Hashable, Any] = {}
    coordinates: dict[Hashable, Any] = {}

    def visit(data: Any) -> Any:
        if not is_xarray(data, "DataArray", "Dataset"):
            raise TypeError(f"{op} needs DataArrays or Datasets, but got {type(data).__name__}.")
        labelled = [dim for dim in data.dims if dim in data.coords and data[dim].dims == (dim,)]
        for dim in labelled:
            own = data[dim].to_index()
            order = _order(op, dim, labels.setdefault(dim, own), own)
            if order is not None:
                data = data.isel({dim: order})
        for dim, extent in data.sizes.items():
            if extents.setdefault(dim, extent) != extent:
                raise AxisError(f"{op} got the extents {extents[dim]} and {extent} for {dim!r}.")
        # A dimension without labels goes by position, unless another coordinate contradicts that.
        for name, coordinate in data.coords.items():
            if set(coordinate.dims) <= set(labelled):
                continue
            first = coordinates.setdefault((name, frozenset(coordinate.dims)), coordinate.variable)
            if not first.broadcast_equals(coordinate.variable):
                raise AxisError(
                    f"{op} got different values of the coordinate {name!r}, and no labels by which "
                    f"to reorder {coordinate.dims}. Set them with set_index(), or use drop_vars()."
                )
        return f(data)

    return map_in_order(visit, tree, lambda node: is_xarray(node, "DataArray", "Dataset"))


def _order(op: str, dim: Hashable, first: Any, own: Any) -> Any:
    """The positions in the pandas Index ``own`` of the labels ``first``. None if they are equal."""
    if first.nlevels > 1 or own.nlevels > 1:
        if set(first.names) != set(own.names):
            raise AxisError(
                f"{op} got the levels {list(first.names)} and {list(own.names)} for {dim!r}."
            )
        own = own.reorder_levels(first.names)
    if own.equals(first):
        return None
    if len(own) == len(first) and own.is_unique and first.is_unique:
        order = own.get_indexer(first)
        if own.take(order).equals(first):
            return order
    missing = first[~first.isin(own)]
    extra = own[~own.isin(first)]
    if missing.empty and extra.empty:
        repeated = first[first.duplicated()].append(own[own.duplicated()]).unique()
        if not repeated.empty:
            raise AxisError(
                f"{op} cannot put {dim!r} in one order, because it repeats the labels "
                f"{_shown(repeated)}. Use drop_duplicates(), or give all the same order."
            )
        missing, extra = first, own  # Of different types, such as bools and ints.
    raise AxisError(
        f"{op} got different labels for {dim!r}: only the first has {_shown(missing)}, and only "
        f"a later one has {_shown(extra)}. {_FIX}"
    )


def _shown(index: Any) -> str:
    words = [repr(each) if isinstance(each, str) else str(each) for each in index[:_SHOWN].tolist()]
    if len(index) > _SHOWN:
        words.append(f"and {len(index) - _SHOWN} more")
    return f"[{', '.join(words)}]"
