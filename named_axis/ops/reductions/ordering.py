"""Extremes and sorting. Ties go to the first position, unless an op says that they share."""

from __future__ import annotations

from named_axis.checks.arguments import as_flag, as_int, require_real
from named_axis.checks.values import readable, require_that
from named_axis.core.apply import along, apply_many, reduce
from named_axis.core.axes import Axes, as_name
from named_axis.core.base import Tensor, extent_of, plan_of, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.reductions import ordering as kernels
from named_axis.ops.keywords import axes_or_axis


def require_candidates(op: str, x: Tensor, axes: Axes | None) -> None:
    """Check that there is a value to choose along ``axes``."""
    plan = plan_of(op, (x,), axes)
    shape = shape_of(op, x)
    for name in (plan.names[axis] for axis in plan.axes):
        if shape[name] == 0:
            raise AxisError(f"{op} of {shape} has nothing to choose from: {name!r} is empty.")


def _extreme(op: str, x: Tensor, axes: Axes | None, skip: bool | None, largest: bool) -> Tensor:
    skip = axes is not None if skip is None else as_flag(op, "skip_nonfinite", skip)
    require_candidates(op, x, axes)
    require_real(op, x)
    return reduce(op, kernels.extreme, axes, x, largest=largest, skip=skip, split=axes is None)


@register(skips_nan=("x",))
def max(
    x: Tensor,
    axes: Axes | None = None,
    skip_nonfinite: bool | None = None,
    *,
    axis: Axes | None = None,
) -> Tensor:
    """The largest finite value along ``axes``. With no axis, NaN and infinities count too.

    With ``skip_nonfinite``, a group that has no finite value gives NaN, and a gradient of 0. The
    gradient goes to the first of any ties, row-major in the order of ``axes``, but with
    ``axes=None`` they share it.

    Args:
        axes: The name or names to reduce. None is every axis.
        skip_nonfinite: Whether to pass over NaN and infinities: by default, only if ``axes`` is
            given. False is PyTorch's behaviour: infinities count, and NaN wins.
        axis: Another spelling of ``axes``.

    Example:
        >>> x = Tensor([1.0, float("inf"), float("nan"), 2.0], "i")
        >>> x.max("i").item(), x.max().item()
        (2.0, nan)
    """
    axes = axes_or_axis("max", axes, axis)
    return _extreme("max", x, axes, skip_nonfinite, largest=True)


@register(skips_nan=("x",))
def min(
    x: Tensor,
    axes: Axes | None = None,
    skip_nonfinite: bool | None = None,
    *,
    axis: Axes | None = None,
) -> Tensor:
    """The smallest finite value along ``axes``. With no axis, NaN and infinities count too.

    Ties and groups with no finite value are as in ``max``. The options are those of ``max``.
    """
    axes = axes_or_axis("min", axes, axis)
    return _extreme("min", x, axes, skip_nonfinite, largest=False)


def _shared_extreme(op: str, x: Tensor, axis: Axes | None, largest: bool) -> Tensor:
    require_candidates(op, x, axis)
    require_real(op, x)
    return reduce(op, kernels.shared_extreme, axis, x, largest=largest)


@register()
def amax(x: Tensor, axis: Axes | None = None) -> Tensor:
    """The largest value along ``axis``, or NaN if there is one.

    Infinities count. Ties share the gradient equally, and a group that holds NaN has a gradient of
    NaN.

    Args:
        axis: The name or names to reduce. None is every axis.
    """
    return _shared_extreme("amax", x, axis, largest=True)


@register()
def amin(x: Tensor, axis: Axes | None = None) -> Tensor:
    """The smallest value along ``axis``, or NaN if there is one.

    Infinities, ties and the gradient are as in ``amax``. The options are those of ``amax``.
    """
    return _shared_extreme("amin", x, axis, largest=False)


def _arg_extreme(op: str, x: Tensor, axis: str, skip: bool, largest: bool) -> Tensor:
    skip = as_flag(op, "skip_nonfinite", skip)
    require_candidates(op, x, as_name(op, axis))
    require_real(op, x)
    index = reduce(op, kernels.arg_extreme, axis, x, largest=largest, skip=skip)
    if skip and (found := readable(index)) is not None:
        message = (
            f"{op} of {x.shape} found a group with no finite value along {axis!r}. "
            "Pass skip_nonfinite=False to count infinities and NaN."
        )
        require_that(found >= 0, lambda: ValueError(message))
    return index


@register(differentiable=False)
def argmax(x: Tensor, axis: str, skip_nonfinite: bool = True) -> Tensor:
    """The first position of the largest finite value: it skips NaN and infinity, hiding them.

    Args:
        skip_nonfinite: Whether to pass over NaN and infinities. False is PyTorch's behaviour:
            infinities count, and NaN wins.

    Returns:
        Integers, with the axes of ``x`` but ``axis``. With ``skip_nonfinite``, a group that has no
        finite value is an error, or under ``jit`` gives -1.
    """
    return _arg_extreme("argmax", x, axis, skip_nonfinite, largest=True)


@register(differentiable=False)
def argmin(x: Tensor, axis: str, skip_nonfinite: bool = True) -> Tensor:
    """The first position of the smallest finite value: it skips NaN and infinity, hiding them.

    A group with no finite value is as in ``argmax``. The options are those of ``argmax``.
    """
    return _arg_extreme("argmin", x, axis, skip_nonfinite, largest=False)


@register()
def sort(x: Tensor, axis: str, descending: bool = False) -> Tensor:
    """The values in order along an axis, by a stable sort.

    Args:
        descending: Whether the largest comes first. NaN counts as the largest.
    """
    require_real("sort", x)
    descending = as_flag("sort", "descending", descending)
    return along("sort", kernels.sort, as_name("sort", axis), x, descending=descending)


@register(differentiable=False)
def argsort(x: Tensor, axis: str, descending: bool = False) -> Tensor:
    """The positions that put an axis in order, by a stable sort.

    Args:
        descending: Whether the largest comes first. NaN counts as the largest.
    """
    require_real("argsort", x)
    descending = as_flag("argsort", "descending", descending)
    return along("argsort", kernels.argsort, as_name("argsort", axis), x, descending=descending)


@register()
def top_k(x: Tensor, axis: str, k: int, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The ``k`` largest or smallest values along an axis, and their positions.

    Args:
        k: How many to take, at most the extent of ``axis``.
        largest: False takes the smallest. NaN counts as the largest.

    Returns:
        The values, best first and ties in their order, and their positions. Each has the axes of
        ``x``, with the extent ``k`` along ``axis``.

    Example:
        >>> [t.to_list() for t in Tensor([1, 9, 4], "i").top_k("i", 2)]
        [[9, 4], [1, 2]]
    """
    k = as_int("top_k", "k", k, at_least=0)
    largest = as_flag("top_k", "largest", largest)
    if k > extent_of("top_k", x, axis):
        raise AxisError(f"top_k cannot take {k} values along {axis!r} of {x.shape}. Lower k.")
    require_real("top_k", x)
    axes = plan_of("top_k", (x,), axis).axes
    values, indices = apply_many(kernels.top_k, [x.names] * 2, x, axes=axes, k=k, largest=largest)
    return values, indices
