"""Annotations that name a Tensor's axes, and aliases for the arguments of ops.

``Float[Tensor, "batch embed"]`` is a Tensor of floats with exactly these axes, in any order.
``"embed=64"`` fixes an extent, and ``"time=_"`` frees one. ``"..."`` allows any other axes. So does
``"*rest"``, but they must be the same wherever it appears. ``na.checked`` checks them, and a type
checker sees a plain ``Tensor``.

Example:
    >>> from named_axis.typing import Axes, Operand
    >>> def shifted_mean(x: Tensor, axes: Axes, shift: Operand = 0) -> Tensor:
    ...     return x.mean(axes) + shift
    >>> shifted_mean(Tensor([1.0, 3.0], "i"), "i", 10).item()
    12.0
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from named_axis.annotations.patterns import Annotation
from named_axis.core.axes import Axes, ShapeLike
from named_axis.core.base import Operand

__all__ = ["Axes", "Bool", "Float", "Initializer", "Int", "Operand", "ShapeLike", "Shaped"]

Initializer: TypeAlias = Callable[..., Any]
"""``init(key, shape, dtype)``, which returns a plain array, as in ``jax.nn.initializers``."""

if TYPE_CHECKING:
    # Checkers follow an import of Annotated under another name, but not an assignment.
    from typing import Annotated as Bool
    from typing import Annotated as Float
    from typing import Annotated as Int
    from typing import Annotated as Shaped
else:

    class Float(Annotation):
        """``Float[Tensor, "batch embed"]``: these axes, and real floats of any width."""

    class Int(Annotation):
        """``Int[Tensor, "batch time"]``: these axes, and integers, signed or not."""

    class Bool(Annotation):
        """``Bool[Tensor, "batch time"]``: these axes, and bools."""

    class Shaped(Annotation):
        """``Shaped[Tensor, "batch ..."]``: these axes, and any dtype."""
