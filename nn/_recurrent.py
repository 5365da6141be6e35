"""Recurrent layers."""

from __future__ import annotations

from typing import Any, ClassVar

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from named_axis.axes import Shape, ShapeLike, as_name, positions, replaced, require_within
from named_axis.checks import as_flag, as_int, as_mask, require_choice
from named_axis.core import apply_many, shape_of
from named_axis.creation import zeros
from named_axis.ops.pieces import concat, stack
from named_axis.ops.structure import in_order
from named_axis.tensor import Tensor

from . import _recurrence as cells
from ._dropout import Dropout
from ._layer import Layer, as_inputs, joined, size, stored_as, unused
from ._recurrence import Cell, recur

_STEPS = ("time", "batch", "feature")


def _flat(x: Tensor, names: tuple[str, ...], *groups: Shape) -> Tensor:
    """``x`` with one axis for each group of its axes. It is repeated along any that it lacks."""
    whole = joined("recurrence", *groups)
    x = in_order("recurrence", x if x.shape == whole else x.broadcast_to(whole), tuple(whole))
    return x.reshape(dict(zip(names, map(size, groups), strict=True)))


class _Recurrent(Layer):
    _gates: ClassVar[int]
    _states: ClassVar[int] = 1

    def __init__(
        self,
        in_shape: ShapeLike,
        out_shape: ShapeLike,
        *,
        axis: str,
        num_layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0.0,
        bias: bool = True,
        layer_axis: str = "layer",
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        op = self._op
        self.in_shape, self.out_shape = self._sizes(in_shape), self._sizes(out_shape)
        self.axis, self.layer_axis = as_name(op, axis), as_name(op, layer_axis)
        joined(op, self.in_shape, {self.axis: 1})
        joined(op, self.out_shape, {self.axis: 1}, {self.layer_axis: 1})
        self.num_layers = as_int(op, "num_layers", num_layers, at_least=1)
        self.bidirectional = as_flag(op, "bidirectional", bidirectional)
        self.bias = as_flag(op, "bias", bias)
        self.dropout = Dropout(dropout, rngs=rngs)
        for layer in range(self.num_layers):
            for reverse in self._directions:
                for name, dims in self._weights(layer, reverse).items():
                    setattr(self, name, self._uniform(rngs, size(self.out_shape) ** -0.5, *dims))

    @property
    def _directions(self) -> tuple[bool, ...]:
        return (False, True) if self.bidirectional else (False,)

    @property
    def _output(self) -> Shape:
        """``out_shape``, with the two directions one after the other along its first axis."""
        doubled = len(self._directions), *[1] * len(self.out_shape)
        return Shape((a, n * k) for (a, n), k in zip(self.out_shape.items(), doubled, strict=False))

    def _weights(self, layer: int, reverse: bool) -> dict[str, tuple[Shape, ...]]:
        """The name and the dimensions of each weight of one pass, in the kernel's order."""
        gate = {unused("gate", self.out_shape): self._gates} if self._gates > 1 else {}
        gates = joined(self._op, gate, self.out_shape)
        dims: dict[str, tuple[Shape, ...]] = {
            "weight_ih": (gates, as_inputs(self._output if layer else self.in_shape, gates)),
            "weight_hh": (gates, as_inputs(self.out_shape, gates)),
        }
        if self.bias:
            dims |= {"bias_ih": (gates,), "bias_hh": (gates,)}
        return {f"{name}_l{layer}{'_reverse' * reverse}": each for name, each in dims.items()}

    def _run(
        self, cell: Cell, x: Tensor, given: tuple[Tensor, ...] | None, mask: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        op, x = self._op, self._input(x, self.in_shape)
        positions(op, x.shape, (self.axis,))
        names = replaced(op, x.shape, tuple(self.in_shape), tuple(self.out_shape))
        time, batch = x.shape.pick(self.axis), x.shape.without(self.axis, *self.in_shape)
        passes = Shape({self.layer_axis: self.num_layers * len(self._directions)})
        whole = joined(op, passes, batch, self.out_shape)
        for state in given or ():
            require_within(op, "a state", shape_of(op, state), whole)
        first = [
            _flat(self._cast(state), _STEPS, passes, batch, self.out_shape).unstack("time")
            for state in given or [zeros({}, dtype=x.dtype)] * self._states
        ]
        if mask is not None:
            require_within(op, "a mask", shape_of(op, mask), joined(op, time, batch))
            mask = _flat(as_mask(op, mask), _STEPS[:2], time, batch)
        x = _flat(x, _STEPS, time, batch, self.in_shape)
        last: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            x, outputs = self.dropout(x) if layer else x, []
            for reverse in self._directions:
                states = [each[len(last)] for each in first]
                y, *states = self._pass(cell, layer, reverse, x, mask, states)
                outputs.append(y)
                last.append(states)
            x = concat(outputs, "feature")
        y = in_order(op, x.reshape(joined(op, time, batch, self._output)), names)
        return y, [stack(each, "time").reshape(whole) for each in zip(*last, strict=True)]

    def _pass(
        self,
        cell: Cell,
        layer: int,
        reverse: bool,
        x: Tensor,
        mask: Tensor | None,
        states: list[Tensor],
    ) -> tuple[Tensor, ...]:
        weights: list[Tensor | None] = [
            stored_as(self._op, self._value(getattr(self, name)), joined(self._op, *dims))
            for name, dims in self._weights(layer, reverse).items()
        ]
        weights += [None] * (4 - len(weights))
        names = [_STEPS, *[_STEPS[1:]] * len(states)]
        return apply_many(recur, names, x, mask, *weights, *states, cell=cell, reverse=reverse)


class RNN(_Recurrent):
    """An Elman network along ``axis``, with the ``nonlinearity`` ``"tanh"`` or ``"relu"``.

    The other options, the state and the mask are those of ``LSTM``.
    """

    _gates = 1

    def __init__(
        self,
        in_shape: ShapeLike,
        out_shape: ShapeLike,
        *,
        nonlinearity: str = "tanh",
        **options: Any,
    ) -> None:
        require_choice("RNN", "nonlinearity", nonlinearity, ("tanh", "relu"))
        super().__init__(in_shape, out_shape, **options)
        self.nonlinearity = nonlinearity

    def __call__(
        self, x: Tensor, state: Tensor | None = None, *, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        cell = cells.TANH if self.nonlinearity == "tanh" else cells.RELU
        y, (last,) = self._run(cell, x, None if state is None else (state,), mask)
        return y, last


class GRU(_Recurrent):
    """Gated recurrent units along ``axis``. The options, state and mask are those of ``LSTM``."""

    _gates = 3

    def __call__(
        self, x: Tensor, state: Tensor | None = None, *, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        y, (last,) = self._run(cells.GRU, x, None if state is None else (state,), mask)
        return y, last


class LSTM(_Recurrent):
    """Long short-term memory along ``axis``. A call gives the outputs, and the state ``(h, c)``.

    A state has ``layer_axis``, with an entry for each layer and direction. If ``bidirectional``,
    the first axis of ``out_shape`` doubles in the output: forward, then backward. Steps that
    ``mask`` leaves out keep the state and give zeros, as in a packed sequence.

    >>> layer = nn.LSTM({"embed": 8}, {"hidden": 16}, axis="time", rngs=nnx.Rngs(0))
    >>> y, (h, c) = layer(na.ones({"batch": 2, "time": 5, "embed": 8}))
    >>> y.shape, h.shape
    (Shape(batch=2, time=5, hidden=16), Shape(layer=1, batch=2, hidden=16))
    """

    _gates, _states = 4, 2

    def __call__(
        self, x: Tensor, state: tuple[Tensor, Tensor] | None = None, *, mask: Tensor | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        if state is not None and not (isinstance(state, tuple | list) and len(state) == 2):
            raise TypeError(f"{self._op} needs its state as a pair of Tensors: (h, c).")
        y, (hidden, memory) = self._run(cells.LSTM, x, state, mask)
        return y, (hidden, memory)
