"""Renaming, reordering, reshaping and broadcasting."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import Any

from named_axis.checks.arguments import as_int
from named_axis.core import meshes
from named_axis.core.apply import apply, relabel
from named_axis.core.axes import (
    Axes,
    Names,
    Shape,
    ShapeLike,
    as_extents,
    as_name,
    as_names,
    as_shape,
    distinct,
    minus,
    permutation,
    positions,
    replaced,
    require_within,
    union,
    view,
)
from named_axis.core.base import Tensor, extent_of, shape_of
from named_axis.core.errors import AxisError, did_you_mean
from named_axis.core.registry import register
from named_axis.kernels.shape import structure as kernels


@register()
def rename(x: Tensor, old: str | Mapping[str, str], new: str | None = None) -> Tensor:
    """Give one axis or several a new name, without copying anything.

    Args:
        old: The name to change, or a mapping from old names to new ones, which may swap them.
        new: The new name, unless ``old`` is a mapping.

    Example:
        >>> na.zeros({"a": 1, "b": 2}).rename({"a": "b", "b": "a"}).shape
        Shape(b=1, a=2)
    """
    if isinstance(old, Mapping) == (new is not None):
        raise TypeError("rename needs either two names, or one mapping from old names to new.")
    pairs = old.items() if isinstance(old, Mapping) else [(old, new)]
    mapping = {as_name("rename", a): as_name("rename", b) for a, b in pairs}
    shape = shape_of("rename", x)
    positions("rename", shape, tuple(mapping))
    return relabel(x, distinct("rename", tuple(mapping.get(n, n) for n in shape), shape))


def spread(op: str, names: tuple[Axes, ...]) -> Names:
    """Names that were passed one by one, or as one sequence."""
    return as_names(op, names[0] if len(names) == 1 else names)  # type: ignore[arg-type]


def in_order(op: str, x: Tensor, order: Names) -> Tensor:
    """``x`` stored in ``order``, which has to be all of its names."""
    found = permutation(op, shape_of(op, x), order)
    return x if order == x.names else apply(kernels.identity, order, x, views=(found,))


def _without_ellipsis(shape: Shape, order: Sequence[Any]) -> Names:
    """The order, with the axes that it does not list in place of its ``...``."""
    gaps = [i for i, name in enumerate(order) if name is ...]
    if len(gaps) > 1:
        raise AxisError(f"permute can fill in one ..., but got {len(gaps)}.")
    (gap,) = gaps
    listed = as_names("permute", (*order[:gap], *order[gap + 1 :]))
    return (*listed[:gap], *minus(shape, listed), *listed[gap:])


@register()
def permute(x: Tensor, *names: Axes | EllipsisType | Sequence[str | EllipsisType]) -> Tensor:
    """Store the axes in another order, which only the ops that are about order can tell.

    Args:
        *names: Every name of ``x``, one by one or as one sequence. ``...`` stands for those that
            are not listed, in their stored order.

    Example:
        >>> na.zeros({"a": 1, "b": 2, "c": 3}).permute("c", "a", "b").shape
        Shape(c=3, a=1, b=2)
        >>> na.zeros({"a": 1, "b": 2, "c": 3}).permute(..., "a").shape
        Shape(b=2, c=3, a=1)
    """
    order: Any = names[0] if len(names) == 1 and names[0] is not ... else names
    if isinstance(order, list | tuple) and any(name is ... for name in order):
        order = _without_ellipsis(shape_of("permute", x), order)
    return in_order("permute", x, as_names("permute", order))


@register()
def permute_like(x: Tensor, other: Tensor) -> Tensor:
    """Store the axes in the order that another Tensor does.

    Stored order is part of a pytree's structure, so a state that ``lax.scan`` or a solver carries
    has to come back in the order in which it went.

    Args:
        other: The same names, in any order. Its values and extents do not matter.

    Example:
        >>> state = na.ones({"cell": 2, "batch": 3})
        >>> (state @ na.ones({"cell": 2, "new": 2})).rename("new", "cell").permute_like(state).shape
        Shape(cell=2, batch=3)
    """
    op = "permute_like"
    shape, model = shape_of(op, x), shape_of(op, other)
    if set(shape) != set(model):
        hint = did_you_mean(minus(shape, model), minus(model, shape))
        raise AxisError(
            f"{op} needs the same names in {shape} and {model}.{hint} "
            "To add axes as well, use broadcast_like()."
        )
    return in_order(op, x, other.names)


@register()
def transpose(x: Tensor, a: str | None = None, b: str | None = None) -> Tensor:
    """Swap where the axes ``a`` and ``b`` are stored, or with neither reverse the stored order.

    Ops align by name, so ``x + x.transpose()`` is ``2 * x``. For the transpose of a matrix, swap
    the names: ``x.rename({a: b, b: a})``.
    """
    shape = shape_of("transpose", x)
    if a is None and b is None:
        return in_order("transpose", x, x.names[::-1])
    a, b = as_name("transpose", a), as_name("transpose", b)
    positions("transpose", shape, (a, b))
    return in_order("transpose", x, tuple({a: b, b: a}.get(name, name) for name in shape))


@register()
def with_layout(x: Tensor, order: Axes) -> Tensor:
    """Ask XLA to lay memory out in a given order. The values and ``names`` do not change.

    Args:
        order: Every name of ``x``, with the one that varies slowest in memory first.
    """
    found = permutation("with_layout", shape_of("with_layout", x), as_names("with_layout", order))
    return apply(kernels.with_layout, x.names, x, major_to_minor=found)


def _infer_extent(op: str, shape: ShapeLike, size: int, source: str) -> dict[str, int]:
    """A shape of ``size`` elements, with its one size of -1 inferred."""
    extents = as_extents(op, shape, smallest=-1)
    free = [name for name, extent in extents.items() if extent == -1]
    if len(free) > 1:
        raise AxisError(f"{op} can work out one extent of -1, but {extents} has {len(free)}.")
    known = math.prod(extent for extent in extents.values() if extent != -1)
    fits = (known != 0 and size % known == 0) if free else known == size
    if not fits:
        raise AxisError(
            f"{op} cannot turn {source} into {extents}: the extents must multiply to {size}."
        )
    return extents | {free[0]: size // known} if free else extents


def _reshaped(x: Tensor, names: Names, extents: Mapping[str, int], order: Names) -> Tensor:
    """Read ``x`` row-major in ``order``, into ``names``."""
    shape = tuple(extents[name] for name in names)
    return apply(kernels.reshape, names, x, views=(view(x.names, order),), shape=shape)


@register()
def split(x: Tensor, axis: str, shape: ShapeLike) -> Tensor:
    """Replace an axis by several, row-major: the last varies fastest.

    Args:
        shape: The new axes, whose extents multiply to that of ``axis``. One extent may be -1, and
            is then worked out.

    Example:
        >>> na.arange("embed", 6).split("embed", {"head": 2, "dim": -1}).to_list()
        [[0, 1, 2], [3, 4, 5]]
    """
    parts = _infer_extent("split", shape, extent_of("split", x, axis), f"{axis!r} of {x.shape}")
    names = replaced("split", x.shape, (axis,), tuple(parts))
    return _reshaped(x, names, {**x.shape, **parts}, x.names)


@register()
def merge(x: Tensor, axes: Axes, axis: str) -> Tensor:
    """Flatten several axes into one, row-major in the order given.

    Args:
        axes: The names to flatten. The last varies fastest.
        axis: The name of the axis that they become, stored where the earliest of them was.

    Example:
        >>> Tensor([[0, 1], [2, 3]], ("a", "b")).merge(("b", "a"), "flat").to_list()
        [0, 2, 1, 3]
    """
    shape = shape_of("merge", x)
    parts = as_names("merge", axes)
    axis = as_name("merge", axis)
    names = replaced("merge", shape, parts, (axis,))
    extents = {**shape, axis: math.prod(shape[name] for name in parts)}
    return _reshaped(x, names, extents, replaced("merge", shape, parts, parts))


@register()
def reshape(x: Tensor, shape: ShapeLike) -> Tensor:
    """Refill a new shape with the values, row-major in their stored order.

    Prefer ``split`` and ``merge``, which do not depend on that order.

    Args:
        shape: The new axes, whose extents multiply to ``x.size``. One extent may be -1, and is then
            worked out.
    """
    source = shape_of("reshape", x)
    extents = _infer_extent("reshape", shape, math.prod(source.values()), str(source))
    return _reshaped(x, tuple(extents), extents, x.names)


@register()
def squeeze(x: Tensor, axis: Axes) -> Tensor:
    """Remove an axis, or several, of extent 1."""
    shape = shape_of("squeeze", x)
    removed = as_names("squeeze", axis)
    for name in removed:
        if extent_of("squeeze", x, name) != 1:
            raise AxisError(
                f"squeeze cannot remove {name!r} from {shape}: its extent is not 1. "
                "Use select() to keep one position."
            )
    return _reshaped(x, minus(shape, removed), shape, x.names)


def inserted(op: str, shape: Shape, axis: str, position: int) -> Names:
    """The names of ``shape`` and a new one at ``position``, where -1 is the end."""
    names = list(shape)
    position = as_int(op, "position", position)
    if not -len(names) - 1 <= position <= len(names):
        raise IndexError(f"{op} got the position {position}, which is beyond the ends of {shape}.")
    names.insert(position % (len(names) + 1), as_name(op, axis))
    return distinct(op, tuple(names), shape)


@register()
def unsqueeze(x: Tensor, axis: str, position: int = 0) -> Tensor:
    """Add an axis of extent 1.

    Args:
        axis: The name of the new axis.
        position: Where it is stored. -1 is last.
    """
    names = inserted("unsqueeze", shape_of("unsqueeze", x), axis, position)
    return _reshaped(x, names, {**x.shape, axis: 1}, x.names)


def _broadcast(
    op: str, x: Tensor, target: Shape, stretch: bool = False, like: tuple[Tensor, ...] = ()
) -> Tensor:
    """On an Explicit mesh, a new axis is sharded as it is in ``like``."""
    shape = shape_of(op, x)
    if stretch:
        shape = Shape({name: target.get(name, n) if n == 1 else n for name, n in shape.items()})
    require_within(op, "a Tensor", shape, target)
    views = (view(shape, target),)
    models = [each.detach() for each in like if meshes.explicit_mesh([each._array]) is not None]
    return apply(
        kernels.broadcast, tuple(target), x, *models, views=views, shape=tuple(target.values())
    )


@register()
def expand(x: Tensor, shape: ShapeLike) -> Tensor:
    """Repeat the values along new axes, which are stored first.

    Args:
        shape: The new axes. Those of ``x`` need not be listed, and have to keep their extents.
    """
    own = shape_of("expand", x)
    full = union("expand", own, as_shape("expand", shape))
    return _broadcast("expand", x, full.pick(*minus(full, own), *own))


@register()
def broadcast_to(x: Tensor, shape: ShapeLike, *, stretch: bool = False) -> Tensor:
    """Repeat the values to fill a shape.

    Args:
        x: Any of the axes of ``shape``.
        shape: Every axis of the result, in its order.
        stretch: Whether an axis of extent 1 may be repeated too.
    """
    return _broadcast("broadcast_to", x, as_shape("broadcast_to", shape), stretch)


@register()
def broadcast_like(x: Tensor, other: Tensor, *, stretch: bool = False) -> Tensor:
    """Repeat the values to fill the shape of another Tensor, in its axis order.

    The options are those of ``broadcast_to``.
    """
    return _broadcast("broadcast_like", x, shape_of("broadcast_like", other), stretch, (other,))


@register(method=False)
def broadcast_tensors(*xs: Tensor) -> tuple[Tensor, ...]:
    """Repeat each Tensor over the axes of all the others: the explicit way to every pairing.

    Shared names need equal extents. The axes are stored in order of first appearance.

    Example:
        >>> a, b = na.broadcast_tensors(Tensor([10, 20], "i"), Tensor([1, 2], "j"))
        >>> (a - b).to_list()
        [[9, 8], [19, 18]]
    """
    op = "broadcast_tensors"
    target = union(op, *(shape_of(op, x) for x in xs))
    return tuple(_broadcast(op, x, target, like=xs) for x in xs)
