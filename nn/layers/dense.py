"""Linear maps, embeddings and the learned rectifier."""

from __future__ import annotations

import math
from functools import partial

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import AxisError, Shape, Tensor
from named_axis.checks.arguments import as_flag, as_int, require_integers
from named_axis.checks.values import require_finite
from named_axis.core.axes import replaced, widest
from named_axis.core.base import shape_of
from named_axis.typing import Initializer, ShapeLike

from ..variables.initialisers import transformed
from ..variables.layer import Layer
from ..variables.shapes import Projection, as_inputs, each_unused, joined, size
from ..variables.state import Param


class Linear(Layer):
    """An affine map from some axes to others, which take their place. A name may be on both sides.

    Args:
        in_shape: The axes to sum over.
        out_shape: The axes to make.
        bias: Whether to add a learned bias.
        weight_init: A JAX initialiser, which sees ``(inputs, outputs)``. By default, PyTorch's.
        bias_init: A JAX initialiser for the bias, which it sees as flat. By default, PyTorch's.
        dtype: The dtype to compute in. By default, inputs and weights promote as in any op.
        param_dtype: The dtype to store the weights in. A ``Linear``'s may be complex.
        rngs: The source of the initial weights.

    Example:
        >>> layer = nn.Linear({"embed": 64}, {"head": 4, "dim": 16}, rngs=nnx.Rngs(0))
        >>> layer(na.ones({"embed": 64, "batch": 8})).shape
        Shape(head=4, dim=16, batch=8)
    """

    supports_complex = True

    in_shape: Shape
    out_shape: Shape
    weight: Param
    bias: Param | None
    _inputs: tuple[str, ...]
    _summed: tuple[tuple[str, str], ...]
    _weight_shape: Shape

    def __init__(
        self,
        in_shape: ShapeLike,
        out_shape: ShapeLike,
        *,
        bias: bool = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        if not isinstance(bias, int | np.bool_):
            raise TypeError(f"{type(self).__name__} needs bias to be a bool, but got {bias!r:.40}.")
        self.in_shape = self.read_shape(in_shape)
        self.out_shape = self.read_shape(out_shape)
        inputs = self.weight_inputs(self.in_shape, self.out_shape)
        self._inputs = tuple(inputs)
        self._summed = tuple(zip(self.in_shape, inputs, strict=True))
        self._weight_shape = Shape({**self.out_shape, **inputs})

        fan_in = math.prod(self.in_shape.values())
        fan_out = math.prod(self.out_shape.values())
        bound = fan_in**-0.5
        uniform = partial(na.uniform, low=-bound, high=bound)
        weight = self.initial_value(
            self._weight_shape, weight_init, rngs, default=uniform, inputs=self._inputs
        )
        self.weight = Param(weight, torch_shape=(fan_out, fan_in))
        self.bias = nnx.data(None)
        if bias:
            shift = self.initial_value(self.out_shape, bias_init, rngs, default=uniform)
            self.bias = Param(shift, torch_shape=(fan_out,))

    def __call__(self, x: Tensor) -> Tensor:
        """Map the axes ``in_shape`` of ``x`` to ``out_shape``. Its other axes pass through."""
        x = self.read_input(x, self.in_shape)
        weight = self.read_weight(self.weight, self._weight_shape)
        bias = self.read_weight(self.bias, self.out_shape)
        return x.linear(weight, dict(self._summed), bias)


class Bilinear(Layer):
    """``x1 . weight . x2 + bias``.

    Other arguments are those of ``Linear``.

    Args:
        in1_shape: The axes of the first input to sum over.
        in2_shape: Those of the second.
        weight_init: A JAX initialiser, which sees ``(inputs1 * inputs2, outputs)``. By default,
            PyTorch's.

    Example:
        >>> layer = nn.Bilinear({"a": 3}, {"b": 4}, {"out": 5}, rngs=nnx.Rngs(0))
        >>> layer(na.ones({"batch": 2, "a": 3}), na.ones({"b": 4})).shape
        Shape(batch=2, out=5)
    """

    in1_shape: Shape
    in2_shape: Shape
    out_shape: Shape
    weight: Param
    bias: Param | None
    _inputs: tuple[Shape, Shape]
    _weight_shape: Shape

    def __init__(
        self,
        in1_shape: ShapeLike,
        in2_shape: ShapeLike,
        out_shape: ShapeLike,
        *,
        bias: bool = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        self.in1_shape = self.read_shape(in1_shape)
        self.in2_shape = self.read_shape(in2_shape)
        self.out_shape = self.read_shape(out_shape)
        first = as_inputs(self.in1_shape, self.out_shape)
        second = as_inputs(self.in2_shape, (*self.out_shape, *first))
        self._inputs = first, second
        self._weight_shape = joined(self._op, self.out_shape, first, second)
        bound = size(self.in1_shape) ** -0.5
        self.weight = self._new_weight(weight_init, rngs, bound, self.out_shape, first, second)
        self.bias = nnx.data(None)
        if as_flag(self._op, "bias", bias):
            self.bias = self._new_bias(bias_init, rngs, bound, self.out_shape)

    def __call__(self, x1: Tensor, x2: Tensor) -> Tensor:
        """Apply the map. The result has the inputs' other axes, and ``out_shape``.

        Args:
            x1: Has ``in1_shape``.
            x2: Has ``in2_shape``. The other axes of the two align as in ``x1 + x2``.
        """
        x1 = self.read_input(x1, self.in1_shape)
        x2 = self.read_input(x2, self.in2_shape)
        rest1 = x1.shape.without(*self.in1_shape)
        rest2 = x2.shape.without(*self.in2_shape)
        if widest(self._op, rest1, rest2) == rest1:
            order = replaced(self._op, x1.shape, tuple(self.in1_shape), tuple(self.out_shape))
        else:
            order = replaced(self._op, x2.shape, tuple(self.in2_shape), tuple(self.out_shape))

        local = each_unused(self._weight_shape, (*x1.names, *x2.names))
        y = self.read_weight(self.weight, self._weight_shape).rename(local)
        first, second = self._inputs
        for x, own, stored in ((x1, self.in1_shape, first), (x2, self.in2_shape, second)):
            summed = [local[name] for name in stored]
            y = x.rename(dict(zip(own, summed, strict=True))).contract(y, summed)
        y = y.rename({local[name]: name for name in self.out_shape})
        if self.bias is not None:
            y = y + self.read_weight(self.bias)
        return y.permute(order)


class Embedding(Layer):
    """A table of vectors, looked up by an int Tensor.

    Args:
        in_shape: The one axis of the rows.
        out_shape: The axes of each vector.
        padding_idx: A row that starts at zero, and to which lookups give no gradient.
        weight_init: A JAX initialiser, which sees ``(rows, outputs)``. By default, the standard
            normal.
        dtype: The dtype to compute in. By default, inputs and weights promote as in any op.
        param_dtype: The dtype to store the weights in.
        rngs: The source of the initial weights.

    Example:
        >>> table = nn.Embedding({"vocab": 256}, {"embed": 64}, rngs=nnx.Rngs(0))
        >>> table(Tensor([3, 1, 4], "time")).shape
        Shape(time=3, embed=64)
    """

    in_shape: Shape
    out_shape: Shape
    padding_idx: int | None
    weight: Param
    _row: str
    _weight_shape: Shape
    _to_logits: Projection

    def __init__(
        self,
        in_shape: ShapeLike,
        out_shape: ShapeLike,
        *,
        padding_idx: int | None = None,
        weight_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        self.in_shape = self.read_shape(in_shape)
        self.out_shape = self.read_shape(out_shape)
        _, count = self._read_one_axis("in_shape", self.in_shape)
        rows = as_inputs(self.in_shape, self.out_shape)
        (self._row,) = rows
        self._weight_shape = joined(self._op, rows, self.out_shape)
        self._to_logits = Projection.between(self._op, self.out_shape, self.in_shape)
        table = self.initial_value(
            self._weight_shape, weight_init, rngs, default=na.normal, inputs=rows
        )
        if padding_idx is not None:
            padding_idx = as_int(self._op, "padding_idx", padding_idx)
            if not -count <= padding_idx < count:
                raise IndexError(f"{self._op} got padding_idx={padding_idx} for {count} rows.")
            padding_idx %= count
            padding = {self._row: padding_idx}
            table = transformed(table, lambda x: x.at[padding].set(0))
        self.padding_idx = padding_idx
        self.weight = self._param(table, rows, self.out_shape)

    def __call__(self, indices: Tensor) -> Tensor:
        """Look up rows. The result has the axes of ``indices``, and then ``out_shape``."""
        shape = shape_of(self._op, indices)
        require_integers(self._op, indices=indices)
        for name in self.out_shape:
            if name in shape:
                raise AxisError(
                    f"{self._op} adds the axes {self.out_shape} to its indices {shape}, which have "
                    f"{name!r} already. rename() it first."
                )
        y = self._cast(self.weight.tensor.gather(self._row, indices))
        if self.padding_idx is not None:
            y = na.where(indices == self.padding_idx, y.detach(), y)
        return y.permute((*shape, *self.out_shape))

    def attend(self, x: Tensor) -> Tensor:
        """The product of ``x`` with every row: the logits of a tied output layer.

        ``in_shape`` takes the place of ``out_shape`` among the axes of ``x``.
        """
        x = self.read_input(x, self.out_shape)
        table = self.read_weight(self.weight, self._weight_shape)
        weight = table.rename(dict(zip(table.names, self._to_logits.weight, strict=True)))
        return x.linear(weight, self._to_logits.summed)


class PReLU(Layer):
    """``prelu`` with a learned slope.

    Args:
        shape: The axes along which the slope varies. By default there is one slope for all.
        init: The initial slope.
        weight_init: A JAX initialiser to use in place of ``init``. It sees the slopes as flat.
        dtype: The dtype to compute in. By default, inputs and weights promote as in any op.
        param_dtype: The dtype to store the weights in.
        rngs: Needed only by a random initialiser.

    Example:
        >>> nn.PReLU()(Tensor([-4.0, 4.0], "i")).to_list()
        [-1.0, 4.0]
    """

    shape: Shape
    weight: Param

    def __init__(
        self,
        shape: ShapeLike = (),
        *,
        init: float = 0.25,
        weight_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        super().__init__(dtype, param_dtype)
        require_finite(self._op, init=init)
        self.shape = self.read_shape(shape)
        slopes = self.initial_value(self.shape, weight_init, rngs, default=init)
        self.weight = self._param(slopes, self.shape)

    def __call__(self, x: Tensor) -> Tensor:
        """Scale the negative values of ``x``, which has the axes of ``shape``."""
        return self.read_input(x, self.shape).prelu(self.read_weight(self.weight))
