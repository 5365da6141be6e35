"""Half precision in the CPU's convolutions: all of them compute it in float32."""

from collections.abc import Callable
from functools import wraps

from jax import Array

from named_axis.kernels.precision import cast_all, result_dtype, working_dtype
from named_axis.kernels.windows.convolution import Convolution, add_bias, convolve


def in_working_dtype(form: Callable[[Array, Array, Convolution], Array]) -> Callable[..., Array]:
    """Widen the operands of ``form(x, weight, plan)``, add the bias, and round the result once."""

    @wraps(form)
    def run(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> Array:
        dtype = result_dtype(x, weight, inexact=True)
        x, weight = cast_all(working_dtype(dtype), x, weight)
        return add_bias(form(x, weight, plan), bias).astype(dtype)

    return run


def _is_half(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> bool:
    dtype = result_dtype(x, weight, inexact=True)
    return working_dtype(dtype) != dtype


@convolve.form("cpu", when=_is_half, priority=-1)
@in_working_dtype
def widened(x: Array, weight: Array, plan: Convolution) -> Array:
    """XLA's own convolution in float32. It is no faster, but rounds as the other forms do."""
    return convolve.plain(x, weight, None, plan=plan)
