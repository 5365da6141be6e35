"""``Tensor``: reading and moving its data, Python's operators, and the ops as methods."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from numpy.typing import NDArray

from named_axis import autograd
from named_axis.axes import Axes, as_names, as_shape, distinct, minus, positions, union
from named_axis.checks import require_real
from named_axis.conversion import Placement, as_array, as_placement
from named_axis.core import Kernel, Named, Operand, apply, elementwise, relabel, shape_of
from named_axis.display import card, plots, text, xarray_bridge
from named_axis.errors import AxisError
from named_axis.kernels import arithmetic as arithmetic_kernels
from named_axis.kernels import structure as structure_kernels
from named_axis.ops import (
    activations,
    arithmetic,
    contraction,
    convolution,
    distances,
    lookup,
    masks,
    normalising,
    ordering,
    pieces,
    pooling,
    reductions,
    resampling,
    structure,
    symbols,
    windows,
)
from named_axis.ops import dropout as dropout_ops
from named_axis.ops import softmax as softmax_ops
from named_axis.trees.alignment import realign

_Operator = Callable[["Tensor", Operand], "Tensor"]


def _operators(op: str, kernel: Kernel) -> tuple[_Operator, _Operator]:
    """A binary operator and its reflection."""

    def forward(x: Tensor, rhs: Operand) -> Tensor:
        return elementwise(op, kernel, x, rhs)

    def reflected(x: Tensor, lhs: Any) -> Tensor:
        result: Tensor = elementwise(op, kernel, lhs, x)
        return result

    return forward, reflected


class Tensor(Named):
    """A JAX array whose axes have names. It is immutable, and a pytree with one leaf.

    ``data`` is an array, a number or nested lists, and ``names`` has a name for each of its axes.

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
        self._names, self._edge = as_names("Tensor", names), None
        self._array = as_array("Tensor", data, dtype, device)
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

    def to_array(self, *names: Axes) -> jax.Array:
        """The array with its axes in this order; with no names, in stored order."""
        return self._ordered("to_array", names).array

    def to_numpy(self, *names: Axes) -> NDArray[Any]:
        """A NumPy copy with its axes in this order; with no names, in stored order."""
        return np.array(self._ordered("to_numpy", names)._array)

    def _ordered(self, op: str, names: tuple[Axes, ...]) -> Self:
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
        self._only("scalar")
        return self.array

    def _only(self, op: str) -> Any:
        if shape_of(op, self):
            self._refuse_many(op)
        return self._array

    def _refuse_many(self, op: str) -> NoReturn:
        raise AxisError(
            f"{op} needs a single value, but this Tensor has the shape {shape_of(op, self)}. "
            "Reduce it first, as with sum(), mean(), any() or all()."
        )

    def __float__(self) -> float:
        return float(self._only("float"))

    def __int__(self) -> int:
        return int(self._only("int"))

    def __complex__(self) -> complex:
        return complex(self._only("complex"))

    def __bool__(self) -> bool:
        return bool(self._only("bool"))

    def __format__(self, spec: str) -> str:
        if spec or (getattr(self._array, "shape", None) == () and not self._names):
            return format(self._only("format"), spec)
        return repr(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.array, dtype, copy=copy)

    # NumPy then defers to the reflected operators, which ask for names.
    __array_ufunc__ = None

    def __iter__(self) -> NoReturn:
        raise TypeError("A Tensor has no first axis to iterate over. Use unstack(axis).")

    def __copy__(self) -> Self:
        return self._wrap(self._array, self._names, self._edge)

    def __getstate__(self) -> dict[str, Any]:
        if self._edge is not None and self._edge.leaf is not None:
            return {"array": self._array, "names": self._names, "grad": self._edge.leaf.gradient}
        return {"array": self.array, "names": self._names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._array, self._names = state["array"], state["names"]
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

    def with_grad(self) -> Self:
        """The same values as a new leaf, whose ``grad`` is filled by ``backward``.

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
    def grad(self) -> Self | None:
        """What ``backward`` has added up for a leaf. None before that, and for any other Tensor."""
        leaf = None if self._edge is None else self._edge.leaf
        if leaf is None or leaf.gradient is None:
            return None
        return self._wrap(leaf.gradient, self._names)

    def zero_grad(self) -> None:
        """Set ``grad`` back to None."""
        if self._edge is not None and self._edge.leaf is not None:
            self._edge.leaf.gradient = None

    def backward(self, gradient: Tensor | None = None) -> None:
        """Add this value's gradient to the ``grad`` of each leaf, and free the graph.

        A Tensor with axes needs a ``gradient`` of its own shape to start from.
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
        autograd.backward(self._edge, start)

    # Moving.

    def astype(self, dtype: DTypeLike) -> Self:
        """The values in another dtype."""
        return apply(structure_kernels.astype, self._names, self, dtype=dtype)

    def to(self, device: Placement) -> Self:
        """The values on another device: a JAX device, a sharding, or a string like ``"cpu"``."""
        array = jax.device_put(self._array, as_placement(device))
        if self._edge is None:
            return self._wrap(array, self._names)
        autograd.require_eager("to()", array)
        return self._wrap(array, self._names, autograd.track_move(self._edge, self._array))

    def block_until_ready(self) -> Self:
        """Wait until the values have been computed."""
        jax.block_until_ready(self._array)
        return self

    def detach(self) -> Self:
        """The same values, through which no gradient flows."""
        return self._wrap(lax.stop_gradient(self._array), self._names)

    def clone(self) -> Self:
        """A copy in its own buffer, which survives a donation. It shares the original's graph."""
        if self._edge is None:
            return apply(jnp.copy, self._names, self)
        array = jnp.copy(self._array)
        autograd.require_eager("clone()", array)
        return self._wrap(array, self._names, self._edge)

    def tag(self, *names: Axes) -> Self:
        """Name the leading axes that a plain ``jax.vmap`` or ``lax.scan`` has added.

        >>> x = na.zeros({"embed": 4, "batch": 8})
        >>> jax.vmap(lambda row: row.softmax("embed"))(x.untag("batch")).tag("batch").shape
        Shape(batch=8, embed=4)
        """
        new = structure.spread("tag", names)
        if len(new) != self.ndim - len(self._names):
            raise AxisError(
                f"tag got the names {new} for ({text.describe_axes(self)}). "
                "It needs one for each axis that has none."
            )
        return relabel(self, distinct("tag", (*new, *self._names)))

    def untag(self, *names: Axes) -> Self:
        """Move these axes to the front and drop their names, ready for a plain JAX transform."""
        shape, leading = shape_of("untag", self), structure.spread("untag", names)
        positions("untag", shape, leading)
        rest = minus(shape, leading)
        return relabel(structure.in_order("untag", self, (*leading, *rest)), rest)

    # Indexing.

    def __getitem__(self, index: lookup.Index) -> Self:
        """Index by name, with ints, slices, lists and int Tensors.

        Index Tensors are pointwise on the names that they share, with each other or with ``x``.

        >>> Tensor([[1, 2, 3], [4, 5, 6]], ("row", "col"))[{"row": -1, "col": slice(2)}].to_list()
        [4, 5]
        """
        return lookup.read("indexing", self, index)

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise TypeError("A Tensor is immutable. Use x = x.at[index].set(value).")

    @property
    def at(self) -> lookup.At[Self]:
        """Update by index: ``x.at[index].set(value)``, or ``add``, ``multiply``, ``min``, ``max``.

        >>> na.zeros({"b": 2, "c": 2}).at[{"c": 1}].set(Tensor([7, 8], "b")).to_list()
        [[0.0, 7.0], [0.0, 8.0]]
        """
        return lookup.At(self)

    # Operators.

    __add__, __radd__ = _operators("add", arithmetic_kernels.add)
    __sub__, __rsub__ = _operators("sub", arithmetic_kernels.sub)
    __mul__, __rmul__ = _operators("mul", arithmetic_kernels.mul)
    __truediv__, __rtruediv__ = _operators("div", arithmetic_kernels.div)
    __floordiv__, __rfloordiv__ = _operators("//", arithmetic_kernels.floor_divide)
    __mod__, __rmod__ = _operators("%", arithmetic_kernels.remainder)
    __and__, __rand__ = _operators("&", arithmetic_kernels.bitwise_and)
    __or__, __ror__ = _operators("|", arithmetic_kernels.bitwise_or)
    __xor__, __rxor__ = _operators("^", arithmetic_kernels.bitwise_xor)
    __lshift__, __rlshift__ = _operators("<<", arithmetic_kernels.left_shift)
    __rshift__, __rrshift__ = _operators(">>", arithmetic_kernels.right_shift)
    __pow__, __rpow__ = arithmetic.pow, _operators("pow", arithmetic_kernels.power)[1]
    __matmul__ = contraction.matmul
    __neg__ = arithmetic.neg
    __abs__ = arithmetic.abs
    __gt__ = masks.gt
    __ge__ = masks.ge
    __lt__ = masks.lt
    __le__ = masks.le
    __hash__ = None  # type: ignore[assignment]

    def __rmatmul__(self, lhs: Any) -> Self:
        return contraction.matmul(lhs, self)  # type: ignore[no-any-return]

    def __pos__(self) -> Self:
        return self

    def __invert__(self) -> Self:
        return elementwise("~", arithmetic_kernels.invert, self)

    def __eq__(self, rhs: Any) -> Self:  # type: ignore[override]
        return masks.eq(self, rhs) if _is_comparable(rhs) else NotImplemented

    def __ne__(self, rhs: Any) -> Self:  # type: ignore[override]
        return masks.ne(self, rhs) if _is_comparable(rhs) else NotImplemented

    # Ops. Each is also a function: x.relu() is na.relu(x).

    add = arithmetic.add
    sub = arithmetic.sub
    mul = arithmetic.mul
    div = arithmetic.div
    pow = arithmetic.pow
    neg = arithmetic.neg
    scale = arithmetic.scale
    abs = arithmetic.abs
    sign = arithmetic.sign
    square = arithmetic.square
    sqrt = arithmetic.sqrt
    exp = arithmetic.exp
    expm1 = arithmetic.expm1
    ln = arithmetic.ln
    log = arithmetic.log
    log1p = arithmetic.log1p
    sin = arithmetic.sin
    cos = arithmetic.cos
    tanh = arithmetic.tanh
    erf = arithmetic.erf
    erf_derivative = arithmetic.erf_derivative
    floor = arithmetic.floor
    ceil = arithmetic.ceil
    round = arithmetic.round
    inverse_sqrt = arithmetic.inverse_sqrt
    clamp = arithmetic.clamp
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    step = arithmetic.step

    gt = masks.gt
    ge = masks.ge
    lt = masks.lt
    le = masks.le
    eq = masks.eq
    ne = masks.ne
    logical_and = masks.logical_and
    logical_or = masks.logical_or
    logical_not = masks.logical_not
    isnan = masks.isnan
    isfinite = masks.isfinite
    any = masks.any
    all = masks.all
    masked_fill = masks.masked_fill
    one_hot = masks.one_hot
    causal_mask = masks.causal_mask
    prefix_causal_mask = masks.prefix_causal_mask

    relu = activations.relu
    relu6 = activations.relu6
    leaky_relu = activations.leaky_relu
    prelu = activations.prelu
    sigmoid = activations.sigmoid
    silu = activations.silu
    gelu = activations.gelu
    gelu_exact = activations.gelu_exact
    softplus = activations.softplus
    elu = activations.elu
    celu = activations.celu
    selu = activations.selu
    log_sigmoid = activations.log_sigmoid
    mish = activations.mish
    hardtanh = activations.hardtanh
    hardsigmoid = activations.hardsigmoid
    hardswish = activations.hardswish
    hardshrink = activations.hardshrink
    softshrink = activations.softshrink
    threshold = activations.threshold
    softsign = activations.softsign
    tanhshrink = activations.tanhshrink
    sign_straight_through = activations.sign_straight_through
    glu = activations.glu

    softmax = softmax_ops.softmax
    log_softmax = softmax_ops.log_softmax
    softmin = softmax_ops.softmin
    masked_softmax = softmax_ops.masked_softmax

    sum = reductions.sum
    mean = reductions.mean
    prod = reductions.prod
    mean_square = reductions.mean_square
    logsumexp = reductions.logsumexp
    moments = reductions.moments
    var = reductions.var
    std = reductions.std
    norm = reductions.norm
    masked_mean = reductions.masked_mean
    cumsum = reductions.cumsum

    min = ordering.min
    max = ordering.max
    argmin = ordering.argmin
    argmax = ordering.argmax
    sort = ordering.sort
    argsort = ordering.argsort
    top_k = ordering.top_k

    rename = structure.rename
    permute = structure.permute
    transpose = structure.transpose
    with_layout = structure.with_layout
    split = structure.split
    merge = structure.merge
    reshape = structure.reshape
    squeeze = structure.squeeze
    unsqueeze = structure.unsqueeze
    expand = structure.expand
    broadcast_to = structure.broadcast_to
    broadcast_like = structure.broadcast_like

    narrow = pieces.narrow
    pad_zeros = pieces.pad_zeros
    pad = pieces.pad
    roll = pieces.roll
    flip = pieces.flip
    unstack = pieces.unstack

    select = lookup.select
    gather = lookup.gather
    scatter_add = lookup.scatter_add

    unfold = windows.unfold
    fold = windows.fold
    unfold2d = windows.unfold2d

    conv = convolution.conv
    conv2d = convolution.conv2d
    conv_transpose = convolution.conv_transpose

    max_pool = pooling.max_pool
    avg_pool = pooling.avg_pool
    adaptive_avg_pool = pooling.adaptive_avg_pool
    adaptive_avg_pool1d = pooling.adaptive_avg_pool1d
    adaptive_avg_pool2d = pooling.adaptive_avg_pool2d
    adaptive_avg_pool3d = pooling.adaptive_avg_pool3d
    adaptive_max_pool = pooling.adaptive_max_pool
    adaptive_max_pool1d = pooling.adaptive_max_pool1d
    adaptive_max_pool2d = pooling.adaptive_max_pool2d
    adaptive_max_pool3d = pooling.adaptive_max_pool3d
    max_unpool = pooling.max_unpool
    max_unpool1d = pooling.max_unpool1d
    max_unpool2d = pooling.max_unpool2d
    max_unpool3d = pooling.max_unpool3d

    upsample_nearest = resampling.upsample_nearest
    resample_bilinear = resampling.resample_bilinear
    resample_bicubic = resampling.resample_bicubic
    interpolate = resampling.interpolate

    batch_norm = normalising.batch_norm
    layer_norm = normalising.layer_norm
    rms_norm = normalising.rms_norm
    normalize = normalising.normalize

    cosine_similarity = distances.cosine_similarity
    pairwise_distance = distances.pairwise_distance
    cdist = distances.cdist

    contract = contraction.contract
    outer = contraction.outer
    matmul = contraction.matmul
    tensordot = contraction.tensordot
    contract_with_argmax = contraction.contract_with_argmax
    diagonal = contraction.diagonal

    dropout = dropout_ops.dropout


def _is_comparable(value: object) -> bool:
    """Whether ``==`` is meant elementwise, unlike in ``x == None``."""
    return isinstance(value, int | float | complex | list | tuple) or hasattr(value, "dtype")
