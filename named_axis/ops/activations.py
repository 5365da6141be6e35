"""Activations, with PyTorch's convention at each kink and the limit at each infinity."""

from named_axis.core import T, elementwise
from named_axis.kernels import activations as kernels


def gelu(x: T) -> T:
    """The tanh form of GELU: PyTorch's ``F.gelu(x, approximate="tanh")``, not its default."""
    return elementwise("gelu", kernels.gelu, x)
