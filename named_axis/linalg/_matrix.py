"""Reading a Tensor as a batch of matrices."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from named_axis.checks.values import readable, require_that
from named_axis.core.axes import Axes, Names, Shape, View, as_names, minus, positions, view
from named_axis.core.base import Tensor, shape_of
from named_axis.core.errors import AxisError
from named_axis.ops.shape.structure import permute


class Matrix(NamedTuple):
    """The roles of an operand's axes."""

    shape: Shape
    batch: Names
    row: str
    col: str

    @property
    def names(self) -> Names:
        """The axes as a kernel sees them."""
        return (*self.batch, self.row, self.col)

    @property
    def view(self) -> View:
        return view(self.shape, self.names)


def as_matrix(op: str, a: Tensor, axes: Axes) -> Matrix:
    shape = shape_of(op, a)
    names = as_names(op, axes)
    if len(names) != 2:
        raise AxisError(f"{op} needs two axes of {shape}, as (row, col), but got {names}.")
    positions(op, shape, names)
    return Matrix(shape, minus(shape, names), *names)


def as_square(op: str, a: Tensor, axes: Axes) -> Matrix:
    """As ``as_matrix``, for an op that needs as many rows as columns."""
    matrix = as_matrix(op, a, axes)
    if matrix.shape[matrix.row] != matrix.shape[matrix.col]:
        raise AxisError(
            f"{op} needs a square matrix, but {matrix.row!r} and {matrix.col!r} have different "
            f"extents in {matrix.shape}."
        )
    return matrix


def stored_as(x: Tensor, names: Names) -> Tensor:
    """``x`` in this order, without a dispatch if it is so already."""
    return x if x.names == names else permute(x, names)


def raise_if_failed(op: str, failed: Tensor, fault: str, fix: str) -> None:
    """Raise for the first matrix that a kernel flagged, if the flags are concrete."""
    marks = readable(failed)
    if marks is None:
        return

    def explain(*first: object) -> np.linalg.LinAlgError:
        entries = (f"{name!r}: {i}" for name, i in zip(failed.names, first, strict=True))
        place = f" at {{{', '.join(entries)}}}" if first else ""
        return np.linalg.LinAlgError(f"{op} got a matrix{place} that is {fault}. {fix}")

    require_that(~marks, explain, *np.indices(marks.shape, sparse=True))
