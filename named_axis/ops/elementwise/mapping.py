"""Any function, element by element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax

from named_axis.checks.arguments import require_given
from named_axis.core.apply import apply_many, apply_uncached
from named_axis.core.base import Operand, Tensor, is_tensor, plan_of
from named_axis.core.functions import belongs_to_jax
from named_axis.core.registry import register
from named_axis.kernels.elementwise import mapping as kernels
from named_axis.kernels.precision import is_inexact
from named_axis.ops.elementwise.masks import where

_SAFE_VALUE = 0.5
"""Logarithms, roots, quotients, ``asin``, ``atanh`` and ``logit`` are all smooth there."""


def _require_call(op: str, f: object, operands: tuple[Any, ...]) -> None:
    if not callable(f):
        raise TypeError(f"{op} needs f to be a function, but got {type(f).__name__}.")
    for operand in operands:
        require_given(op, **{"each operand": operand})
    if not any(is_tensor(operand) for operand in operands):
        raise TypeError(f"{op} needs a Tensor to give to f. Make one with Tensor(data, names).")


@register()
def map(x: Tensor, f: Callable[..., Any], *others: Operand) -> Tensor:
    """Apply an elementwise JAX function to operands aligned by name.

    ``f`` runs on every call, so it sees the current values of a closure. Only JAX's own functions
    are compiled once: to compile yours, put the call under ``jit``.

    The dtype and the gradient are those of ``f``.

    Args:
        f: A function of an array for each operand, which returns one array of their shape. It has
            to work on scalars too: for one that acts along axes, there is ``lift``.
        *others: Numbers, or Tensors aligned with ``x``.

    Example:
        >>> x = Tensor([[4, 6], [9, 10]], ("row", "col"))
        >>> x.map(jnp.gcd, Tensor([2, 3], "row")).to_list()
        [[2, 2], [3, 1]]
    """
    plan = plan_of("map", (x, *others))
    _require_call("map", f, (x, *others))
    run = apply_many if belongs_to_jax(f) else apply_uncached
    return run(kernels.mapped, [plan.names], x, *others, views=plan.views, f=f)[0]


@register(method=False)
def apply_where(
    cond: Tensor, f: Callable[..., Any], *xs: Operand, otherwise: Operand = 0
) -> Tensor:
    """``f(*xs)`` where ``cond`` holds, and ``otherwise`` elsewhere, with a finite gradient there.

    ``where(cond, f(x), 0)`` has a NaN gradient wherever the slope of ``f`` is not finite, even on
    the side not taken. Here ``f`` never sees those values.

    Where ``cond`` is false, ``xs`` get a gradient of exactly 0, even if they are NaN.

    Args:
        cond: Bools, or zeros and ones, with any axes.
        f: An elementwise function of Tensors, or one of JAX's own, such as ``jnp.log``.
        *xs: Its arguments: numbers, or Tensors aligned with ``cond``. Where ``cond`` is false, it
            gets 0.5 in place of their floats. Pass every Tensor that needs a gradient here: one
            that ``f`` closes over is safe only if ``f`` is smooth at 0.5.
        otherwise: A number, or a Tensor aligned with the other operands.

    Example:
        >>> safe_root = lambda x: na.apply_where(x > 0, na.sqrt, x).sum()
        >>> na.grad(safe_root)(Tensor([-1.0, 0.0, 4.0], "i")).to_list()
        [0.0, 0.0, 0.25]
    """
    op = "apply_where"
    plan_of(op, (cond, *xs, otherwise))
    require_given(op, cond=cond, otherwise=otherwise)
    _require_call(op, f, xs)
    safe: list[Any] = [where(cond, x, _SAFE_VALUE) if _may_have_gradient(x) else x for x in xs]
    result = map(safe[0], f, *safe[1:]) if belongs_to_jax(f) else f(*safe)
    return where(cond, result, otherwise)


def _may_have_gradient(x: Operand) -> bool:
    return isinstance(x, Tensor | jax.Array) and is_inexact(x.dtype)
