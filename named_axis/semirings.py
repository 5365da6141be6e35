"""Semirings: what "sum" and "product" mean in ``contract`` and ``einsum``."""

from named_axis.ops.products.semirings import (
    BOOLEAN,
    LOG,
    MAX_MIN,
    MAX_MUL,
    MAX_PLUS,
    MIN_PLUS,
    STANDARD,
    Semiring,
)

__all__ = ["BOOLEAN", "LOG", "MAX_MIN", "MAX_MUL", "MAX_PLUS", "MIN_PLUS", "STANDARD", "Semiring"]
