"""JAX's differentiation, for functions of Tensors. Gradients have their inputs' names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, Concatenate, Literal, ParamSpec, TypeAlias, TypeVar, TypeVarTuple, overload

import jax
import jax.numpy as jnp
import numpy as np

from named_axis.checks.arguments import require_real
from named_axis.core import meshes
from named_axis.core.base import shape_of
from named_axis.core.errors import AxisError
from named_axis.tensor import Tensor
from named_axis.transforms.calls import explaining_closures
from named_axis.transforms.jacobians import Mode, named_jacobian, require_float_inputs
from named_axis.trees.alignment import realign
from named_axis.trees.ties import Ties, find_ties, summed_over

Argnums: TypeAlias = int | Sequence[int]

Params = ParamSpec("Params")
Primals = TypeVarTuple("Primals")
First = TypeVar("First")
Result = TypeVar("Result")
Aux = TypeVar("Aux")


# A gradient has the type of its argument, which a type checker can tell only for the first.
# The overloads all spell `f` alike, or mypy would find a call ambiguous whenever `f` has an Any.
@overload
def value_and_grad(
    f: Callable[Concatenate[First, Params], Result], argnums: Literal[0] = 0, has_aux: bool = False
) -> Callable[Concatenate[First, Params], tuple[Result, First]]: ...
@overload
def value_and_grad(
    f: Callable[Concatenate[First, Params], Result], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[Concatenate[First, Params], tuple[Result, Any]]: ...
def value_and_grad(
    f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """``jax.value_and_grad`` for an ``f`` that may return a Tensor without axes.

    The function that it returns gives ``(value, gradient)``, where the value is whatever ``f``
    returns. The arguments are those of ``grad``.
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
        require_real("grad", loss)
        value = loss.array if isinstance(loss, Tensor) else loss
        return value, result

    differentiated = jax.value_and_grad(objective, argnums, has_aux=True)

    @wraps(f)
    def with_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        positions = argnums if isinstance(argnums, Sequence) else [argnums]
        given = [args[i] for i in positions if -len(args) <= i < len(args)]
        with meshes.activated((args, kwargs)), explaining_closures():
            try:
                (_, result), gradient = differentiated(*args, **kwargs)
            except TypeError:  # JAX has checked the dtypes, so a good call need not do so again.
                require_float_inputs("grad", given)
                raise
            return result, summed_over(find_ties(given), gradient)

    return with_gradient


@overload
def grad(
    f: Callable[Concatenate[First, Params], object],
    argnums: Literal[0] = 0,
    has_aux: Literal[False] = False,
) -> Callable[Concatenate[First, Params], First]: ...
@overload
def grad(
    f: Callable[Concatenate[First, Params], object],
    argnums: Literal[0] = 0,
    *,
    has_aux: Literal[True],
) -> Callable[Concatenate[First, Params], tuple[First, Any]]: ...
@overload
def grad(
    f: Callable[Concatenate[First, Params], object], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[Concatenate[First, Params], Any]: ...
def grad(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """``jax.grad`` for an ``f`` that may return a Tensor without axes.

    Args:
        f: A function that returns a single float: a Tensor without axes, or a scalar.
        argnums: The position of the argument to differentiate with respect to, or several.
        has_aux: Whether ``f`` returns ``(loss, aux)``, of which only the loss is differentiated.

    Returns:
        A function with the parameters of ``f`` that returns the gradient, or with ``has_aux``
        ``(gradient, aux)``. The gradient has the structure and axes of its argument; for several
        ``argnums`` it is a tuple.

    Example:
        >>> na.grad(lambda x: x.square().sum())(Tensor([1.0, 2.0], "i"))
        Tensor(i=2; float32) [2., 4.]
    """
    both = value_and_grad(f, argnums, has_aux)

    @wraps(f)
    def gradient_of(*args: Any, **kwargs: Any) -> Any:
        result, gradient = both(*args, **kwargs)
        return (gradient, result[1]) if has_aux else gradient

    return gradient_of


@overload
def vjp(
    f: Callable[[*Primals], Result], *primals: *Primals, has_aux: Literal[False] = False
) -> tuple[Result, Callable[[Any], tuple[*Primals]]]: ...
@overload
def vjp(
    f: Callable[[*Primals], tuple[Result, Aux]], *primals: *Primals, has_aux: Literal[True]
) -> tuple[Result, Callable[[Any], tuple[*Primals]], Aux]: ...
@overload
def vjp(f: Callable[[*Primals], object], *primals: *Primals, has_aux: bool) -> tuple[Any, ...]: ...
def vjp(f: Callable[[*Primals], Any], *primals: *Primals, has_aux: bool = False) -> tuple[Any, ...]:
    """``jax.vjp``, whose pullback takes cotangents in any axis order.

    Args:
        f: A function of Tensors, or of pytrees of them.
        *primals: The arguments at which to differentiate it.
        has_aux: Whether ``f`` returns ``(output, aux)``, of which only the output is
            differentiated.

    Returns:
        ``(output, pullback)``, and then ``aux`` if there is one. The pullback takes a cotangent
        with the axes of the output, and returns a tuple with a gradient for each primal.

    Example:
        >>> y, pullback = na.vjp(na.square, Tensor([1.0, 3.0], "i"))
        >>> (x_grad,) = pullback(na.ones_like(y))
        >>> x_grad.to_list()
        [2.0, 6.0]
    """
    output, pullback, *aux = _vjp(f, primals, has_aux)
    ties = find_ties(primals)
    pull_back = partial(_pull_back, ties=ties) if ties else _pull_back  # jit compares by identity.
    return output, jax.tree_util.Partial(pull_back, pullback, output), *aux


def _vjp(f: Callable[..., Any], primals: Sequence[Any], has_aux: bool) -> Any:
    with explaining_closures():
        return jax.vjp(f, *primals, has_aux=has_aux)  # type: ignore[call-overload]


def _pull_back(
    pullback: Callable[..., Any], output: Any, cotangent: Any, ties: Ties = frozenset()
) -> Any:
    aligned = realign("vjp", "the output and its cotangent must match", cotangent, output)
    return summed_over(ties, pullback(aligned))


def _is_differentiable(array: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(array).dtype, jnp.inexact))


@overload
def jvp(
    f: Callable[[*Primals], Result],
    primals: tuple[*Primals],
    tangents: Sequence[Any],
    has_aux: Literal[False] = False,
) -> tuple[Result, Result]: ...
@overload
def jvp(
    f: Callable[[*Primals], tuple[Result, Aux]],
    primals: tuple[*Primals],
    tangents: Sequence[Any],
    has_aux: Literal[True],
) -> tuple[Result, Result, Aux]: ...
@overload
def jvp(
    f: Callable[[*Primals], object],
    primals: tuple[*Primals],
    tangents: Sequence[Any],
    has_aux: bool,
) -> tuple[Any, ...]: ...
@overload
def jvp(
    f: Callable[..., object], primals: list[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]: ...
def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """``jax.jvp`` by transposing the VJP, so it also crosses a ``custom_vjp`` of your own.

    Ops, losses and layers work under either. Through a ``while_loop``, which has no VJP, use
    ``jax.jvp``. Other arguments are those of ``vjp``.

    Args:
        primals: The arguments at which to differentiate it, as a tuple or a list.
        tangents: A tangent for each, with its axes in any order.

    Returns:
        ``(output, tangent)``, and then ``aux`` if there is one. The tangent has the structure and
        axes of the output.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp needs primals and tangents as tuples, one entry for each argument.")
    rule = "primals and tangents must match"
    given = jax.tree.leaves(realign("jvp", rule, tuple(tangents), tuple(primals)))
    output, pullback, *aux = _vjp(f, primals, has_aux)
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


def jacobian(
    f: Callable[Params, object],
    argnums: Argnums = 0,
    rename: Mapping[str, str] | None = None,
    *,
    mode: Mode = "auto",
) -> Callable[Params, Any]:
    """The derivative of each output with respect to each input.

    Args:
        f: A function of Tensors, or of pytrees of them.
        argnums: The position of the argument to differentiate with respect to, or several.
        rename: A new name for the input's copy of each axis that the output has too.
        mode: ``"forward"`` takes a pass for each element of the inputs, and ``"reverse"`` one for
            each element of the outputs. ``"auto"`` calls ``f`` once more to see which is fewer.

    Returns:
        A function with the parameters of ``f``. Each Tensor that it returns has an output's axes,
        then an input's. For pytrees, the inputs' structure is nested in the outputs'. A named
        variable, such as an ``nn.Param``, gains the output's axes as a Tensor does.

    Example:
        >>> na.jacobian(na.square, rename={"i": "j"})(Tensor([1.0, 3.0], "i")).to_list()
        [[2.0, 0.0], [0.0, 6.0]]
    """
    return named_jacobian("jacobian", f, argnums, rename, mode)


def hessian(
    f: Callable[Params, object], argnums: Argnums = 0, rename: Mapping[str, str] | None = None
) -> Callable[Params, Any]:
    """The second derivatives of each output with respect to each pair of inputs.

    Args:
        f: A function of Tensors, or of pytrees of them.
        argnums: The position of the argument to differentiate with respect to, or several.
        rename: A new name for the second copy of each of the input's axes.

    Returns:
        A function with the parameters of ``f``. Each Tensor that it returns has an output's axes,
        then an input's, then an input's again under their new names.

    Example:
        >>> cubes = lambda x: (x**3).sum()
        >>> na.hessian(cubes, rename={"i": "j"})(Tensor([1.0, 2.0], "i")).to_list()
        [[6.0, 0.0], [0.0, 12.0]]
    """
    return named_jacobian("hessian", jacobian(f, argnums), argnums, rename, "forward")
