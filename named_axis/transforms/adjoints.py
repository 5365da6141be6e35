"""The backward pass of one op, as a function of its own."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from named_axis._packages import import_on_use
from named_axis.core import Named, is_named
from named_axis.ops.attention import attention
from named_axis.ops.einsum import einsum
from named_axis.ops.masks import where
from named_axis.ops.normalising import batch_norm
from named_axis.ops.pieces import concat, stack
from named_axis.ops.structure import broadcast_tensors
from named_axis.tensor import Tensor
from named_axis.trees.alignment import realign

Function = Callable[..., Any]

_OPS: dict[str, Function] = {
    "astype": Tensor.astype,
    "clone": Tensor.clone,
    **{op.__name__: op for op in (attention, broadcast_tensors, concat, einsum, stack, where)},
    **{
        name: method
        for name, method in vars(Tensor).items()
        if getattr(method, "__module__", "").startswith("named_axis.ops.") and name[0] != "_"
    },
}
_DISCRETE = {
    *("gt", "ge", "lt", "le", "eq", "ne", "isnan", "isfinite", "any", "all", "one_hot"),
    *("logical_and", "logical_or", "logical_not", "argmin", "argmax", "argsort"),
    *("categorical_accuracy", "masked_categorical_accuracy"),
}
_STATISTICS: dict[Function, tuple[str, ...]] = {batch_norm: ("mean", "var")}


def derive(op: str | Function) -> Function | None:
    """The adjoint of an op, a loss or your own function; None for a name that has none.

    The adjoint takes the op's arguments and ``grad_out``, the gradient of its result. It gives a
    dict with the gradient of each argument that holds float Tensors, in that argument's shape.
    ``batch_norm``'s mean and variance count as constants.

    >>> a, b, g = Tensor([6.0, 8.0], "i"), Tensor(2.0), Tensor([1.0, 1.0], "i")
    >>> {name: x.to_list() for name, x in na.derive("div")(a, b, grad_out=g).items()}
    {'x': [0.5, 0.5], 'rhs': -3.5}
    """
    if not isinstance(op, str) and not callable(op):
        raise TypeError(f"derive needs an op or its name, but got {type(op).__name__}.")
    function = (
        _look_up(op.removeprefix("tensor.").removeprefix("losses.")) if isinstance(op, str) else op
    )
    if function is None:
        return None
    name = getattr(function, "__name__", "function")
    if name in _DISCRETE and function is _look_up(name):
        return None

    def adjoint(*args: Any, grad_out: Any, **kwargs: Any) -> dict[str, Any]:
        return _pull_back(f"the adjoint of {name}", function, args, kwargs, grad_out)

    adjoint.__name__ = adjoint.__qualname__ = f"{name}_backward"
    return adjoint


def _look_up(name: str) -> Function | None:
    if name in _OPS:
        return _OPS[name]
    losses = import_on_use("losses")
    found = getattr(losses, name) if name in losses.__all__ else None
    return found if inspect.isfunction(found) else None


def _is_float(leaf: object) -> bool:
    return isinstance(leaf, Named) and jnp.issubdtype(leaf.dtype, jnp.inexact)


def _floats(tree: Any) -> list[Any]:
    return list(filter(_is_float, jax.tree.leaves(tree, is_leaf=is_named)))


def _with_floats(tree: Any, floats: list[Any], keep_others: bool) -> Any:
    new = iter(floats)
    return jax.tree.map(
        lambda leaf: next(new) if _is_float(leaf) else leaf if keep_others else None,
        tree,
        is_leaf=is_named,
    )


def _pull_back(
    op: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], grad_out: Any
) -> dict[str, Any]:
    call = inspect.signature(function).bind(*args, **kwargs)
    given, fixed = dict(call.arguments), _STATISTICS.get(function, ())
    varied = [name for name in given if name not in fixed and _floats(given[name])]

    def run(*floats: list[Any]) -> tuple[list[Any], Any]:
        for name, each in zip(varied, floats, strict=True):
            call.arguments[name] = _with_floats(given[name], each, keep_others=True)
        result = function(*call.args, **call.kwargs)
        return _floats(result), result

    outputs, pullback, result = jax.vjp(
        run, *(_floats(given[name]) for name in varied), has_aux=True
    )
    if not varied or not outputs:
        raise TypeError(f"{op} needs float Tensors, both among the arguments and in the result.")
    if isinstance(result, dict) and isinstance(grad_out, dict):
        wanted = {key for key in result if _floats(result[key])}
        if set(grad_out) != wanted:
            raise TypeError(f"{op} needs grad_out to have the keys {sorted(wanted)}.")
    cotangents = jax.tree.leaves(grad_out, is_leaf=is_named)
    if len(cotangents) != len(outputs):
        raise TypeError(
            f"{op} needs grad_out to have a Tensor for each float result: {len(outputs)}, "
            f"not {len(cotangents)}."
        )
    cotangents = [
        realign(op, "the result and grad_out must match", cotangent, output).astype(output.dtype)
        for cotangent, output in zip(cotangents, outputs, strict=True)
    ]
    return {
        name: _with_floats(given[name], gradients, keep_others=False)
        for name, gradients in zip(varied, pullback(cotangents), strict=True)
    }
