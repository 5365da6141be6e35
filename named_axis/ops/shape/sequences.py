"""Batches of sequences whose lengths differ."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from named_axis.checks.arguments import (
    as_int,
    require_choice,
    require_fits,
    require_scalars,
    require_storable,
)
from named_axis.core.apply import along
from named_axis.core.axes import Shape, as_name
from named_axis.core.base import Operand, Tensor
from named_axis.core.eager import is_eager
from named_axis.core.registry import register
from named_axis.kernels.precision import DType, result_dtype
from named_axis.kernels.shape import structure as kernels
from named_axis.ops.shape.pieces import aligned, stack
from named_axis.ops.shape.structure import inserted


@register(method=False)
def pad_sequence(
    tensors: Iterable[Tensor],
    axis: str,
    batch: str,
    *,
    multiple: int = 1,
    side: Literal["right", "left"] = "right",
    value: Operand = 0,
) -> tuple[Tensor, Tensor]:
    """Pad Tensors to one length along ``axis``, and stack them.

    An eager call compiles nothing, unless it tracks a gradient or runs on a mesh.

    Args:
        tensors: One or more Tensors with the same axes, stored in any order. Only their extents
            along ``axis`` may differ.
        batch: The name of the new axis, which is stored first.
        multiple: The longest length is rounded up to a multiple of this, so that a model compiles
            for few shapes.
        side: Where the padding goes: ``"right"`` is after the values, and ``"left"`` before them.
        value: The scalar to pad with.

    Returns:
        The padded batch, and a mask over ``batch`` and ``axis`` that is false at the padding.

    Example:
        >>> rows = [Tensor([1, 2, 3], "time"), Tensor([4], "time")]
        >>> padded, mask = na.pad_sequence(rows, "time", "batch", multiple=2)
        >>> padded.to_list(), mask.sum("time").to_list()
        ([[1, 2, 3, 0], [4, 0, 0, 0]], [3, 1])
    """
    op = "pad_sequence"
    rows, first, _ = aligned(op, tensors, apart_from=(as_name(op, axis),))
    names = inserted(op, first, batch, 0)
    multiple = as_int(op, "multiple", multiple, at_least=1)
    require_choice(op, "side", side, ("right", "left"))
    require_scalars(op, value=value)
    dtype = result_dtype(*(x._array for x in rows))
    wrap = rows[0]._wrap
    require_fits(op, wrap(np.zeros((), dtype), ()), value, exactly=True)
    require_storable(op, dtype, value)

    lengths = [x.shape[axis] for x in rows]
    length = (reduce(jax.core.max_dim, lengths) + multiple - 1) // multiple * multiple
    on_host = _are_on_one_device([*rows, value])
    xp: Any = np if on_host else jnp
    positions = xp.arange(length)[None, :: 1 if side == "right" else -1]
    mask = positions < xp.asarray(lengths)[:, None]
    starts = [0 if side == "right" else length - own for own in lengths]
    if on_host:
        padded = _on_host(rows, starts, axis, Shape({**first, axis: length}), dtype, value)
        placement = next(iter(_placements([*rows, value])), None)
        padded, mask = jax.device_put((padded, mask), placement)
        return wrap(padded, names), wrap(mask, (batch, axis))

    def extended(x: Tensor, before: int) -> Tensor:
        after = length - before - x.shape[axis]
        x = x if x.dtype == dtype else x.astype(dtype)
        return along(op, kernels.pad_constant, axis, x, value, before=before, after=after)

    return stack(map(extended, rows, starts), batch), wrap(mask, (batch, axis))


def _array_of(operand: Any) -> Any:
    return operand._array if isinstance(operand, Tensor) else operand


def _placements(operands: list[Any]) -> set[jax.sharding.Sharding]:
    """The shardings of the operands that are committed to devices."""
    arrays = map(_array_of, operands)
    return {array.sharding for array in arrays if isinstance(array, jax.Array) and array.committed}


def _are_on_one_device(operands: list[Any]) -> bool:
    """Whether NumPy can do the work: the operands are concrete, untracked, and off any mesh."""
    if not (is_eager() and jax.sharding.get_abstract_mesh().empty):
        return False
    if any(isinstance(x, Tensor) and x.requires_grad for x in operands):
        return False
    placements = _placements(operands)
    return len(placements) <= 1 and not any(
        isinstance(each, jax.NamedSharding) or each.num_devices > 1 for each in placements
    )


def _on_host(
    rows: list[Tensor], starts: list[int], axis: str, shape: Shape, dtype: DType, value: Operand
) -> Any:
    """The padded batch. A copy through the host takes far less time than a compilation."""
    with np.errstate(over="ignore"):  # As in JAX, a value beyond the dtype is infinite.
        padded = np.full((len(rows), *shape.values()), np.asarray(_array_of(value)), dtype)
    for row, x, start in zip(padded, rows, starts, strict=True):
        own = slice(start, start + x.shape[axis])
        values = np.asarray(x._array).transpose([x.names.index(name) for name in shape])
        row[tuple(own if name == axis else slice(None) for name in shape)] = values
    return padded
