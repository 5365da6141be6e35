"""Mapping, looping and branching by axis name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, TypeVarTuple

import jax
import jax.numpy as jnp
from jax import lax

from named_axis.axes import as_name, listed
from named_axis.checks import as_int
from named_axis.core import Operand, is_tensor, operand_shape
from named_axis.errors import AxisError, did_you_mean
from named_axis.tensor import Tensor
from named_axis.trees.alignment import realign
from named_axis.trees.shardings import sharded_by_name, sharded_like, with_leading_axis

Params = ParamSpec("Params")
Operands = TypeVarTuple("Operands")
Result = TypeVar("Result")
Carry = TypeVar("Carry")
Inputs = TypeVar("Inputs", contravariant=True)
Outputs = TypeVar("Outputs", covariant=True)


class Scanned(Protocol[Carry, Inputs, Outputs]):
    """The loop that ``scan`` returns."""

    def __call__(self, carry: Carry, xs: Inputs | None = None) -> tuple[Carry, Outputs]: ...


def _take_apart(
    op: str, tree: Any, axis: str, required: bool
) -> tuple[list[Tensor], Callable[[list[Tensor]], Any]]:
    """The Tensors that have ``axis``, untagged, and a function that puts their slices back."""
    leaves, structure = jax.tree.flatten(tree, is_leaf=is_tensor)
    shapes = {i: leaf.shape for i, leaf in enumerate(leaves) if is_tensor(leaf)}
    mapped = {i: shape for i, shape in shapes.items() if axis in shape}
    if not mapped and (required or shapes):
        hint = did_you_mean([axis], (name for shape in shapes.values() for name in shape))
        among = f"among {listed(shapes.values())}" if shapes else "among its arguments"
        raise AxisError(f"{op} found no Tensor with the axis {axis!r} {among}.{hint}")
    if len({shape[axis] for shape in mapped.values()}) > 1:
        raise AxisError(f"{op} needs one extent for {axis!r}, but got {listed(mapped.values())}.")

    def put_back(slices: list[Tensor]) -> Any:
        new = dict(zip(mapped, slices, strict=True))
        return jax.tree.unflatten(structure, [new.get(i, leaf) for i, leaf in enumerate(leaves)])

    return [leaves[i].untag(axis) for i in mapped], put_back


def _tagged(op: str, tree: Any, axis: str) -> Any:
    def tag(leaf: Any) -> Any:
        if is_tensor(leaf) and axis in leaf.names:
            raise AxisError(
                f"{op} over {axis!r} got back a Tensor that has that axis already: {leaf.names}. "
                "Pass the Tensor that it comes from as an argument, or rename() the axis."
            )
        return leaf.tag(axis) if is_tensor(leaf) else leaf

    return jax.tree.map(tag, tree, is_leaf=is_tensor)


def _matched(op: str, rule: str, tree: Any, like: Any, *, is_carry: bool) -> Any:
    """``realign``, for values that must also keep their dtypes and Explicit shardings."""
    aligned = realign(op, rule, tree, like)
    pairs = zip(jax.tree.leaves_with_path(like), jax.tree.leaves(aligned), strict=True)
    for (path, model), leaf in pairs:
        old = jax.typeof(model)
        new = jax.typeof(leaf)
        if old.dtype == new.dtype:
            continue
        # JAX gives a carry that starts as a Python number the dtype that a step promotes it to.
        if is_carry and old.weak_type and jnp.result_type(model, leaf) != old.dtype:
            continue
        where = jax.tree_util.keystr(path).removesuffix(".array")
        at = f" at {where}" if where else ""
        fix = (
            f"Start from {new.dtype}, or end the step with astype({str(old.dtype)!r})."
            if is_carry
            else "Give both one dtype with astype()."
        )
        raise TypeError(f"{op}: {rule}, but{at} the dtypes are {old.dtype} and {new.dtype}. {fix}")
    return sharded_like(aligned, like)


def vmap(f: Callable[Params, Result], axis: str) -> Callable[Params, Result]:
    """Map over an axis of every Tensor argument that has it. The other arguments pass as they are.

    Args:
        f: A function of one slice. Inside it, ``axis`` is the ``axis_name`` of JAX's collectives.
        axis: The axis to map over. At least one Tensor among the arguments has to have it.

    Returns:
        A function with the parameters of ``f``. Its outputs gain the axis, first.

    Example:
        >>> x = Tensor([[1, 2], [3, 4]], ("embed", "batch"))
        >>> na.vmap(lambda example: example.sum(), "batch")(x).to_list()
        [4, 6]
    """
    axis = as_name("vmap", axis)

    @wraps(f)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        tensors, put_back = _take_apart("vmap", (args, kwargs), axis, required=True)

        def one(slices: list[Tensor]) -> Any:
            args, kwargs = put_back(slices)
            return f(*args, **kwargs)

        tensors = with_leading_axis(tensors, whole=False)
        return _tagged("vmap", jax.vmap(one, axis_name=axis)(tensors), axis)

    return mapped


# With Params, mypy takes the parameters of a lambda as Any; without, it would reject their use.
def scan(
    f: Callable[Concatenate[Carry, Inputs, Params], tuple[Carry, Outputs]],
    axis: str,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> Scanned[Carry, Inputs, Outputs]:
    """Loop ``carry, y = f(carry, x)`` along an axis: ``scan(f, axis)(carry, xs) -> carry, ys``.

    Args:
        f: One step. It may return the carry in any axis order, and None for ``y``.
        axis: The axis to loop along. Tensors in ``xs`` that have it are sliced, and the rest pass
            as they are.
        length: The number of steps, which is needed only without ``xs``.
        reverse: Whether to run from the last position to the first. ``ys`` keeps the order of
            ``xs``.
        unroll: How many steps each iteration of the compiled loop holds; True for all.

    Returns:
        A function from ``(carry, xs)`` to the last carry and ``ys``: each step's ``y``, stacked
        along ``axis``, which comes first.

    Example:
        >>> total, running = na.scan(lambda c, x: (c + x, c + x), "t")(Tensor(0), na.arange("t", 4))
        >>> running.to_list()
        [0, 1, 3, 6]
    """
    axis = as_name("scan", axis)
    steps = None if length is None else as_int("scan", "length", length, at_least=0)
    step: Callable[..., Any] = f

    def scanned(carry: Carry, xs: Any = None) -> tuple[Carry, Any]:
        tensors, put_back = _take_apart("scan", xs, axis, required=steps is None)
        if tensors and steps is not None:
            extent = tensors[0].array.shape[0]
            if extent != steps:
                raise AxisError(f"scan got length={steps}, but {axis!r} has the extent {extent}.")

        def body(before: Carry, slices: list[Tensor]) -> tuple[Carry, Any]:
            result = step(before, put_back(slices))
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError("scan needs f to return a pair: (carry, y). y may be None.")
            rule = "the carry must match before and after a step"
            after, y = result
            return _matched("scan", rule, after, before, is_carry=True), y

        carry = sharded_by_name(carry, xs)
        tensors = with_leading_axis(tensors, whole=True)
        carry, ys = lax.scan(body, carry, tensors, steps, reverse, unroll)
        return carry, _tagged("scan", ys, axis)

    return scanned


def _predicate(op: str, value: Any) -> Any:
    if shape := operand_shape(op, value):
        raise AxisError(
            f"{op} needs a single truth value, but got the shape {shape}. "
            "Reduce it with any() or all(), or choose elementwise with where()."
        )
    return value.array if isinstance(value, Tensor) else value


def cond(
    pred: Operand,
    true_fun: Callable[[*Operands], Result],
    false_fun: Callable[[*Operands], object],
    *operands: *Operands,
) -> Result:
    """``lax.cond``, whose branches may return their axes in different orders.

    Args:
        pred: A single truth value, which may be traced.
        true_fun: The branch to run if it is true.
        false_fun: The other branch. It has to return the same structure, named shapes and dtypes.
        *operands: The arguments of either branch.

    Returns:
        The result of the chosen branch.

    Example:
        >>> x = Tensor([1, 2], "i")
        >>> na.cond(x.sum() > 5, na.square, na.neg, x).to_list()
        [-1, -2]
    """
    first: list[Any] = []  # The result of the branch that is traced first, which sets the order.

    def branch(fun: Callable[..., Any], *operands: Any) -> Any:
        result = fun(*operands)
        if not first:
            first.append(jax.eval_shape(lambda tree: tree, result))
        rule = "the results of the two branches must match"
        return _matched("cond", rule, result, first[0], is_carry=False)

    branches = partial(branch, true_fun), partial(branch, false_fun)
    chosen: Result = lax.cond(_predicate("cond", pred), *branches, *operands)
    return chosen


def while_loop(
    cond_fun: Callable[[Carry], Operand], body_fun: Callable[[Carry], Carry], init_val: Carry
) -> Carry:
    """``lax.while_loop``, whose body may return its axes in any order.

    Args:
        cond_fun: From the state to a single truth value: whether to take another step.
        body_fun: From the state to the next one, with the same structure, named shapes and dtypes.
        init_val: The first state: a Tensor, or any pytree.

    Returns:
        The first state of which ``cond_fun`` is false, in the axis order of ``init_val``. It has no
        reverse-mode derivative.

    Example:
        >>> na.while_loop(lambda x: x.sum() < 10, lambda x: x * 2, Tensor([1, 2], "i")).to_list()
        [4, 8]
    """
    rule = "the state must match before and after a step"
    return lax.while_loop(
        lambda state: _predicate("while_loop", cond_fun(state)),
        lambda state: _matched("while_loop", rule, body_fun(state), state, is_carry=True),
        sharded_by_name(init_val, None),
    )
