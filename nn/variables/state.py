"""Flax variables with named axes."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import treescope
from flax import nnx

from named_axis.checks.arguments import as_stored
from named_axis.core.axes import Names, Shape
from named_axis.core.errors import AxisError
from named_axis.core.hints import ATTRIBUTES
from named_axis.display.text import axes_of
from named_axis.tensor import Tensor
from named_axis.trees.alignment import realign, reordered
from named_axis.trees.variables import (
    NAMES_KEY,
    SHARDING_KEY,
    STACK_KEY,
    ndim_of,
    stacked_names,
    trailing_names,
    variable_names,
)

from ..variables.views import Viewable

nnx.register_data_type(Tensor)

_OF_AUTOGRAD = ("backward", "grad", "requires_grad", "requires_grad_", "with_grad", "zero_grad")


class Variable(Viewable[jax.Array]):
    """Stores the plain array, which is what Flax and optax expect, with the names as metadata.

    Each of Flax's ways to write to a variable ends in one of the methods below, which align by name
    any value that has names. A plain array is stored unchanged.
    """

    __deepcopy__ = None  # Otherwise Flax forwards the lookup to the array, and copies only that.

    def __init__(self, value: Any, **metadata: Any) -> None:
        if isinstance(value, nnx.VariableMetadata) and isinstance(value.raw_value, Tensor):
            metadata[NAMES_KEY] = value.raw_value.names
            value = _by_position(value)
        elif isinstance(value, Tensor):
            metadata[NAMES_KEY] = value.names
            metadata.pop(STACK_KEY, None)
            value = value.array
        elif NAMES_KEY not in metadata:
            raise TypeError(
                f"nn.{type(self).__name__} needs a Tensor, but got {type(value).__name__}. "
                "Make one with Tensor(data, names)."
            )
        super().__init__(value, **metadata)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            try:
                return super().__getattr__(name)
            except AttributeError:
                if name.startswith("_") or not (hasattr(Tensor, name) or name in ATTRIBUTES):
                    raise
            raise AttributeError(_missing_attribute(type(self), name), name=name, obj=None)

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
            if isinstance(array, Tensor):  # No method sees what jax.tree.map puts in a variable.
                return _in_order(type(self), array, metadata)
        if STACK_KEY in metadata:
            return Tensor._wrap(array, trailing_names(metadata, ndim_of(array)))
        return Tensor._wrap(array, metadata[NAMES_KEY])

    @tensor.setter
    def tensor(self, value: Tensor) -> None:
        old = self.tensor
        array = as_stored(type(self).__name__, old.dtype, self._aligned(value, old))
        self.set_value(array.astype(old.dtype))

    def set_value(self, value: Any, **where: Any) -> None:
        """Write a value. ``variable[index] = value`` comes here too.

        Args:
            value: A Tensor or a variable, in any axis order, or a plain array.
            **where: Flax's ``index``, which selects a part by position.
        """
        if (named := _as_tensor(value)) is not None:
            if "index" in where:
                value = self._aligned_to_index(named, where["index"])
            else:
                value = self._aligned(named, self.tensor)
        old = self.get_raw_value()
        if "index" in where and isinstance(old, jax.Array):  # Only this keeps the old dtype.
            value = as_stored(type(self).__name__, old.dtype, value)
        super().set_value(value, **where)

    def set_raw_value(self, value: Any, **options: Any) -> None:
        """Write a value without hooks, as an optimizer does. A Tensor is aligned by name."""
        if (named := _as_tensor(value)) is not None:
            value = self._aligned(named, self.tensor)
        elif _gains_axes(self.get_raw_value(), value):
            raise AxisError(
                f"{type(self).__name__} with the axes {variable_names(self)} holds an array of "
                f"shape {self.get_raw_value().shape}, and cannot take one of {value.shape}. "
                "If that comes from a gradient for each example, reduce the gradients first. To "
                "add axes on purpose, use set_value()."
            )
        super().set_raw_value(value, **options)

    def update_from_state(self, variable_state: nnx.Variable[jax.Array]) -> None:
        """Take another variable's value, aligned by name, as ``nnx.update`` of a ``State`` does."""
        super().update_from_state(self._with_own_names(variable_state))

    def copy_from(self, other: nnx.Variable[jax.Array]) -> None:
        """Take another variable's value, aligned by name, and its metadata if the order is ours."""
        super().copy_from(self._with_own_names(other))

    @classmethod
    def from_metadata(cls, value: Any, attributes: dict[str, Any]) -> nnx.Variable[jax.Array]:
        """Make a variable in the order of ``attributes``, for ``replace`` and ``nnx.merge``."""
        if (named := _as_tensor(value)) is not None:
            value = _in_order(cls, named, attributes).array
        return super().from_metadata(value, attributes)

    def _aligned(self, value: Tensor, old: Tensor) -> jax.Array:
        """The array of ``value`` in the axis order of ``old``. Stacked axes may be unnamed."""
        if isinstance(value, Tensor) and value.ndim > len(value.names):
            stack = stacked_names(self.get_metadata(), old.ndim)
            if value.ndim - len(value.names) == len(stack) and old.names[: len(stack)] == stack:
                value = value.tag(stack)
        rule = "the old and new values must match"
        new: Tensor = realign(type(self).__name__, rule, value, old)
        return new.array

    def _aligned_to_index(self, value: Tensor, index: Any) -> jax.Array:
        """The array for ``variable[index]``. As any assignment does, it broadcasts."""
        if not value.ndim:
            return value.array
        names = _names_after_indexing(type(self), self.tensor, index)
        old = Tensor._wrap(self[index], names)
        if value.ndim == len(value.names) and set(value.names) <= set(names):
            named = Shape({name: extent for name, extent in axes_of(old) if name is not None})
            return value.broadcast_to(named).array
        return self._aligned(value, old)

    def _with_own_names(self, other: nnx.Variable[jax.Array]) -> nnx.Variable[jax.Array]:
        """``other``, or if its names differ, its value in our axis order with our metadata."""
        ours = self.get_metadata()
        theirs = other.get_metadata()
        same_names = theirs.get(NAMES_KEY) == ours[NAMES_KEY]
        same_stack = STACK_KEY not in ours or theirs.get(STACK_KEY) == ours[STACK_KEY]
        if same_names and same_stack and not isinstance(other.get_raw_value(), Tensor):
            return other
        named = _as_tensor(other)
        value = other.get_value() if named is None else self._aligned(named, self.tensor)
        return other.from_metadata(value, ours)

    def __treescope_repr__(self, path: str | None, subtree_renderer: Any) -> Any:
        shown = {"tensor": self.tensor}
        return treescope.repr_lib.render_object_constructor(
            type(self), shown, path, subtree_renderer
        )


def _missing_attribute(cls: type, name: str) -> str:
    """The message for an attribute that a variable lacks, but a Tensor has, or has a hint for."""
    start = f"{cls.__name__!r} object has no attribute {name!r}."
    if name in _OF_AUTOGRAD:
        return f"{start} Gradients come from nnx.grad, whose filter chooses the variables."
    if name == "data":
        return f"{start} Read or assign to `variable.tensor`."
    if name in ATTRIBUTES:
        return f"{start} With x = variable.tensor, use `{ATTRIBUTES[name]}`."
    return f"{start} Use `variable.tensor.{name}`."


def _by_position(box: nnx.VariableMetadata[Any]) -> nnx.VariableMetadata[Any]:
    """An initial value as Flax takes it: a plain array, with its sharding in stored order."""
    x = box.raw_value
    metadata = dict(box.metadata)
    if isinstance(sharding := metadata.get(SHARDING_KEY), dict):
        metadata[SHARDING_KEY] = tuple(sharding.get(name) for name in x.names)
    return dataclasses.replace(box, raw_value=x.array, metadata=metadata)


def _as_tensor(value: Any) -> Tensor | None:
    """A value with its names, if it has any."""
    if isinstance(value, Tensor):
        return value
    if not issubclass(type(value), nnx.Variable):  # Flax's isinstance is slow.
        return None
    contents = value.get_value()
    if isinstance(contents, Tensor):
        return contents
    if variable_names(value) is None:
        return None
    return Tensor._wrap(contents, trailing_names(value.get_metadata(), ndim_of(contents)))


def _in_order(cls: type, value: Tensor, metadata: dict[str, Any]) -> Tensor:
    """``value`` in the axis order that a variable's metadata gives. Extents are not checked."""
    names = trailing_names(metadata, len(value.names))
    if set(value.names) != set(names):
        raise AxisError(
            f"{cls.__name__} has the axes {names}, but got a value with {value.names}. "
            "rename() it, or make a new variable."
        )
    return reordered(value, names)


def _gains_axes(old: Any, new: Any) -> bool:
    return hasattr(old, "ndim") and getattr(new, "ndim", 0) > old.ndim


def _names_after_indexing(cls: type, x: Tensor, index: Any) -> Names:
    """The names of the axes that a positional index leaves."""
    keys = list(index) if isinstance(index, tuple) else [index]
    gap = next((i for i, key in enumerate(keys) if key is ...), len(keys))
    after = keys[gap + 1 :]
    keys = [*keys[:gap], *[slice(None)] * (x.ndim - gap - len(after)), *after]
    if len(keys) != x.ndim or not all(isinstance(key, slice) or _is_int(key) for key in keys):
        raise AxisError(
            f"{cls.__name__} can align a Tensor only with a part that ints and slices select. "
            "Write variable.tensor = variable.tensor.at[{name: index}].set(value)."
        )
    named_keys = zip(x.names, keys[x.ndim - len(x.names) :], strict=True)
    return tuple(name for name, key in named_keys if isinstance(key, slice))


def _is_int(key: Any) -> bool:
    return type(key) is int or (getattr(key, "shape", None) == () and key.dtype.kind in "iu")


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

    The arguments are those of ``Param``.

    Example:
        >>> mean = nn.BatchStat(na.zeros({"channel": 2}))
        >>> mean.tensor += 0.5
        >>> mean.tensor.to_list()
        [0.5, 0.5]
    """


class Buffer(Variable):
    """State that is neither trained nor a statistic.

    The arguments are those of ``Param``.

    Example:
        >>> nn.Buffer(na.arange("time", 3)).tensor.to_list()
        [0, 1, 2]
    """


def tensor_of(variable: Variable | None) -> Tensor | None:
    return None if variable is None else variable.tensor
