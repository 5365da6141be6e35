"""NumPy inputs, which may be masked, in another byte order, or mutated after a call."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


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
