"""A Tensor as text."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from named_axis.checks import concrete
from named_axis.core import Named


def describe_axes(x: Named) -> str:
    """``batch=8, embed=64``, whatever the leaf. An axis with no name shows as ``?``."""
    extents = getattr(x._array, "shape", None)
    if not isinstance(extents, tuple) or len(extents) < len(x.names):
        return ", ".join(x.names)
    names = ("?",) * (len(extents) - len(x.names)) + x.names
    return ", ".join(f"{name}={extent}" for name, extent in zip(names, extents, strict=True))


def _values(x: Named) -> str:
    array: Any = x._array
    if isinstance(array, jax.core.Tracer):
        return "traced"
    if isinstance(array, jax.Array):
        if array.is_deleted():
            return "deleted"
        if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            return "random keys"
    values = concrete(x)
    if values is None:
        return "on other hosts" if isinstance(array, jax.Array) else "abstract"
    return np.array2string(values, separator=", ", precision=4, threshold=64, edgeitems=2)


def text(x: Named) -> str:
    """The names, extents and dtype, and a short view of the values."""
    if not hasattr(x._array, "dtype") or not hasattr(x._array, "shape"):
        return f"Tensor({describe_axes(x)}) {x._array!r}"
    values = _values(x)
    header = "; ".join(filter(None, (describe_axes(x), str(x._array.dtype))))
    return f"Tensor({header})" + ("\n" if "\n" in values else " ") + values
