"""Walk the equations of a jaxpr, including nested ones."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any

import jax
from jax.extend import core


def parameters(equation: Any) -> dict[str, Any]:
    """The parameters of an equation.

    With ``jax_remat3``, ``jax.checkpoint`` and ``checkpoint_name`` are hijax operations. Those
    share one primitive, whose only parameter is an object that has the real ones.
    """
    params: dict[str, Any] = equation.params
    if equation.primitive.name == "call_hi_primitive":
        (operation,) = params.values()
        params = operation.params
    return params


def called_by(equation: Any, through: Container[str] | None = None) -> Iterator[Any]:
    """The equations nested in an equation, at any depth.

    With ``through``, only the primitives with those names are entered.
    """
    if through is None or equation.primitive.name in through:
        for jaxpr in core.jaxprs_in_params(parameters(equation)):
            yield from equations_within(jaxpr, through)


def equations_within(jaxpr: Any, through: Container[str] | None = None) -> Iterator[Any]:
    """The equations of a jaxpr, each followed by those that ``called_by`` finds in it."""
    for equation in jaxpr.eqns:
        yield equation
        yield from called_by(equation, through)


def reads_outside_arrays(closed: Any) -> bool:
    """Whether a traced function may have read an array that was not among its arguments.

    Kernels have NumPy constants of their own, so those count only at the top level.
    """
    constants = []
    for equation in equations_within(closed.jaxpr):
        constants += [each.val for each in equation.invars if isinstance(each, core.Literal)]
        for inner in jax.tree.leaves(list(parameters(equation).values())):
            if isinstance(inner, core.ClosedJaxpr):
                constants += inner.consts
    return bool(closed.consts) or any(isinstance(each, jax.Array) for each in constants)
