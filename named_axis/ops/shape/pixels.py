"""Trading channels for resolution."""

from __future__ import annotations

import math

from named_axis.core.apply import along
from named_axis.core.axes import Axes, Names, as_name, as_names, positions
from named_axis.core.base import Tensor, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.shape import pixels as kernels
from named_axis.ops.windows.geometry import PerAxis, per_axis


def _blocks(
    op: str, x: Tensor, channel: str, spatial: Axes, factor: PerAxis
) -> tuple[Names, tuple[int, ...]]:
    """The spatial axes, and the size of a block along each."""
    axes = as_names(op, spatial)
    if not axes:
        raise AxisError(f"{op} needs one or more spatial axes.")
    positions(op, shape_of(op, x), as_names(op, (as_name(op, channel), *axes)))
    return axes, per_axis(op, "factor", factor, axes, default=1)


@register()
def pixel_shuffle(x: Tensor, channel: str, spatial: Axes, factor: PerAxis) -> Tensor:
    """Spread each run of channels over a block of positions, row-major in the order of ``spatial``.

    Args:
        channel: The axis to shorten. The size of a block has to divide its extent.
        spatial: The name or names of the axes to lengthen.
        factor: The extent of a block. An int for all the spatial axes, a sequence in their order,
            or a mapping by name.

    Example:
        >>> x = na.arange("c", 4).expand({"y": 1, "x": 1})
        >>> x.pixel_shuffle("c", ("y", "x"), 2).squeeze("c").to_list()
        [[0, 1], [2, 3]]
    """
    op = "pixel_shuffle"
    axes, factors = _blocks(op, x, channel, spatial, factor)
    if x.extent(channel) % math.prod(factors) != 0:
        raise AxisError(
            f"{op} of {x.shape} by {factors} needs the extent of {channel!r} to be a multiple of "
            f"{math.prod(factors)}."
        )
    return along(op, kernels.pixel_shuffle, (channel, *axes), x, factors=factors)


@register()
def pixel_unshuffle(x: Tensor, channel: str, spatial: Axes, factor: PerAxis) -> Tensor:
    """Gather each block of positions into a run of channels: the inverse of ``pixel_shuffle``.

    Each factor has to divide the extent of its spatial axis. The arguments are those of
    ``pixel_shuffle``.
    """
    op = "pixel_unshuffle"
    axes, factors = _blocks(op, x, channel, spatial, factor)
    for name, each in zip(axes, factors, strict=True):
        if x.extent(name) % each != 0:
            raise AxisError(
                f"{op} of {x.shape} needs the extent of {name!r} to be a multiple of {each}. "
                "Pad or crop it first."
            )
    return along(op, kernels.pixel_unshuffle, (channel, *axes), x, factors=factors)
