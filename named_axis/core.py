"""The array-plus-names pytree, and ``apply``: the one door between names and arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from named_axis import autograd, meshes
from named_axis.axes import (
    CACHE_SIZE,
    Axes,
    Names,
    Plan,
    Shape,
    Signature,
    View,
    align,
    as_name,
    bind,
    is_symbolic,
    positions,
)
from named_axis.errors import AxisError
from named_axis.host import require_unmasked, snapshot
from named_axis.kernels.varying import vary_alike

Kernel: TypeAlias = Callable[..., Any]

_NUMBERS = (int, float, complex, np.number, np.bool_)
_NUMPY = (np.generic, np.ndarray)
_LEAF_KEY = jax.tree_util.GetAttrKey("array")
_INLINE: Any = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True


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
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda x: (((_LEAF_KEY, x.array),), x._names),
            lambda names, leaves: cls._wrap(*leaves, names),  # type: ignore[call-arg]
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
        """The extent of one axis.

        Args:
            axis: One of the names.

        Returns:
            How many positions it has.

        Example:
            >>> na.zeros({"batch": 8, "embed": 4}).extent("embed")
            4
        """
        return extent_of("extent", self, axis)


# Below ``tensor``, which binds the ops as methods, a Tensor is known by its base class. Only a type
# checker looks upward, so that signatures can say ``Tensor`` without an import cycle.
if TYPE_CHECKING:
    from named_axis.tensor import Tensor as Tensor
else:
    Tensor = TensorBase

Operand: TypeAlias = Tensor | ArrayLike
"""A Tensor or a scalar: a Python number, or an array without axes."""


def is_tensor(value: object) -> bool:
    """The ``is_leaf`` of tree functions that should stop at a Tensor."""
    return isinstance(value, Tensor)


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
        return f"xarray's {kind}. Convert a DataArray with na.from_xarray()."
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
    """The shape of an operand that has to be a Tensor."""
    return bind(op, signature_of(op, x))


def operand_shape(op: str, x: object) -> Shape:
    """The shape of an operand that may also be a scalar, or None."""
    signature = _operand_signature(op, x)
    return bind(op, signature or ((), ()))


def extent_of(op: str, x: object, axis: str) -> int:
    """The extent of an axis that ``x`` has to have."""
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
            "can do without. Name them with Tensor(array, names)."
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


def _argument(operand: Any) -> Any:
    """An operand as a kernel should see it. A scalar is weakly typed unless it is JAX's own."""
    if isinstance(operand, Tensor):
        array = operand._array
        return snapshot(array) if type(array) is np.ndarray else array
    if isinstance(operand, _NUMPY):
        return snapshot(np.asarray(operand)) if operand.ndim else operand.item()
    return operand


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


# Running kernels.


def _viewed(array: Any, view: View) -> Any:
    if view is None or array is None:
        return array
    array = lax.transpose(array, [position for position in view if position is not None])
    return lax.expand_dims(array, [i for i, position in enumerate(view) if position is None])


def _types(values: Iterable[Any]) -> tuple[Hashable, ...]:
    """What tells equal values apart: 1 from 1.0 and True, and 0.0 from -0.0, in tuples too."""
    found: list[Any] = []
    pending = list(values)
    while pending:
        value = pending.pop()
        kind = type(value)
        found.append(kind)
        if kind is int:
            continue
        if isinstance(value, tuple):
            pending += value
        elif isinstance(value, (float, complex, np.inexact)):
            found.append(repr(value))
    return tuple(found)


@lru_cache(CACHE_SIZE)
def _compiled(
    kernel: Kernel,
    views: tuple[View, ...],
    static: tuple[tuple[str, Hashable], ...],
    types: tuple[Hashable, ...],
    layout: meshes.Layout,
) -> Kernel:
    """A kernel under ``jit``: one dispatch when eager, and inlined into an outer ``jit``.

    ``types`` are those of the static values. They only serve the cache, as part of its key.
    """

    def run(*arrays: Any) -> Any:
        arrays = vary_alike(arrays)
        return kernel(*map(_viewed, arrays, views), *arrays[len(views) :], **dict(static))

    run.__name__ = kernel.__name__
    on_mesh = layout.mesh is not None
    # Without an active mesh, it is the operands that tell jit the devices, even if it reads none.
    return jax.jit(meshes.laid_out(run, layout), inline=_INLINE, keep_unused=on_mesh)


def _has_floats(operands: Sequence[Any]) -> bool:
    """JAX takes a Python int as an int32, but beside floats any size makes sense."""
    return any(jnp.issubdtype(x.dtype, np.inexact) for x in filter(is_tensor, operands))


def _run(
    kernel: Kernel,
    names: Sequence[Names],
    operands: Sequence[Any],
    views: tuple[View, ...],
    static: dict[str, Any],
) -> tuple[Any, Any, list[autograd.Edge | None] | None]:
    """The class of the Tensors among the operands, the result, and its edges if it is tracked."""
    cls = None
    arrays: list[Any] = []
    edges = {}
    for operand in operands:
        array = operand
        if isinstance(operand, Tensor):
            cls = type(operand)
            array = operand._array
            if operand._edge is not None:
                edges[len(arrays)] = operand._edge
        # Nearly every operand is a JAX array, and is spared the call.
        arrays.append(_argument(operand) if isinstance(array, _NUMPY) else array)
    types = _types(static.values()) if static else ()
    layout = meshes.layout_of(operands, arrays, names)
    compiled = _compiled(kernel, views, tuple(static.items()), types, layout)
    try:
        result = compiled(*arrays)
    except OverflowError:
        if not _has_floats(operands):
            raise
        arrays = [float(a) if type(a) is int else a for a in arrays]
        result = compiled(*arrays)
    if not edges:
        return cls, result, None
    return cls, result, autograd.track(compiled, arrays, edges, result)


def apply(
    kernel: Kernel,
    names: Names,
    x: Tensor,
    /,
    *others: Any,
    views: tuple[View, ...] = (),
    **static: Any,
) -> Tensor:
    """Run ``kernel(*arrays, **static)``, and give its result ``names``.

    Operands are traced, so new values compile nothing. ``static`` must be hashable, immutable and
    free of names. ``views`` rearrange the leading operands, within the same dispatch.
    """
    cls, array, edges = _run(kernel, (names,), (x, *others), views, static)
    result: Tensor = cls._wrap(array, names, edges[0] if edges else None)
    return result


def apply_many(
    kernel: Kernel,
    names: Sequence[Names],
    x: Tensor,
    /,
    *others: Any,
    views: tuple[View, ...] = (),
    **static: Any,
) -> tuple[Tensor, ...]:
    """As ``apply``, for a kernel that returns a sequence of arrays."""
    cls, arrays, edges = _run(kernel, names, (x, *others), views, static)
    rows = zip(arrays, names, edges or [None] * len(names), strict=True)
    return tuple(cls._wrap(*row) for row in rows)


def apply_uncached(
    kernel: Kernel,
    names: Sequence[Names],
    /,
    *operands: Any,
    views: tuple[View, ...],
    **static: Any,
) -> tuple[Tensor, ...]:
    """As ``apply_many``, for a kernel that runs a user's code, which may read what changes.

    It runs afresh on each call, and nothing keeps ``static``. There is a view for each operand.
    """

    def as_array(operand: Any) -> Any:
        try:
            return None if operand is None else jnp.asarray(_argument(operand))
        except OverflowError:
            if not _has_floats(operands):
                raise
            return jnp.asarray(float(operand))

    def run(*arrays: Any) -> Any:
        return kernel(*map(_viewed, arrays, views), **static)

    tensors = {i: x for i, x in enumerate(operands) if isinstance(x, Tensor)}
    tracked = {i: x._edge for i, x in tensors.items() if x._edge is not None}
    arrays = list(map(as_array, operands))
    layout = meshes.layout_of(operands, arrays, names)
    function = meshes.laid_out(run, layout)
    if layout.mesh is not None:
        function = jax.jit(function, keep_unused=True)
    results, edges = autograd.run_tracked(function, arrays, tracked)
    wrap = next(iter(tensors.values()))._wrap
    return tuple(wrap(*row) for row in zip(results, names, edges, strict=True))


def relabel(x: Tensor, names: Names) -> Tensor:
    """The same array under other names, without a dispatch."""
    edge = None if x._edge is None else x._edge._replace(leaf=None)
    return x._wrap(x._array, names, edge)


# The three shapes that most ops have.


def elementwise(op: str, kernel: Kernel, x: Tensor, /, *others: Any, **static: Any) -> Tensor:
    """Apply a kernel to operands aligned by name."""
    plan = plan_of(op, (x, *others))
    return apply(kernel, plan.names, x, *others, views=plan.views, **static)


def along(
    op: str, kernel: Kernel, axes: Axes | None, x: Tensor, /, *others: Any, **static: Any
) -> Tensor:
    """As ``elementwise``, for a kernel that also takes the positions of some ``axes``."""
    plan = plan_of(op, (x, *others), axes)
    return apply(kernel, plan.names, x, *others, views=plan.views, axes=plan.axes, **static)


def reduce(
    op: str, kernel: Kernel, axes: Axes | None, x: Tensor, /, *others: Any, **static: Any
) -> Tensor:
    """As ``along``, for a kernel that removes those axes."""
    plan = plan_of(op, (x, *others), axes)
    return apply(kernel, plan.others, x, *others, views=plan.views, axes=plan.axes, **static)
