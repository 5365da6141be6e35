"""Depthwise convolution of sharded arrays on an accelerator."""

from jax import Array

from named_axis.kernels.precision import cast_all, result_dtype
from named_axis.kernels.tuning import ACCELERATORS
from named_axis.kernels.windows.convolution import Convolution, add_bias, convolve
from named_axis.kernels.windows.shifted_sums import as_shifted_sum, is_sharded_depthwise


@convolve.form(ACCELERATORS, when=is_sharded_depthwise)
def sharded_depthwise(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> Array:
    """A sum of shifted slices stays sharded. XLA gathers the batch of a grouped convolution."""
    x, weight = cast_all(result_dtype(x, weight, inexact=True), x, weight)
    return add_bias(as_shifted_sum(x, weight, plan), bias)
