"""Recurrent cells, and the loop that runs one over time. Nothing here knows names."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.precision import cast_all, result_dtype, working_dtype

State = tuple[Array, ...]
"""The hidden state, then any other, each as ``(batch, width)``."""

Cell = Callable[[Array, Array, State], State]
"""The next state, from the gates' shares of the input and of the hidden state, and the state."""


def tanh_cell(driven: Array, fed_back: Array, state: State) -> State:
    return (jnp.tanh(driven + fed_back),)


def relu_cell(driven: Array, fed_back: Array, state: State) -> State:
    return (jax.nn.relu(driven + fed_back),)


def lstm_cell(driven: Array, fed_back: Array, state: State) -> State:
    admit, keep, candidate, emit = jnp.split(driven + fed_back, 4, -1)
    memory = lax.logistic(keep) * state[1] + lax.logistic(admit) * jnp.tanh(candidate)
    return lax.logistic(emit) * jnp.tanh(memory), memory


def gru_cell(driven: Array, fed_back: Array, state: State) -> State:
    x, h = jnp.split(driven, 3, -1), jnp.split(fed_back, 3, -1)
    reset, keep = lax.logistic(x[0] + h[0]), lax.logistic(x[1] + h[1])
    candidate = jnp.tanh(x[2] + reset * h[2])
    return (candidate + keep * (state[0] - candidate),)


class _Loop(NamedTuple):
    driven: Array
    """The input's share of the gates, as ``(time, batch, gates)``."""
    state: State
    weight: Array
    bias: Array
    keep: Array | None


def _step(cell: Cell, keep: Array | None, driven: Array, fed_back: Array, state: State) -> State:
    new = cell(driven, fed_back, state)
    return new if keep is None else jax.tree.map(partial(jnp.where, keep), new, state)


def _forward(cell: Cell, reverse: bool, loop: _Loop) -> tuple[tuple[Array, State], Any]:
    weight, bias = loop.weight.T, loop.bias[None]

    def step(state: State, inputs: tuple[Array, Array | None]) -> tuple[State, Any]:
        fed_back = state[0] @ weight + bias
        new = _step(cell, inputs[1], inputs[0], fed_back, state)
        return new, (new[0], fed_back, state)

    last, (outputs, *saved) = lax.scan(step, loop.state, (loop.driven, loop.keep), reverse=reverse)
    return (outputs, last), (loop, *saved)


def _backward(cell: Cell, reverse: bool, saved: Any, cotangents: Any) -> tuple[_Loop]:
    """The weight's gradient is one product after the loop, not a small one in every step."""
    (loop, fed_back, states), (by_outputs, by_last) = saved, cotangents

    def step(by_state: State, inputs: Any) -> tuple[State, Any]:
        by_output, keep, *operands = inputs
        pullback = jax.vjp(partial(_step, cell, keep), *operands)[1]
        by_driven, by_fed_back, (by_hidden, *rest) = pullback(
            (by_state[0] + by_output, *by_state[1:])
        )
        return (by_hidden + by_fed_back @ loop.weight, *rest), (by_driven, by_fed_back)

    inputs = by_outputs, loop.keep, loop.driven, fed_back, states
    by_first, (by_driven, by_fed_back) = lax.scan(step, by_last, inputs, reverse=not reverse)
    by_weight = jnp.tensordot(by_fed_back, states[0], ((0, 1), (0, 1)))
    return (_Loop(by_driven, by_first, by_weight, by_fed_back.sum((0, 1)), None),)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _run(cell: Cell, reverse: bool, loop: _Loop) -> tuple[Array, State]:
    return _forward(cell, reverse, loop)[0]


_run.defvjp(_forward, _backward)


def recur(
    x: Array,
    keep: Array | None,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None,
    bias_hh: Array | None,
    *state: Array,
    cell: Cell,
    reverse: bool,
) -> tuple[Array, ...]:
    """The hidden state at every step of ``x``, ``(time, batch, features)``, then the last state.

    A step that ``keep``, ``(time, batch)``, leaves out changes no state and gives zeros.
    """
    dtype = result_dtype(x, weight_ih, *state, inexact=True)
    x, weight_ih, weight_hh, bias_ih, bias_hh, *first = cast_all(
        working_dtype(dtype), x, weight_ih, weight_hh, bias_ih, bias_hh, *state
    )
    weight_hh = weight_hh.reshape(-1, first[0].shape[-1])
    gates = weight_hh.shape[0]
    if keep is not None:
        keep = keep[..., None]
        x = jnp.where(keep, x, 0)
    driven = x @ weight_ih.reshape(gates, -1).T
    if bias_ih is not None:
        driven += bias_ih.reshape(1, 1, gates)
    bias = jnp.zeros(gates, x.dtype) if bias_hh is None else bias_hh.ravel()
    outputs, last = _run(cell, reverse, _Loop(driven, tuple(first), weight_hh, bias, keep))
    outputs = outputs if keep is None else jnp.where(keep, outputs, 0)
    return tuple(cast_all(dtype, outputs, *last))
