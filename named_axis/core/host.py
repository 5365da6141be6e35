"""NumPy's arrays: inputs that may be masked or mutated, and results that need no compilation."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from named_axis.core.eager import is_eager
from named_axis.kernels.tuning import has_no_accelerator, is_portable


def require_unmasked(op: str, data: object) -> None:
    """Check that no value is masked out, since what lies under a mask is not data."""
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise TypeError(
            f"{op} got a masked array, whose hidden values would be read as data. "
            "Say what they stand for with .filled(), as in .filled(np.nan)."
        )


def snapshot(array: NDArray[Any]) -> NDArray[Any]:
    """A copy in the machine's byte order.

    JAX shares an argument's memory, and may read it after the call has returned: when the work
    reaches the device, when an outer ``jit`` is compiled, or in ``backward``.
    """
    return np.array(array, array.dtype.newbyteorder("="))


def fits_on_host(*arrays: Any) -> bool:
    """Whether ``jax.device_put`` of NumPy's result can stand for an op of JAX's on these arrays.

    That holds for an eager call on the CPU, where neither a mesh nor an operand sets the placement.
    """
    return (
        is_eager()
        and not is_portable.value
        and has_no_accelerator()
        and jax.sharding.get_abstract_mesh().empty
        and all(isinstance(array, jax.Array) and not array.committed for array in arrays)
    )
