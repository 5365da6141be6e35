"""The ``key`` of a draw: one random key, or a Tensor of them, which draws a slice with each."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from named_axis.checks.arguments import Key, as_key
from named_axis.core.apply import Kernel, apply, apply_many
from named_axis.core.axes import Names, Shape, View, minus, union
from named_axis.core.base import Tensor, holds_keys, shape_of
from named_axis.core.errors import AxisError
from named_axis.kernels.random.keys import draw_slices
from named_axis.ops.shape.structure import expand


def as_keys(op: str, key: object) -> Key:
    """A Tensor of keys that has axes, or else one bare key."""
    if isinstance(key, Tensor) and key.names and holds_keys(key):
        shape_of(op, key)
        return key
    return as_key(op, key)


def _is_key(value: object) -> bool:
    try:
        as_keys("", value)
    except (TypeError, AxisError):
        return False
    return True


def require_key_in_place(op: str, usage: str, key: object, **others: object) -> None:
    """Check that ``key`` was not swapped with one of the ``others``. ``usage`` is their order."""
    if _is_key(key):
        return
    for name, value in others.items():
        if _is_key(value):
            raise TypeError(f"{op} got a random key as its {name}. The order is {op}({usage}).")


def with_key_axes(op: str, shape: Shape, key: object, whole: Names = ()) -> Shape:
    """The shape of a draw: the axes that only the keys have, and then ``shape``.

    ``whole`` are the axes that one draw spans, and that the keys therefore cannot have.
    """
    if not isinstance(key, Tensor):
        return shape
    for name in whole:
        if name in key.names:
            raise AxisError(
                f"{op} needs one key for the whole of {name!r}, but got keys of shape {key.shape}. "
                "Leave that axis out of split_key(), or rename() it."
            )
    return union(op, shape, key.shape).pick(*minus(key.names, shape), *shape)


def expand_for_keys(op: str, x: Tensor, key: object, whole: Names = ()) -> Tensor:
    """``x`` repeated along the axes that only the keys have."""
    if not isinstance(key, Tensor):
        return x
    shape = with_key_axes(op, shape_of(op, x), key, whole)
    return expand(x, shape) if minus(shape, x.names) else x


def slice_extents(shape: Shape, key: Key) -> tuple[int, ...]:
    """The extents of the slice of a draw that one key makes."""
    sliced = key.names if isinstance(key, Tensor) else ()
    return tuple(1 if name in sliced else extent for name, extent in shape.items())


def _position(name: str, operand: object, view: View) -> int | None:
    """Where a kernel sees an operand's axis."""
    if not isinstance(operand, Tensor) or name not in operand.names:
        return None
    stored = operand.names.index(name)
    return stored if view is None else view.index(stored)


def apply_with_key(
    kernel: Kernel,
    names: Names,
    /,
    *operands: Any,
    key: Key,
    views: tuple[View, ...],
    **static: Any,
) -> Tensor:
    """As ``apply``, for ``kernel(*operands, key, **static)``. ``key`` comes from ``as_keys``.

    With a Tensor of keys, the kernel runs for each key, on slices in which the keys' axes have an
    extent of 1. ``names`` has to include those axes.
    """
    if not isinstance(key, Tensor):
        arguments: tuple[Any, ...] = (*operands, key)
        return apply(kernel, names, *arguments, views=views, **static)
    return apply_many_with_key(kernel, (names,), *operands, key=key, views=views, **static)[0]


def apply_many_with_key(
    kernel: Kernel,
    names: Sequence[Names],
    /,
    *operands: Any,
    key: Key | None,
    views: tuple[View, ...],
    **static: Any,
) -> tuple[Tensor, ...]:
    """As ``apply_with_key``, for a kernel that returns a sequence of arrays."""
    arguments: tuple[Any, ...] = (*operands, key)
    if not isinstance(key, Tensor):
        return apply_many(kernel, names, *arguments, views=views, **static)
    viewed = list(zip_longest(operands, views))
    return apply_many(
        draw_slices,
        names,
        *arguments,
        views=views,
        kernel=kernel,
        options=tuple(static.items()),
        inputs=tuple(tuple(_position(name, *each) for each in viewed) for name in key.names),
        outputs=tuple(tuple(map(result.index, key.names)) for result in names),
    )
