"""Compile a function once, though it may read what changes between calls.

``jit`` traces a function once, and so keeps the values that it closed over. Here each call traces
it again, and a compiled program serves for all the traces that differ only in their constants.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend import core

from named_axis.core.jaxpr_keys import Separated

Result = TypeVar("Result")

INLINE: Any = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True
"""For a ``jit`` that leaves no trace of itself in an outer one."""

_MOST_PROGRAMS = 128
_programs: dict[Hashable, Callable[..., Any]] = {}
"""The oldest is first. None of them holds an array that its function read."""
_lock = threading.Lock()

_probe = jax.jit(lambda: 0, inline=INLINE)
"""Its result is traced within ``jit``, but not within an eager ``grad`` or ``vmap``."""


def staged(f: Callable[..., Result], *args: Any) -> Result:
    """``f(*args)`` as one compiled program. The arguments and the result are pytrees of arrays.

    Within ``jit`` it only calls ``f``.
    """
    is_disabled = jax.config.jax_disable_jit  # type: ignore[attr-defined]
    if is_disabled or isinstance(_probe(), jax.core.Tracer):
        return f(*args)
    trace = _Trace(f, args)
    separated = trace.separated
    program = _programs.get(separated.key) if separated.is_complete else trace.program()
    if program is None:
        program = trace.program()
        # A callback or a derivative rule that each trace makes anew would never be found again.
        if not separated.has_functions or _Trace(f, args).separated.key == separated.key:
            _remember(separated.key, program)
    result: Result = trace.run(program)
    return result


def _remember(key: Hashable, program: Callable[..., Any]) -> None:
    with _lock:
        _programs[key] = program
        if len(_programs) > _MOST_PROGRAMS:
            del _programs[next(iter(_programs))]


class _Trace:
    """One call of a function. A result that is one of its inputs bypasses the program, uncopied."""

    def __init__(self, f: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._args, arguments = jax.tree.flatten(args)
        structures = []

        def flat(*leaves: Any) -> list[Any]:
            results, structure = jax.tree.flatten(f(*jax.tree.unflatten(arguments, leaves)))
            structures.append(structure)
            return results

        closed = jax.make_jaxpr(flat)(*self._args)
        (self._structure,) = structures
        inputs = [*closed.consts, *self._args]
        by_var = dict(zip([*closed.jaxpr.constvars, *closed.jaxpr.invars], inputs, strict=True))
        self._forwarded = {
            i: by_var[atom]
            for i, atom in enumerate(closed.jaxpr.outvars)
            if isinstance(atom, core.Var) and atom in by_var
        }
        is_transformed = any(isinstance(each, jax.core.Tracer) for each in inputs)
        self.separated = Separated(closed, keeps_rules=is_transformed)

    def _operands(self) -> list[Any]:
        return [*self.separated.values.values(), *self._args]

    def program(self) -> Callable[..., Any]:
        count = len(self.separated.values)

        def computed(*operands: Any) -> list[Any]:
            results = self.separated.evaluate(operands[:count], *operands[count:])
            return [each for i, each in enumerate(results) if i not in self._forwarded]

        return _jitted(jax.make_jaxpr(computed)(*self._operands()))

    def run(self, program: Callable[..., Any]) -> Any:
        results = list(program(*self._operands()))
        for i, value in self._forwarded.items():
            results.insert(i, value if isinstance(value, jax.Array) else jnp.asarray(value))
        return jax.tree.unflatten(self._structure, results)


def _jitted(closed: Any) -> Callable[..., Any]:
    def program(*operands: Any) -> Any:
        return jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *operands)

    return jax.jit(program, keep_unused=True)  # Without an active mesh, they tell the devices.
