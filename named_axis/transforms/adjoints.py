"""The backward pass of one op, as a function of its own."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp

from named_axis.core import registry
from named_axis.core.base import is_tensor
from named_axis.tensor import Tensor
from named_axis.trees.alignment import realign


def derive(op: str | Callable[..., Any]) -> Callable[..., dict[str, Any]] | None:
    """The adjoint of an op, a loss or your own function.

    ``batch_norm``'s mean and variance count as constants.

    Args:
        op: A function of Tensors, or the name of an op or a loss, such as ``"div"``.

    Returns:
        A function of the op's arguments and ``grad_out``, the gradient with respect to its result.
        It returns a dict with the gradient with respect to each argument that holds float Tensors,
        in that argument's shape. None for an unknown name, or for an op whose results are bools or
        integers.

    Example:
        >>> a, b, g = Tensor([6.0, 8.0], "i"), Tensor(2.0), Tensor([1.0, 1.0], "i")
        >>> {name: x.to_list() for name, x in na.derive("div")(a, b, grad_out=g).items()}
        {'x': [0.5, 0.5], 'rhs': -3.5}
    """
    if not isinstance(op, str) and not callable(op):
        raise TypeError(f"derive needs an op or its name, but got {type(op).__name__}.")
    if callable(op):
        function = op
        entry = registry.entry_of(op)
    elif entry := registry.find(op.removeprefix("tensor.")):
        function = entry.function
    else:
        return None
    if entry is not None and not entry.differentiable:
        return None
    name = getattr(function, "__name__", "function")
    constants = () if entry is None else entry.constants

    adjoint: Any = partial(_pull_back, f"the adjoint of {name}", function, constants)
    adjoint.__name__ = adjoint.__qualname__ = f"{name}_backward"
    return cast(Callable[..., dict[str, Any]], adjoint)


def _is_float(leaf: object) -> bool:
    return isinstance(leaf, Tensor) and jnp.issubdtype(leaf.dtype, jnp.inexact)


def _floats(tree: Any) -> list[Any]:
    return list(filter(_is_float, jax.tree.leaves(tree, is_leaf=is_tensor)))


def _with_floats(tree: Any, floats: list[Any], keep_others: bool) -> Any:
    """``tree`` with new float Tensors. Its other leaves are kept, or else become None."""
    remaining = iter(floats)

    def replace(leaf: Any) -> Any:
        if _is_float(leaf):
            return next(remaining)
        return leaf if keep_others else None

    return jax.tree.map(replace, tree, is_leaf=is_tensor)


def _pull_back(
    op: str,
    function: Callable[..., Any],
    constants: tuple[str, ...],
    /,
    *args: Any,
    grad_out: Any,
    **kwargs: Any,
) -> dict[str, Any]:
    call = inspect.signature(function).bind(*args, **kwargs)
    given = dict(call.arguments)
    varied = [name for name in given if name not in constants and _floats(given[name])]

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
    cotangents = jax.tree.leaves(grad_out, is_leaf=is_tensor)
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
