"""``Tensor``: reading and moving its data, Python's operators, and eager autograd."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from numpy.typing import NDArray

from named_axis._methods import Methods
from named_axis.checks.arguments import require_real
from named_axis.checks.conversion import Placement, as_array, as_placement
from named_axis.checks.numpy_functions import ArrayFunction
from named_axis.checks.values import checked_division
from named_axis.core import autograd, hints, meshes
from named_axis.core.apply import Kernel, apply, elementwise, relabel
from named_axis.core.axes import Axes, as_names, as_shape, distinct, minus, positions, union
from named_axis.core.base import Operand, is_foreign, shape_of
from named_axis.core.errors import AxisError
from named_axis.core.host import snapshot
from named_axis.core.registry import register
from named_axis.display import card, completion, plots, text, xarray_bridge
from named_axis.kernels.elementwise import arithmetic as arithmetic_kernels
from named_axis.kernels.precision import numeric
from named_axis.kernels.shape import structure as structure_kernels
from named_axis.ops.elementwise import arithmetic, complex_numbers, masks
from named_axis.ops.indexing import lookup
from named_axis.ops.products import contraction
from named_axis.ops.shape import structure, symbols
from named_axis.trees.alignment import realign

_Operator = Callable[["Tensor", Operand], "Tensor"]


def _operator(name: str, function: Callable[[Tensor, Any], Tensor]) -> _Operator:
    """The method of a binary operator, which gives a foreign operand its turn."""

    def method(x: Tensor, other: Operand) -> Tensor:
        if not isinstance(other, Tensor) and is_foreign(other):
            return NotImplemented  # type: ignore[no-any-return]
        return function(x, other)

    method.__name__ = f"__{name}__"
    method.__qualname__ = f"Tensor.__{name}__"
    return method


def _reflected(op: str, kernel: Kernel) -> _Operator:
    def reflected(x: Tensor, lhs: Any) -> Tensor:
        return elementwise(op, kernel, lhs, x)

    return reflected


def _operators(name: str, op: str, kernel: Kernel) -> tuple[_Operator, _Operator]:
    """An elementwise operator and its reflection."""
    forward = partial(elementwise, op, kernel)
    return _operator(name, forward), _operator(f"r{name}", _reflected(op, kernel))


def _divisions(name: str, op: str, kernel: Kernel) -> tuple[_Operator, _Operator]:
    """As ``_operators``, for those that cannot divide integers by zero."""

    def divide(a: Any, b: Any) -> Tensor:
        return checked_division(op, elementwise(op, kernel, a, b), b)

    return _operator(name, divide), _operator(f"r{name}", lambda x, lhs: divide(lhs, x))


class Tensor(Methods):
    """A JAX array whose axes have names. It is immutable, and a pytree with one leaf.

    Args:
        data: A JAX or NumPy array, a number, or nested lists. NumPy's memory is copied.
            Tensors in the lists, and xarray's arrays, are aligned with ``names``.
        names: A name for each axis, outermost first. The extents of a mapping are checked.
        dtype: The type of the elements; by default, that of ``data``.
        device: A JAX device, a sharding, or a string such as ``"cpu"`` or ``"cuda:1"``.

    Example:
        >>> Tensor([[1, 2, 3], [4, 5, 6]], ("batch", "embed"))
        Tensor(batch=2, embed=3; int32)
        [[1, 2, 3],
         [4, 5, 6]]
    """

    __slots__ = ()

    def __init__(
        self,
        data: Any,
        names: Axes = (),
        dtype: DTypeLike | None = None,
        *,
        device: Placement | None = None,
    ) -> None:
        self._names = as_names("Tensor", names)
        self._edge = None
        self._array = as_array("Tensor", data, dtype, device, self._names)
        if self._array.ndim != len(self._names):
            raise AxisError(
                f"Tensor got the names {self._names} for data of shape {self._array.shape}. "
                "It needs one name for each axis."
            )
        if isinstance(names, Mapping):
            union("Tensor", as_shape("Tensor", names), self.shape)

    # Reading.

    @property
    def device(self) -> Any:
        """The device that holds the data, or its sharding if there are several."""
        return self._array.device

    @property
    def real(self) -> Tensor:
        """The real part."""
        return complex_numbers.real(self)

    @property
    def imag(self) -> Tensor:
        """The imaginary part. That of a real number is 0."""
        return complex_numbers.imag(self)

    def to_array(self, *names: Axes) -> jax.Array:
        """The array with its axes in this order; with no names, in stored order.

        Name every axis, one by one or as a sequence. A Tensor that ``backward`` tracks has to be
        detached first.
        """
        return self._ordered("to_array", names).array

    def to_numpy(self, *names: Axes) -> NDArray[Any]:
        """A writable NumPy copy, with its axes in the order given, as for ``to_array``."""
        return np.array(self._ordered("to_numpy", names)._array)

    def _ordered(self, op: str, names: tuple[Axes, ...]) -> Tensor:
        return structure.in_order(op, self, structure.spread(op, names)) if names else self

    def to_list(self) -> Any:
        """The values as nested lists, in stored order."""
        return np.asarray(self._array).tolist()

    def to_vec(self) -> list[Any]:
        """The values as one flat list, row-major in stored order."""
        values: list[Any] = np.asarray(self._array).ravel().tolist()
        return values

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            self._refuse_many("item")
        return self._array.item()

    def scalar(self) -> jax.Array:
        """A Tensor without axes as a 0-d array, which is what plain ``jax.grad`` wants."""
        self._single_value("scalar")
        return self.array

    def _single_value(self, op: str) -> Any:
        if shape_of(op, self):
            self._refuse_many(op)
        return self._array

    def _refuse_many(self, op: str) -> NoReturn:
        raise AxisError(
            f"{op} needs a single value, but this Tensor has the shape {shape_of(op, self)}. "
            "Reduce it first, as with sum(), mean(), any() or all()."
        )

    def __float__(self) -> float:
        return float(self._single_value("float"))

    def __int__(self) -> int:
        return int(self._single_value("int"))

    def __complex__(self) -> complex:
        return complex(self._single_value("complex"))

    def __bool__(self) -> bool:
        return bool(self._single_value("bool"))

    def __format__(self, spec: str) -> str:
        is_scalar = text.extents_of(self) == () and not self._names
        if spec or is_scalar:
            return format(self._single_value("format"), spec)
        return repr(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        """Lend the memory, in stored order, as to ``torch.from_dlpack``. Do not write to it."""
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    # NumPy then defers to the reflected operators, which ask for names.
    __array_ufunc__ = None
    __array_function__ = ArrayFunction()

    def __iter__(self) -> NoReturn:
        raise TypeError("A Tensor has no first axis to iterate over. Use unstack(axis).")

    if not TYPE_CHECKING:  # Or a checker would accept len(x), and any misspelt method.

        def __len__(self) -> NoReturn:
            raise TypeError("A Tensor has no first axis, and so no len(). Use `x.extent(axis)`.")

        @property
        def __jax_array__(self) -> Callable[[], hints.NotAnArray] | None:
            """Make ``jax.numpy``, and so stock layers, refuse a Tensor that has names."""
            return partial(hints.NotAnArray, self._names) if self._names else None

        def __getattr__(self, name: str) -> Any:
            if message := hints.missing_attribute(type(self), name):
                # Without the object, Python adds no guess of its own.
                raise AttributeError(message, name=name, obj=None)
            return object.__getattribute__(self, name)  # Python's own error, or a property's.

    def __copy__(self) -> Tensor:
        return self._wrap(self._array, self._names, self._edge)

    def __getstate__(self) -> dict[str, Any]:
        if self._edge is not None and self._edge.leaf is not None:
            return {"array": self._array, "names": self._names, "grad": self._edge.leaf.gradient}
        return {"array": self.array, "names": self._names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._array = state["array"]
        self._names = state["names"]
        self._edge = autograd.new_leaf(state["grad"]) if "grad" in state else None

    # Showing.

    to_html = card.to_html
    to_xarray = xarray_bridge.to_xarray
    plot = plots.plot
    symbol = symbols.symbol

    def __repr__(self) -> str:
        return text.text(self)

    def _repr_html_(self) -> str:
        return card.to_html(self)

    def __treescope_repr__(self, path: str | None, subtree_renderer: object) -> Any:
        return importlib.import_module("named_axis.display.treescope_view").render(self, path)

    def __treescope_ndarray_adapter__(self) -> Any:
        return importlib.import_module("named_axis.display.treescope_view").adapter(self)

    # Eager autograd.

    def with_grad(self) -> Tensor:
        """The same values as a new leaf, whose ``grad`` is filled by ``backward``.

        Example:
            >>> x = Tensor([1.0, 2.0], "i").with_grad()
            >>> x.square().sum().backward()
            >>> x.grad.to_list()
            [2.0, 4.0]
        """
        shape = shape_of("with_grad", self)
        if not jnp.issubdtype(self.dtype, jnp.inexact):
            raise TypeError(f"with_grad needs floats, but got {self.dtype}. Use astype(float).")
        autograd.require_eager("with_grad()", self._array)
        return self._wrap(self._array, tuple(shape), autograd.new_leaf())

    @property
    def requires_grad(self) -> bool:
        """Whether this is a leaf made by ``with_grad``, or was computed from one."""
        return self._edge is not None

    @property
    def grad(self) -> Tensor | None:
        """What ``backward`` has added up for a leaf. None before that, and for any other Tensor."""
        leaf = None if self._edge is None else self._edge.leaf
        gradient = None if leaf is None else leaf.gradient
        return None if gradient is None else self._wrap(gradient, self._names)

    def zero_grad(self) -> None:
        """Set ``grad`` back to None."""
        if self._edge is not None and self._edge.leaf is not None:
            self._edge.leaf.clear()

    def backward(self, gradient: Tensor | None = None) -> None:
        """Add this value's gradient to the ``grad`` of each leaf, and free the graph.

        Args:
            gradient: The gradient with respect to this Tensor, with its axes in any order. A Tensor
                without axes needs none.
        """
        if self._edge is None:
            raise ValueError(
                "backward() needs a Tensor that was computed from one made by with_grad(). For "
                "the parameters of a Flax module use nnx.grad, and under jit use na.grad."
            )
        if gradient is None:
            if self.shape:
                raise AxisError(
                    f"backward needs a single value, but got the shape {self.shape}. Reduce it "
                    "with sum() or mean(), or pass a gradient of that shape."
                )
            require_real("backward", self)
            start = jax.device_put(np.ones((), self.dtype))
        else:
            rule = "a Tensor and its gradient must match"
            start = realign("backward", rule, gradient, self).astype(self.dtype).array
        autograd.backward(self._edge, meshes.sharded_like(start, self._array))

    # Moving.

    @register(namespace="Tensor")
    def astype(self, dtype: DTypeLike) -> Tensor:
        """The values in another dtype.

        ``float`` and ``int`` have 32 bits, unless JAX has 64 enabled. The gradient flows from one
        float dtype to another.
        """
        return apply(structure_kernels.astype, self._names, self, dtype=dtype)

    def to(self, device: Placement) -> Tensor:
        """The values on another device. The gradient flows back to where they were.

        Args:
            device: A JAX device, a sharding, or a string such as ``"cpu"`` or ``"cuda:1"``.
        """
        is_buffer = isinstance(self._array, np.ndarray)
        source = jnp.asarray(snapshot(self._array)) if is_buffer else self._array
        array = jax.device_put(source, as_placement(device))
        if self._edge is None:
            return self._wrap(array, self._names)
        autograd.require_eager("to()", array)
        return self._wrap(array, self._names, autograd.track_move(self._edge, source))

    def block_until_ready(self) -> Tensor:
        """Wait until the values have been computed."""
        jax.block_until_ready(self._array)
        return self

    def detach(self) -> Tensor:
        """The same values, through which no gradient flows."""
        return self._wrap(lax.stop_gradient(self._array), self._names)

    @register(namespace="Tensor")
    def clone(self) -> Tensor:
        """A copy in its own buffer, which survives a donation. It shares the original's graph."""
        if self._edge is None:
            return apply(jnp.copy, self._names, self)
        array = jnp.copy(self._array)
        autograd.require_eager("clone()", array)
        return self._wrap(array, self._names, self._edge)

    def tag(self, *names: Axes) -> Tensor:
        """Name the leading axes that a plain ``jax.vmap`` or ``lax.scan`` has added.

        Args:
            *names: A new name for each axis that has none, outermost first. The names of the axes
                that come next may follow, so it does no harm to tag what ``na.vmap`` has named.

        Example:
            >>> x = na.zeros({"embed": 4, "batch": 8})
            >>> jax.vmap(lambda row: row.softmax("embed"))(x.untag("batch")).tag("batch").shape
            Shape(batch=8, embed=4)
        """
        new = structure.spread("tag", names)
        unnamed = max(len(self._extents("tag")) - len(self._names), 0)
        if new[unnamed:] == self._names[: len(new[unnamed:])]:
            new = new[:unnamed]
        if len(new) != self.ndim - len(self._names):
            raise AxisError(
                f"tag got the names {new} for ({text.describe_axes(self)}). "
                "It needs one for each axis that has none."
            )
        return relabel(self, distinct("tag", (*new, *self._names)))

    def untag(self, *names: Axes) -> Tensor:
        """Move these axes to the front, in this order, and drop their names, for a JAX transform.

        Returns:
            A Tensor that names only its trailing axes. Ops refuse it until the transform has taken
            the others away, or ``tag`` has named them.

        Example:
            >>> rows = na.zeros({"embed": 4, "batch": 8}).untag("batch")
            >>> rows.names, rows.array.shape
            (('embed',), (8, 4))
        """
        shape = shape_of("untag", self)
        leading = structure.spread("untag", names)
        positions("untag", shape, leading)
        rest = minus(shape, leading)
        return relabel(structure.in_order("untag", self, (*leading, *rest)), rest)

    # Indexing.

    def __getitem__(self, index: lookup.Index) -> Tensor:
        """Index by name, with ints, slices, lists and int Tensors.

        Index Tensors are pointwise on the names that they share, with each other or with ``x``.

        Args:
            index: For each axis to index, an int, a slice, a list of ints, an int Tensor, or
                bools along that axis, which keep the true entries and cannot be traced.

        Returns:
            The other axes as they are. An int removes its axis, a slice or a list keeps it, and a
            Tensor puts its own axes in its place.

        Example:
            >>> x = Tensor([[1, 2, 3], [4, 5, 6]], ("row", "col"))
            >>> x[{"row": -1, "col": slice(2)}].to_list()
            [4, 5]
        """
        return lookup.read("indexing", self, index)

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise TypeError("A Tensor is immutable. Use x = x.at[index].set(value).")

    @property
    def at(self) -> lookup.At:
        """Update by index: ``x.at[index].set(value)``, or ``add``, ``multiply``, ``min``, ``max``.

        Example:
            >>> na.zeros({"b": 2, "c": 2}).at[{"c": 1}].set(Tensor([7, 8], "b")).to_list()
            [[0.0, 7.0], [0.0, 8.0]]
        """
        return lookup.At(self)

    # Operators.

    __add__, __radd__ = _operators("add", "add", numeric(jnp.add))
    __sub__, __rsub__ = _operators("sub", "sub", numeric(jnp.subtract))
    __mul__, __rmul__ = _operators("mul", "mul", numeric(jnp.multiply))
    __truediv__, __rtruediv__ = _operators("truediv", "div", arithmetic_kernels.div)
    __floordiv__, __rfloordiv__ = _divisions("floordiv", "//", arithmetic_kernels.floor_divide)
    __mod__, __rmod__ = _divisions("mod", "%", arithmetic_kernels.remainder)
    __and__, __rand__ = _operators("and", "&", numeric(jnp.bitwise_and))
    __or__, __ror__ = _operators("or", "|", numeric(jnp.bitwise_or))
    __xor__, __rxor__ = _operators("xor", "^", numeric(jnp.bitwise_xor))
    __lshift__, __rlshift__ = _operators("lshift", "<<", numeric(jnp.left_shift))
    __rshift__, __rrshift__ = _operators("rshift", ">>", numeric(jnp.right_shift))
    __pow__ = _operator("pow", arithmetic.pow)
    __rpow__ = _operator("rpow", _reflected("pow", arithmetic_kernels.power))
    __rmatmul__ = _operator("rmatmul", lambda x, lhs: contraction.matmul(lhs, x))
    __neg__ = arithmetic.neg
    __abs__ = arithmetic.abs
    __gt__ = _operator("gt", masks.gt)
    __ge__ = _operator("ge", masks.ge)
    __lt__ = _operator("lt", masks.lt)
    __le__ = _operator("le", masks.le)
    __hash__ = None  # type: ignore[assignment]

    def __matmul__(self, rhs: Tensor, axis: str | None = None) -> Tensor:
        return NotImplemented if is_foreign(rhs) else contraction.matmul(self, rhs, axis)

    def __pos__(self) -> Tensor:
        return self

    def __invert__(self) -> Tensor:
        return elementwise("~", numeric(jnp.invert), self)

    def __eq__(self, rhs: Any) -> Tensor:  # type: ignore[override]
        return NotImplemented if is_foreign(rhs) else masks.eq(self, rhs)

    def __ne__(self, rhs: Any) -> Tensor:  # type: ignore[override]
        return NotImplemented if is_foreign(rhs) else masks.ne(self, rhs)


completion.install()
