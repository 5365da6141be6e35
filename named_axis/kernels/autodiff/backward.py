"""Backward passes written for speed, in a way that leaves forward mode working.

A ``jax.custom_vjp`` has no forward mode. Here a function has a ``custom_jvp`` instead, whose
tangent comes from a primitive that carries a linear map and its transpose. Forward mode compiles
the map. Reverse mode transposes the primitive, which leaves nothing of it but the backward pass.
(``jax.custom_derivatives.linear_call`` is such a primitive, but has no batching rule.)
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from named_axis.kernels.autodiff.derivatives import as_function_of, perturbed
from named_axis.kernels.tuning import in_this_context, is_portable
from named_axis.kernels.varying import vary_alike

Operands = TypeVar("Operands")
Result = TypeVar("Result")
Saved = TypeVar("Saved")

_Map = Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]
"""A function of ``(residuals, vectors)`` that is linear in the vectors."""


def with_backward(
    forward: Callable[[Operands], tuple[Result, Saved]],
    backward: Callable[[Operands, Saved, Result], Operands],
    operands: Operands,
    *,
    without_saving: Callable[[Operands], Result] | None = None,
    looks_linear: bool = True,
) -> Result:
    """Call ``forward``, with ``backward(operands, saved, cotangent)`` as its backward pass.

    ``forward`` returns its result and what it saves, and forward mode is JAX's own derivative of
    it. All of these are pytrees of arrays. Neither function may close over a tracer, and each
    result has to depend on every operand, so that ``vmap`` maps all of the results or none.

    ``without_saving`` gives the same result where there is no backward pass. It is for a
    ``forward`` whose saving XLA cannot remove.

    ``na.jvp`` transposes a backward pass. One that does not look linear to JAX, as when an array
    holds both saved values and gradients, stays within the primitive, which knows its transpose.
    """
    structure: Any
    leaves, structure = jax.tree.flatten(vary_alike(operands))
    forward, backward = in_this_context(forward), in_this_context(backward)
    if without_saving is not None:
        without_saving = in_this_context(without_saving)

    def flat(*leaves: Array) -> Result:
        operands = jax.tree.unflatten(structure, leaves)
        return forward(operands)[0] if without_saving is None else without_saving(operands)

    def jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Result, Result]:
        moving = perturbed(tangents)
        result, saved = forward(jax.tree.unflatten(structure, primals))
        result_structure = jax.tree.structure(result)
        residuals, residual_structure = jax.tree.flatten((primals, saved))

        def pushforward(residuals: Sequence[Array], vectors: Sequence[Array]) -> list[Array]:
            primals, _ = jax.tree.unflatten(residual_structure, residuals)
            restricted = as_function_of(moving, flat, primals)
            _, tangent = jax.jvp(restricted, [primals[i] for i in moving], list(vectors))
            return jax.tree.leaves(tangent)

        def pullback(residuals: Sequence[Array], vectors: Sequence[Array]) -> list[Array]:
            primals, saved = jax.tree.unflatten(residual_structure, residuals)
            operands = jax.tree.unflatten(structure, primals)
            cotangent = jax.tree.unflatten(result_structure, vectors)
            grads = structure.flatten_up_to(backward(operands, saved, cotangent))
            return [grads[i] for i in moving]

        transpose = pullback if looks_linear else partial(_linear_map, pullback, pushforward)
        tangent = _linear_map(pushforward, transpose, residuals, [tangents[i] for i in moving])
        return result, jax.tree.unflatten(result_structure, tangent)

    if is_portable.value:
        return flat(*leaves)
    ruled: Any = jax.custom_jvp(flat)
    ruled.defjvp(jvp, symbolic_zeros=True)
    result: Result = ruled(*leaves)
    return result


def with_transpose(
    function: Callable[[Array], Array], transpose: Callable[[Array], Array], x: Array
) -> Array:
    """Call a linear ``function``, with ``transpose`` as its backward pass. Nothing is saved."""
    function, transpose = in_this_context(function), in_this_context(transpose)

    def jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        (tangent,) = _linear_map(
            lambda _, vectors: [function(*vectors)],
            lambda _, vectors: [transpose(*vectors)],
            (),
            tangents,
        )
        return function(*primals), tangent

    ruled = jax.custom_jvp(function)
    ruled.defjvp(jvp)
    return ruled(x)


def as_linear_map(
    function: Callable[[Array], Array], transpose: Callable[[Array], Array], x: Array
) -> Array:
    """As ``with_transpose``, but JAX takes linearity on trust, so both may test their values."""
    function, transpose = in_this_context(function), in_this_context(transpose)

    def apply(x: Array) -> Array:
        (result,) = _linear_map(
            lambda _, vectors: [with_transpose(function, transpose, vectors[0])],
            lambda _, vectors: [as_linear_map(transpose, function, vectors[0])],
            (),
            [x],
        )
        return result

    ruled = jax.custom_jvp(apply)
    ruled.defjvp(lambda primals, tangents: (ruled(*primals), ruled(*tangents)))
    return ruled(x)


def as_diagonal_map(function: Callable[[Array, Array], Array], t: Array, residual: Array) -> Array:
    """``function(t, residual)``, which scales each element of ``t`` and so is its own transpose.

    JAX takes that on trust, so the function may test ``t``, which a derivative rule may not.
    """
    transpose = function if is_portable.value else partial(as_diagonal_map, function)
    (result,) = _linear_map(
        lambda residuals, vectors: [function(*vectors, *residuals)],
        lambda residuals, vectors: [transpose(*vectors, *residuals)],
        [residual],
        [t],
    )
    return result


# The primitive. Its operands are ``count`` residuals, and then the vectors.

_linear_map_p = Primitive("linear_map")
_linear_map_p.multiple_results = True


def _linear_map(
    apply: _Map, transpose: _Map, residuals: Sequence[Array], vectors: Sequence[Array]
) -> Sequence[Array]:
    """``apply(residuals, vectors)``, which JAX transposes by calling ``transpose``."""
    jaxpr = jax.make_jaxpr(apply)(residuals, vectors)
    results: Sequence[Array] = _linear_map_p.bind(
        *residuals, *vectors, jaxpr=jaxpr, transpose=transpose, count=len(residuals)
    )
    return results


def _evaluate(*operands: Array, jaxpr: ClosedJaxpr, **_: Any) -> Any:
    return jaxpr_as_fun(jaxpr)(*operands)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, jaxpr: ClosedJaxpr, **_: Any) -> Any:
    """Higher derivatives are JAX's own, of the map."""
    moving = perturbed(tangents)
    restricted = as_function_of(moving, jaxpr_as_fun(jaxpr), primals)
    return jax.jvp(restricted, [primals[i] for i in moving], [tangents[i] for i in moving])


def _transpose(
    cotangents: Sequence[Any], *operands: Any, transpose: _Map, count: int, **_: Any
) -> list[Array | None]:
    grads = transpose(operands[:count], [ad.instantiate_zeros(each) for each in cotangents])
    return [
        grad if ad.is_undefined_primal(operand) else None
        for operand, grad in zip(operands, [*[None] * count, *grads], strict=True)
    ]


def _batch(
    operands: Sequence[Array],
    axes: Sequence[int | None],
    *,
    jaxpr: ClosedJaxpr,
    transpose: _Map,
    count: int,
) -> tuple[Sequence[Array], list[int]]:
    def apply_each(residuals: Sequence[Array], vectors: Sequence[Array]) -> Any:
        return jax.vmap(jaxpr_as_fun(jaxpr), tuple(axes))(*residuals, *vectors)

    def transpose_each(residuals: Sequence[Array], vectors: Sequence[Array]) -> list[Array]:
        grads = jax.vmap(transpose, (list(axes[:count]), 0))(list(residuals), vectors)
        return [
            grad.sum(0) if axis is None else jnp.moveaxis(grad, 0, axis)
            for grad, axis in zip(grads, axes[count:], strict=True)
        ]

    results = _linear_map(apply_each, transpose_each, operands[:count], operands[count:])
    return results, [0] * len(results)


_linear_map_p.def_impl(_evaluate)
_linear_map_p.def_abstract_eval(lambda *_, jaxpr, **__: jaxpr.out_avals)
ad.primitive_jvps[_linear_map_p] = _jvp
ad.primitive_transposes[_linear_map_p] = _transpose
batching.primitive_batchers[_linear_map_p] = _batch
mlir.register_lowering(_linear_map_p, mlir.lower_fun(_evaluate))
