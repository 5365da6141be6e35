"""Mapping, looping and branching by axis name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar

import jax
from jax import lax

from named_axis.axes import (
    as_name,
    listed,
)
from named_axis.checks import as_int
from named_axis.core import is_tensor, operand_shape
from named_axis.errors import AxisError, did_you_mean
from named_axis.tensor import Tensor
from named_axis.trees.alignment import realign

Function = Callable[..., Any]
Carry = TypeVar("Carry")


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


def vmap(f: Function, axis: str) -> Function:
    """Map over an axis of every Tensor argument that has it. The other arguments pass as they are.

    Outputs gain the axis, first. Inside ``f``, it is also the ``axis_name`` of JAX's collectives.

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

        return _tagged("vmap", jax.vmap(one, axis_name=axis)(tensors), axis)

    return mapped


def scan(
    f: Callable[[Carry, Any], tuple[Carry, Any]],
    axis: str,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> Callable[..., tuple[Carry, Any]]:
    """Loop ``carry, y = f(carry, x)`` along an axis: ``scan(f, axis)(carry, xs) -> carry, ys``.

    Tensors in ``xs`` that have the axis are sliced, and the rest pass as they are. Without ``xs``,
    give a ``length``. The carry may come back in any axis order.

    >>> total, running = na.scan(lambda c, x: (c + x, c + x), "t")(Tensor(0), na.arange("t", 4))
    >>> running.to_list()
    [0, 1, 3, 6]
    """
    axis = as_name("scan", axis)
    steps = None if length is None else as_int("scan", "length", length, at_least=0)

    def scanned(carry: Carry, xs: Any = None) -> tuple[Carry, Any]:
        tensors, put_back = _take_apart("scan", xs, axis, required=steps is None)
        if tensors and steps not in (None, extent := tensors[0].array.shape[0]):
            raise AxisError(f"scan got length={steps}, but {axis!r} has the extent {extent}.")

        def body(before: Carry, slices: list[Tensor]) -> tuple[Carry, Any]:
            result = f(before, put_back(slices))
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError("scan needs f to return a pair: (carry, y). y may be None.")
            rule = "the carry must match before and after a step"
            return realign("scan", rule, result[0], before), result[1]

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


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """``lax.cond``, whose branches may return their axes in different orders."""
    first: list[Any] = []

    def branch(fun: Function, *operands: Any) -> Any:
        result = fun(*operands)
        if not first:
            first.append(jax.eval_shape(lambda tree: tree, result))
        return realign("cond", "the results of the two branches must match", result, first[0])

    branches = partial(branch, true_fun), partial(branch, false_fun)
    return lax.cond(_predicate("cond", pred), *branches, *operands)


def while_loop(
    cond_fun: Callable[[Carry], Any], body_fun: Callable[[Carry], Carry], init_val: Carry
) -> Carry:
    """``lax.while_loop``, whose body may return its axes in any order.

    >>> na.while_loop(lambda x: x.sum() < 10, lambda x: x * 2, Tensor([1, 2], "i")).to_list()
    [4, 8]
    """
    rule = "the state must match before and after a step"
    return lax.while_loop(
        lambda state: _predicate("while_loop", cond_fun(state)),
        lambda state: realign("while_loop", rule, body_fun(state), state),
        init_val,
    )
