"""``check_values``: compile a function with the runtime checks that ops make eagerly."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache, partial, wraps
from types import MethodType
from typing import Any, ParamSpec, TypeVar

import jax
from jax import lax
from jax.tree_util import Partial

from named_axis.checks import deferred
from named_axis.core.staging import staged
from named_axis.transforms.calls import call_watching
from named_axis.transforms.functional_checks import traced, with_error_of
from named_axis.transforms.jaxprs import reads_outside_arrays
from named_axis.trees.packing import Packed
from named_axis.trees.updates import Variables
from named_axis.trees.variables import is_flax

Params = ParamSpec("Params")
Result = TypeVar("Result")

_OP = "check_values"
_MOST_PROGRAMS = 128


def _as_pytree(f: Callable[..., Any]) -> Callable[..., Any]:
    """``f`` as a pytree, whose leaves are those of any module that it is or is bound to."""
    if is_flax(f):
        return f
    if isinstance(f, MethodType) and is_flax(f.__self__):
        return Partial(f.__func__, f.__self__)
    if type(f) is partial:
        bound = getattr(f.func, "__self__", f.func), *f.args, *f.keywords.values()
        if any(map(is_flax, bound)):
            return Partial(operator.call, _as_pytree(f.func), *f.args, **f.keywords)
    return Partial(f)


def _call(tree: Any) -> Any:
    f, args, kwargs = tree
    return f(*args, **kwargs)


class _Program:
    """A call with its checks, compiled for one type of arguments.

    If the function reads arrays from elsewhere, only tracing it again finds their current values.
    """

    def __init__(self, read_only: frozenset[str]) -> None:
        self._read_only = read_only
        self._has_constants = False
        self._compiled: Callable[[Packed], tuple[Any, Packed]] | None = None

    def __call__(self, call: Packed) -> tuple[Any, Packed]:
        """The error, and the packed result and updates."""
        if not _is_traced(call):
            return self._run_compiled(call)
        # checkify cannot differentiate a custom rule, so the derivative is taken without it.
        error, _ = self._run_compiled(lax.stop_gradient(call))
        return error, self._run(call)

    def _run_compiled(self, call: Packed) -> tuple[Any, Packed]:
        compiled = self._compiled
        if compiled is None and not self._has_constants:
            compiled = jax.jit(partial(self._checked))
            compiled.trace(call)
        if compiled is None or self._has_constants:
            return staged(self._checked, call)
        self._compiled = compiled
        return compiled(call)

    def _run(self, call: Packed) -> Packed:
        result, variables = call_watching(_call, call.unpack(), self._read_only)
        return Packed.of((result, variables.updates(variables.paths)))

    def _checked(self, call: Packed) -> tuple[Any, Packed]:
        with deferred.checking():
            jaxpr, evaluate = traced(self._run, call)
        self._has_constants |= reads_outside_arrays(jaxpr)
        error, outcome = with_error_of(jaxpr, evaluate)
        return lax.stop_gradient(error), outcome


def _is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def check_values(f: Callable[Params, Result]) -> Callable[Params, Result]:
    """Compile ``f`` so that a bad index, label or mask raises as it would eagerly.

    Under ``jax.jit`` alone such a value gives NaN. Use this in place of the outermost ``jit``, or
    around it. The checks reach into loops, branches, ``vmap``, ``grad`` and inner ``jit`` calls.

    Args:
        f: A function, or a Flax module. Tensors and arrays among its arguments are traced. All
            else, such as an axis name or a Python number, is static: a new value compiles again.
            If it reads other arrays, as of a model that it closes over, each call traces it again.

    Returns:
        A function with the parameters and the results of ``f``, which waits for the device and
        raises the error of the first check that failed. What ``f`` writes to the Flax variables
        among its arguments is kept, unless it raises.

    Example:
        >>> pick = na.check_values(lambda x, i: x.gather("item", i))
        >>> try:
        ...     pick(Tensor([1.0, 2.0], "item"), Tensor(2))
        ... except IndexError as error:
        ...     print(error)
        gather got the index 2 for 'item' of (item=2). It must be at least 0 and below 2.
    """
    if not callable(f):
        raise TypeError(f"{_OP} needs a function, but got {type(f).__name__}.")

    @lru_cache(_MOST_PROGRAMS)
    def program_for(structure: Any, types: Any, read_only: frozenset[str]) -> _Program:
        return _Program(read_only)

    @wraps(f, updated=())
    def checked(*args: Any, **kwargs: Any) -> Any:
        if deferred.is_checking():
            return f(*args, **kwargs)
        tree = _as_pytree(f), args, kwargs
        call = Packed.of(tree)
        call.require_hashable(_OP)
        variables = Variables(tree)
        types = tuple(map(jax.typeof, call.arrays))
        error, outcome = program_for(jax.tree.structure(call), types, variables.read_only())(call)
        if _is_traced(error):
            raise TypeError(
                f"{_OP} cannot raise from inside jit, vmap or a compiled loop. "
                "Apply it to the outermost function."
            )
        deferred.throw(error)
        result, updates = outcome.unpack()
        variables.write(_OP, updates)
        return result

    return checked
