"""The extent of a result that depends on values: read from them eagerly, or given as ``size=``."""

from __future__ import annotations

from typing import Any

import jax
from numpy.typing import NDArray

from named_axis.checks.conversion import as_array, named_index
from named_axis.checks.values import concrete, require_that
from named_axis.core.axes import Names, is_symbolic, positions, require_within
from named_axis.core.base import Tensor, shape_of
from named_axis.core.errors import AxisError, quoted


def along_axis(op: str, role: str, values: Any, x: Tensor, axis: str) -> Tensor:
    """An operand with an entry for each position of ``axis``, and perhaps other axes of ``x``."""
    shape = shape_of(op, x)
    positions(op, shape, (axis,))
    operand = listed_along(op, role, named_index(op, values, x), x, axis)
    given = shape_of(op, operand)
    positions(op, given, (axis,), shape)
    require_within(op, role, given, shape)
    return operand


def listed_along(op: str, role: str, values: Any, like: Tensor, axis: str) -> Tensor:
    """A Tensor as it is, or a flat list laid along ``axis``."""
    if isinstance(values, Tensor):
        return values
    with jax.ensure_compile_time_eval():  # So that a list can be read under jit too.
        array = as_array(op, values, None, None)
    if array.ndim != 1:
        raise AxisError(
            f"{op} got {role} of shape {array.shape} with no names. Only a flat list can do "
            "without: name its axes with Tensor(data, names)."
        )
    return like._wrap(array, (axis,))


def concrete_for_size(op: str, values: Tensor, batch: Names, fix: str = "") -> NDArray[Any]:
    """The concrete values from which an op infers ``size``. Raises if traced or batched."""
    if batch:
        raise AxisError(
            f"{op} may find another number of entries at each position of {quoted(batch)}. "
            f"Pass size=, to fill each up to that extent.{fix}"
        )
    known = concrete(values)
    if known is None:
        raise TypeError(
            f"{op} cannot read its operand here, as under jit or vmap, but the values decide the "
            "extent of its result. Pass size=, to fill the result up to that extent."
        )
    return known


def require_size(op: str, size: int, needed: Any) -> None:
    """Check that ``size`` holds the numbers of entries that were found, which are readable."""

    def explain(found: object) -> ValueError:
        return ValueError(
            f"{op} found {found} entries, but size is {size}. Pass a larger size. To keep only "
            "the first ones, narrow() the result."
        )

    if needed.size and not is_symbolic(size):
        most = needed.max()
        require_that(most <= size, explain, most)
