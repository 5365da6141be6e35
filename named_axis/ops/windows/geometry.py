"""Reading kernels, strides and padding: one int for all axes, a sequence, or a mapping by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from named_axis.checks.arguments import as_int
from named_axis.core.axes import Axes, Names, Shape, as_names, positions
from named_axis.core.errors import AxisError, did_you_mean, quoted
from named_axis.kernels.windows.unfolding import Sliding, Slidings
from named_axis.ops.shape.minimums import is_shorter

PerAxis: TypeAlias = int | Sequence[int] | Mapping[str, int]


def spatial_axes(op: str, shape: Shape, spatial: Axes, *others: Shape) -> Names:
    """One or more axes of ``shape``, none of them empty."""
    names = as_names(op, spatial)
    positions(op, shape, names, *others)
    if not names or any(is_shorter(shape[name], 1) for name in names):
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


def spans(sizes: Sequence[int], dilations: Sequence[int]) -> tuple[int, ...]:
    """How far each window reaches, from its first tap to its last."""
    return tuple((size - 1) * gap + 1 for size, gap in zip(sizes, dilations, strict=True))


def as_padding(op: str, padding: PerAxis | str, axes: Names) -> tuple[int, ...] | str:
    """``"same"``, ``"valid"``, or a width for each of ``axes``."""
    if not isinstance(padding, str):
        return per_axis(op, "padding", padding, axes, at_least=0, default=0)
    if padding not in ("same", "valid"):
        raise ValueError(f"{op} got the padding {padding!r}. It needs ints, 'valid' or 'same'.")
    return padding


def _same_widths(extent: int, span: int, stride: int) -> tuple[int, int]:
    """The least padding that gives ``ceil(extent / stride)`` windows, an odd one at the end."""
    shortfall = -extent % stride
    total = jax.core.max_dim(span - stride + shortfall, 0)
    return total // 2, total - total // 2


def padding_widths(
    op: str,
    padding: PerAxis | str,
    shape: Shape,
    axes: Names,
    sizes: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> tuple[tuple[int, int], ...]:
    """The padding before and after each of ``axes``, for an input of ``shape``."""
    positions(op, shape, axes)
    padding = as_padding(op, padding, axes)
    if not isinstance(padding, str):
        return tuple((width, width) for width in padding)
    if padding == "valid":
        return ((0, 0),) * len(axes)
    each = zip(axes, spans(sizes, dilations), strides, strict=True)
    return tuple(_same_widths(shape[name], span, step) for name, span, step in each)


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
    reaches = spans(sizes, dilations)
    widths = padding_widths(op, padding, shape, axes, sizes, strides, dilations)
    slidings = []
    for i, (name, axis) in enumerate(zip(axes, positions(op, shape, axes), strict=True)):
        step = strides[i]
        before, after = widths[i]
        room = before + shape[name] + after - reaches[i]
        if isinstance(padding, str) and padding == "same":
            room = shape[name] - 1  # As many windows, by a formula that JAX can reason about.
        if ceil_mode:  # One more window, unless it would start in the padding.
            room = min(room + step - 1, shape[name] + before - 1)
        if is_shorter(room, 0):
            padded = f", padded by {before}" if before else ""
            raise AxisError(
                f"{op} cannot fit a window that spans {reaches[i]} into {name!r} of "
                f"{shape}{padded}. Use a smaller window, or pad the axis."
            )
        slidings.append(Sliding(axis, sizes[i], step, dilations[i], before, room // step + 1))
    return tuple(slidings)


def exactly(op: str, spatial: Axes, count: int) -> Names:
    """The spatial axes of an op of fixed rank. Raises if their number is wrong."""
    names = as_names(op, spatial)
    if len(names) != count:
        raise AxisError(f"{op} needs {count} spatial axes, but got {names}. Use {op[:-2]}().")
    return names
