"""Type aliases, for annotating functions that pass their arguments on to ops.

``Axes`` is one axis name or several. ``Operand`` is a Tensor or a scalar. ``ShapeLike`` is a
``Shape``, a mapping from names to extents, or a sequence of ``Dim``.
"""

from named_axis.axes import Axes, ShapeLike
from named_axis.core import Operand

__all__ = ["Axes", "Operand", "ShapeLike"]
