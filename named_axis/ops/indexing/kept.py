"""The range check of an index whose entries a mask may leave out."""

from __future__ import annotations

from typing import Any

from named_axis.checks.arguments import require_in_range
from named_axis.checks.values import array_module, readable
from named_axis.core.axes import union
from named_axis.core.base import operand_shape


def require_kept_in_range(op: str, index: Any, mask: Any, extent: int, of: str) -> None:
    """Check that ``0 <= index < extent`` wherever ``mask`` is true. None keeps every entry."""
    if mask is None:
        require_in_range(op, "index", index, extent, of)
        return
    names = union(op, operand_shape(op, index), operand_shape(op, mask))

    def aligned(operand: Any) -> Any:
        values = readable(operand)
        if values is None:
            return None
        own = tuple(operand_shape(op, operand))
        values = values.transpose([own.index(name) for name in names if name in own])
        return values[tuple(slice(None) if name in own else None for name in names)]

    entries = aligned(index)
    keep = aligned(mask)
    if entries is not None and keep is not None:
        kept = array_module(entries, keep).where(keep, entries, 0)
        require_in_range(op, "index", kept, extent, of)
