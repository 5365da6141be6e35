"""Walk the equations of a jaxpr, including nested ones."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any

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
