"""An output layer for large vocabularies."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from named_axis.axes import ShapeLike
from named_axis.checks import require_positive
from named_axis.core import Operand
from named_axis.errors import AxisError
from named_axis.losses._reduction import Reduction
from named_axis.losses._vocabularies import adaptive_log_softmax_with_loss, cluster_edges
from named_axis.ops.pieces import concat
from named_axis.tensor import Tensor

from ._dense import Linear
from ._layer import Layer, unused


class AdaptiveLogSoftmaxWithLoss(Layer):
    """A softmax over ``out_shape`` that spends less on the classes past each of ``cutoffs``.

    A call gives each row's log-probability of its label, and the loss.

    >>> head = nn.AdaptiveLogSoftmaxWithLoss({"embed": 16}, {"vocab": 50}, [10], rngs=nnx.Rngs(0))
    >>> head.log_prob(na.ones({"token": 3, "embed": 16})).shape
    Shape(token=3, vocab=50)
    """

    def __init__(
        self,
        in_shape: ShapeLike,
        out_shape: ShapeLike,
        cutoffs: Sequence[int],
        *,
        div_value: float = 4.0,
        head_bias: bool = False,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        self.in_shape, self.out_shape = self._sizes(in_shape), self._sizes(out_shape)
        feature, width = self._one_axis("in_shape", self.in_shape)
        axis, classes = self._one_axis("out_shape", self.out_shape)
        if feature == axis:
            raise AxisError(f"{self._op} needs two names for features and classes, not {axis!r}.")
        edges = cluster_edges(self._op, cutoffs, classes)
        require_positive(self._op, div_value=div_value)
        self.cutoffs, self.div_value = tuple(edges[:-1]), float(div_value)
        linear = partial(Linear, bias=False, dtype=dtype, param_dtype=param_dtype, rngs=rngs)
        self.head = linear(self.in_shape, {axis: edges[0] + len(self.cutoffs)}, bias=head_bias)
        self.tail: nnx.List[Any] = nnx.List()
        for depth, (start, end) in enumerate(pairwise(edges), 1):
            narrow = {unused(f"{axis}_hidden", (feature,)): int(width // div_value**depth)}
            if 0 in narrow.values():
                raise ValueError(
                    f"{self._op} has no features left of {width} for cluster {depth}. Use a "
                    "smaller div_value, or fewer cutoffs."
                )
            layers = linear(self.in_shape, narrow), linear(narrow, {axis: end - start})
            self.tail.append(nnx.Sequential(*layers))

    def __call__(
        self,
        x: Tensor,
        targets: Tensor,
        *,
        reduction: Reduction = "mean",
        mask: Operand | None = None,
    ) -> tuple[Tensor, Tensor]:
        (feature,), (classes,) = self.in_shape, self.out_shape.values()
        tails = [[self._value(layer.weight) for layer in tail.layers] for tail in self.tail]
        result: tuple[Tensor, Tensor] = adaptive_log_softmax_with_loss(
            self._input(x, self.in_shape),
            feature,
            targets,
            self._value(self.head.weight),
            self._optional(self.head.bias),
            tails,
            self.cutoffs,
            classes,
            self.div_value,
            reduction=reduction,
            mask=mask,
        )
        return result

    def log_prob(self, x: Tensor) -> Tensor:
        """The log-probability of every class."""
        (axis,), common = self.out_shape, self.cutoffs[0]
        head = self.head(self._input(x, self.in_shape)).log_softmax(axis)
        tails = [
            tail(x).log_softmax(axis) + head.select(axis, common + cluster)
            for cluster, tail in enumerate(self.tail)
        ]
        return concat([head.narrow(axis, 0, common), *tails], axis)

    def predict(self, x: Tensor) -> Tensor:
        """The most probable class."""
        (axis,) = self.out_shape
        return self.log_prob(x).argmax(axis, skip_nonfinite=False)
