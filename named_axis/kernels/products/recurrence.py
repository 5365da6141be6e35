"""Recurrent cells, and the loop that runs one over time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels import lowering
from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.elementwise.activations import relu
from named_axis.kernels.precision import cast_all, product_dtype, result_dtype, working_dtype
from named_axis.kernels.products.contraction import loop_constant, matrix_product, wide_product
from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.varying import vary_alike

State = tuple[Array, ...]
"""The hidden state, then any other, each as ``(batch, width)``."""

Gates = tuple[Array, ...]


class Cell(NamedTuple):
    """A step in two halves. The gates between them are all that the backward pass keeps."""

    gate_count: int
    gates: Callable[[Array, Array], Gates]
    """From the projections of the input and of the hidden state."""
    projection_grads: Callable[[Gates, Gates], Gates]
    """From the gates and their gradient: the gradients of the two projections, or one for both."""
    update: Callable[[Gates, State], State]
    overwriting: int = 1
    """How many of the first gates, side by side, are as wide as the input's projection."""


def _lstm_gates(from_input: Array, from_hidden: Array) -> Gates:
    """Four arrays, because XLA does not vectorise a loop over several slices of one."""
    input_gate, forget_gate, candidate, output_gate = jnp.split(from_input + from_hidden, 4, -1)
    return (
        lax.logistic(input_gate),
        lax.logistic(forget_gate),
        jnp.tanh(candidate),
        lax.logistic(output_gate),
    )


def _lstm_projection_grads(gates: Gates, gate_grads: Gates) -> Gates:
    input_gate, forget_gate, candidate, output_gate = gates
    slopes = (
        input_gate * (1 - input_gate),
        forget_gate * (1 - forget_gate),
        1 - jnp.square(candidate),
        output_gate * (1 - output_gate),
    )
    grads = [grad * slope for grad, slope in zip(gate_grads, slopes, strict=True)]
    return (jnp.concatenate(grads, -1),)


def _lstm_update(gates: Gates, state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = gates
    _, memory = state
    memory = forget_gate * memory + input_gate * candidate
    return output_gate * jnp.tanh(memory), memory


def _gru_update(projections: Gates, state: State) -> State:
    from_input, from_hidden = projections
    (hidden,) = state
    input_reset, input_update, input_new = jnp.split(from_input, 3, -1)
    hidden_reset, hidden_update, hidden_new = jnp.split(from_hidden, 3, -1)
    reset_gate = lax.logistic(input_reset + hidden_reset)
    update_gate = lax.logistic(input_update + hidden_update)
    candidate = jnp.tanh(input_new + reset_gate * hidden_new)
    return (candidate + update_gate * (hidden - candidate),)


CELLS = {
    "tanh": Cell(
        gate_count=1,
        gates=lambda from_input, from_hidden: (jnp.tanh(from_input + from_hidden),),
        projection_grads=lambda gates, grads: (grads[0] * (1 - jnp.square(gates[0])),),
        update=lambda gates, state: gates,
    ),
    "relu": Cell(
        gate_count=1,
        gates=lambda from_input, from_hidden: (relu(from_input + from_hidden),),
        projection_grads=lambda gates, grads: (jnp.where(gates[0] <= 0, 0, grads[0]),),
        update=lambda gates, state: gates,
    ),
    "gru": Cell(
        gate_count=3,
        gates=lambda from_input, from_hidden: (from_input, from_hidden),
        projection_grads=lambda gates, grads: grads,
        update=_gru_update,
    ),
    "lstm": Cell(4, _lstm_gates, _lstm_projection_grads, _lstm_update, overwriting=4),
}


class _Loop(NamedTuple):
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


def _update(
    cell: Cell, mask: Array | None, gates: Gates, state: State, weight_hr: Array | None = None
) -> State:
    new = cell.update(gates, state)
    if weight_hr is not None:
        new = wide_product(new[0], weight_hr.T), *new[1:]
    return new if mask is None else jax.tree.map(partial(jnp.where, mask), new, state)


def _gates(cell: Cell, loop: _Loop, weight_hh: Array, from_input: Array, state: State) -> Gates:
    from_hidden = wide_product(state[0], weight_hh) + loop.bias_hh[None]
    return cell.gates(from_input + loop.bias_ih[None], from_hidden)


def _plain_scan(cell: Cell, reverse: bool, loop: _Loop) -> tuple[Array, State]:
    """The reference. The inputs are projected before the loop."""
    projected = wide_product(loop.x, loop.weight_ih.T)
    weight_hh = loop_constant(loop.weight_hh.T)

    def step(state: State, inputs: tuple[Array, Array | None]) -> tuple[State, Array]:
        from_input, mask = inputs
        gates = _gates(cell, loop, weight_hh(), from_input, state)
        new = _update(cell, mask, gates, state, loop.weight_hr)
        return new, new[0]

    last, outputs = lax.scan(step, loop.state, (projected, loop.mask), reverse=reverse)
    return outputs, last


def _scan_in_place(
    step: Callable[[State, Gates, Any], tuple[State, Array, Any]],
    state: State,
    rows: Array,
    inputs: Any,
    *,
    pieces: int,
    reverse: bool,
) -> tuple[State, Array, Any]:
    """A scan in which each step reads its row, in ``pieces``, and returns one to put in its place.

    A step's row is read in the step before, after that one's write. If a step read it before its
    own write, XLA might copy all the rows each time.
    """
    last = rows.shape[0] - 1

    def read(rows: Array, time: Array) -> Gates:
        row = lax.dynamic_index_in_dim(rows, time, keepdims=False, allow_negative_indices=False)
        return tuple(jnp.split(row, pieces, -1))

    def overwrite(carry: Any, timed_inputs: Any) -> tuple[Any, Any]:
        state, rows, row = carry
        time, inputs = timed_inputs
        state, new_row, outputs = step(state, row, inputs)
        rows = lax.dynamic_update_index_in_dim(rows, new_row, time, 0, allow_negative_indices=False)
        following = jnp.clip(time - 1 if reverse else time + 1, 0, last)
        return (state, rows, read(rows, following)), outputs

    times = jnp.arange(rows.shape[0])
    carry = state, rows, read(rows, times[-1 if reverse else 0])
    (state, rows, _), outputs = lax.scan(overwrite, carry, (times, inputs), reverse=reverse)
    return state, rows, outputs


def _forward(cell: Cell, reverse: bool, loop: _Loop) -> tuple[tuple[Array, State], Any]:
    """The results, and what the backward pass needs. The gates overwrite the projected inputs."""
    projected = wide_product(loop.x, loop.weight_ih.T)
    weight_hh = loop.weight_hh.T

    def step(state: State, row: Gates, mask: Array | None) -> tuple[State, Array, Any]:
        gates = _gates(cell, loop, weight_hh, row[0], state)
        new = _update(cell, mask, gates, state)
        new_row = jnp.concatenate(gates[: cell.overwriting], -1)
        return new, new_row, (new[0], gates[cell.overwriting :], state[1:])

    last, gates, (outputs, other_gates, other_states) = _scan_in_place(
        step, loop.state, projected, loop.mask, pieces=1, reverse=reverse
    )
    return (outputs, last), (gates, other_gates, outputs, other_states)


def _weight_grad(inputs: Array, projection_grad: Array) -> Array:
    """Transposed twice, so that the operand to be copied is the narrow one."""
    product: Array = lax.optimization_barrier(
        matrix_product(jnp.moveaxis(inputs, 2, 0), projection_grad, 0, 2)
    )
    return product.T


def _backward(cell: Cell, reverse: bool, loop: _Loop, saved: Any, cotangents: Any) -> _Loop:
    """A weight's gradient is one product after the loop, not a small one in every step."""
    gates, other_gates, outputs, other_states = saved
    output_grads, last_grad = cotangents
    first = loop.state[0][None]
    hiddens = jnp.concatenate([outputs[1:], first] if reverse else [first, outputs[:-1]])

    def step(state_grad: State, row: Gates, inputs: Any) -> tuple[State, Array, Gates]:
        output_grad, mask, other_gates, state = inputs
        gates = (*row, *other_gates)
        _, pullback = jax.vjp(partial(_update, cell, mask), gates, state)
        new_grad = (state_grad[0] + output_grad, *state_grad[1:])
        gate_grads, (hidden_grad, *other_grads) = pullback(new_grad)
        projection_grads = cell.projection_grads(gates, gate_grads)
        hidden_grad += projection_grads[-1] @ loop.weight_hh
        return (hidden_grad, *other_grads), projection_grads[0], projection_grads[1:]

    inputs = output_grads, loop.mask, other_gates, (hiddens, *other_states)
    first_grad, from_input_grad, other_grads = _scan_in_place(
        step, last_grad, gates, inputs, pieces=cell.overwriting, reverse=not reverse
    )
    from_hidden_grad = other_grads[0] if other_grads else from_input_grad
    x_grad = matrix_product(from_input_grad, loop.weight_ih, 0, 1)
    return _Loop(
        x=x_grad,
        state=first_grad,
        weight_ih=_weight_grad(loop.x, from_input_grad),
        weight_hh=_weight_grad(hiddens, from_hidden_grad),
        bias_ih=from_input_grad.sum((0, 1)),
        bias_hh=from_hidden_grad.sum((0, 1)),
        mask=None,
    )


def _scan_with_own_backward(cell: Cell, reverse: bool, loop: _Loop) -> tuple[Array, State]:
    x, weight_ih, weight_hh = cast_all(loop.state[0].dtype, loop.x, loop.weight_ih, loop.weight_hh)
    loop = loop._replace(x=x, weight_ih=weight_ih, weight_hh=weight_hh)
    result: tuple[Array, State] = with_backward(
        partial(_forward, cell, reverse),
        partial(_backward, cell, reverse),
        loop,
        without_saving=partial(_plain_scan, cell, reverse),
        looks_linear=False,  # The gradients overwrite the gates.
    )
    return result


class Layout(NamedTuple):
    """``x`` comes as ``(time, *batch, *features)``, and a weight as ``(gate, *hidden, *inputs)``.

    A cell with one gate has no gate axis.
    """

    batch: int
    hidden: int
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
    layout: Layout,
) -> tuple[Array, ...]:
    """The hidden state at every step, then the last state.

    A step that ``mask`` leaves out changes no state and gives zeros.
    """
    time = x.shape[:1]
    batch = x.shape[1 : 1 + layout.batch]
    features = x.shape[1 + layout.batch :]
    gates = weight_hh.shape[: weight_hh.ndim - layout.hidden]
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
    loop = _Loop(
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

    def run(loop: _Loop) -> tuple[Array, State]:
        return lowering.choose(
            lowering.RECURRENCE_BACKWARD.offer(
                partial(_scan_with_own_backward, CELLS[cell], reverse),
                valid=time != (0,) and weight_hr is None,
            ),
            reference=partial(_plain_scan, CELLS[cell], reverse),
            operands=(vary_alike(loop),),
        )

    for _ in batches[1:]:
        run = jax.vmap(run, (_Loop(1, 0, None, None, None, None, 1),), (1, 0))  # type: ignore[arg-type]
    outputs, last = run(loop)
    if mask is not None:
        outputs = jnp.where(mask, outputs, 0)
    outputs = outputs.reshape((*time, *batch, *hidden)).transpose(layout.order)
    states = (each.reshape((*batch, *width)) for each, width in zip(last, widths, strict=True))
    return tuple(cast_all(dtype, outputs, *states))
