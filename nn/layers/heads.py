"""An output layer for large vocabularies."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import AxisError, Shape, Tensor, losses
from named_axis.checks.values import require_positive
from named_axis.losses._reduction import Reduction
from named_axis.losses._vocabularies import cluster_edges
from named_axis.typing import Initializer, Operand, ShapeLike

from ..layers.dense import Linear
from ..variables.layer import Layer
from ..variables.shapes import unused


class AdaptiveLogSoftmaxWithLoss(Layer):
    """A softmax over ``out_shape`` that spends less on the classes past each of ``cutoffs``.

    Other options are those of ``Linear``.

    Args:
        in_shape: The one axis of the features.
        out_shape: The one axis of the classes, with the most common first.
        cutoffs: The class at which each cluster of rarer ones starts, in rising order.
        div_value: Each cluster has this many times fewer features than the one before.
        head_bias: Whether the projection to the common classes adds a learned bias.
        weight_init: A JAX initialiser, which sees each projection as ``(inputs, outputs)``. By
            default, PyTorch's.

    Example:
        >>> head = nn.AdaptiveLogSoftmaxWithLoss({"c": 16}, {"v": 50}, [10], rngs=nnx.Rngs(0))
        >>> log_prob, loss = head(na.ones({"token": 2, "c": 16}), Tensor([3, 40], "token"))
        >>> log_prob.shape, loss.shape
        (Shape(token=2), Shape())
    """

    in_shape: Shape
    out_shape: Shape
    cutoffs: tuple[int, ...]
    div_value: float
    head: Linear
    tail: nnx.List[Any]

    def __init__(
        self,
        in_shape: ShapeLike,
        out_shape: ShapeLike,
        cutoffs: Sequence[int],
        *,
        div_value: float = 4.0,
        head_bias: bool = False,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        self.in_shape = self.read_shape(in_shape)
        self.out_shape = self.read_shape(out_shape)
        feature, width = self._read_one_axis("in_shape", self.in_shape)
        axis, classes = self._read_one_axis("out_shape", self.out_shape)
        if feature == axis:
            raise AxisError(f"{self._op} needs two names for features and classes, not {axis!r}.")
        edges = cluster_edges(self._op, cutoffs, classes)
        require_positive(self._op, div_value=div_value)
        self.cutoffs = tuple(edges[:-1])
        self.div_value = float(div_value)
        linear = partial(
            Linear,
            bias=False,
            weight_init=weight_init,
            bias_init=bias_init,
            dtype=dtype,
            param_dtype=param_dtype,
            rngs=rngs,
        )
        self.head = linear(self.in_shape, {axis: edges[0] + len(self.cutoffs)}, bias=head_bias)
        self.tail = nnx.List()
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
        """Each row's log-probability of its label, and the loss, without scoring every class.

        Args:
            x: Has ``in_shape``. Each position along its other axes is a row.
            targets: The class of each row, as ints.
            reduction: ``"mean"``, ``"sum"`` or ``"none"``, over the rows.
            mask: True keeps a row.
        """
        (feature,) = self.in_shape
        (classes,) = self.out_shape.values()
        tails = [[self.read_weight(layer.weight) for layer in tail.layers] for tail in self.tail]
        result: tuple[Tensor, Tensor] = losses.adaptive_log_softmax_with_loss(
            self.read_input(x, self.in_shape),
            feature,
            targets,
            self.read_weight(self.head.weight),
            self.read_weight(self.head.bias),
            tails,
            self.cutoffs,
            classes,
            self.div_value,
            reduction=reduction,
            mask=mask,
        )
        return result

    def log_prob(self, x: Tensor) -> Tensor:
        """The log-probability of every class, with ``out_shape`` in place of ``in_shape``."""
        (axis,) = self.out_shape
        common = self.cutoffs[0]
        head = self.head(self.read_input(x, self.in_shape)).log_softmax(axis)
        tails = [
            tail(x).log_softmax(axis) + head.select(axis, common + cluster)
            for cluster, tail in enumerate(self.tail)
        ]
        return na.concat([head.narrow(axis, 0, common), *tails], axis)

    def predict(self, x: Tensor) -> Tensor:
        """The most probable class, as ints with the axes of ``x`` other than ``in_shape``."""
        (axis,) = self.out_shape
        return self.log_prob(x).argmax(axis, skip_nonfinite=False)
