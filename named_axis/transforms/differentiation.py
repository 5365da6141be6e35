"""JAX's differentiation, for functions of Tensors. Gradients have their inputs' names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from named_axis.axes import Names, as_name
from named_axis.core import is_tensor, shape_of
from named_axis.errors import AxisError, did_you_mean, quoted
from named_axis.tensor import Tensor
from named_axis.trees.alignment import realign

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """``jax.value_and_grad`` for an ``f`` that may return a Tensor without axes.

    >>> value, gradient = na.value_and_grad(lambda x: x.square().sum())(Tensor([1.0, 2.0], "i"))
    >>> value.item(), gradient.to_list()
    (5.0, [2.0, 4.0])
    """

    @wraps(f)
    def objective(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        result = f(*args, **kwargs)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("grad with has_aux=True needs f to return a pair: (loss, aux).")
        loss = result[0] if has_aux else result
        if isinstance(loss, Tensor) and (shape := shape_of("grad", loss)):
            raise AxisError(
                f"grad needs f to return a single value, but it returned the shape {shape}. "
                "Reduce it with sum() or mean(), or use jacobian()."
            )
        return loss.array if isinstance(loss, Tensor) else loss, result

    differentiated = jax.value_and_grad(objective, argnums, has_aux=True)

    @wraps(f)
    def with_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        (_, result), gradient = differentiated(*args, **kwargs)
        return result, gradient

    return with_gradient


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """``jax.grad`` for an ``f`` that may return a Tensor without axes."""
    both = value_and_grad(f, argnums, has_aux)

    @wraps(f)
    def gradient_of(*args: Any, **kwargs: Any) -> Any:
        result, gradient = both(*args, **kwargs)
        return (gradient, result[1]) if has_aux else gradient

    return gradient_of


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """``jax.vjp``, whose pullback takes cotangents in any axis order."""
    output, pullback, *aux = jax.vjp(f, *primals, has_aux=has_aux)  # type: ignore[call-overload]
    return output, jax.tree_util.Partial(_pull_back, pullback, output), *aux


def _pull_back(pullback: Function, output: Any, cotangent: Any) -> Any:
    return pullback(realign("vjp", "the output and its cotangent must match", cotangent, output))


def _is_differentiable(array: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(array).dtype, jnp.inexact))


def jvp(
    f: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """``jax.jvp`` by transposing the VJP, so it also crosses ops with a ``custom_vjp``.

    Tangents may be in any axis order. Through a ``while_loop``, which has no VJP, use ``jax.jvp``.

    >>> x = Tensor([0.5, 2.0], "i")
    >>> na.jvp(lambda x: x.clamp(0, 1), (x,), (na.ones_like(x),))[1].to_list()
    [1.0, 0.0]
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp needs primals and tangents as tuples, one entry for each argument.")
    rule = "primals and tangents must match"
    given = jax.tree.leaves(realign("jvp", rule, tuple(tangents), tuple(primals)))
    output, pullback, *aux = jax.vjp(f, *primals, has_aux=has_aux)  # type: ignore[call-overload]
    results, structure = jax.tree.flatten(output)
    live_in = [i for i, leaf in enumerate(jax.tree.leaves(primals)) if _is_differentiable(leaf)]
    live_out = [i for i, leaf in enumerate(results) if _is_differentiable(leaf)]

    def filled(live: Sequence[Any]) -> Any:
        """The output's tree, with JAX's empty tangent at integers."""
        leaves = [np.zeros(jnp.shape(leaf), jax.dtypes.float0) for leaf in results]
        for i, leaf in zip(live_out, live, strict=True):
            leaves[i] = leaf
        return jax.tree.unflatten(structure, leaves)

    def backward(*cotangents: Any) -> list[Any]:
        leaves = jax.tree.leaves(pullback(filled(cotangents)))
        return [leaves[i] for i in live_in]

    forward = jax.linear_transpose(backward, *[results[i] for i in live_out])
    return output, filled(forward([given[i] for i in live_in])), *aux


def _names(leaf: Any, role: str) -> Names:
    if isinstance(leaf, Tensor):
        return tuple(leaf.shape)
    if jnp.ndim(leaf):
        raise AxisError(
            f"jacobian cannot name its result: {role} is an array of shape {jnp.shape(leaf)} "
            "with no names. Make it a Tensor."
        )
    return ()


def _jacobian(
    op: str,
    differentiate: Function,
    f: Function,
    argnums: Argnums,
    rename: Mapping[str, str] | None,
) -> Function:
    renamed = {as_name("rename", a): as_name("rename", b) for a, b in (rename or {}).items()}

    def block(array: Any, out: Names, of: Names) -> Any:
        copy = tuple(renamed.get(name, name) for name in of)
        names = (*out, *copy)
        if clash := [name for name in copy if names.count(name) > 1]:
            raise AxisError(
                f"{op} would join the axes {out} to the input's {of}, and so have "
                f"{quoted(clash)} twice. Name the input's copy, as in "
                f"rename={{{of[copy.index(clash[0])]!r}: {clash[0] + '2'!r}}}."
            )
        return Tensor(array, names)

    @wraps(f)
    def jacobian_of(*args: Any, **kwargs: Any) -> Any:
        chosen = args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in argnums)
        leaves, inputs = jax.tree.flatten(chosen, is_leaf=is_tensor)
        in_names = [_names(leaf, "an input") for leaf in leaves]
        known = {name for names in in_names for name in names}
        if unknown := [name for name in renamed if name not in known]:
            raise AxisError(
                f"{op} was asked to rename {quoted(unknown)}, but its inputs have only "
                f"{quoted(sorted(known))}.{did_you_mean(unknown, known)}"
            )

        def flat(*args: Any) -> tuple[list[Any], Any]:
            output = f(*args, **kwargs)
            return jax.tree.leaves(output), output

        rows, output = differentiate(flat, argnums, has_aux=True)(*args)
        results, outputs = jax.tree.flatten(output, is_leaf=is_tensor)
        blocks = []
        for row, result in zip(rows, results, strict=True):
            pairs = zip(jax.tree.leaves(row), in_names, strict=True)
            named = [block(array, _names(result, "an output"), names) for array, names in pairs]
            blocks.append(jax.tree.unflatten(inputs, named))
        return jax.tree.unflatten(outputs, blocks)

    return jacobian_of


def jacobian(
    f: Function, argnums: Argnums = 0, rename: Mapping[str, str] | None = None
) -> Function:
    """The derivative of each output by each input: the output's axes, then the input's.

    ``rename`` names the input's copy of an axis that the output has too.

    >>> na.jacobian(na.square, rename={"i": "j"})(Tensor([1.0, 3.0], "i")).to_list()
    [[2.0, 0.0], [0.0, 6.0]]
    """
    return _jacobian("jacobian", jax.jacrev, f, argnums, rename)


def hessian(f: Function, argnums: Argnums = 0, rename: Mapping[str, str] | None = None) -> Function:
    """The second derivatives. ``rename`` names the second copy of the input's axes."""
    return _jacobian("hessian", jax.jacfwd, jacobian(f, argnums), argnums, rename)
