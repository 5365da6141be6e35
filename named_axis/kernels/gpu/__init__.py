"""Tuned forms for accelerators. Importing a file attaches its forms to the plain kernels."""

from named_axis.kernels.gpu import (  # noqa: F401
    attention,
    convolution,
    grouped,
    pooling,
    reductions,
)
