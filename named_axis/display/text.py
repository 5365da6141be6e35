"""A Tensor as text, whatever its leaf holds."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from named_axis.core.base import Tensor, is_tensor, shape_of
from named_axis.display.summary import non_finite


def extents_of(x: Tensor) -> Any:
    """The shape of the leaf, or None. The Tensor that ``jax.jacfwd`` puts there may have none."""
    return None if is_tensor(x._array) else getattr(x._array, "shape", None)


def axes_of(x: Tensor) -> list[tuple[str | None, Any]]:
    """Each name with its extent. Either is None where the leaf does not fit the names."""
    extents = extents_of(x)
    if not isinstance(extents, tuple) or len(extents) < len(x.names):
        return [(name, None) for name in x.names]
    unnamed = [None] * (len(extents) - len(x.names))
    return list(zip([*unnamed, *x.names], extents, strict=True))


def labels_of(x: Tensor) -> list[str]:
    """A label for each axis of the leaf: its name, or ``?``."""
    axes = axes_of(x)
    if any(extent is None for _, extent in axes):
        return ["?"] * len(extents_of(x) or ())
    return [name or "?" for name, _ in axes]


def describe_axes(x: Tensor) -> str:
    """``batch=8, embed=64``. An axis with no name shows as ``?``."""
    return ", ".join(
        f"{name}" if extent is None else f"{name or '?'}={extent}" for name, extent in axes_of(x)
    )


def dtype_of(x: Tensor) -> str | None:
    is_array = extents_of(x) is not None and hasattr(x._array, "dtype")
    return str(x._array.dtype) if is_array else None


def values_of(x: Tensor) -> NDArray[Any] | str:
    """The values on the host, or why there are none to show."""
    array = x._array
    if isinstance(array, jax.core.Tracer):
        return "traced"
    if isinstance(array, jax.Array):
        if array.is_deleted():
            return "deleted"
        if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            return "random keys"
        if not (array.is_fully_addressable or array.is_fully_replicated):
            return "on other hosts"
    elif not isinstance(array, np.ndarray | np.generic):
        return "abstract"
    return "no tangent" if array.dtype == jax.dtypes.float0 else np.asarray(array)


def host_values(op: str, x: Tensor) -> NDArray[Any]:
    """The values on the host, for an op that cannot do without them."""
    shape_of(op, x)
    if isinstance(values := values_of(x), str):
        raise TypeError(f"{op} needs values, but this Tensor has none to read: {values}.")
    return values


def header(x: Tensor, note: str = "") -> str:
    """The names, extents and dtype."""
    parts = [describe_axes(x), dtype_of(x)]
    if x._edge is not None:
        parts.append("requires grad")
    return f"Tensor({'; '.join(filter(None, [*parts, note]))})"


def text(x: Tensor) -> str:
    """The header with counts of any NaNs and infinities, and a short view of the values."""
    if dtype_of(x) is None:
        return f"{header(x)} {x._array!r}"
    values = values_of(x)
    if isinstance(values, str):
        return f"{header(x)} {values}"
    counts = zip(non_finite(values), ("NaN", "inf"), strict=True)
    note = ", ".join(f"{found.total} {kind}" for found, kind in counts if found.total)
    shown = _short(values)
    return header(x, note) + ("\n" if "\n" in shown else " ") + shown


def _short(values: NDArray[Any]) -> str:
    # Every axis multiplies what NumPy prints, so past three of them it shows the flat ends.
    shown = values.reshape(-1) if values.ndim > 3 and values.size > 64 else values
    edge = 1 if shown.ndim == 3 else 2
    threshold = 0 if shown.size > 64 else 64
    if shown.dtype == jnp.bfloat16:
        shown = (shown if threshold else _corners(shown, edge + 1)).astype(np.float32)
    return np.array2string(shown, separator=", ", precision=4, threshold=threshold, edgeitems=edge)


def _corners(values: NDArray[Any], count: int) -> NDArray[Any]:
    ends = [np.r_[:count, n - count : n] if n > 2 * count else np.arange(n) for n in values.shape]
    return values[np.ix_(*ends)]
