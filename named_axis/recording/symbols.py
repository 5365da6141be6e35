"""Evaluate a jaxpr, and collect the values that ``symbol`` has marked."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from jax.extend import core
from jax.extend.core import primitives

from named_axis.core.axes import Names
from named_axis.ops.shape.symbols import SYMBOL_PREFIX
from named_axis.transforms.jaxprs import called_by, parameters

Found = dict[str, tuple[Any, Names]]
"""The array and the axis names of each symbol."""

_CALLS = primitives.jit_p, primitives.closed_call_p, primitives.remat_p


def _mark(equation: Any) -> list[str] | None:
    """The symbol's name and then its axes, if this equation is a mark."""
    tag = parameters(equation).get("name")
    if not (isinstance(tag, str) and tag.startswith(SYMBOL_PREFIX)):
        return None
    mark: list[str] = json.loads(tag.removeprefix(SYMBOL_PREFIX))
    return mark


def _first_inside(equation: Any) -> str | None:
    """The name of a symbol somewhere within the functions that an equation calls."""
    return next((mark[0] for inner in called_by(equation) if (mark := _mark(inner))), None)


def _is_call(equation: Any) -> bool:
    """Whether an equation only calls a function once. ``jax.checkpoint`` is known by its policy."""
    return equation.primitive in _CALLS or "policy" in parameters(equation)


def _is_recomputation(equation: Any) -> bool:
    """Whether this is the backward pass of ``jax.checkpoint``, repeating the forward's symbols."""
    if equation.params.get("differentiated"):
        return True
    return "rematted_computation" in str(equation.source_info.name_stack)  # With jax_remat3.


def evaluate(traced: Any, arrays: Sequence[Any], found: Found) -> list[Any]:
    """The outputs of a jaxpr. The symbols on the way are added to ``found``."""
    jaxpr = getattr(traced, "jaxpr", traced)
    values = dict(zip(jaxpr.constvars, getattr(traced, "consts", ()), strict=True))
    values.update(zip(jaxpr.invars, arrays, strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        results = _step(equation, read(equation.invars), found)
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _step(equation: Any, operands: list[Any], found: Found) -> list[Any]:
    primitive = equation.primitive
    if mark := _mark(equation):
        if not _is_recomputation(equation):
            _add(found, mark[0], operands[0], tuple(mark[1:]))
        return operands
    if (name := _first_inside(equation)) is not None and not _is_recomputation(equation):
        if not _is_call(equation):
            raise ValueError(
                f"record found the symbol {name!r} inside {primitive.name}. In a loop, a branch or "
                "a custom derivative it has no single value: return it, and mark it outside."
            )
        params = parameters(equation)
        return evaluate(params.get("jaxpr", params.get("call_jaxpr")), operands, found)
    with equation.ctx.manager:
        result = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return list(result) if primitive.multiple_results else [result]


def _add(found: Found, name: str, array: Any, names: Names) -> None:
    if name in found:
        raise ValueError(f"record found the symbol {name!r} twice. Give each value its own name.")
    if len(getattr(array, "shape", ())) != len(names):
        raise ValueError(
            f"record found the symbol {name!r} inside vmap, where one of its axes has no name. "
            "Return it, and mark it outside."
        )
    found[name] = array, names
