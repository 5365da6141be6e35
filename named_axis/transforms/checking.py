"""``check_values``: compile a function with the runtime checks that ops make eagerly."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
from jax import lax

from named_axis.checks import deferred
from named_axis.transforms.functional_checks import with_error
from named_axis.trees.captured import Captured, as_pytree
from named_axis.trees.packing import Packed
from named_axis.trees.updates import Variables

Params = ParamSpec("Params")
Result = TypeVar("Result")

_OP = "check_values"


def _compile() -> Callable[[Packed], Any]:
    """A new ``jit`` function from a packed call to its error, result and variable updates."""

    def run(call: Packed) -> Packed:
        f, args, kwargs = tree = call.unpack()
        variables = Variables(tree)
        with deferred.checking():
            result = f(*args, **kwargs)
        return Packed.of((result, variables.updates(variables.paths)))

    def checked(call: Packed) -> Any:
        error, outcome = with_error(run, call)
        return lax.stop_gradient(error), outcome

    return jax.jit(checked)


def check_values(f: Callable[Params, Result]) -> Callable[Params, Result]:
    """Compile ``f`` so that a bad index, label or mask raises as it would eagerly.

    Under ``jax.jit`` alone such a value gives NaN. Use this in place of the outermost ``jit``, or
    around it. The checks reach into loops, branches, ``vmap``, ``grad`` and inner ``jit`` calls.

    Args:
        f: A function, or a Flax module. Tensors and arrays among its arguments are traced. All
            else, such as an axis name or a Python number, is static: a new value compiles again.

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
    captured = Captured(f)
    compiled = _compile()

    @wraps(f, updated=())
    def checked(*args: Any, **kwargs: Any) -> Any:
        nonlocal captured, compiled
        if deferred.is_checking():
            return f(*args, **kwargs)
        if (now := Captured(f)) != captured:
            captured, compiled = now, _compile()
        tree = as_pytree(f), args, kwargs
        call = Packed.of(tree)
        call.require_hashable(_OP)
        error, outcome = compiled(call)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(error)):
            raise TypeError(
                f"{_OP} cannot raise from inside jit, vmap or a compiled loop. "
                "Apply it to the outermost function."
            )
        deferred.throw(error)
        result, updates = outcome.unpack()
        Variables(tree).write(_OP, updates)
        return result

    return checked
