"""Stating a kernel's derivative where JAX's own would not be PyTorch's."""

from collections.abc import Callable, Sequence
from functools import partial, reduce, wraps
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad
from jax.typing import ArrayLike

from named_axis.kernels.precision import F, is_inexact
from named_axis.kernels.varying import vary_alike


def derivative(*rules: Callable[..., Array] | None) -> Callable[[F], F]:
    """Give a kernel one rule an operand: ``rule(tangent, result, *operands, **static)``.

    A rule returns that operand's share of the result's tangent, and is linear in ``tangent``.
    None means no gradient. It is a ``custom_jvp``, so it serves both modes and every order.
    """

    def decorate(kernel: F) -> F:
        @wraps(kernel)
        def ruled(*operands: Array, **static: Any) -> Any:
            plain = partial(kernel, **static)
            if not is_inexact(operands[0].dtype):
                return plain(*operands)
            function: Any = jax.custom_jvp(plain)

            def jvp(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
                result = function(*primals)
                shares = [
                    rule(tangent, result, *primals, **static)
                    for rule, tangent in zip(rules, tangents, strict=True)
                    if rule is not None and not isinstance(tangent, SymbolicZero)
                ]
                total = reduce(jnp.add, shares) if shares else jnp.zeros_like(result)
                return result, jnp.broadcast_to(total, result.shape)

            function.defjvp(jvp, symbolic_zeros=True)
            return function(*vary_alike(operands))

        return cast(F, ruled)

    return decorate


def differentiated_as(plain: Callable[..., Any], fast: Callable[..., Any]) -> Callable[..., Any]:
    """``fast``, with the derivatives of ``plain``, which computes the same."""
    function: Any = jax.custom_jvp(lambda *arguments: fast(*arguments))
    function.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    return function  # type: ignore[no-any-return]


def perturbed(tangents: Sequence[Any]) -> list[int]:
    """The positions of the tangents that JAX does not know to be zero."""
    return [
        position
        for position, tangent in enumerate(tangents)
        if not isinstance(tangent, SymbolicZero | ad.Zero) and is_inexact(tangent.dtype)
    ]


def as_function_of(
    positions: Sequence[int], function: Callable[..., Any], operands: Sequence[Any]
) -> Callable[..., Any]:
    """``function`` of its arguments at ``positions``, with the others fixed at ``operands``."""

    def restricted(*arguments: Any) -> Any:
        given = dict(zip(positions, arguments, strict=True))
        return function(*(given.get(i, operand) for i, operand in enumerate(operands)))

    return restricted


def gate(keep: Array, tangent: Array, slope: ArrayLike) -> Array:
    """``tangent * slope`` where ``keep``, and exactly zero elsewhere, whatever either holds."""
    return jnp.where(keep, tangent * jnp.where(keep, slope, 0), 0)
