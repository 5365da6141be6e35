"""Type aliases, for annotating functions that pass their arguments on to ops.

Example:
    >>> from named_axis.typing import Axes, Operand
    >>> def shifted_mean(x: Tensor, axes: Axes, shift: Operand = 0) -> Tensor:
    ...     return x.mean(axes) + shift
    >>> shifted_mean(Tensor([1.0, 3.0], "i"), "i", 10).item()
    12.0
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from named_axis.axes import Axes, ShapeLike
from named_axis.core import Operand

__all__ = ["Axes", "Initializer", "Operand", "ShapeLike"]

Initializer: TypeAlias = Callable[..., Any]
"""``init(key, shape, dtype)``, which returns a plain array, as in ``jax.nn.initializers``."""
