"""Products with a weight for each group of rows, as in a mixture of experts."""

from __future__ import annotations

from named_axis.checks.arguments import require_integers
from named_axis.checks.values import readable, require_not_below_zero, require_that
from named_axis.core.apply import apply
from named_axis.core.axes import (
    Axes,
    Shape,
    as_name,
    as_names,
    is_symbolic,
    minus,
    positions,
    require_within,
    union,
    view,
)
from named_axis.core.base import Tensor, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.products import grouped as kernels

_OP = "grouped_contract"


def _require_sizes(sizes: Tensor, group: str, allowed: Shape, rows: Shape) -> None:
    shape = shape_of(_OP, sizes)
    positions(_OP, shape, (group,))
    require_within(_OP, "sizes", shape, allowed)
    require_integers(_OP, sizes=sizes)
    require_not_below_zero(_OP, sizes=sizes)
    (limit,) = rows.values()
    if (values := readable(sizes)) is None or is_symbolic(limit):
        return

    def explain(total: object) -> ValueError:
        return ValueError(f"{_OP} got sizes that add up to {total}, but the rows are {rows}.")

    along = sizes.names.index(group)
    totals = values.sum(along)
    rough = values.astype(float).sum(along)  # This detects a sum that overflowed.
    require_that(totals <= limit, explain, totals)
    require_that(rough <= 2 * limit, explain, rough)


@register()
def grouped_contract(
    x: Tensor, weight: Tensor, axis: Axes, *, rows: str, group: str, sizes: Tensor
) -> Tensor:
    """Contract each row with the weight of its group, where the rows are sorted by group.

    The first ``sizes[0]`` rows meet ``weight[0]``, the next ``sizes[1]`` meet ``weight[1]``, and so
    on. It is ``jax.lax.ragged_dot`` by name.

    Args:
        x: ``rows``, ``axis``, and any others but ``group``.
        weight: ``group``, ``axis``, and any others but ``rows``. Those that it shares with ``x``
            are batched.
        axis: The name or names to sum over.
        rows: The axis of ``x`` that is divided into groups.
        group: The axis of ``weight`` and ``sizes`` that lists the groups.
        sizes: How many rows each group has, which may be none: an int Tensor with ``group``, and
            any other axes of ``x``. It may be traced. A negative size, or a total beyond the extent
            of ``rows``, is an error, or under ``jit`` gives NaN (for integers, the lowest).

    Returns:
        The remaining axes of ``x`` in their order, then those that only ``weight`` has, without
        ``group``. Rows past the last group are 0, and add nothing to any gradient.

    Example:
        >>> x = na.ones({"token": 4, "embed": 2})
        >>> weight = Tensor([[1.0, 2.0], [0.0, 0.0], [10.0, 20.0]], ("expert", "embed"))
        >>> sizes = Tensor([2, 0, 1], "expert")
        >>> x.grouped_contract(weight, "embed", rows="token", group="expert", sizes=sizes).to_list()
        [3.0, 3.0, 30.0, 0.0]
    """
    x_shape = shape_of(_OP, x)
    weight_shape = shape_of(_OP, weight)
    summed = as_names(_OP, axis)
    rows = as_name(_OP, rows)
    group = as_name(_OP, group)
    as_names(_OP, (rows, group, *summed))
    positions(_OP, x_shape, (rows, *summed), weight_shape)
    positions(_OP, weight_shape, (group, *summed), x_shape)
    if group in x_shape or rows in weight_shape:
        raise AxisError(
            f"{_OP} needs {rows!r} only on x and {group!r} only on the weight, but got {x_shape} "
            f"and {weight_shape}. rename() the other axis of that name."
        )
    if x.dtype == bool and weight.dtype == bool:
        raise TypeError(f"{_OP} has no meaning for bools. Convert an operand with astype(int).")
    both = union(_OP, x_shape, weight_shape)
    batch = minus(x_shape, (rows, *summed))
    columns = minus(weight_shape, (group, *x_shape))
    _require_sizes(sizes, group, both.pick(group, *batch), x_shape.pick(rows))

    names = minus(both, (group, *summed))
    inner_last = weight.names[-1] in summed
    matrix = (*columns, *summed) if inner_last else (*summed, *columns)
    weight_batch = [name for name in batch if name in weight.names]
    sizes_batch = [name for name in batch if name in sizes.names]
    return apply(
        kernels.contract,
        names,
        x,
        weight,
        sizes,
        views=(
            view(x_shape, (*batch, rows, *summed)),
            view(weight_shape, (*weight_batch, group, *matrix)),
            view(sizes.names, (*sizes_batch, group)),
        ),
        batch_axes=tuple(
            (0 if name in weight_batch else None, 0 if name in sizes_batch else None)
            for name in batch
        ),
        inner=len(summed),
        inner_last=inner_last,
        order=tuple(map((*batch, rows, *columns).index, names)),
    )
