"""Rotary position embedding."""

from __future__ import annotations

from named_axis.checks.arguments import as_flag, require_given, require_real
from named_axis.checks.values import require_positive
from named_axis.core.apply import Kernel, apply
from named_axis.core.axes import Shape, as_name, minus, require_within, view
from named_axis.core.base import Operand, Tensor, extent_of, operand_shape, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.products import rotary as kernels

_OP = "rope"
_BASE = 10000.0


@register()
def rope(
    x: Tensor,
    positions: Operand,
    axis: str,
    *,
    base: Operand = _BASE,
    interleaved: bool = False,
    frequencies: Tensor | None = None,
) -> Tensor:
    """Rotary position embedding: turn pairs of features by angles that grow with the position.

    Of ``n`` features, pair ``i`` turns by ``positions * base ** (-2 * i / n)``. The product of a
    query and a key then depends on their positions only through the difference. The dtype of ``x``
    is kept, and half precision is computed in float32.

    Args:
        x: Queries or keys: ``axis``, and any others.
        positions: Ints or floats, along any of the other axes of ``x``, or one number.
        axis: The axis of the features within a head.
        base: A positive number, which ``transformers`` calls ``rope_theta``.
        interleaved: Whether a pair is ``(2 * i, 2 * i + 1)``, as in GPT-J. By default it is
            ``(i, i + n / 2)``, as in the Llama of ``transformers``.
        frequencies: The angle of each pair at position 1, in place of ``base``: the ``inv_freq``
            of ``transformers``. It runs along ``axis``, or along one axis that ``x`` lacks, and
            may have other axes of ``x``. With ``m`` frequencies, the first ``n = 2 * m`` features
            turn, and the rest are kept.

    Example:
        >>> x = Tensor([[1.0, 0.0], [1.0, 0.0]], ("time", "dim"))
        >>> (100 * x.rope(na.arange("time", 2), "dim")).round().to_list()
        [[100.0, 0.0], [54.0, 84.0]]
        >>> half_turn = Tensor([3.14159], "dim")
        >>> Tensor([1.0, 2.0, 3.0], "dim").rope(1, "dim", frequencies=half_turn).round().to_list()
        [-1.0, -2.0, 3.0]
    """
    axis = as_name(_OP, axis)
    extent = extent_of(_OP, x, axis)
    others = x.shape.without(axis)
    require_given(_OP, positions=positions)
    require_positive(_OP, base=base)
    for operand in (x, positions, base, frequencies):
        require_real(_OP, operand)
    positions_shape = operand_shape(_OP, positions)
    require_within(_OP, "positions", positions_shape, others)

    kernel: Kernel
    if frequencies is None:
        if extent % 2:
            raise AxisError(f"{_OP} cannot pair {axis!r} of {x.shape}: its extent has to be even.")
        kernel, rates = kernels.rope, base
        rates_shape = operand_shape(_OP, base)
        require_within(_OP, "a base", rates_shape, others)
    else:
        if not isinstance(base, int | float) or base != _BASE:
            raise TypeError(f"{_OP} takes base or frequencies, but got both.")
        kernel, rates = kernels.rope_at, frequencies
        rates_shape = _along(axis, shape_of(_OP, frequencies), x.shape)
    return apply(
        kernel,
        x.names,
        x,
        positions,
        rates,
        views=(None, view(positions_shape, x.names), view(rates_shape, x.names)),
        axis=x.names.index(axis),
        interleaved=as_flag(_OP, "interleaved", interleaved),
    )


def _along(axis: str, frequencies: Shape, x: Shape) -> Shape:
    """The shape of the frequencies, with the axis of their pairs called ``axis``."""
    candidates = (axis,) if axis in frequencies else minus(frequencies, x)
    if len(candidates) != 1:
        raise AxisError(
            f"{_OP} needs frequencies along {axis!r}, or along one axis that {x} lacks, but they "
            f"have the shape {frequencies}."
        )
    (pair,) = candidates
    require_within(_OP, "frequencies", frequencies.without(pair), x.without(axis))
    if 2 * frequencies[pair] > x[axis]:
        raise AxisError(
            f"{_OP} got {frequencies[pair]} frequencies for {axis!r} of {x}, which has only "
            f"{x[axis] // 2} pairs. Give one frequency for each pair that turns."
        )
    return Shape({axis if name == pair else name: extent for name, extent in frequencies.items()})
