"""The affine map that layers are built on."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from named_axis.core.apply import apply
from named_axis.core.axes import (
    CACHE_SIZE,
    Axes,
    Names,
    Shape,
    Signature,
    View,
    as_names,
    bind,
    minus,
    positions,
    replaced,
    require_within,
    view,
)
from named_axis.core.base import Tensor, hashable, signature_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.products import linear as kernels
from named_axis.kernels.products.contraction import Groups
from named_axis.ops.products.contraction import refuse_bool_sum, right_operand

_OP = "linear"


def both_sides(axis: Axes) -> tuple[Any, Any]:
    """The input's and the weight's names for the summed axes, as cache keys."""
    if isinstance(axis, Mapping) and any(isinstance(name, str) for name in axis.values()):
        return tuple(axis), tuple(axis.values())
    names = hashable(axis)
    return names, names


def require_paired(op: str, x: Shape, own: Names, weight: Shape, stored: Names) -> None:
    """Check that the axes ``own`` of an input match the axes ``stored`` of a weight, in turn."""
    positions(op, x, own, weight)
    positions(op, weight, stored, x)
    for name, partner in zip(own, stored, strict=True):
        if x[name] != weight[partner]:
            raise AxisError(
                f"{op} cannot sum {name!r} of {x} with {partner!r} of the weight {weight}: they "
                f"need the same extent, but have {x[name]} and {weight[partner]}."
            )


class _Plan(NamedTuple):
    names: Names
    views: tuple[View, View, View]
    groups: Groups
    order: tuple[int, ...]


@lru_cache(CACHE_SIZE)
def _plan(
    x: Signature, weight: Signature, bias: Signature | None, x_axes: Axes, weight_axes: Axes
) -> _Plan:
    x_shape = bind(_OP, x)
    weight_shape = bind(_OP, weight)
    own = as_names(_OP, x_axes)
    stored = as_names(_OP, weight_axes)
    require_paired(_OP, x_shape, own, weight_shape, stored)
    rows = minus(x_shape, own)
    columns = minus(weight_shape, stored)
    for name in columns:
        if name in rows:
            raise AxisError(
                f"{_OP} of {x_shape} by the weight {weight_shape} would have the axis {name!r} "
                "twice. rename() one of them, or use contract() for a weight at each position."
            )
    product = (*rows, *columns)
    bias_view = None
    if bias is not None:
        bias_shape = bind(_OP, bias)
        require_within(_OP, "a bias", bias_shape, weight_shape.pick(*columns))
        bias_view = view(bias_shape, product)
    names = replaced(_OP, x_shape, own, columns)
    weight_view, inner_last = right_operand(weight_shape, (), stored, columns)
    views = view(x_shape, (*rows, *own)), weight_view, bias_view
    groups = Groups(0, len(own), tuple(range(len(product))), inner_last)
    return _Plan(names, views, groups, tuple(map(product.index, names)))


@register()
def linear(x: Tensor, weight: Tensor, axis: Axes, bias: Tensor | None = None) -> Tensor:
    """``x . weight + bias``, summed over ``axis``, whose place the weight's other axes take.

    Args:
        x: Has ``axis``. Its other axes pass through.
        weight: Has ``axis`` and the output axes, which ``x`` may not keep too.
        axis: One name or several. A mapping gives the weight's name for each, as in
            ``{"embed": "embed_in"}``, which leaves ``"embed"`` free to be an output.
        bias: Has any of the output axes.

    Returns:
        The axes of ``x``, with the output axes where the earliest of ``axis`` was.

    Example:
        >>> x = na.ones({"embed": 4, "batch": 8})
        >>> x.linear(na.ones({"hidden": 2, "embed": 4}), "embed").shape
        Shape(hidden=2, batch=8)
        >>> x.linear(na.ones({"embed": 3, "embed_in": 4}), {"embed": "embed_in"}).shape
        Shape(embed=3, batch=8)
    """
    names, views, groups, order = _plan(
        signature_of(_OP, x),
        signature_of(_OP, weight),
        None if bias is None else signature_of(_OP, bias),
        *both_sides(axis),
    )
    if groups.inner:
        refuse_bool_sum(_OP, x, weight)
    return apply(kernels.linear, names, x, weight, bias, views=views, groups=groups, order=order)
