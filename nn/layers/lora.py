"""Low-rank adaptation of a linear map."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import AxisError, Shape, Tensor
from named_axis.checks.arguments import as_int
from named_axis.checks.values import require_finite, require_probability

from ..layers.dense import Linear
from ..layers.dropout import Dropout
from ..variables.copies import copied
from ..variables.layer import Layer
from ..variables.shapes import joined, size, unused
from ..variables.state import Param
from ..variables.streams import as_rngs, rngs_from, split_streams

Result = TypeVar("Result")


class LoRAParam(Param, nnx.LoRAParam[jax.Array]):
    """A named variable that the filter ``nnx.LoRAParam`` selects."""


class _ComputedParam(Param):
    def set_value(self, value: Any, **where: Any) -> None:
        raise AttributeError("LoRA computes its weight on each read. Write to its base.weight.")


class LoRA(Layer):
    """``base(x) + alpha / rank * lora_b . lora_a . dropout(x)``, which starts as ``base(x)``.

    As in PEFT, ``lora_a``, with the axes ``(rank, *inputs)``, starts as a ``Linear``'s weight does,
    and ``lora_b``, with ``(*outputs, rank)``, at zero. Both are ``nnx.LoRAParam``s. To train them
    alone, give that filter to the optimizer and to the gradient.

    Args:
        base: The ``nn.Linear`` to adapt, which is held and not copied. If it is stacked, as in a
            ``Stack``, each of its layers gets an adapter.
        rank: The extent of the axis between the two factors. That is called ``rank``, with
            underscores after it if the base has that name.
        alpha: The update is scaled by ``alpha / rank``. By default it is not scaled.
        dropout: The rate of dropout on the adapter's input.
        param_dtype: The dtype to store the adapter in. By default, that of the base.
        rngs: The source of the initial weights, and of the dropout's keys.

    Example:
        >>> base = nn.Linear({"embed": 64}, {"head": 4, "dim": 16}, rngs=nnx.Rngs(0))
        >>> layer = nn.LoRA(base, 8, alpha=16, rngs=nnx.Rngs(1))
        >>> layer.lora_a.tensor.shape, layer.lora_b.tensor.shape
        (Shape(rank=8, embed=64), Shape(head=4, dim=16, rank=8))
        >>> sorted(nnx.state(layer, nnx.LoRAParam))
        ['lora_a', 'lora_b']
    """

    base: Linear
    in_shape: Shape
    out_shape: Shape
    rank: int
    alpha: float
    lora_a: Param
    lora_b: Param
    dropout: Dropout
    _rank_axis: str
    _summed: tuple[tuple[str, str], ...]
    _a_shape: Shape
    _b_shape: Shape

    def __init__(
        self,
        base: Linear,
        rank: int,
        *,
        alpha: float | None = None,
        dropout: float = 0.0,
        param_dtype: DTypeLike | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        op = self._op
        if not isinstance(base, Linear):
            kind = type(base)
            found = f"{kind.__module__.partition('.')[0]}'s {kind.__name__}"
            hint = " Pass its merged(), or its base." if isinstance(base, LoRA) else ""
            raise TypeError(f"{op} needs an nn.Linear to adapt, but got {found}.{hint}")
        rngs = as_rngs(op, rngs)
        super().__init__(base.dtype, base.param_dtype if param_dtype is None else param_dtype)
        self.base = base
        self.in_shape = base.in_shape
        self.out_shape = base.out_shape
        self.rank = as_int(op, "rank", rank, at_least=1)
        alpha = self.rank if alpha is None else alpha
        require_finite(op, alpha=alpha)
        require_probability(op, dropout=dropout)
        self.alpha = float(alpha)

        weight = base.weight.tensor
        if weight.ndim > len(weight.names):
            raise AxisError(
                f"{op} got a Linear that is stacked along an axis with no name, as after nnx.vmap. "
                "Make the adapter within that transform, or stack with na.vmap or nn.Stack."
            )
        inputs = self.weight_inputs(self.in_shape, self.out_shape)
        self._rank_axis = unused("rank", (*weight.names, *self.in_shape))
        self._summed = tuple(zip(self.in_shape, inputs, strict=True))
        self._a_shape = joined(op, {self._rank_axis: self.rank}, inputs)
        self._b_shape = joined(op, self.out_shape, {self._rank_axis: self.rank})
        stack = weight.shape.without(*self.out_shape, *inputs)
        make = partial(self._new_adapter, dropout)
        self.lora_a, self.lora_b, self.dropout = _make_stacked(op, make, stack, rngs)

    def _new_adapter(self, dropout: float, rngs: nnx.Rngs) -> tuple[Param, Param, Dropout]:
        fan_in = size(self.in_shape)
        uniform = partial(na.uniform, low=-(fan_in**-0.5), high=fan_in**-0.5)
        a = self.initial_value(self._a_shape, None, rngs, default=uniform)
        b = self.initial_value(self._b_shape, None, rngs, default=0)
        return (
            LoRAParam(a, torch_shape=(self.rank, fan_in)),
            LoRAParam(b, torch_shape=(size(self.out_shape), self.rank)),
            Dropout(dropout, rngs=rngs),
        )

    def __call__(self, x: Tensor) -> Tensor:
        """Apply the base and the adapter. The result has the axes and the dtype of ``base(x)``."""
        x = self.read_input(x, self.in_shape)
        y = self.base(x)
        rank = unused(self._rank_axis, (*x.names, *self.base.weight.tensor.names))
        a = self.read_weight(self.lora_a, self._a_shape).rename({self._rank_axis: rank})
        b = self.read_weight(self.lora_b, self._b_shape).rename({self._rank_axis: rank})
        narrow = self.dropout(x).linear(a, dict(self._summed)) * (self.alpha / self.rank)
        return (y + narrow.linear(b, rank)).astype(y.dtype)

    def merged(self) -> Linear:
        """A copy of the base with the update added to its weight. This layer does not change.

        It is stacked if the base is, has its dtypes, and gives what this layer gives without
        dropout.
        """
        linear = copied(self.base)
        linear.weight.tensor = self._merged_weight()
        return linear

    @property
    def weight(self) -> Param:
        """The merged weight, read-only, for code that reads a ``Linear`` and does not call it."""
        if self.dropout.rate and not self.dropout.deterministic:
            raise ValueError(
                f"{self._op} cannot give one weight while its dropout is active. Where a layer "
                "reads the weight of a Linear and does not call it, adapt that with dropout=0."
            )
        return _ComputedParam(self._merged_weight())

    @property
    def bias(self) -> Param | None:
        """The bias of the base."""
        return self.base.bias

    def _merged_weight(self) -> Tensor:
        weight = self.base.weight.tensor
        wide = jnp.promote_types(weight.dtype, jnp.float32)  # So that the sum is rounded once.
        a = self.lora_a.tensor.astype(wide)
        b = self.lora_b.tensor.astype(wide)
        update = b.contract(a, self._rank_axis) * (self.alpha / self.rank)
        return (weight.astype(wide) + update).astype(weight.dtype)


def _make_stacked(
    op: str, make: Callable[[nnx.Rngs], Result], stack: Shape, rngs: nnx.Rngs
) -> Result:
    """``make(rngs)``, stacked along the axes of ``stack`` with streams for each position."""
    if not stack:
        return make(rngs)

    def from_keys(keys: dict[str, Tensor]) -> Result:
        return make(rngs_from(keys))

    make_all: Callable[[Any], Result] = from_keys
    for axis in reversed(tuple(stack)):
        make_all = na.vmap(make_all, axis)
    return make_all(split_streams(op, rngs, stack))
