"""A recurrent layer with a hand-written backward pass.

Its only residuals are the gates and the states. The gates overwrite the projected inputs, and
their cotangents overwrite the gates.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.autodiff.backward import with_backward
from named_axis.kernels.cpu.barriers import materialised
from named_axis.kernels.holding import held
from named_axis.kernels.precision import cast_all
from named_axis.kernels.products.contraction import matrix_product, wide_product
from named_axis.kernels.products.recurrence import (
    CELLS,
    Gates,
    Loop,
    State,
    scan_cell,
    scan_steps,
    step_gates,
    step_update,
)
from named_axis.kernels.sizes import known_above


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


def _gru_projection_grads(gates: Gates, gate_grads: Gates) -> Gates:
    reset_gate, update_gate, candidate, hidden_new = gates
    _, update_grad, candidate_grad, _ = gate_grads
    new_grad = candidate_grad * (1 - jnp.square(candidate))
    reset_grad = new_grad * hidden_new * reset_gate * (1 - reset_gate)
    update_grad *= update_gate * (1 - update_gate)
    return jnp.concatenate([reset_grad, update_grad, new_grad], -1), new_grad * reset_gate


_PROJECTION_GRADS: dict[str, Callable[[Gates, Gates], Gates]] = {
    "tanh": lambda gates, grads: (grads[0] * (1 - jnp.square(gates[0])),),
    "relu": lambda gates, grads: (jnp.where(gates[0] <= 0, 0, grads[0]),),
    "gru": _gru_projection_grads,
    "lstm": _lstm_projection_grads,
}
"""From the gates and their cotangents: that of the input's projection, and if that of the hidden
state's differs, its last columns."""


def _from_hidden_grad(from_input_grad: Array, last_columns: Array | None = None) -> Array:
    if last_columns is None:
        return from_input_grad
    start = from_input_grad.shape[-1] - last_columns.shape[-1]
    return lax.dynamic_update_slice_in_dim(from_input_grad, last_columns, start, -1)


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


def _multiplier(loop: Loop, matrix: Array) -> Callable[[Array], Array]:
    """A function that multiplies a step's rows by ``matrix``.

    XLA reads a left operand in place, and copies a right one in every step. So beside a few rows,
    a large matrix goes on the left.
    """
    rows, width = loop.state[0].shape
    if known_above(width, 255) and known_above(width + 1, 16 * rows):
        (transposed,) = materialised(matrix.T)
        return lambda x: materialised(transposed @ x.T)[0].T
    return lambda x: x @ matrix


def _without_saving(cell: str, reverse: bool, loop: Loop) -> tuple[Array, State]:
    """The results alone. Fused into the update of the state, the gates would not be vectorised."""
    project = _multiplier(loop, loop.weight_hh.T)

    def gates_of(from_input: Array, hidden: Array) -> Gates:
        gates = step_gates(cell, loop, from_input, project(hidden))
        return held(gates) if len(gates) > 1 and known_above(hidden.size, 255) else gates

    return scan_steps(loop, gates_of, cell, reverse)


def _forward(cell: str, reverse: bool, loop: Loop) -> tuple[tuple[Array, State], Any]:
    """The results and the residuals. The gates overwrite the projected inputs."""
    projected = wide_product(loop.x, loop.weight_ih.T)
    project, count = _multiplier(loop, loop.weight_hh.T), CELLS[cell].gate_count

    def step(state: State, row: Gates, mask: Array | None) -> tuple[State, Array, Any]:
        gates = step_gates(cell, loop, row[0], project(state[0]))
        new = step_update(cell, mask, gates, state)
        new_row = jnp.concatenate(gates[:count], -1)
        return new, new_row, (new[0], gates[count:], state[1:])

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


def _backward(cell: str, reverse: bool, loop: Loop, saved: Any, cotangents: Any) -> Loop:
    gates, other_gates, outputs, other_states = saved
    output_grads, last_grad = cotangents
    first = loop.state[0][None]
    hiddens = jnp.concatenate([outputs[1:], first] if reverse else [first, outputs[:-1]])
    project_back = _multiplier(loop, loop.weight_hh)

    def step(state_grad: State, row: Gates, inputs: Any) -> tuple[State, Array, Gates]:
        output_grad, mask, other_gates, state = inputs
        gates = (*row, *other_gates)
        _, pullback = jax.vjp(partial(step_update, cell, mask), gates, state)
        new_grad = (state_grad[0] + output_grad, *state_grad[1:])
        gate_grads, (hidden_grad, *other_grads) = pullback(new_grad)
        projection_grads = _PROJECTION_GRADS[cell](gates, gate_grads)
        hidden_grad += project_back(_from_hidden_grad(*projection_grads))
        return (hidden_grad, *other_grads), projection_grads[0], projection_grads[1:]

    inputs = output_grads, loop.mask, other_gates, (hiddens, *other_states)
    first_grad, from_input_grad, other_grads = _scan_in_place(
        step, last_grad, gates, inputs, pieces=CELLS[cell].gate_count, reverse=not reverse
    )
    of_inputs = (
        matrix_product(from_input_grad, loop.weight_ih, 0, 1),
        _weight_grad(loop.x, from_input_grad),
        from_input_grad.sum((0, 1)),
    )
    if other_grads:  # These overwrite their columns, once nothing else reads those.
        of_inputs, from_input_grad = lax.optimization_barrier((of_inputs, from_input_grad))
    from_hidden_grad = _from_hidden_grad(from_input_grad, *other_grads)
    x_grad, weight_ih_grad, bias_ih_grad = of_inputs
    return Loop(
        x=x_grad,
        state=first_grad,
        weight_ih=weight_ih_grad,
        weight_hh=_weight_grad(hiddens, from_hidden_grad),
        bias_ih=bias_ih_grad,
        bias_hh=from_hidden_grad.sum((0, 1)),
        mask=None,
    )


def _has_steps_and_no_projection(loop: Loop, **_: Any) -> bool:
    return loop.x.shape[0] != 0 and loop.weight_hr is None


@scan_cell.form("cpu", valid=_has_steps_and_no_projection)
def with_own_backward(loop: Loop, *, cell: str, reverse: bool) -> tuple[Array, State]:
    """Each weight's gradient is one product after the loop. JAX takes a small one in every step.

    Half precision is computed in float32, products included.
    """
    x, weight_ih, weight_hh = cast_all(loop.state[0].dtype, loop.x, loop.weight_ih, loop.weight_hh)
    result: tuple[Array, State] = with_backward(
        partial(_forward, cell, reverse),
        partial(_backward, cell, reverse),
        loop._replace(x=x, weight_ih=weight_ih, weight_hh=weight_hh),
        without_saving=partial(_without_saving, cell, reverse),
        looks_linear=False,  # The cotangents overwrite the gates.
    )
    return result
