"""Split off a flat function's VJP for export, and attach it again with ``custom_vjp``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import export

FlatFunction: TypeAlias = Callable[..., Sequence[Any]]


def pullback(f: FlatFunction, input_count: int) -> FlatFunction:
    """The VJP of ``f``, as a function from inputs and output cotangents to input cotangents."""

    def gradient(*arrays: Any) -> Sequence[Any]:
        outputs, vjp = jax.vjp(f, *arrays[:input_count])
        cotangents = [
            _sharded_like(output, cotangent) if _has_tangent(output) else cotangent
            for output, cotangent in zip(outputs, arrays[input_count:], strict=True)
        ]
        return list(vjp(cotangents))

    return gradient


def cotangent_spec(output: Any) -> jax.ShapeDtypeStruct:
    """The shape and dtype of the cotangent of an output."""
    dtype = output.dtype if _has_tangent(output) else jax.dtypes.float0
    return jax.ShapeDtypeStruct(output.shape, dtype)


def with_gradient(exported: export.Exported, gradient: Callable[[], FlatFunction]) -> FlatFunction:
    """``exported.call``, differentiated by the ``pullback`` that ``gradient`` returns.

    ``gradient`` is called lazily, on the first differentiation.
    """
    gradient = cache(gradient)

    @jax.custom_vjp
    def function(*inputs: Any) -> Sequence[Any]:
        return list(exported.call(*inputs))

    def forward(*inputs: Any) -> tuple[Sequence[Any], Sequence[Any]]:
        return function(*inputs), inputs

    def backward(inputs: Sequence[Any], cotangents: Sequence[Any]) -> tuple[Any, ...]:
        cotangents = [
            cotangent if _has_tangent(output) else np.zeros(cotangent.shape, jax.dtypes.float0)
            for output, cotangent in zip(exported.out_avals, cotangents, strict=True)
        ]
        gradients = gradient()(*inputs, *cotangents)
        return tuple(
            _sharded_like(x, x_grad) if _has_tangent(x) else None
            for x, x_grad in zip(inputs, gradients, strict=True)
        )

    function.defvjp(forward, backward)
    return function


def _has_tangent(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.inexact)


def _sharded_like(x: Any, x_grad: Any) -> Any:
    """Under an Explicit mesh, the sharding is part of the type that a gradient must have."""
    sharding = jax.typeof(x).sharding
    return jax.reshard(x_grad, sharding) if any(sharding.spec) else x_grad
