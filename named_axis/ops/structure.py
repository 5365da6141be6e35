"""Renaming, reordering, reshaping and broadcasting."""

from __future__ import annotations

import math
from collections.abc import Mapping

from named_axis.axes import (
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
from named_axis.checks import as_int
from named_axis.core import Tensor, apply, extent_of, relabel, shape_of
from named_axis.errors import AxisError
from named_axis.kernels import structure as kernels
from named_axis.registry import register


@register()
def rename(x: Tensor, old: str | Mapping[str, str], new: str | None = None) -> Tensor:
    """Rename one axis, or several at once with a mapping, which may swap them. Nothing is copied.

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


@register()
def permute(x: Tensor, *names: Axes) -> Tensor:
    """Store the axes in this order. Only the ops that are about order can tell."""
    return in_order("permute", x, spread("permute", names))


@register()
def transpose(x: Tensor, a: str | None = None, b: str | None = None) -> Tensor:
    """Swap where two axes are stored, or with no arguments reverse the order of all."""
    shape = shape_of("transpose", x)
    if a is None and b is None:
        return in_order("transpose", x, x.names[::-1])
    a, b = as_name("transpose", a), as_name("transpose", b)
    positions("transpose", shape, (a, b))
    return in_order("transpose", x, tuple({a: b, b: a}.get(name, name) for name in shape))


@register()
def with_layout(x: Tensor, order: Axes) -> Tensor:
    """Ask XLA to lay memory out in this order, slowest axis first. Nothing visible changes."""
    found = permutation("with_layout", shape_of("with_layout", x), as_names("with_layout", order))
    return apply(kernels.with_layout, x.names, x, major_to_minor=found)


def _filled_in(op: str, shape: ShapeLike, size: int, source: str) -> dict[str, int]:
    """A shape of ``size`` elements, with its one extent of -1 worked out."""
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
    """Replace an axis by several, the last varying fastest. One extent may be -1.

    >>> na.arange("embed", 6).split("embed", {"head": 2, "dim": -1}).to_list()
    [[0, 1, 2], [3, 4, 5]]
    """
    parts = _filled_in("split", shape, extent_of("split", x, axis), f"{axis!r} of {x.shape}")
    names = replaced("split", x.shape, (axis,), tuple(parts))
    return _reshaped(x, names, {**x.shape, **parts}, x.names)


@register()
def merge(x: Tensor, axes: Axes, axis: str) -> Tensor:
    """Flatten ``axes``, row-major in the order given, into one axis where the earliest was.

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
    """Refill a new shape from the stored order. ``split`` and ``merge`` do not depend on that."""
    source = shape_of("reshape", x)
    extents = _filled_in("reshape", shape, math.prod(source.values()), str(source))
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
    """Add an axis of extent 1."""
    names = inserted("unsqueeze", shape_of("unsqueeze", x), axis, position)
    return _reshaped(x, names, {**x.shape, axis: 1}, x.names)


def _broadcast(op: str, x: Tensor, target: Shape, stretch: bool = False) -> Tensor:
    shape = shape_of(op, x)
    if stretch:
        shape = Shape({name: target.get(name, n) if n == 1 else n for name, n in shape.items()})
    require_within(op, "a Tensor", shape, target)
    views = (view(shape, target),)
    return apply(kernels.broadcast, tuple(target), x, views=views, shape=tuple(target.values()))


@register()
def expand(x: Tensor, shape: ShapeLike) -> Tensor:
    """Repeat along new axes, which come first.

    >>> Tensor([1, 2], "i").expand({"copy": 2}).to_list()
    [[1, 2], [1, 2]]
    """
    own = shape_of("expand", x)
    full = union("expand", own, as_shape("expand", shape))
    return _broadcast("expand", x, full.pick(*minus(full, own), *own))


@register()
def broadcast_to(x: Tensor, shape: ShapeLike, *, stretch: bool = False) -> Tensor:
    """Repeat into ``shape``, in its order. ``stretch`` lets an axis of extent 1 be repeated too."""
    return _broadcast("broadcast_to", x, as_shape("broadcast_to", shape), stretch)


@register()
def broadcast_like(x: Tensor, other: Tensor, *, stretch: bool = False) -> Tensor:
    """``broadcast_to`` the shape of ``other``."""
    return _broadcast("broadcast_like", x, shape_of("broadcast_like", other), stretch)


@register(method=False)
def broadcast_tensors(*xs: Tensor) -> tuple[Tensor, ...]:
    """Repeat each Tensor over the axes of all the others: the explicit way to every pairing.

    >>> a, b = na.broadcast_tensors(Tensor([10, 20], "i"), Tensor([1, 2], "j"))
    >>> (a - b).to_list()
    [[9, 8], [19, 18]]
    """
    op = "broadcast_tensors"
    target = union(op, *(shape_of(op, x) for x in xs))
    return tuple(_broadcast(op, x, target) for x in xs)
