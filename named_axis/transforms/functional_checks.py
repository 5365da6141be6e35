"""Rewrite the jaxprs that ``checkify`` does not support, and then run it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.experimental import checkify
from jax.extend import core
from jax.sharding import PartitionSpec

from named_axis.checks import deferred
from named_axis.transforms.jaxprs import called_by, equations_within

_Replace = Callable[[Any], Any]

# The primitives whose functions checkify looks into. A shard_map is hidden from it.
_ENTERED = {
    *("closed_call", "cond", "custom_jvp_call", "custom_vjp_call", "eval_jaxpr"),
    *("jit", "remat2", "scan", "while"),
}
_SEARCHED = {*_ENTERED, "shard_map"}


def _rewritten(value: Any, replace: _Replace) -> Any:
    """Apply ``replace`` to each equation of a jaxpr or parameter. None drops the equation."""
    if type(value) is tuple:
        return tuple(_rewritten(each, replace) for each in value)
    if not isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return value
    if not isinstance(value, core.Jaxpr):
        return value.replace(jaxpr=_rewritten(value.jaxpr, replace))
    equations = []
    for equation in value.eqns:
        if equation.primitive.name in _ENTERED:
            params = {name: _rewritten(each, replace) for name, each in equation.params.items()}
            equation = equation.replace(params=params)
        equations.append(replace(equation))
    return value.replace(eqns=[each for each in equations if each is not None])


def _as_call(equation: Any, f: Callable[..., Any]) -> Any:
    """Replace an equation with a call of ``f(*operands, **params)``."""
    function = jax.jit(partial(f, **equation.params))
    (call,) = jax.make_jaxpr(function)(*(each.aval for each in equation.invars)).eqns
    return equation.replace(primitive=call.primitive, params=call.params, effects=call.effects)


def _is_check(equation: Any) -> bool:
    return equation.primitive is deferred.REPORT or equation.primitive.name == "check"


def _contains_check(equation: Any) -> bool:
    return any(map(_is_check, called_by(equation, _SEARCHED)))


def _check(*leaves: Any, structure: Any) -> None:
    checkify.check_error(jax.tree.unflatten(structure, leaves))


def _is_mapped_loop(equation: Any) -> bool:
    """Whether this is a while loop with a batched predicate, as ``vmap`` makes."""
    if equation.primitive.name != "while":
        return False
    return bool(equation.params["cond_jaxpr"].out_avals[0].shape)


def _run_batched_loop(
    *operands: Any, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int
) -> Any:
    """Run a batched while loop with a scalar predicate. Finished slices keep their state."""
    cond = partial(core.jaxpr_as_fun(cond_jaxpr), *operands[:cond_nconsts])
    body = partial(core.jaxpr_as_fun(body_jaxpr), *operands[cond_nconsts:][:body_nconsts])

    def step(state: list[Any]) -> list[Any]:
        (keep_going,) = cond(*state)
        return [
            lax.select(jnp.broadcast_to(_leading(keep_going, old.ndim), old.shape), new, old)
            for new, old in zip(body(*state), state, strict=True)
        ]

    start = list(operands[cond_nconsts + body_nconsts :])
    return lax.while_loop(lambda state: cond(*state)[0].any(), step, start)


def _leading(x: jax.Array, ndim: int) -> jax.Array:
    return lax.expand_dims(x, range(x.ndim, ndim))


def _checked_shard_map(
    *operands: Any, jaxpr: Any, out_specs: Any, newly_manual_axes: Any, **how: Any
) -> Any:
    """Run a ``shard_map``, and merge the errors of its shards into one check.

    checkify's own rule leaves an error for each device, which no later check can be merged with.
    """

    def body(*operands: Any) -> Any:
        if any(map(_is_check, equations_within(jaxpr, _SEARCHED))):
            # A loop carries the error, which has to vary from shard to shard before it starts.
            deferred.report(deferred.no_error())
        return core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, ()))(*operands)

    def shard(*operands: Any) -> tuple[Any, tuple[Any, ...]]:
        error, results = with_error(body, *operands)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], error), tuple(results)

    specs = PartitionSpec(tuple(sorted(newly_manual_axes))), tuple(out_specs)
    sharded = jax.shard_map(shard, out_specs=specs, axis_names=newly_manual_axes, **how)
    errors, results = sequential_vmap(sharded)(*operands)  # checkify does not look into this.
    if jax.tree.leaves(errors):
        checkify.check_error(with_error(jax.vmap(deferred.report), errors)[0])
    return results


def _for_checkify(equation: Any) -> Any:
    """Replace reports, ``shard_map`` and batched loops with forms that checkify supports."""
    if equation.primitive is deferred.REPORT:
        return _as_call(equation, _check)
    if equation.primitive.name == "shard_map":
        return _as_call(equation, _checked_shard_map)
    if equation.primitive.name not in _SEARCHED and any(map(_is_check, called_by(equation))):
        raise deferred.unreachable(equation.primitive.name)
    if not _is_mapped_loop(equation):
        return equation
    if _contains_check(equation):
        raise NotImplementedError(
            "check_values cannot check inside a while loop whose length varies under jax.vmap. "
            "Map it with na.vmap."
        )
    return _as_call(equation, _run_batched_loop)


def _for_vmap(equation: Any) -> Any:
    """Drop the ``dce_sink`` that checkify leaves in a while loop: ``vmap`` has no rule for it."""
    return None if equation.primitive.name == "dce_sink" else equation


def traced(f: Callable[..., Any], *args: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The jaxpr of a call, and a function that evaluates such a jaxpr to the call's result."""
    jaxpr, shapes = jax.make_jaxpr(lambda *args: f(*args), return_shape=True)(*args)

    def evaluate(jaxpr: Any) -> Any:
        leaves = core.jaxpr_as_fun(jaxpr)(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    return jaxpr, evaluate


def with_error(f: Callable[..., Any], *args: Any) -> tuple[checkify.Error, Any]:
    """The error that the checks in ``f(*args)`` report, and its result."""
    return with_error_of(*traced(f, *args))


def with_error_of(jaxpr: Any, evaluate: Callable[[Any], Any]) -> tuple[checkify.Error, Any]:
    """As ``with_error``, for a call that is already ``traced``."""
    return checkify.checkify(partial(evaluate, _rewritten(jaxpr, _for_checkify)))()


def vmap(f: Callable[[Any], Any], rows: Any, out_axes: Any, axis_name: str) -> Any:
    """``jax.vmap(f)(rows)``. Under ``check_values``, each slice has an error of its own.

    A mapped branch or loop also runs for the slices that do not take it, and drops what they give.
    So it has to drop their errors too.
    """
    if not deferred.is_checking():
        return jax.vmap(f, out_axes=out_axes, axis_name=axis_name)(rows)

    def one(row: Any) -> Any:
        jaxpr, evaluate = traced(f, row)
        if not any(map(_checks_conditionally, equations_within(jaxpr, _SEARCHED))):
            return evaluate(jaxpr)
        jaxpr, evaluate = traced(partial(with_error, partial(evaluate, jaxpr)))
        error, result = evaluate(_rewritten(jaxpr, _for_vmap))
        deferred.report(error)
        return result

    return jax.vmap(one, out_axes=out_axes, axis_name=axis_name)(rows)


def _checks_conditionally(equation: Any) -> bool:
    return equation.primitive.name in ("cond", "while") and _contains_check(equation)
