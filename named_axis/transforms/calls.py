"""Call the function of a transform, and find what it writes and how it uses random keys."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.extend import core

from named_axis.transforms.jaxprs import equations_within, parameters
from named_axis.trees.ties import find_ties, tied
from named_axis.trees.updates import Updates, Variables

# The primitives whose last operands, and whose results, are those of the jaxprs that they run.
_CALLS = {"call_hi_primitive", "closed_call", "cond", "jit", "remat2", "scan", "while"}

_CLOSED_OVER = (
    "A transform cannot update a module that it closes over, as Dropout and BatchNorm do in "
    "training. Pass it as an operand of a branch, or in a loop's carry or scan's xs, or call "
    "model.eval() first. For a gradient by the input, pass both to nnx.grad: "
    "`nnx.grad(lambda x, model: model(x).sum().scalar())(x, model)`. For another derivative, call "
    "`nnx.clone(model)` inside the function, which discards the updates."
)


@contextmanager
def explaining_closures() -> Iterator[None]:
    """Add what to do to Flax's error for a write to a module from outside the transform."""
    try:
        yield
    except Exception as error:
        is_flax = type(error).__name__ == "TraceContextError"  # Flax may not be imported.
        if is_flax and _CLOSED_OVER not in getattr(error, "__notes__", ()):
            error.add_note(_CLOSED_OVER)
        raise


def call_watching(
    f: Callable[[Any], Any], tree: Any, unkept: Collection[str]
) -> tuple[Any, Variables]:
    """``f(tree)``, and the variables of ``tree`` with a snapshot from before the call.

    ``nnx.jit`` writes every variable back, changed or not. That is harmless, except for those at
    the paths ``unkept``, where an update is an error. So those count only if they get new values.
    """
    variables = Variables(tree)
    result = f(tree)
    if written := variables.updates(path for path in variables.paths if path in unkept):
        variables.forget(_passed_through(f, tree, written))
    return result, variables


def _call_on_copy(f: Callable[[Any], Any], tree: Any, values: Updates) -> Updates:
    """What ``f`` leaves in some variables of a copy of ``tree``, which start with ``values``."""
    copy = tied(jax.tree.map(lambda leaf: leaf, tree), find_ties(tree))
    variables = Variables(copy)
    variables.write("", values)
    f(copy)
    return variables.values(values)


def _passed_through(f: Callable[[Any], Any], tree: Any, values: Updates) -> set[str]:
    """The paths among ``values`` whose variables ``f`` leaves as they are."""
    trace = jax.make_jaxpr(lambda values: _call_on_copy(f, tree, values), return_shape=True)
    closed, results = trace(values)
    before = _filled(values, range(len(closed.in_avals)))
    after = _filled(results, _forwarded(closed.jaxpr))
    return {path for path in values if before[path] == after[path]}


def _filled(values: Updates, items: Any) -> dict[str, list[Any]]:
    """For each path, as many of ``items`` as it has leaves, in JAX's order."""
    remaining = iter(items)
    return {
        path: [next(remaining) for _ in jax.tree.leaves(values[path])] for path in sorted(values)
    }


def _forwarded(jaxpr: Any) -> list[int | None]:
    """For each output of a jaxpr, the position of the input that it is, if any."""
    sources: dict[Any, int | None] = {each: i for i, each in enumerate(jaxpr.invars)}

    def source(atom: Any) -> int | None:
        return None if isinstance(atom, core.Literal) else sources.get(atom)

    for equation in jaxpr.eqns:
        if equation.primitive.name not in _CALLS:
            continue
        params = {key: each for key, each in parameters(equation).items() if key != "cond_jaxpr"}
        by_branch = []
        for called in core.jaxprs_in_params(params):
            operands = equation.invars[len(equation.invars) - len(called.invars) :]
            by_branch.append([i if i is None else source(operands[i]) for i in _forwarded(called)])
        for output, found in zip(equation.outvars, zip(*by_branch, strict=True), strict=False):
            sources[output] = found[0] if len(set(found)) == 1 else None
    return list(map(source, jaxpr.outvars))


def is_raw_key(value: object) -> bool:
    """Whether this has the type of a ``jax.random.PRNGKey``, which data can have too."""
    is_array = isinstance(value, jax.Array | np.ndarray)
    return is_array and value.dtype == np.uint32 and value.shape == (2,)  # type: ignore[attr-defined]


def refuse_raw_key(op: str, f: Callable[[Any], Any], tree: Any) -> None:
    """Raise if ``f(tree)`` draws from a raw key. Only a typed one can be split for the slices."""
    closed = jax.make_jaxpr(lambda: _call_on_copy(f, tree, {}))()
    if any(each.primitive.name == "random_wrap" for each in equations_within(closed.jaxpr)):
        raise TypeError(
            f"{op} got a raw uint32 key, from which every slice would draw the same numbers. Make "
            "it with jax.random.key(), or convert it with jax.random.wrap_key_data()."
        )
