"""Recurrent cells, and the loop that runs one over time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.elementwise.activations import relu
from named_axis.kernels.precision import cast_all, product_dtype, result_dtype, working_dtype
from named_axis.kernels.products.contraction import loop_constant, wide_product
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.tuning import is_portable, tunable
from named_axis.kernels.varying import vary_alike

State = tuple[Array, ...]
"""The hidden state, then any other, each as ``(batch, width)``."""

Gates = tuple[Array, ...]


class Cell(NamedTuple):
    """One step: the gates, and then the new state."""

    gate_count: int
    gates: Callable[[Array, Array], Gates]
    """From the projections of the input and of the hidden state."""
    update: Callable[[Gates, State], State]


def _lstm_gates(from_input: Array, from_hidden: Array) -> Gates:
    """Four arrays, because XLA does not vectorise a loop over several slices of one."""
    input_gate, forget_gate, candidate, output_gate = jnp.split(from_input + from_hidden, 4, -1)
    return (
        lax.logistic(input_gate),
        lax.logistic(forget_gate),
        jnp.tanh(candidate),
        lax.logistic(output_gate),
    )


def _lstm_update(gates: Gates, state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = gates
    _, memory = state
    memory = forget_gate * memory + input_gate * candidate
    return output_gate * jnp.tanh(memory), memory


def _gru_gates(from_input: Array, from_hidden: Array) -> Gates:
    """The two gates, the candidate, and the hidden state's share of it before the reset."""
    input_reset, input_update, input_new = jnp.split(from_input, 3, -1)
    hidden_reset, hidden_update, hidden_new = jnp.split(from_hidden, 3, -1)
    reset_gate = lax.logistic(input_reset + hidden_reset)
    update_gate = lax.logistic(input_update + hidden_update)
    return reset_gate, update_gate, jnp.tanh(input_new + reset_gate * hidden_new), hidden_new


def _gru_update(gates: Gates, state: State) -> State:
    _, update_gate, candidate, _ = gates
    (hidden,) = state
    return (candidate + update_gate * (hidden - candidate),)


CELLS = {
    "tanh": Cell(1, lambda a, b: (jnp.tanh(a + b),), lambda gates, state: gates),
    "relu": Cell(1, lambda a, b: (relu(a + b),), lambda gates, state: gates),
    "gru": Cell(3, _gru_gates, _gru_update),
    "lstm": Cell(4, _lstm_gates, _lstm_update),
}


class Loop(NamedTuple):
    """The operands of the loop over time."""

    x: Array
    """As ``(time, *batches, features)``."""
    state: State
    weight_ih: Array
    """As ``(gates * width, features)``."""
    weight_hh: Array
    bias_ih: Array
    bias_hh: Array
    mask: Array | None
    weight_hr: Array | None = None
    """Projects each new hidden state."""


def step_update(
    cell: str, mask: Array | None, gates: Gates, state: State, weight_hr: Array | None = None
) -> State:
    new = CELLS[cell].update(gates, state)
    if weight_hr is not None:
        new = wide_product(new[0], weight_hr.T), *new[1:]
    return new if mask is None else jax.tree.map(partial(jnp.where, mask), new, state)


def step_gates(cell: str, loop: Loop, from_input: Array, from_hidden: Array) -> Gates:
    return CELLS[cell].gates(from_input + loop.bias_ih[None], from_hidden + loop.bias_hh[None])


def scan_steps(
    loop: Loop, gates_of: Callable[[Array, Array], Gates], cell: str, reverse: bool
) -> tuple[Array, State]:
    """The loop over time. ``gates_of`` takes a step's projected input, and the hidden state."""
    projected = wide_product(loop.x, loop.weight_ih.T)

    def step(state: State, inputs: tuple[Array, Array | None]) -> tuple[State, Array]:
        from_input, mask = inputs
        gates = gates_of(from_input, state[0])
        new = step_update(cell, mask, gates, state, loop.weight_hr)
        return new, new[0]

    inputs = projected, loop.mask
    if reverse and is_portable.value:  # jax2onnx has no reverse scan.
        last, outputs = lax.scan(step, loop.state, jax.tree.map(partial(jnp.flip, axis=0), inputs))
        return jnp.flip(outputs, 0), last
    last, outputs = lax.scan(step, loop.state, inputs, reverse=reverse)
    return outputs, last


@tunable
def scan_cell(loop: Loop, *, cell: str, reverse: bool) -> tuple[Array, State]:
    """Every hidden state, and the last state. The inputs are projected before the loop."""
    weight_hh = loop_constant(loop.weight_hh.T)

    def gates_of(from_input: Array, hidden: Array) -> Gates:
        return step_gates(cell, loop, from_input, wide_product(hidden, weight_hh()))

    return scan_steps(loop, gates_of, cell, reverse)


class AxisGroups(NamedTuple):
    """``x`` comes as ``(time, *batch, *features)``, and a weight as ``(gate, *hidden, *inputs)``.

    A cell with one gate has no gate axis.
    """

    batch: int
    hidden: int
    """The number of hidden axes, as ``batch`` is that of batch axes."""
    order: tuple[int, ...]
    """The permutation from ``(time, *batch, *hidden)`` to the result."""


def _folded(array: Array | None, dtype: Any, *groups: tuple[int, ...]) -> Array:
    """One axis for each group of extents, to which the array is broadcast. None gives zeros."""
    folded = [math.prod(group) for group in groups]
    if array is None:
        return jnp.zeros(folded, dtype)
    extents = [extent for group in groups for extent in group]
    return jnp.broadcast_to(array.astype(dtype), extents).reshape(folded)


def recurrence(
    x: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None,
    bias_hh: Array | None,
    weight_hr: Array | None,
    mask: Array | None,
    *state: Array | None,
    cell: str,
    reverse: bool,
    groups: AxisGroups,
) -> tuple[Array, ...]:
    """The hidden state at every step, then the last state.

    A step that ``mask`` leaves out changes no state and gives zeros.
    """
    time = x.shape[:1]
    batch = x.shape[1 : 1 + groups.batch]
    features = x.shape[1 + groups.batch :]
    gates = weight_hh.shape[: weight_hh.ndim - groups.hidden]
    hidden = weight_hh.shape[len(gates) :]
    memory = gates[1:]  # An LSTM's, which weight_hr leaves as wide as a gate.
    widths = (hidden, memory)[: len(state)]
    dtype = result_dtype(x, weight_ih, *state, inexact=True)
    working = working_dtype(dtype)
    products = product_dtype(dtype) if weight_hh.dtype == dtype else working
    # Folding would gather a sharded axis, so then all of the batch's axes but one are mapped over.
    is_mapped = len(batch) > 1 and may_be_sharded(x)
    batches = [(extent,) for extent in batch] if is_mapped else [batch]

    x = _folded(x, products, time, *batches, features)
    if mask is not None:
        mask = _folded(mask, bool, time, *batches, ())
        x = jnp.where(mask, x, 0)
    loop = Loop(
        x=x,
        state=tuple(
            _folded(each, working, *batches, width)
            for each, width in zip(state, widths, strict=True)
        ),
        weight_ih=_folded(weight_ih, products, gates, features),
        weight_hh=_folded(weight_hh, products, gates, hidden),
        bias_ih=_folded(bias_ih, working, gates),
        bias_hh=_folded(bias_hh, working, gates),
        mask=mask,
        weight_hr=None if weight_hr is None else _folded(weight_hr, products, hidden, memory),
    )

    def run(loop: Loop) -> tuple[Array, State]:
        return scan_cell(vary_alike(loop), cell=cell, reverse=reverse)

    for _ in batches[1:]:
        run = jax.vmap(run, (Loop(1, 0, None, None, None, None, 1),), (1, 0))  # type: ignore[arg-type]
    outputs, last = run(loop)
    if mask is not None:
        outputs = jnp.where(mask, outputs, 0)
    outputs = outputs.reshape((*time, *batch, *hidden)).transpose(groups.order)
    states = (each.reshape((*batch, *width)) for each, width in zip(last, widths, strict=True))
    return tuple(cast_all(dtype, outputs, *states))
