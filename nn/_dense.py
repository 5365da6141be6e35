"""Linear maps, embeddings and the learned rectifier."""

from __future__ import annotations

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from named_axis.axes import Names, ShapeLike, minus, replaced, widest
from named_axis.checks import as_flag, as_int, require_finite, require_integers
from named_axis.core import relabel, shape_of
from named_axis.errors import AxisError
from named_axis.ops.contraction import product
from named_axis.ops.masks import where
from named_axis.ops.structure import in_order
from named_axis.random import normal
from named_axis.tensor import Tensor

from ._layer import Layer, as_inputs, joined, project, size, stored_as
from ._state import Param


class Linear(Layer):
    """An affine map from some axes to others, which take their place. A name may be on both sides.

    >>> layer = nn.Linear({"embed": 64}, {"head": 4, "dim": 16}, rngs=nnx.Rngs(0))
    >>> layer(na.ones({"embed": 64, "batch": 8})).shape
    Shape(head=4, dim=16, batch=8)
    """

    def __init__(
        self,
        in_shape: ShapeLike,
        out_shape: ShapeLike,
        *,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        self.in_shape, self.out_shape = self._sizes(in_shape), self._sizes(out_shape)
        bound, inputs = size(self.in_shape) ** -0.5, as_inputs(self.in_shape, self.out_shape)
        self.weight = self._uniform(rngs, bound, self.out_shape, inputs)
        biased = as_flag(self._op, "bias", bias)
        self.bias = nnx.data(self._uniform(rngs, bound, self.out_shape) if biased else None)

    def __call__(self, x: Tensor) -> Tensor:
        return self._along(self._input(x, self.in_shape), tuple(self.in_shape))

    def _along(self, x: Tensor, axes: Names) -> Tensor:
        """Apply the layer to an input that calls the axes of ``in_shape`` by other names."""
        op, inputs, outputs = self._op, self.in_shape, self.out_shape
        stored = joined(op, outputs, as_inputs(inputs, outputs))
        weight, bias = stored_as(op, self._value(self.weight), stored), self._optional(self.bias)
        bias = None if bias is None else stored_as(op, bias, outputs)
        return project(op, x, weight, bias, axes, tuple(outputs))


class Bilinear(Layer):
    """``x1 . weight . x2 + bias``. The other axes of the two inputs align as in ``x1 + x2``."""

    def __init__(
        self,
        in1_shape: ShapeLike,
        in2_shape: ShapeLike,
        out_shape: ShapeLike,
        *,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        shapes = map(self._sizes, (in1_shape, in2_shape, out_shape))
        self.in1_shape, self.in2_shape, self.out_shape = shapes
        first = as_inputs(self.in1_shape, self.out_shape)
        second = as_inputs(self.in2_shape, (*self.out_shape, *first))
        self._weight_shape = joined(self._op, self.out_shape, first, second)
        bound = size(first) ** -0.5
        self.weight = self._uniform(rngs, bound, self.out_shape, first, second)
        biased = as_flag(self._op, "bias", bias)
        self.bias = nnx.data(self._uniform(rngs, bound, self.out_shape) if biased else None)

    def __call__(self, x1: Tensor, x2: Tensor) -> Tensor:
        op, first, second = self._op, tuple(self.in1_shape), tuple(self.in2_shape)
        x1, x2 = self._input(x1, self.in1_shape), self._input(x2, self.in2_shape)
        rest = widest(op, x1.shape.without(*first), x2.shape.without(*second))
        lead, inputs = (x1, first) if x1.ndim - len(first) == len(rest) else (x2, second)
        names = replaced(op, lead.shape, inputs, tuple(self.out_shape))
        # Positions along the weight, under names that no axis of the inputs has.
        spare = "_" * max(map(len, (*x1.names, *x2.names)), default=0)
        weight = stored_as(op, self._value(self.weight), self._weight_shape)
        weight = relabel(weight, tuple(spare + name for name in weight.names))
        start = len(self.out_shape)
        for x, axes in ((x1, first), (x2, second)):
            summed = tuple(spare + name for name in self._weight_shape)[start : start + len(axes)]
            weight = product(op, x.rename(dict(zip(axes, summed, strict=True))), weight, summed)
            start += len(axes)
        y = weight.rename({spare + name: name for name in self.out_shape})
        return in_order(op, y if self.bias is None else y + self._value(self.bias), names)


class Embedding(Layer):
    """A table of vectors, looked up by an int Tensor. Their axes come after those of the indices.

    The row ``padding_idx`` starts at zero, and lookups give it no gradient.

    >>> table = nn.Embedding({"vocab": 256}, {"embed": 64}, rngs=nnx.Rngs(0))
    >>> table(Tensor([3, 1, 4], "time")).shape
    Shape(time=3, embed=64)
    """

    def __init__(
        self,
        in_shape: ShapeLike,
        out_shape: ShapeLike,
        *,
        padding_idx: int | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        self.in_shape, self.out_shape = self._sizes(in_shape), self._sizes(out_shape)
        self._one_axis("in_shape", self.in_shape)
        ((self._row, rows),) = as_inputs(self.in_shape, self.out_shape).items()
        table = normal(joined(self._op, {self._row: rows}, self.out_shape), self._key(rngs))
        if padding_idx is not None:
            padding_idx = as_int(self._op, "padding_idx", padding_idx)
            if not -rows <= padding_idx < rows:
                raise IndexError(f"{self._op} got padding_idx={padding_idx} for {rows} rows.")
            padding_idx %= rows
            table = table.at[{self._row: padding_idx}].set(0)
        self.padding_idx = padding_idx
        self.weight = Param(
            table.astype(self.param_dtype), torch_shape=(rows, size(self.out_shape))
        )

    def __call__(self, indices: Tensor) -> Tensor:
        shape = shape_of(self._op, indices)
        require_integers(self._op, indices=indices)
        if clash := minus(shape, minus(shape, self.out_shape)):
            raise AxisError(
                f"{self._op} adds the axes {self.out_shape} to its indices {shape}, which have "
                f"{clash[0]!r} already. rename() it first."
            )
        y = self._cast(self.weight.tensor.gather(self._row, indices))
        y = y if self.padding_idx is None else where(indices == self.padding_idx, y.detach(), y)
        return in_order(self._op, y, (*shape, *self.out_shape))

    def attend(self, x: Tensor) -> Tensor:
        """The product of ``x`` with every row: the logits of a tied output layer."""
        op, rows = self._op, as_inputs(self.in_shape, self.out_shape)
        weight = stored_as(op, self._value(self.weight), joined(op, rows, self.out_shape))
        x = self._input(x, self.out_shape)
        return project(op, x, weight, None, tuple(self.out_shape), tuple(self.in_shape))


class PReLU(Layer):
    """``prelu`` with a learned slope for each element of ``shape``, or by default one for all."""

    def __init__(
        self,
        shape: ShapeLike = (),
        *,
        init: float = 0.25,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs | None = None,
    ) -> None:
        super().__init__(dtype, param_dtype)
        require_finite(self._op, init=init)
        self.shape = self._sizes(shape)
        self.weight = self._constant(init, self.shape)

    def __call__(self, x: Tensor) -> Tensor:
        return self._input(x, self.shape).prelu(self._value(self.weight))
