"""Reading kernels, strides and padding: one int for all axes, a sequence, or a mapping by name."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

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
                f"{op} got a {name} for {quoted(unknown)}, but its spatial axes are "
                f"{quoted(axes)}.{did_you_mean(unknown, axes)}"
            )
        defaults = () if default is None else per_axis(op, name, default, axes, at_least)
        given = dict(zip(axes, defaults, strict=False)) | dict(value)
        value = [given[axis] for axis in axes if axis in given]
    elif not isinstance(value, list | tuple):
        value = [value] * len(axes)
    if len(value) != len(axes):
        raise AxisError(f"{op} needs a {name} for each of {quoted(axes)}, but got {len(value)}.")
    return tuple(as_int(op, name, each, at_least) for each in value)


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
    spans = [(size - 1) * gap + 1 for size, gap in zip(sizes, dilations, strict=True)]
    if not isinstance(padding, str):
        totals = [2 * each for each in per_axis(op, "padding", padding, axes, 0, default=0)]
    elif padding == "valid" or (padding == "same" and set(strides) == {1}):
        totals = [span - 1 if padding == "same" else 0 for span in spans]
    else:
        raise ValueError(
            f"{op} got the padding {padding!r}. It needs ints, 'valid', or at stride 1, 'same'."
        )
    slidings = []
    for i, (name, axis) in enumerate(zip(axes, positions(op, shape, axes), strict=True)):
        step, before, room = strides[i], totals[i] // 2, shape[name] + totals[i] - spans[i]
        if ceil_mode:  # One more window, unless it would start in the padding.
            room = min(room + step - 1, shape[name] + before - 1)
        if not is_symbolic(room) and room < 0:
            raise AxisError(
                f"{op} cannot fit a window that spans {spans[i]} into {name!r} of {shape}, padded "
                f"by {before}. Use a smaller kernel, or more padding."
            )
        slidings.append(Sliding(axis, sizes[i], step, dilations[i], before, room // step + 1))
    return tuple(slidings)


def exactly(op: str, spatial: Axes, count: int) -> Names:
    """The spatial axes of an op whose name says how many there are."""
    names = as_names(op, spatial)
    if len(names) != count:
        raise AxisError(f"{op} needs {count} spatial axes, but got {names}. Use {op[:-2]}().")
    return names
