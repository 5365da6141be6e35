"""Convolution on an accelerator."""

from jax import Array

from named_axis.kernels.precision import cast_all, result_dtype, working_dtype
from named_axis.kernels.tuning import ACCELERATORS
from named_axis.kernels.windows.convolution import Convolution, add_bias, convolve
from named_axis.kernels.windows.shifted_sums import as_shifted_sum, is_sharded_depthwise


@convolve.form(ACCELERATORS, when=is_sharded_depthwise, priority=1)
def sharded_depthwise(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> Array:
    """A sum of shifted slices stays sharded. XLA gathers the batch of a grouped convolution."""
    x, weight = cast_all(result_dtype(x, weight, inexact=True), x, weight)
    return add_bias(as_shifted_sum(x, weight, plan), bias)


def _is_half(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> bool:
    dtype = result_dtype(x, weight, inexact=True)
    return working_dtype(dtype) != dtype


@convolve.form(ACCELERATORS, when=_is_half)
def in_half_precision(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> Array:
    """The matrix units multiply half precision as it is stored, and add up in float32."""
    return convolve.plain(x, weight, bias, plan=plan, widen=False)
