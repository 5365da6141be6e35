"""Single steps of the recurrent layers, for custom loops."""

from __future__ import annotations

from typing import ClassVar

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

import named_axis as na
from named_axis import Shape, Tensor
from named_axis.checks.arguments import as_flag, require_choice
from named_axis.core.axes import require_within
from named_axis.core.base import shape_of
from named_axis.typing import Initializer, ShapeLike

from ..layers.recurrent import require_state_pair
from ..variables.layer import Layer
from ..variables.shapes import Projection, joined, size, unused
from ..variables.state import Param


class _Cell(Layer):
    _gates: ClassVar[int]

    in_shape: Shape
    out_shape: Shape
    weight_ih: Param
    weight_hh: Param
    bias_ih: Param | None
    bias_hh: Param | None
    _gate: str
    _from_input: Projection
    _from_hidden: Projection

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
        op = self._op
        self.in_shape = self.read_shape(in_shape)
        self.out_shape = self.read_shape(out_shape)
        self._gate = unused("gate", self.out_shape)
        gate = Shape({self._gate: self._gates} if self._gates > 1 else {})
        gates = joined(op, gate, self.out_shape)
        self._from_input = Projection.between(op, self.in_shape, gates)
        self._from_hidden = Projection.between(op, self.out_shape, gates)

        bound = size(self.out_shape) ** -0.5
        self.weight_ih, self.weight_hh = (
            self._new_weight(weight_init, rngs, bound, gates, projection.inputs, blocks=gate)
            for projection in (self._from_input, self._from_hidden)
        )
        self.bias_ih = nnx.data(None)
        self.bias_hh = nnx.data(None)
        if as_flag(op, "bias", bias):
            self.bias_ih = self._new_bias(bias_init, rngs, bound, gates)
            self.bias_hh = self._new_bias(bias_init, rngs, bound, gates)

    def _project_input(self, x: Tensor) -> list[Tensor]:
        x = self.read_input(x, self.in_shape)
        return self._project(x, self._from_input, self.weight_ih, self.bias_ih)

    def _read_state(self, state: Tensor | None, gate: Tensor) -> Tensor:
        """A state with the axes of a gate, in their order, and sharded as they are."""
        if state is None:
            state = na.zeros(self.out_shape, dtype=self.read_weight(self.weight_hh).dtype)
        require_within(self._op, "a state", shape_of(self._op, state), gate.shape)
        return self._cast(state).broadcast_like(gate)

    def _project_hidden(self, hidden: Tensor) -> list[Tensor]:
        return self._project(hidden, self._from_hidden, self.weight_hh, self.bias_hh)

    def _project(
        self, x: Tensor, projection: Projection, weight: Param, bias: Param | None
    ) -> list[Tensor]:
        matrix = self.read_weight(weight, projection.weight)
        shift = self.read_weight(bias, projection.outputs)
        if self._gates == 1:
            return [x.linear(matrix, projection.summed, shift)]
        gate = unused(self._gate, (*x.names, *matrix.names))
        if shift is not None:
            shift = shift.rename(self._gate, gate)
        gates = x.linear(matrix.rename(self._gate, gate), projection.summed, shift)
        return list(gates.unstack(gate))


class RNNCell(_Cell):
    """One step of an Elman network. For a whole sequence, ``RNN`` is faster than a loop of these.

    Args:
        in_shape: The input's feature axes.
        out_shape: The hidden axes, which take their place.
        nonlinearity: ``"tanh"`` or ``"relu"``.
        bias: Whether to add learned biases.
        weight_init: A JAX initialiser. It sees each weight as ``(inputs, outputs)``.
            By default, PyTorch's.
        bias_init: A JAX initialiser for each bias, which it sees as flat. By default, PyTorch's.
        dtype: The dtype to compute in. By default, inputs and weights promote as in any op.
        param_dtype: The dtype to store the weights in.
        rngs: The source of the initial weights.

    Example:
        >>> cell = nn.RNNCell({"embed": 8}, {"hidden": 16}, rngs=nnx.Rngs(0))
        >>> cell(na.ones({"batch": 2, "embed": 8})).shape
        Shape(batch=2, hidden=16)
    """

    _gates = 1

    nonlinearity: str

    def __init__(
        self,
        in_shape: ShapeLike,
        out_shape: ShapeLike,
        *,
        nonlinearity: str = "tanh",
        bias: bool = True,
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DTypeLike | None = None,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        require_choice(self._op, "nonlinearity", nonlinearity, ("tanh", "relu"))
        super().__init__(
            in_shape,
            out_shape,
            bias=bias,
            weight_init=weight_init,
            bias_init=bias_init,
            dtype=dtype,
            param_dtype=param_dtype,
            rngs=rngs,
        )
        self.nonlinearity = nonlinearity

    def __call__(self, x: Tensor, state: Tensor | None = None) -> Tensor:
        """Take one step. In the new state, ``out_shape`` takes the place of ``in_shape``.

        Args:
            x: Has ``in_shape``. Its other axes are batch axes.
            state: The last result, or a first state with any of its axes. By default, zeros.
        """
        (from_input,) = self._project_input(x)
        (from_hidden,) = self._project_hidden(self._read_state(state, from_input))
        total = from_input + from_hidden
        return total.tanh() if self.nonlinearity == "tanh" else total.relu()


class GRUCell(_Cell):
    """One step of a ``GRU``. For a whole sequence, that is faster than a loop of these.

    ``weight_init`` sees each gate apart. The arguments are those of ``RNNCell``.

    Example:
        >>> cell = nn.GRUCell({"embed": 8}, {"hidden": 16}, rngs=nnx.Rngs(0))
        >>> x = na.ones({"batch": 2, "embed": 8})
        >>> cell(x, cell(x)).shape
        Shape(batch=2, hidden=16)
    """

    _gates = 3

    def __call__(self, x: Tensor, state: Tensor | None = None) -> Tensor:
        """Take one step.

        The arguments are those of ``RNNCell.__call__``.
        """
        input_reset, input_update, input_new = self._project_input(x)
        hidden = self._read_state(state, input_new)
        hidden_reset, hidden_update, hidden_new = self._project_hidden(hidden)
        reset_gate = (input_reset + hidden_reset).sigmoid()
        update_gate = (input_update + hidden_update).sigmoid()
        candidate = (input_new + reset_gate * hidden_new).tanh()
        return candidate + update_gate * (hidden - candidate)


class LSTMCell(_Cell):
    """One step of an ``LSTM``. For a whole sequence, that is faster than a loop of these.

    ``weight_init`` sees each gate apart. The arguments are those of ``RNNCell``.

    Example:
        >>> cell = nn.LSTMCell({"embed": 8}, {"hidden": 16}, rngs=nnx.Rngs(0))
        >>> h, c = cell(na.ones({"batch": 2, "embed": 8}))
        >>> h.shape
        Shape(batch=2, hidden=16)
    """

    _gates = 4

    def __call__(
        self, x: Tensor, state: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Take one step. A state is a pair, ``(h, c)``.

        The arguments are those of ``RNNCell.__call__``.
        """
        require_state_pair(self._op, state)
        from_input = self._project_input(x)
        hidden, memory = (self._read_state(part, from_input[0]) for part in state or (None, None))
        from_hidden = self._project_hidden(hidden)
        input_gate, forget_gate, candidate, output_gate = map(na.add, from_input, from_hidden)
        memory = forget_gate.sigmoid() * memory + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * memory.tanh(), memory
