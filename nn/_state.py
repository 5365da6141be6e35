"""Flax variables with named axes."""

from __future__ import annotations

from typing import Any

import jax
import treescope
from flax import nnx

from named_axis.tensor import Tensor
from named_axis.trees.alignment import realign
from named_axis.trees.variables import NAMES_KEY

nnx.register_data_type(Tensor)


class Variable(nnx.Variable[jax.Array]):
    """Stores the plain array, which is what Flax and optax expect, with the names as metadata."""

    def __init__(self, value: Any, **metadata: Any) -> None:
        if isinstance(value, Tensor):
            metadata[NAMES_KEY] = value.names
            value = value.array
        elif NAMES_KEY not in metadata:
            raise TypeError(
                f"nn.{type(self).__name__} needs a Tensor, but got {type(value).__name__}. "
                "Make one with Tensor(data, names)."
            )
        super().__init__(value, **metadata)

    @property
    def tensor(self) -> Tensor:
        """The value with its names. Assign to it to update the variable, in any axis order."""
        metadata = self.get_metadata()
        array = self.get_raw_value()
        # For a plain array with no hook, get_value adds only a tree map: a fifth of an eager op.
        is_plain = not isinstance(array, jax.core.Tracer) and isinstance(array, jax.Array)
        has_hook = "on_get_value" in metadata or type(self).get_value is not Variable.get_value
        if has_hook or not is_plain:
            array = self.get_value()
        return Tensor._wrap(array, metadata[NAMES_KEY])

    @tensor.setter
    def tensor(self, value: Tensor) -> None:
        old = self.tensor
        new = realign(type(self).__name__, "the old and new values must match", value, old)
        self.set_value(new.array.astype(old.dtype))

    def __treescope_repr__(self, path: str | None, subtree_renderer: Any) -> Any:
        shown = {"tensor": self.tensor}
        return treescope.repr_lib.render_object_constructor(
            type(self), shown, path, subtree_renderer
        )


class Param(Variable, nnx.Param[jax.Array]):
    """A trained Tensor: ``Param(tensor).tensor`` gives it back.

    Args:
        value: A Tensor. The variable stores its array, and its names as metadata.
        **metadata: More metadata, as for any ``nnx.Variable``. ``torch_shape`` is the shape that
            the variable has in a PyTorch state dict, where that is not its own.

    Example:
        >>> nn.Param(na.zeros({"out": 2, "in": 3})).tensor.shape
        Shape(out=2, in=3)
    """


class BatchStat(Variable, nnx.BatchStat[jax.Array]):
    """A running statistic.

    Args:
        value: A Tensor. The variable stores its array, and its names as metadata.
        **metadata: More metadata, as for any ``nnx.Variable``. ``torch_shape`` is the shape that
            the variable has in a PyTorch state dict, where that is not its own.

    Example:
        >>> mean = nn.BatchStat(na.zeros({"channel": 2}))
        >>> mean.tensor += 0.5
        >>> mean.tensor.to_list()
        [0.5, 0.5]
    """


class Buffer(Variable):
    """State that is neither trained nor a statistic.

    Args:
        value: A Tensor. The variable stores its array, and its names as metadata.
        **metadata: More metadata, as for any ``nnx.Variable``. ``torch_shape`` is the shape that
            the variable has in a PyTorch state dict, where that is not its own.

    Example:
        >>> nn.Buffer(na.arange("time", 3)).tensor.to_list()
        [0, 1, 2]
    """


def tensor_of(variable: Variable | None) -> Tensor | None:
    """The value of an optional variable."""
    return None if variable is None else variable.tensor
