"""Looking inside the equations of a jaxpr."""

from __future__ import annotations

from collections.abc import Iterator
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


def called_by(equation: Any) -> Iterator[Any]:
    """The equations of the functions that an equation calls, at any depth."""
    for jaxpr in core.jaxprs_in_params(parameters(equation)):
        yield from equations_within(jaxpr)


def equations_within(jaxpr: Any) -> Iterator[Any]:
    """The equations of a jaxpr, and of all that it calls."""
    for equation in jaxpr.eqns:
        yield equation
        yield from called_by(equation)
