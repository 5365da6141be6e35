"""Reading kernels, strides and padding: one int for all axes, a sequence, or a mapping by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from named_axis.axes import Axes, Names, Shape, as_names, is_symbolic, positions
from named_axis.checks import as_int
from named_axis.errors import AxisError, did_you_mean, quoted
from named_axis.kernels.windows import Sliding, Slidings

PerAxis: TypeAlias = int | Sequence[int] | Mapping[str, int]


def spatial_axes(op: str, shape: Shape, spatial: Axes, *others: Shape) -> Names:
    """One or more axes of ``shape``, none of them empty."""
    names = as_names(op, spatial)
    positions(op, shape, names, *others)
    if not names or any(shape[name] == 0 for name in names):
        raise AxisError(f"{op} of {shape} needs one or more spatial axes, none empty: got {names}.")
    return names


def per_axis(
    op: str,
    name: str,
    value: Any,
    axes: Names,
    at_least: int = 1,
    default: int | Sequence[int] | None = None,
) -> tuple[int, ...]:
    """An int for each of ``axes``. A mapping may leave out an axis if there is a ``default``."""
    if isinstance(value, Mapping):
        if unknown := [axis for axis in as_names(op, value) if axis not in axes]:
            raise AxisError(
                f"{op} got {name} for {quoted(unknown)}, but its spatial axes are "
                f"{quoted(axes)}.{did_you_mean(unknown, axes)}"
            )
        defaults = () if default is None else per_axis(op, name, default, axes, at_least)
        given = dict(zip(axes, defaults, strict=False)) | dict(value)
        if missing := [axis for axis in axes if axis not in given]:
            raise AxisError(f"{op} got no {name} for {quoted(missing)}. Give one for each axis.")
        value = [given[axis] for axis in axes]
    elif isinstance(value, np.ndarray) and value.ndim:
        value = value.tolist()
    elif not isinstance(value, list | tuple):
        value = [value] * len(axes)
    if len(value) != len(axes):
        raise AxisError(f"{op} needs one {name} for each of {quoted(axes)}, but got {len(value)}.")
    return tuple(as_int(op, name, each, at_least) for each in value)


def _spans(sizes: Sequence[int], dilations: Sequence[int]) -> list[int]:
    return [(size - 1) * gap + 1 for size, gap in zip(sizes, dilations, strict=True)]


def padding_widths(
    op: str,
    padding: PerAxis | str,
    axes: Names,
    sizes: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> tuple[tuple[int, int], ...]:
    """The padding before and after each axis. ``"same"`` puts an odd one out at the end."""
    if not isinstance(padding, str):
        widths = per_axis(op, "padding", padding, axes, at_least=0, default=0)
        return tuple((width, width) for width in widths)
    if padding == "valid":
        return ((0, 0),) * len(axes)
    if padding == "same" and set(strides) == {1}:
        return tuple(((span - 1) // 2, span // 2) for span in _spans(sizes, dilations))
    raise ValueError(
        f"{op} got the padding {padding!r}. It needs ints, 'valid', or at stride 1, 'same'."
    )


def slide(
    op: str,
    shape: Shape,
    axes: Names,
    kernel: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis | str,
    dilation: PerAxis,
    ceil_mode: bool = False,
) -> Slidings:
    """How windows slide over ``axes``. A stride of None is the kernel's size."""
    sizes = per_axis(op, "kernel", kernel, axes)
    strides = per_axis(op, "stride", sizes if stride is None else stride, axes, default=1)
    dilations = per_axis(op, "dilation", dilation, axes, default=1)
    spans = _spans(sizes, dilations)
    widths = padding_widths(op, padding, axes, sizes, strides, dilations)
    slidings = []
    for i, (name, axis) in enumerate(zip(axes, positions(op, shape, axes), strict=True)):
        step = strides[i]
        before, after = widths[i]
        room = before + shape[name] + after - spans[i]
        if ceil_mode:  # One more window, unless it would start in the padding.
            room = min(room + step - 1, shape[name] + before - 1)
        if not is_symbolic(room) and room < 0:
            padded = f", padded by {before}" if before else ""
            raise AxisError(
                f"{op} cannot fit a window that spans {spans[i]} into {name!r} of {shape}{padded}. "
                "Use a smaller window, or pad the axis."
            )
        slidings.append(Sliding(axis, sizes[i], step, dilations[i], before, room // step + 1))
    return tuple(slidings)


def exactly(op: str, spatial: Axes, count: int) -> Names:
    """The spatial axes of an op whose name says how many there are."""
    names = as_names(op, spatial)
    if len(names) != count:
        raise AxisError(f"{op} needs {count} spatial axes, but got {names}. Use {op[:-2]}().")
    return names
