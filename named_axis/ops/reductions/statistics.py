"""Medians, quantiles, and reductions that pass over NaN or zero. ``axis=None`` means every axis."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np

from named_axis.checks.arguments import require_choice, require_real
from named_axis.checks.values import require_probability
from named_axis.core.apply import apply, reduce
from named_axis.core.axes import Axes, minus, union, view
from named_axis.core.base import Operand, Tensor, operand_shape, plan_of
from named_axis.core.errors import AxisError, quoted
from named_axis.core.registry import register
from named_axis.kernels.reductions import statistics as kernels
from named_axis.kernels.reductions.sums import over_axes
from named_axis.ops.reductions.ordering import require_candidates

_INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")


@register()
def median(x: Tensor, axis: Axes | None = None) -> Tensor:
    """The middle value along ``axis``, or the lower of the two in the middle.

    For the mean of those two, which is NumPy's median, use ``quantile(0.5)``.

    A group that holds NaN gives NaN. The gradient goes to the value that a stable sort puts in the
    middle, but with ``axis=None`` ties share it.

    Args:
        axis: The name or names to reduce. None is every axis.
    """
    require_candidates("median", x, axis)
    require_real("median", x)
    return reduce("median", kernels.shared_median if axis is None else kernels.median, axis, x)


@register()
def quantile(
    x: Tensor, q: Operand, axis: Axes | None = None, *, interpolation: str = "linear"
) -> Tensor:
    """The value at position ``q * (n - 1)`` among the ``n`` sorted values along ``axis``.

    Args:
        q: From 0 to 1: a number, or a Tensor. Its axes that ``x`` has too are batched, and the
            others are new. A value outside that range is an error, or under ``jit`` gives NaN.
        axis: The name or names to reduce. None is every axis.
        interpolation: What a position between two values gives: ``"linear"``, ``"lower"``,
            ``"higher"``, ``"midpoint"`` or ``"nearest"``.

    Returns:
        Floats, with the new axes of ``q``, and then those of ``x`` but ``axis``. A group that holds
        NaN gives NaN.

    Example:
        >>> Tensor([8, 0, 4], "i").quantile(Tensor([0.25, 1.0], "q"), "i").to_list()
        [2.0, 8.0]
    """
    op = "quantile"
    if isinstance(q, str):
        raise TypeError(f"{op} takes q before the axis, as in x.quantile(0.5, {q!r}).")
    require_candidates(op, x, axis)
    require_real(op, x)
    require_real(op, q)
    require_choice(op, "interpolation", interpolation, _INTERPOLATIONS)
    levels = operand_shape(op, q)
    require_probability(op, q=q)
    plan = plan_of(op, (x,), axis)
    reduced = tuple(x.names[position] for position in plan.axes)
    if clashes := [name for name in levels if name in reduced]:
        raise AxisError(
            f"{op} of {x.shape} reduces {quoted(clashes)}, which q of shape {levels} cannot have. "
            "Give that axis of q another name."
        )
    union(op, x.shape, levels)
    names = (*minus(levels, x.names), *plan.others)
    views = view(x.names, (*names, *reduced)), view(levels, names) if levels else None
    axes = tuple(range(len(names), len(names) + len(reduced)))
    q_error = float(q) - float(np.float32(q)) if isinstance(q, float) else 0.0
    return apply(
        kernels.quantile, names, x, q, q_error, views=views, axes=axes, interpolation=interpolation
    )


@register(differentiable=False)
def count_nonzero(x: Tensor, axis: Axes | None = None) -> Tensor:
    """How many values along ``axis`` are not zero, NaN included. ``axis=None`` is every axis."""
    return reduce("count_nonzero", over_axes(jnp.count_nonzero), axis, x)


@register(skips_nan=("x",))
def nansum(x: Tensor, axis: Axes | None = None) -> Tensor:
    """The sum along ``axis`` of the values that are not NaN.

    A NaN gets a gradient of 0. The options are those of ``amax``.
    """
    return reduce("nansum", kernels.nansum, axis, x)


@register(skips_nan=("x",))
def nanmean(x: Tensor, axis: Axes | None = None) -> Tensor:
    """The mean along ``axis`` of the values that are not NaN.

    A group of nothing but NaN gives NaN. A NaN gets a gradient of 0. The options are those of
    ``amax``.
    """
    return reduce("nanmean", kernels.nanmean, axis, x)
