"""Sampling at a grid of coordinates, as warps and spatial transformers do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from named_axis.checks.arguments import as_flag, require_choice, require_given, require_real
from named_axis.core.apply import apply, apply_many
from named_axis.core.axes import (
    Axes,
    ShapeLike,
    as_names,
    as_shape,
    distinct,
    is_symbolic,
    minus,
    positions,
    replaced,
    union,
    view,
    widest,
)
from named_axis.core.base import Operand, Tensor, operand_shape, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.windows import grids as kernels
from named_axis.ops.windows.geometry import spatial_axes
from named_axis.ops.windows.resampling import PYTORCH_MODES


@register()
def grid_sample(
    x: Tensor,
    grid: Mapping[str, Operand],
    mode: Literal["linear", "nearest", "cubic"] = "linear",
    *,
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """Read ``x`` between its positions, at coordinates that run from -1 to 1 along each axis.

    A NaN coordinate gives NaN. The axes of the points take the place of the sampled ones.

    Args:
        grid: The coordinates along each sampled axis, by its name: Tensors that align with each
            other, or numbers. An axis that they share with the other axes of ``x`` is batched.
            The rest run over the points, and may reuse the names of the sampled axes.
        mode: ``"linear"`` blends two neighbours along each axis, and ``"cubic"`` four.
            ``"nearest"`` takes one, the even position at a tie, and keeps an integer dtype.
        padding_mode: What lies beyond the ends: ``"zeros"``, the value at the ``"border"``, or a
            ``"reflection"`` about -1 and 1.
        align_corners: Whether -1 and 1 are the centres of the first and last positions, and not
            their outer edges.

    Example:
        >>> image = Tensor([[0.0, 2.0], [4.0, 6.0]], ("y", "x"))
        >>> ys, xs = Tensor([-1.0, 0.0], "point"), Tensor([1.0, 0.0], "point")
        >>> image.grid_sample({"y": ys, "x": xs}, align_corners=True).to_list()
        [2.0, 3.0]
    """
    op = "grid_sample"
    shape = shape_of(op, x)
    if not isinstance(grid, Mapping):
        raise TypeError(
            f"{op} needs the coordinates along each axis by name, as in {{'y': ys, 'x': xs}}, but "
            f"got {type(grid).__name__}. The last axis of PyTorch's grid holds x, then y."
        )
    sampled = spatial_axes(op, shape, grid)
    if free := [name for name in sampled if is_symbolic(shape[name])]:
        raise AxisError(f"{op} cannot sample the free axis {free[0]!r}. Give it a fixed extent.")
    mode_name = PYTORCH_MODES.get(str(mode), mode)
    require_choice(op, "mode", mode_name, ("linear", "nearest", "cubic"))
    require_choice(op, "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    for coordinates in grid.values():
        require_given(op, grid=coordinates)
        require_real(op, coordinates)

    shapes = [operand_shape(op, coordinates) for coordinates in grid.values()]
    grid_shape = widest(op, *shapes)
    others = shape.without(*sampled)
    union(op, others, grid_shape)
    rest = minus(others, grid_shape)
    batch = minus(others, rest)
    points = minus(grid_shape, batch)
    names = replaced(op, shape, sampled, points)
    return apply(
        kernels.grid_sample,
        names,
        x,
        *grid.values(),
        views=(
            view(shape, (*batch, *sampled, *rest)),
            *(view(each, (*batch, *points)) if each else None for each in shapes),
        ),
        batch=len(batch),
        order=tuple(map((*batch, *points, *rest).index, names)),
        mode=mode_name,
        padding=padding_mode,
        align_corners=as_flag(op, "align_corners", align_corners),
    )


@register(method=False)
def affine_grid(
    theta: Tensor, axis: Axes, shape: ShapeLike, *, align_corners: bool = False
) -> dict[str, Tensor]:
    """The grid for ``grid_sample`` that applies an affine map to the coordinates of ``shape``.

    The matrix is PyTorch's, which lists the last axis first. For the shape ``(y, x)``, the point
    ``(x, y)`` of the result is read at ``theta @ (x, y, 1)``.

    Args:
        theta: For ``n`` axes, a matrix of ``n`` rows and ``n + 1`` columns, and any other axes.
        axis: The names of its rows and its columns, as a pair.
        shape: The axes to sample, each with its extent in the result.
        align_corners: As for ``grid_sample``, which needs the same choice.

    Returns:
        The coordinates along each axis of ``shape``, by name. Each has the other axes of
        ``theta``, then those of ``shape``. They are float32 or wider, since half precision
        cannot tell a few hundred positions apart.

    Example:
        >>> mirror = Tensor([[-1.0, 0.0, 0.0], [0.0, 1.0, 0.0]], ("row", "col"))
        >>> image = Tensor([[1.0, 2.0], [3.0, 4.0]], ("y", "x"))
        >>> image.grid_sample(na.affine_grid(mirror, ("row", "col"), image.shape)).to_list()
        [[2.0, 1.0], [4.0, 3.0]]
    """
    op = "affine_grid"
    own = shape_of(op, theta)
    require_real(op, theta)
    matrix = as_names(op, axis)
    if len(matrix) != 2:
        raise AxisError(f"{op} needs the pair of axes (row, col), but got {matrix}.")
    positions(op, own, matrix)
    target = as_shape(op, shape)
    rank = len(spatial_axes(op, target, target))
    row, col = matrix
    if (own[row], own[col]) != (rank, rank + 1):
        swapped = (own[col], own[row]) == (rank, rank + 1)
        fix = f"Pass {(col, row)}." if swapped else "The shape lists only the axes to sample."
        raise AxisError(
            f"{op} needs {row!r} and {col!r} to have the extents {rank} and {rank + 1} for the "
            f"shape {target}, but got {own}. {fix}"
        )
    batch = minus(own, matrix)
    coordinates = apply_many(
        kernels.affine_grid,
        [distinct(op, (*batch, *target), own, target)] * rank,
        theta,
        views=(view(own, (*batch, *matrix)),),
        extents=tuple(target.values()),
        align_corners=as_flag(op, "align_corners", align_corners),
    )
    return dict(zip(target, coordinates, strict=True))
