"""XLA's own convolution, channels-last."""

from typing import NamedTuple

from jax import Array, lax


class Geometry(NamedTuple):
    """The arguments of ``lax.conv_general_dilated``, one entry a spatial axis."""

    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    input_dilation: tuple[int, ...]
    kernel_dilation: tuple[int, ...]


def xla_conv(x: Array, weight: Array, geometry: Geometry, groups: int = 1) -> Array:
    """Convolve ``(batch, *spatial, in)`` with ``(*spatial, in, out)``."""
    last = x.ndim - 1
    data_layout = (0, last, *range(1, last))
    weight_layout = (last, last - 1, *range(last - 1))
    numbers = lax.ConvDimensionNumbers(data_layout, weight_layout, data_layout)
    return lax.conv_general_dilated(x, weight, *geometry, numbers, groups)
