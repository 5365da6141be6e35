"""``stack[index]``: a layer whose variables write to the stack, and whose attributes are fixed.

Flax has no hook for either, so its objects get a subclass that sees each assignment. A view is
known by its identity, so any copy of it is independent of the stack.
"""

from __future__ import annotations

import functools
import operator
import weakref
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx

Value = TypeVar("Value")

_OR_COPY = "For a layer that is independent of the stack, use nnx.clone(stack[index])."


@dataclass
class _Row:
    """Where a view's value lies in a stacked variable."""

    stacked: nnx.Variable[Any]
    position: int | None
    """That of the stack's axis, or None if the variable holds something other than one array."""
    index: int
    value: Any

    def write(self, new: Any) -> None:
        # Flax's transforms write back every variable of their arguments, changed or not.
        if new is self.value or _are_equal(new, self.value):
            return
        if self.position is None or not _has_same_type(new, self.value):
            raise ValueError(
                "One layer of a Stack can write only an array of the shape and dtype that it has. "
                f"Change all layers through stack.stacked. {_OR_COPY}"
            )
        whole = jnp.asarray(self.stacked.get_raw_value())
        place = (*[slice(None)] * self.position, self.index)
        if _are_equal(whole[place], self.value) is False:
            raise ValueError(
                "The Stack has changed since this layer was taken from it, and a write would undo "
                f"that. Index the stack again. {_OR_COPY}"
            )
        self.stacked.set_raw_value(whole.at[place].set(new))
        self.value = new


_ROWS: dict[int, _Row] = {}
_FIXED_MODULES: weakref.WeakValueDictionary[int, nnx.Module] = weakref.WeakValueDictionary()


class Viewable(nnx.Variable[Value]):
    """A variable that can be a view of one row of another."""

    __slots__ = ("__weakref__",)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if row := _ROWS.get(id(self)):
            row.write(self.get_raw_value())


def as_view(
    variable: nnx.Variable[Any], stacked: nnx.Variable[Any], position: int | None, index: int
) -> nnx.Variable[Any]:
    """A variable with the value of ``variable``, which writes to that row of ``stacked``."""
    value = variable.get_raw_value()
    view: nnx.Variable[Any] = _viewable(type(variable)).from_metadata(
        value, variable.get_metadata()
    )
    _ROWS[id(view)] = _Row(stacked, position, index, value)
    weakref.finalize(view, _ROWS.pop, id(view))
    return view


def fix_attributes(layer: Any) -> None:
    """Make the modules of a view refuse a new value for an attribute, which would be lost."""
    for _, module in nnx.iter_modules(layer):
        object.__setattr__(module, "__class__", _fixable(type(module)))
        _FIXED_MODULES[id(module)] = module


@functools.cache
def _viewable(cls: Any) -> Any:
    if issubclass(cls, Viewable):
        return cls

    def plain(self: Any) -> Any:
        return cls.from_metadata(self.get_raw_value(), self.get_metadata())

    return _subclass((Viewable, cls), plain)


@functools.cache
def _fixable(cls: Any) -> Any:
    def refuse(self: Any, name: str, value: Any = None) -> None:
        if id(self) in _FIXED_MODULES and _is_change(self, name, value):
            raise AttributeError(
                f"Cannot change {cls.__name__}.{name} in one layer of a Stack. Change it for all "
                f"layers in stack.stacked, or assign to a variable's .tensor. {_OR_COPY}"
            )

    def set_attribute(self: Any, name: str, value: Any) -> None:
        refuse(self, name, value)
        cls.__setattr__(self, name, value)

    def delete_attribute(self: Any, name: str) -> None:
        refuse(self, name)
        cls.__delattr__(self, name)

    def plain(self: Any) -> Any:
        module = object.__new__(cls)
        vars(module).update(vars(self))
        return module

    return _subclass((cls,), plain, __setattr__=set_attribute, __delattr__=delete_attribute)


def _is_change(module: Any, name: str, value: Any) -> bool:
    """Whether an assignment alters the layer. Flax's records and sown values do not."""
    if name.startswith(("__", "_pytree__")):
        return False
    if name in vars(module):
        return vars(module)[name] is not value
    is_private_note = name.startswith("_") and not nnx.is_data(value)  # As nn.compare leaves.
    return not (is_private_note or isinstance(value, nnx.Intermediate))


def _subclass(bases: tuple[Any, ...], plain: Any, **methods: Any) -> Any:
    """A class with the name of its last base. An instance is pickled as ``plain(instance)``."""

    def reduce(self: Any, protocol: int) -> Any:
        return operator.getitem, ([plain(self)], 0)

    cls = bases[-1]
    namespace = {"__module__": cls.__module__, "__reduce_ex__": reduce, **methods}
    return type(cls)(cls.__name__, bases, namespace)


def _has_same_type(a: Any, b: Any) -> bool:
    return all(getattr(a, name, None) == getattr(b, name, None) for name in ("shape", "dtype"))


def _are_equal(a: Any, b: Any) -> bool | None:
    """Whether two trees have the same values, NaN included. None if they are traced."""
    firsts, seconds = jax.tree.leaves(a), jax.tree.leaves(b)
    if len(firsts) != len(seconds):
        return False
    for x, y in zip(firsts, seconds, strict=True):
        if x is y:
            continue
        if isinstance(x, jax.core.Tracer) or isinstance(y, jax.core.Tracer):
            return None
        with jax.ensure_compile_time_eval():
            if not _has_same_type(x, y) or not jnp.all((x == y) | ((x != x) & (y != y))):
                return False
    return True
