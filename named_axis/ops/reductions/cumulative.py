"""Running products and extremes, differences and integrals along one axis."""

from __future__ import annotations

from named_axis.checks.arguments import as_int, require_real
from named_axis.core.apply import along, apply_many, reduce
from named_axis.core.axes import as_name, positions, require_within
from named_axis.core.base import Operand, Tensor, operand_shape, plan_of, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.reductions import cumulative as kernels
from named_axis.kernels.reductions.products import product


@register()
def cumprod(x: Tensor, axis: str) -> Tensor:
    """The running product along an axis: ``y[i] = x[0] * ... * x[i]``.

    The gradient is exact where a factor is 0.
    """
    return along("cumprod", product, as_name("cumprod", axis), x, running=True)


def _running_extreme(op: str, x: Tensor, axis: str, largest: bool) -> tuple[Tensor, Tensor]:
    plan = plan_of(op, (x,), as_name(op, axis))
    require_real(op, x)
    values, indices = apply_many(
        kernels.running_extreme, [plan.names] * 2, x, axes=plan.axes, largest=largest
    )
    return values, indices


@register()
def cummax(x: Tensor, axis: str) -> tuple[Tensor, Tensor]:
    """The largest value so far along an axis, and its position.

    Returns:
        The values and their positions, each with the axes of ``x``. The last of any ties wins, and
        gets the gradient. From a NaN onward, the values are NaN.

    Example:
        >>> [t.to_list() for t in Tensor([1, 3, 2, 3], "i").cummax("i")]
        [[1, 3, 3, 3], [0, 1, 1, 3]]
    """
    return _running_extreme("cummax", x, axis, largest=True)


@register()
def cummin(x: Tensor, axis: str) -> tuple[Tensor, Tensor]:
    """The smallest value so far along an axis, and its position.

    Ties and NaN are as in ``cummax``.
    """
    return _running_extreme("cummin", x, axis, largest=False)


@register()
def logcumsumexp(x: Tensor, axis: str) -> Tensor:
    """``ln(cumsum(exp(x)))`` along an axis, without overflow.

    A value of ``-inf`` adds nothing, and gets a gradient of 0.
    """
    return along("logcumsumexp", kernels.logcumsumexp, as_name("logcumsumexp", axis), x)


@register()
def diff(x: Tensor, axis: str, n: int = 1) -> Tensor:
    """The differences of neighbours along an axis: ``y[i] = x[i + 1] - x[i]``.

    ``axis`` gets shorter by ``n``, or empty. Bools give whether they differ.

    Args:
        n: How many times to take them: a static int, 0 or more.
    """
    n = as_int("diff", "n", n, at_least=0)
    return along("diff", kernels.diff, as_name("diff", axis), x, n=n)


@register()
def trapezoid(
    x: Tensor, axis: str, *, dx: Operand | None = None, points: Tensor | None = None
) -> Tensor:
    """The integral along an axis by the trapezoid rule: ``sum((x[i] + x[i + 1]) / 2 * dx)``.

    Args:
        dx: The even spacing of the samples: a number, or a Tensor with any of the other axes of
            ``x``. By default, 1.
        points: In place of ``dx``, where each sample was taken: a Tensor with ``axis``, and any of
            the other axes of ``x``.

    Example:
        >>> speed = Tensor([0.0, 2.0, 2.0], "time")
        >>> speed.trapezoid("time", dx=0.5).item()
        1.5
        >>> speed.trapezoid("time", points=Tensor([0, 1, 4], "time")).item()
        7.0
    """
    op = "trapezoid"
    shape = shape_of(op, x)
    axis = as_name(op, axis)
    positions(op, shape, (axis,))
    spacing = operand_shape(op, dx)
    if axis in spacing:
        raise AxisError(
            f"{op} got dx of shape {spacing}, which cannot vary along {axis!r}. "
            "For an uneven spacing, pass points=."
        )
    require_within(op, "dx", spacing, shape)
    if points is not None:
        if dx is not None:
            raise TypeError(f"{op} got both dx and points. Pass only one of them.")
        positions(op, shape_of(op, points), (axis,), shape)
        require_within(op, "points", points.shape, shape)
    return reduce(op, kernels.trapezoid, axis, x, 1 if dx is None else dx, points)
