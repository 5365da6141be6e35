"""The least extent that an op needs of an axis, which ``record`` may have left symbolic."""

from __future__ import annotations

from jax.extend.core import InconclusiveDimensionOperation

from named_axis.kernels.tuning import exporting


class MayBeTooShort(InconclusiveDimensionOperation):
    """``record`` catches this, and raises the minimum of a dynamic axis until ``surplus >= 0``."""

    def __init__(self, surplus: int) -> None:
        super().__init__(f"An op needs {surplus} to be at least 0.")
        self.surplus = surplus


def is_shorter(extent: int, needed: int) -> bool:
    """``extent < needed``, where an op raises if it is. Under plain ``jax.export``, JAX decides."""
    try:
        return extent < needed
    except InconclusiveDimensionOperation:
        if exporting.value:
            raise MayBeTooShort(extent - needed) from None
        return False
