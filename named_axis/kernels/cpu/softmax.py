"""The log-softmax over an axis that is not the last."""

import jax
from jax import Array

from named_axis.kernels.reductions.softmax import log_softmax_value, wide_log_softmax
from named_axis.kernels.reductions.sums import AxisNumbers
from named_axis.kernels.sizes import known_above


def _rule_fuses_badly(x: Array, *, axes: AxisNumbers) -> bool:
    is_last = x.ndim - 1 in axes
    return jax.__version_info__ < (0, 11) and not is_last and known_above(x.size, 2**12)


@wide_log_softmax.form("cpu", when=_rule_fuses_badly)
def log_softmax_by_autodiff(x: Array, *, axes: AxisNumbers) -> Array:
    """JAX's own derivative saves the exponentials. JAX 0.10 fuses the plain rule badly."""
    return log_softmax_value(x, axes=axes)
