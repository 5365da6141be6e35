"""Separate a jaxpr into the values that it reads, and a key for what it does with them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np
from jax import lax
from jax.extend import core

Path: TypeAlias = tuple[Any, ...]
"""A place in nested jaxprs."""

_JAXPRS = (core.Jaxpr, core.ClosedJaxpr)
_CUSTOM_CALLS = {"custom_jvp_call", "custom_vjp_call"}
_MOST_BYTES = 2**16
"""The largest constant that a key, and so a cache, may hold."""

_RULES = {
    "custom_jvp_call": {"jvp_jaxpr_fun"},
    "custom_vjp_call": {"fwd_jaxpr_thunk", "bwd", "out_trees"},
    "linear_map": {"transpose"},
    "remat2": {"policy"},
}
"""The parameters that only differentiation reads."""


def _parts(closed: Any) -> tuple[Any, Sequence[Any]]:
    return (closed.jaxpr, closed.consts) if isinstance(closed, core.ClosedJaxpr) else (closed, ())


class Separated:
    """A closed jaxpr as a function of its arguments, its constants and its literals.

    Two with equal keys are the same function. Without ``keeps_rules`` that is so only of their
    values, and ``evaluate`` drops custom derivative rules, with whatever they close over.
    """

    def __init__(self, closed: Any, *, keeps_rules: bool) -> None:
        self._closed = closed
        self._keeps_rules = keeps_rules
        self._rebuilt: set[Path] = set()
        self.values: dict[Path, Any] = {}
        """The constants and literals that the key leaves out."""
        self.has_functions = False
        """Whether the key holds a Python function, which another trace may make anew."""
        self.is_complete = not closed.jaxpr.is_high
        """Whether the key tells all of the rest."""
        self.key = self._jaxpr_key(closed, (), takes_literals=True)

    def _jaxpr_key(self, closed: Any, path: Path | None, takes_literals: bool) -> Hashable:
        """Nothing is taken out of a jaxpr without a ``path``."""
        jaxpr, consts = _parts(closed)
        numbers = {var: i for i, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}
        key: list[Hashable] = [len(consts), *(var.aval for var in numbers)]
        for i, const in enumerate(consts):
            if path == () or (path is not None and isinstance(const, jax.Array | np.ndarray)):
                self._take((*path, "const", i), const)
            else:
                key.append(self._constant_key(const))

        def atoms_key(atoms: Sequence[Any], place: int) -> Hashable:
            found: list[Hashable] = []
            for i, atom in enumerate(atoms):
                aval = atom.aval
                if not isinstance(atom, core.Literal):
                    found.append(numbers[atom])
                elif path is not None and takes_literals and aval.sharding.mesh.empty:
                    self._take((*path, place, i), atom.val)
                    found.append(aval)
                else:
                    found.append((aval, self._constant_key(atom.val)))
            return tuple(found)

        for place, equation in enumerate(jaxpr.eqns):
            inner = (*path, place) if path is not None and self._can_rebuild(equation) else None
            operands = atoms_key(equation.invars, place)
            parameters = self._parameters_key(equation, inner, takes_literals)
            key += equation.primitive, equation.ctx, operands, parameters
            for var in equation.outvars:
                numbers[var] = len(key)
                key.append(var.aval)
        return *key, atoms_key(jaxpr.outvars, -1)

    def _parameters_key(self, equation: Any, path: Path | None, takes_literals: bool) -> Hashable:
        primitive = equation.primitive.name
        ignored = () if self._keeps_rules else _RULES.get(primitive, ())
        if primitive == "jit" or primitive in _CUSTOM_CALLS:
            takes_literals = False  # Those of a library's functions, which XLA should see.
        if primitive in _CUSTOM_CALLS and path is not None:
            self._rebuild(path)

        def value_key(value: Any, *name: Hashable) -> Hashable:
            if isinstance(value, _JAXPRS):
                inner = None if path is None else (*path, name)
                return self._jaxpr_key(value, inner, takes_literals)
            if isinstance(value, tuple) and value and isinstance(value[0], _JAXPRS):
                return tuple(value_key(each, *name, i) for i, each in enumerate(value))
            self.has_functions |= callable(value)
            return repr(value) if isinstance(value, float) else value  # For -0.0 and NaN.

        items = equation.params.items()
        return tuple((name, value_key(each, name)) for name, each in items if name not in ignored)

    def _constant_key(self, value: Any) -> Hashable:
        if isinstance(value, int | float | complex | np.generic | np.ndarray):
            array = np.asarray(value)
            if array.nbytes <= _MOST_BYTES:
                return array.dtype, array.tobytes()
        self.is_complete = False
        return None

    def _take(self, path: Path, value: Any) -> None:
        self.values[path] = value
        self._rebuild(path[:-3])

    def _rebuild(self, path: Path) -> None:
        """Mark an equation, and those around it."""
        while path and path not in self._rebuilt:
            self._rebuilt.add(path)
            path = path[:-2]

    def _can_rebuild(self, equation: Any) -> bool:
        """Whether ``_call_again`` keeps all that an equation means."""
        params = equation.params
        match equation.primitive.name:
            case "scan":
                return True
            case "cond":
                return params.get("branches_platforms") is None
            case "while":
                return not params["cond_jaxpr"].out_avals[0].shape
            case "remat2":
                return not params["differentiated"] and isinstance(params["prevent_cse"], bool)
            case "jit":
                shardings = *params["in_shardings"], *params["out_shardings"]
                return not any(isinstance(each, jax.sharding.Sharding) for each in shardings)
        return equation.primitive.name in _CUSTOM_CALLS and not self._keeps_rules

    def evaluate(self, values: Sequence[Any], *args: Any) -> list[Any]:
        """The results, with these in place of ``values``."""
        return self._evaluate(dict(zip(self.values, values, strict=True)), self._closed, (), *args)

    def _evaluate(
        self, values: Mapping[Path, Any], closed: Any, path: Path, *args: Any
    ) -> list[Any]:
        jaxpr, consts = _parts(closed)
        consts = [values.get((*path, "const", i), const) for i, const in enumerate(consts)]
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

        def read(atoms: Sequence[Any], place: int) -> list[Any]:
            return [
                values.get((*path, place, i), atom.val)
                if isinstance(atom, core.Literal)
                else known[atom]
                for i, atom in enumerate(atoms)
            ]

        def function(place: int, inner: Any, *name: Hashable) -> Callable[..., list[Any]]:
            return partial(self._evaluate, values, inner, (*path, place, name))

        for place, equation in enumerate(jaxpr.eqns):
            primitive = equation.primitive
            operands = read(equation.invars, place)
            with equation.ctx.manager:
                if (*path, place) in self._rebuilt:
                    results = _call_again(equation, partial(function, place), operands)
                else:
                    results = primitive.bind(
                        *operands, **primitive.get_bind_params(equation.params)
                    )
            results = results if primitive.multiple_results else [results]
            known.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars, -1)


def _call_again(equation: Any, function: Callable[..., Any], operands: list[Any]) -> Any:
    """Run an equation, with ``function(jaxpr, *name)`` for each of its jaxprs."""
    params = equation.params

    def called(name: str) -> Any:
        return function(params[name], name)

    match equation.primitive.name:
        case "scan":
            return _scan_again(equation, called("jaxpr"), operands)
        case "cond":
            branches = [function(each, "branches", i) for i, each in enumerate(params["branches"])]
            return lax.switch(operands[0], branches, *operands[1:])
        case "while":
            first = params["cond_nconsts"]
            last = first + params["body_nconsts"]
            return lax.while_loop(
                lambda state: called("cond_jaxpr")(*operands[:first], *state)[0],
                lambda state: called("body_jaxpr")(*operands[first:last], *state),
                operands[last:],
            )
        case "remat2":
            options = {name: params[name] for name in ("prevent_cse", "policy")}
            return jax.checkpoint(called("jaxpr"), **options)(*operands)
        case "jit":
            return called("jaxpr")(*operands)
    return called("call_jaxpr")(*operands)


def _scan_again(equation: Any, body: Callable[..., list[Any]], operands: list[Any]) -> list[Any]:
    """Each JAX stores the counts in its own way. But only a scanned array loses an axis."""
    params = equation.params

    def count_whole(atoms: Sequence[Any], avals: Sequence[Any]) -> int:
        return sum(atom.aval.ndim == aval.ndim for atom, aval in zip(atoms, avals, strict=True))

    carried = count_whole(equation.outvars, params["jaxpr"].out_avals)
    last = count_whole(equation.invars, params["jaxpr"].in_avals)
    first = last - carried

    def step(carry: list[Any], xs: list[Any]) -> tuple[list[Any], list[Any]]:
        results = body(*operands[:first], *carry, *xs)
        return results[:carried], results[carried:]

    options = {name: params[name] for name in ("length", "reverse", "unroll")}
    carry, ys = lax.scan(step, operands[first:last], operands[last:], **options)
    return [*carry, *ys]
