"""The frequency at each position of a transform's result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from named_axis.checks.arguments import require_scalars
from named_axis.checks.conversion import Placement
from named_axis.checks.values import require_non_zero
from named_axis.core.axes import as_name
from named_axis.core.base import Operand
from named_axis.creation.constants import finalise
from named_axis.kernels.precision import working_dtype
from named_axis.tensor import Tensor

from ._arguments import as_float_dtype, as_length


def _frequencies(
    op: str,
    per_sample: Callable[[int], Any],
    axis: str,
    n: int,
    d: Operand,
    dtype: DTypeLike | None,
    device: Placement | None,
) -> Tensor:
    require_scalars(op, d=d)
    require_non_zero(op, d=d)
    chosen = as_float_dtype(op, dtype)
    cycles = Tensor(per_sample(as_length(op, "n", n)), as_name(op, axis), working_dtype(chosen))
    return finalise(cycles / d, cycles.shape, chosen, device)


def fftfreq(
    axis: str,
    n: int,
    d: Operand = 1,
    *,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """The frequencies of ``fft``: zero, the positive ones, and then the negative ones.

    Args:
        axis: The name of the new axis.
        n: The length of the signal: a static int, 1 or more.
        d: The spacing of its samples, a scalar. In seconds, it gives frequencies in hertz.
        dtype: A float dtype; by default, JAX's float.
        device: A JAX device, a sharding, or a string such as ``"cpu"`` or ``"cuda:1"``.

    Example:
        >>> na.fft.fftfreq("freq", 4, d=1 / 8).to_list()
        [0.0, 2.0, -4.0, -2.0]
    """
    return _frequencies("fftfreq", np.fft.fftfreq, axis, n, d, dtype, device)


def rfftfreq(
    axis: str,
    n: int,
    d: Operand = 1,
    *,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """The ``n // 2 + 1`` frequencies of ``rfft``, from zero up.

    The arguments are those of ``fftfreq``.
    """
    return _frequencies("rfftfreq", np.fft.rfftfreq, axis, n, d, dtype, device)
