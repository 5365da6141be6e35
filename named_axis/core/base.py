"""The pytree of an array and its axis names, and reading the shapes of operands."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from named_axis.core import autograd
from named_axis.core.axes import (
    Axes,
    Names,
    Plan,
    Shape,
    Signature,
    align,
    as_name,
    bind,
    is_symbolic,
    positions,
)
from named_axis.core.errors import AxisError
from named_axis.core.host import require_unmasked

_NUMBERS = (int, float, complex, np.number, np.bool_)
_LEAF_KEY = jax.tree_util.GetAttrKey("array")


class TensorBase:
    """An array and the names of its trailing axes: all that ops need to know of a ``Tensor``.

    Ops build results of their operand's class, so they never import the subclass that binds them.
    """

    __slots__ = ("__weakref__", "_array", "_edge", "_names")

    _array: Any
    _names: Names
    _edge: autograd.Edge | None
    """Its place in the graph of ``backward``, if it is tracked."""

    @classmethod
    def _wrap(cls, array: Any, names: Names, edge: autograd.Edge | None = None) -> Self:
        self = object.__new__(cls)
        self._array = array
        self._names = names
        self._edge = edge
        return self

    def __init_subclass__(cls) -> None:
        # Unflattening checks nothing: JAX, optax and Orbax put all sorts of things in the leaf.
        def unflatten(names: Names, leaves: Iterable[Any]) -> Any:
            (leaf,) = leaves
            if type(leaf).__name__ == "ArrayRepr":
                return _table_entry(names, leaf)
            return cls._wrap(leaf, names)

        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda x: (((_LEAF_KEY, x.array),), x._names),
            unflatten,
            lambda x: ((x.array,), x._names),
        )

    @property
    def array(self) -> jax.Array:
        """The underlying array, with its axes in stored order."""
        if self._edge is not None:
            raise autograd.would_drop("Taking the array, as transforms and pytrees do,")
        array: jax.Array = self._array
        return array

    @property
    def names(self) -> Names:
        """The names of the axes, in stored order."""
        return self._names

    @property
    def shape(self) -> Shape:
        """The extent of each axis, by name."""
        return shape_of("shape", self)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        dtype: np.dtype[Any] = self._array.dtype
        return dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._extents("ndim"))

    @property
    def size(self) -> int:
        """The number of elements."""
        size: int = math.prod(self._extents("size"))
        return size

    def _extents(self, op: str) -> tuple[int, ...]:
        """The shape of the array, whether or not the names fit it."""
        if isinstance(self._array, TensorBase):
            raise _nested(op, self._names)
        extents: tuple[int, ...] = self._array.shape
        return extents

    def extent(self, axis: str) -> int:
        """The extent of one axis."""
        return extent_of("extent", self, axis)


def _table_entry(names: Names, placeholder: Any) -> str:
    """The text for a Tensor whose array ``nnx.tabulate`` has replaced with its ``ArrayRepr``.

    Flax can format only built-in containers, and if it fails it leaves every layer's class broken.
    """
    labels = ("?",) * (len(placeholder.shape) - len(names)) + names
    axes = (f"{label}={extent}" for label, extent in zip(labels, placeholder.shape, strict=False))
    return f"{placeholder.dtype}({', '.join(axes)})"


# Below ``tensor``, which binds the ops as methods, a Tensor is known by its base class. Only a type
# checker looks upward, so that signatures can say ``Tensor`` without an import cycle.
if TYPE_CHECKING:
    from named_axis.tensor import Tensor as Tensor
else:
    Tensor = TensorBase

Operand: TypeAlias = Tensor | ArrayLike
"""A Tensor or a scalar: a Python number, or an array without axes."""


def is_tensor(value: object) -> bool:
    return isinstance(value, Tensor)


def holds_keys(value: object) -> bool:
    """Whether this is a Tensor of JAX random keys."""
    if not isinstance(value, Tensor) or not isinstance(value._array, jax.Array):
        return False
    return jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


# Reading operands.


def _not_a_tensor(x: object) -> str:
    """What ``x`` is, and how to make a Tensor of it."""
    kind = type(x).__name__
    packages = {cls.__module__.partition(".")[0] for cls in type(x).__mro__}
    if hasattr(type(x), "tensor"):
        return f"{kind}. Use its .tensor."
    if "torch" in packages and hasattr(x, "detach"):
        return (
            f"PyTorch's {kind}. Convert it with Tensor(t.detach().cpu().numpy(), names), "
            "or a single value with t.item()."
        )
    if "xarray" in packages:
        return (
            f"xarray's {kind}. Convert all fields in one call, x, y = na.from_xarray((x, y)), "
            "which puts them in one order of labels."
        )
    return f"{kind}. Make one with Tensor(data, names)."


def _nested(op: str, names: Names) -> AxisError:
    return AxisError(
        f"{op} got a Tensor with the names {names} that holds another Tensor, as after "
        "jax.jacfwd, jax.jacrev or jax.hessian. Use na.jacobian or na.hessian, or name all of "
        "its axes, the output's first, with Tensor(jax.tree.leaves(x)[0], names)."
    )


def signature_of(op: str, x: object) -> Signature:
    """The names and extents of an operand that has to be a Tensor."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{op} needs a Tensor, but got {_not_a_tensor(x)}")
    if isinstance(x._array, Tensor):
        raise _nested(op, x._names)
    try:
        return x._names, x._array.shape
    except AttributeError:
        raise TypeError(
            f"{op} got a Tensor with the names {x._names} that holds "
            f"{type(x._array).__name__} in place of an array, as after jax.tree.map."
        ) from None


def shape_of(op: str, x: object) -> Shape:
    return bind(op, signature_of(op, x))


def operand_shape(op: str, x: object) -> Shape:
    """The shape of an operand that may also be a scalar, or None."""
    signature = _operand_signature(op, x)
    return bind(op, signature or ((), ()))


def extent_of(op: str, x: object, axis: str) -> int:
    shape = shape_of(op, x)
    positions(op, shape, (as_name(op, axis),))
    return shape[axis]


def _operand_signature(op: str, x: object) -> Signature | None:
    if isinstance(x, Tensor):
        return signature_of(op, x)
    if x is None or isinstance(x, _NUMBERS) or is_symbolic(x):
        return None
    if isinstance(x, np.ndarray | jax.Array):
        require_unmasked(op, x)
        if x.ndim == 0:
            return None
        raise AxisError(
            f"{op} got an array of shape {x.shape} whose axes have no names, and only a scalar "
            "can do without. Name them with Tensor(array, names). If they come from xarray, "
            "convert all fields in one call of na.from_xarray."
        )
    found = "str. For several axes, pass a tuple." if isinstance(x, str) else _not_a_tensor(x)
    raise TypeError(f"{op} needs a Tensor or a scalar, but got {found}")


def is_foreign(value: object) -> bool:
    """Whether an operator should leave ``value`` to its own type's reflected method.

    An array of any library is not foreign, because its method would read a Tensor by position.
    """
    if isinstance(value, (Tensor, _NUMBERS)) or type(value) in (list, tuple):
        return False
    is_array = hasattr(type(value), "__array__") or hasattr(value, "dtype")
    return not (is_array or hasattr(type(value), "tensor") or is_symbolic(value))


def plan_of(op: str, operands: Sequence[object], axes: Axes | None = ()) -> Plan:
    """The cached plan that aligns Tensors, scalars and Nones by the elementwise rule."""
    signatures = []
    for x in operands:
        read = signature_of if isinstance(x, Tensor) else _operand_signature
        signatures.append(read(op, x))
    return align(op, tuple(signatures), hashable(axes))


def hashable(axes: Any) -> Any:
    """An ``axes`` argument as a cache key. Checking it is left to the cached plan."""
    if axes is None or isinstance(axes, (str, tuple, frozenset)):
        return axes
    if isinstance(axes, set):
        return frozenset(axes)
    return tuple(axes) if isinstance(axes, Iterable) else axes
