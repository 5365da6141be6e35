"""Recurrent layers."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import Shape, Tensor
from named_axis.checks.arguments import as_flag, as_int, require_choice
from named_axis.core.axes import as_name, positions, replaced, require_within
from named_axis.core.base import shape_of
from named_axis.typing import Initializer, ShapeLike

from ..layers.dropout import Dropout
from ..variables.layer import Layer
from ..variables.shapes import Projection, joined, size, unused
from ..variables.state import Param


def require_state_pair(op: str, state: object) -> None:
    if state is not None and not (isinstance(state, tuple | list) and len(state) == 2):
        raise TypeError(f"{op} needs its state as a pair of Tensors: (h, c).")


def _suffix(layer: int, reverse: bool) -> str:
    """PyTorch's suffix for the weights of one layer and direction."""
    return f"l{layer}_reverse" if reverse else f"l{layer}"


class _Recurrent(Layer):
    """Each layer and direction also has weights under PyTorch's names, as in ``weight_ih_l0``."""

    _gates: ClassVar[int]

    in_shape: Shape
    out_shape: Shape
    axis: str
    layer_axis: str
    num_layers: int
    bidirectional: bool
    bias: bool
    proj_size: int
    dropout: Dropout
    _directions: tuple[bool, ...]
    _from_input: Projection
    _from_layer: Projection
    _from_hidden: Projection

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
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(dtype, param_dtype)
        op = self._op
        self.in_shape = self.read_shape(in_shape)
        self.out_shape = self.read_shape(out_shape)
        self.axis = as_name(op, axis)
        self.layer_axis = as_name(op, layer_axis)
        joined(op, self.in_shape, {self.axis: 1})
        joined(op, self.out_shape, {self.axis: 1}, {self.layer_axis: 1})
        self.num_layers = as_int(op, "num_layers", num_layers, at_least=1)
        self.bidirectional = as_flag(op, "bidirectional", bidirectional)
        self.bias = as_flag(op, "bias", bias)
        self.dropout = Dropout(dropout, rngs=rngs)
        self.proj_size = getattr(self, "proj_size", 0)  # Only LSTM has set it.
        self._directions = (False, True) if self.bidirectional else (False,)
        gate = {unused("gate", self.out_shape): self._gates} if self._gates > 1 else {}
        gates = joined(op, gate, self.out_shape)
        hidden = self._hidden_shape()
        output = dict(hidden)
        if self.bidirectional:
            output[next(iter(output))] *= 2
        self._from_input = Projection.between(op, self.in_shape, gates)
        self._from_layer = Projection.between(op, Shape(output), gates)
        self._from_hidden = Projection.between(op, hidden, gates)

        for layer in range(self.num_layers):
            for reverse in self._directions:
                for name, weight in self._new_weights(layer, weight_init, bias_init, rngs).items():
                    setattr(self, f"{name}_{_suffix(layer, reverse)}", weight)

    def _hidden_shape(self) -> Shape:
        """The axes of ``h``, which an LSTM may project."""
        if not self.proj_size:
            return self.out_shape
        name, _ = self._read_one_axis("out_shape, with a proj_size,", self.out_shape)
        return Shape({name: self.proj_size})

    def _new_weights(
        self,
        layer: int,
        weight_init: Initializer | None,
        bias_init: Initializer | None,
        rngs: nnx.Rngs,
    ) -> dict[str, Param]:
        """The weights of one layer in one direction, by their names without the suffix."""
        bound = size(self.out_shape) ** -0.5
        gates = self._from_hidden.outputs
        gate = gates.without(*self.out_shape)
        from_below = self._from_layer if layer else self._from_input
        new_weight = partial(self._new_weight, weight_init, rngs, bound)
        weights = {
            "weight_ih": new_weight(gates, from_below.inputs, blocks=gate),
            "weight_hh": new_weight(gates, self._from_hidden.inputs, blocks=gate),
        }
        if self.bias:
            weights["bias_ih"] = self._new_bias(bias_init, rngs, bound, gates)
            weights["bias_hh"] = self._new_bias(bias_init, rngs, bound, gates)
        if self.proj_size:
            to_hidden = Projection.between(self._op, self.out_shape, self._hidden_shape())
            weights["weight_hr"] = new_weight(to_hidden.outputs, to_hidden.inputs)
        return weights

    def _run(self, cell: str, x: Tensor, state: Any, mask: Tensor | None) -> tuple[Tensor, Any]:
        """Every layer in every direction. An LSTM's state is a pair, and any other's a Tensor."""
        op = self._op
        x = self.read_input(x, self.in_shape)
        positions(op, x.shape, (self.axis,))
        order = replaced(op, x.shape, tuple(self.in_shape), tuple(self.out_shape))
        batch = x.shape.without(self.axis, *self.in_shape)
        first_states = iter(self._initial_states(cell, state, batch))
        last_states = []
        x = x.permute((self.axis, *batch, *self.in_shape))  # Once, and not in every pass.
        for layer in range(self.num_layers):
            if layer:
                x = self.dropout(x)
            outputs = []
            for reverse in self._directions:
                y, last = self._run_pass(cell, layer, reverse, x, next(first_states), mask)
                outputs.append(y)
                last_states.append(last)
            x = na.concat(outputs, next(iter(self.out_shape))) if self.bidirectional else y
        if cell == "lstm":
            state = tuple(
                na.stack(each, self.layer_axis) for each in zip(*last_states, strict=True)
            )
        else:
            state = na.stack(last_states, self.layer_axis)
        return x.permute(order), state

    def _initial_states(self, cell: str, state: Any, batch: Shape) -> list[Any]:
        passes = self.num_layers * len(self._directions)

        def unstacked(part: Tensor, shape: Shape) -> list[Tensor]:
            whole = joined(self._op, {self.layer_axis: passes}, batch, shape)
            require_within(self._op, "a state", shape_of(self._op, part), whole)
            return list(self._cast(part).broadcast_to(whole).unstack(self.layer_axis))

        if state is None:
            return [None] * passes
        if cell == "lstm":
            hidden = unstacked(state[0], self._hidden_shape())
            memory = unstacked(state[1], self.out_shape)
            return list(zip(hidden, memory, strict=True))
        return unstacked(state, self.out_shape)

    def _run_pass(
        self, cell: Any, layer: int, reverse: bool, x: Tensor, state: Any, mask: Tensor | None
    ) -> tuple[Tensor, Any]:
        suffix = _suffix(layer, reverse)
        from_below = self._from_layer if layer else self._from_input
        gates = from_below.outputs
        return na.recurrence(
            x,
            self.read_weight(getattr(self, f"weight_ih_{suffix}"), from_below.weight),
            self.read_weight(getattr(self, f"weight_hh_{suffix}"), self._from_hidden.weight),
            self.read_weight(getattr(self, f"bias_ih_{suffix}"), gates) if self.bias else None,
            self.read_weight(getattr(self, f"bias_hh_{suffix}"), gates) if self.bias else None,
            cell=cell,
            axis=self.axis,
            feature=from_below.summed,
            hidden=self._from_hidden.summed,
            state=state,
            mask=mask,
            reverse=reverse,
            weight_hr=self.read_weight(getattr(self, f"weight_hr_{suffix}", None)),
        )


class RNN(_Recurrent):
    """An Elman network along ``axis``.

    Args:
        in_shape: The input's feature axes.
        out_shape: The hidden axes, which take their place.
        nonlinearity: ``"tanh"`` or ``"relu"``.
        axis: The axis of the steps.
        num_layers: The number of layers, each of which reads the outputs of the one before.
        bidirectional: Whether each layer also runs backward. The first axis of ``out_shape`` then
            doubles in the output: forward, then backward.
        dropout: The rate of dropout between layers.
        bias: Whether to add learned biases.
        layer_axis: The axis of the state that has an entry for each layer and direction.
        weight_init: A JAX initialiser. It sees each gate of each weight as ``(inputs, outputs)``.
            By default, PyTorch's.
        bias_init: A JAX initialiser for each bias, which it sees as flat. By default, PyTorch's.
        dtype: The dtype to compute in. By default, inputs and weights promote as in any op.
        param_dtype: The dtype to store the weights in.
        rngs: The source of the initial weights, and of the dropout's keys.

    Example:
        >>> layer = nn.RNN({"embed": 8}, {"hidden": 16}, axis="time", rngs=nnx.Rngs(0))
        >>> y, h = layer(na.ones({"time": 5, "embed": 8}))
        >>> y.shape, h.shape
        (Shape(time=5, hidden=16), Shape(layer=1, hidden=16))
    """

    _gates = 1

    nonlinearity: str

    def __init__(
        self,
        in_shape: ShapeLike,
        out_shape: ShapeLike,
        *,
        nonlinearity: str = "tanh",
        axis: str,
        num_layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0.0,
        bias: bool = True,
        layer_axis: str = "layer",
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        require_choice("RNN", "nonlinearity", nonlinearity, ("tanh", "relu"))
        super().__init__(
            in_shape,
            out_shape,
            axis=axis,
            num_layers=num_layers,
            bidirectional=bidirectional,
            dropout=dropout,
            bias=bias,
            layer_axis=layer_axis,
            weight_init=weight_init,
            bias_init=bias_init,
            dtype=dtype,
            param_dtype=param_dtype,
            rngs=rngs,
        )
        self.nonlinearity = nonlinearity

    def __call__(
        self, x: Tensor, state: Tensor | None = None, *, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Run over a sequence.

        Args:
            x: Has ``axis`` and ``in_shape``. Its other axes are batch axes.
            state: The first state, with any of the axes of the last. By default, zeros.
            mask: Has any of ``axis`` and the batch axes. A step where it is false keeps the state
                and gives zeros, as in a packed sequence.

        Returns:
            The outputs, with ``out_shape`` in place of ``in_shape``; and the last state, with
            ``layer_axis``, the batch axes and ``out_shape``.
        """
        return self._run(self.nonlinearity, x, state, mask)


class GRU(_Recurrent):
    """Gated recurrent units along ``axis``.

    The arguments are those of ``RNN``.

    Example:
        >>> layer = nn.GRU({"c": 8}, {"c": 16}, axis="time", bidirectional=True, rngs=nnx.Rngs(0))
        >>> y, h = layer(na.ones({"time": 5, "c": 8}))
        >>> y.shape, h.shape
        (Shape(time=5, c=32), Shape(layer=2, c=16))
    """

    _gates = 3

    def __call__(
        self, x: Tensor, state: Tensor | None = None, *, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Run over a sequence.

        The arguments are those of ``RNN.__call__``.
        """
        return self._run("gru", x, state, mask)


class LSTM(_Recurrent):
    """Long short-term memory along ``axis``.

    Other arguments are those of ``RNN``.

    Args:
        proj_size: If not 0, each new ``h`` is projected to this extent, which the outputs then
            have too. ``c`` keeps ``out_shape``, which has to be one axis.

    Example:
        >>> layer = nn.LSTM({"embed": 8}, {"hidden": 16}, axis="time", rngs=nnx.Rngs(0))
        >>> y, (h, c) = layer(na.ones({"batch": 2, "time": 5, "embed": 8}))
        >>> y.shape, h.shape
        (Shape(batch=2, time=5, hidden=16), Shape(layer=1, batch=2, hidden=16))
    """

    _gates = 4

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
        proj_size: int = 0,
        layer_axis: str = "layer",
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        self.proj_size = as_int(self._op, "proj_size", proj_size, at_least=0)
        super().__init__(
            in_shape,
            out_shape,
            axis=axis,
            num_layers=num_layers,
            bidirectional=bidirectional,
            dropout=dropout,
            bias=bias,
            layer_axis=layer_axis,
            weight_init=weight_init,
            bias_init=bias_init,
            dtype=dtype,
            param_dtype=param_dtype,
            rngs=rngs,
        )

    def __call__(
        self, x: Tensor, state: tuple[Tensor, Tensor] | None = None, *, mask: Tensor | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Run over a sequence. A state is a pair, ``(h, c)``.

        The arguments are those of ``RNN.__call__``.
        """
        require_state_pair(self._op, state)
        return self._run("lstm", x, state, mask)
