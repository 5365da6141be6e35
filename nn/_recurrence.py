"""Recurrent cells, and the loop that runs one over time. Nothing here knows names."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.activations import relu
from named_axis.kernels.contraction import matrix_product
from named_axis.kernels.precision import cast_all, result_dtype, working_dtype

State = tuple[Array, ...]
"""The hidden state, then any other, each as ``(batch, width)``."""

Gates = tuple[Array, ...]


class Cell(NamedTuple):
    """A step in two halves. The gates between them are all that the backward pass keeps."""

    gates: Callable[[Array, Array], Gates]
    """From the input's share and the hidden state's share of the gates."""
    pull_back: Callable[[Gates, Gates], Gates]
    """From the gates and their gradient, the gradients of the two shares, or one for both."""
    update: Callable[[Gates, State], State]


def _lstm_gates(x: Array, h: Array) -> Gates:
    """Four arrays, because XLA does not vectorise a loop over several slices of one."""
    admit, keep, candidate, emit = jnp.split(x + h, 4, -1)
    return lax.logistic(admit), lax.logistic(keep), jnp.tanh(candidate), lax.logistic(emit)


def _lstm_pull_back(gates: Gates, by_gates: Gates) -> Gates:
    admit, keep, candidate, emit = gates
    slopes = admit * (1 - admit), keep * (1 - keep), 1 - jnp.square(candidate), emit * (1 - emit)
    return (jnp.concatenate(list(map(jnp.multiply, by_gates, slopes)), -1),)


def _lstm_update(gates: Gates, state: State) -> State:
    admit, keep, candidate, emit = gates
    memory = keep * state[1] + admit * candidate
    return emit * jnp.tanh(memory), memory


def _gru_update(gates: Gates, state: State) -> State:
    x, h = jnp.split(gates[0], 3, -1), jnp.split(gates[1], 3, -1)
    reset, keep = lax.logistic(x[0] + h[0]), lax.logistic(x[1] + h[1])
    candidate = jnp.tanh(x[2] + reset * h[2])
    return (candidate + keep * (state[0] - candidate),)


TANH = Cell(
    lambda x, h: (jnp.tanh(x + h),),
    lambda gates, by: (by[0] * (1 - jnp.square(gates[0])),),
    lambda gates, state: gates,
)
RELU = Cell(
    lambda x, h: (relu(x + h),),
    lambda gates, by: (jnp.where(gates[0] <= 0, 0, by[0]),),
    lambda gates, state: gates,
)
LSTM = Cell(_lstm_gates, _lstm_pull_back, _lstm_update)
GRU = Cell(lambda x, h: (x, h), lambda gates, by: by, _gru_update)


class _Loop(NamedTuple):
    x: Array
    """The inputs, as ``(time, batch, features)``."""
    state: State
    weights: tuple[Array, Array]
    """The input's and the hidden state's, each as ``(gates, features)``."""
    biases: tuple[Array, Array]
    keep: Array | None


def _update(cell: Cell, keep: Array | None, gates: Gates, state: State) -> State:
    new = cell.update(gates, state)
    return new if keep is None else jax.tree.map(partial(jnp.where, keep), new, state)


def _forward(cell: Cell, reverse: bool, loop: _Loop) -> tuple[tuple[Array, State], Any]:
    """The inputs are projected in one product, before the loop."""
    driven, weight = matrix_product(loop.x, loop.weights[0].T, 0, 1), loop.weights[1].T

    def step(state: State, inputs: tuple[Array, Array | None]) -> tuple[State, Any]:
        gates = cell.gates(
            inputs[0] + loop.biases[0][None], state[0] @ weight + loop.biases[1][None]
        )
        new = _update(cell, inputs[1], gates, state)
        return new, (new[0], gates, state)

    last, (outputs, *saved) = lax.scan(step, loop.state, (driven, loop.keep), reverse=reverse)
    return (outputs, last), (loop, *saved)


def _by_weight(inputs: Array, by_share: Array) -> Array:
    """Transposed twice, so that the operand to be copied is the narrow one."""
    product: Array = lax.optimization_barrier(
        matrix_product(jnp.moveaxis(inputs, 2, 0), by_share, 0, 2)
    )
    return product.T


def _backward(cell: Cell, reverse: bool, saved: Any, cotangents: Any) -> tuple[_Loop]:
    """A weight's gradient is one product after the loop, not a small one in every step."""
    (loop, gates, states), (by_outputs, by_last) = saved, cotangents

    def step(by_state: State, inputs: Any) -> tuple[State, Gates]:
        by_output, keep, gates, state = inputs
        pullback = jax.vjp(partial(_update, cell, keep), gates, state)[1]
        by_gates, (by_hidden, *rest) = pullback((by_state[0] + by_output, *by_state[1:]))
        by_shares = cell.pull_back(gates, by_gates)
        return (by_hidden + by_shares[-1] @ loop.weights[1], *rest), by_shares

    inputs = by_outputs, loop.keep, gates, states
    by_first, by_shares = lax.scan(step, by_last, inputs, reverse=not reverse)
    by_driven, by_fed_back = by_shares[0], by_shares[-1]
    by_x = matrix_product(by_driven, loop.weights[0], 0, 1)
    by_weights = _by_weight(loop.x, by_driven), _by_weight(states[0], by_fed_back)
    by_biases = by_driven.sum((0, 1)), by_fed_back.sum((0, 1))
    return (_Loop(by_x, by_first, by_weights, by_biases, None),)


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
    weights = weight_ih.reshape(-1, x.shape[-1]), weight_hh.reshape(-1, first[0].shape[-1])
    zeros = jnp.zeros(len(weights[0]), x.dtype)
    bias_ih, bias_hh = (zeros if bias is None else bias.ravel() for bias in (bias_ih, bias_hh))
    if keep is not None:
        keep = keep[..., None]
        x = jnp.where(keep, x, 0)
    outputs, last = _run(cell, reverse, _Loop(x, tuple(first), weights, (bias_ih, bias_hh), keep))
    outputs = outputs if keep is None else jnp.where(keep, outputs, 0)
    return tuple(cast_all(dtype, outputs, *last))
