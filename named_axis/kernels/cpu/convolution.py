"""What the CPU's forms of convolution share: the dtype to compute in, and the bias."""

from collections.abc import Callable
from functools import wraps

from jax import Array

from named_axis.kernels.precision import cast_all, result_dtype, working_dtype
from named_axis.kernels.windows.convolution import Convolution, add_bias


def in_working_dtype(form: Callable[[Array, Array, Convolution], Array]) -> Callable[..., Array]:
    """Widen the operands of ``form(x, weight, plan)``, add the bias, and round the result once."""

    @wraps(form)
    def run(x: Array, weight: Array, bias: Array | None, *, plan: Convolution) -> Array:
        dtype = result_dtype(x, weight, inexact=True)
        x, weight = cast_all(working_dtype(dtype), x, weight)
        return add_bias(form(x, weight, plan), bias).astype(dtype)

    return run
