"""Giving names to a positional JAX function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from named_axis.axes import (
    Axes,
    Names,
    Shape,
    as_names,
    distinct,
    positions,
    union,
    view,
    widest,
)
from named_axis.core import apply_many, is_tensor, operand_shape
from named_axis.errors import AxisError

Function = Callable[..., Any]


def _lifted(
    *arrays: Any,
    op: str,
    f: Function,
    options: tuple[tuple[str, Any], ...],
    mapped: tuple[tuple[int | None, ...], ...],
    ranks: tuple[int, ...],
) -> Any:
    def one(*arrays: Any) -> tuple[Any, ...]:
        result = f(*arrays, **dict(options))
        results = tuple(result) if isinstance(result, tuple | list) else (result,)
        if tuple(map(jnp.ndim, results)) != ranks:
            raise AxisError(
                f"{op} returned arrays of shape {[jnp.shape(each) for each in results]}, but "
                f"out_axes has {list(ranks)} names for them. It needs one for each axis."
            )
        return results

    function: Function = one
    for in_axes in reversed(mapped):
        function = jax.vmap(function, in_axes)
    return function(*arrays)


def lift(f: Function, in_axes: Sequence[Axes], out_axes: Axes | Sequence[Axes]) -> Function:
    """Make a positional JAX function a named op, batched over the axes that it does not mention.

    ``in_axes`` has the names of each argument's axes, in the order that ``f`` wants. ``out_axes``
    has those of the result, or is a list of tuples if there are several. The batch axes align by
    the elementwise rule, and come first. Keyword arguments go to ``f``, and must be hashable.

    >>> solve = na.lift(jnp.linalg.solve, [("row", "col"), ("row",)], ("col",))
    >>> a = Tensor([[2.0, 0.0], [0.0, 4.0]], ("row", "col"))
    >>> solve(a, Tensor([[2.0, 4.0], [4.0, 12.0]], ("batch", "row"))).to_list()
    [[1.0, 1.0], [2.0, 3.0]]
    """
    op = f"lift({getattr(f, '__name__', 'f')})"
    if isinstance(in_axes, str):
        raise TypeError(f"{op} needs in_axes as a list with an entry for each argument.")
    cores = [as_names(op, axes) for axes in in_axes]
    several = not all(isinstance(axes, str) for axes in out_axes)
    outs: list[Any] = list(out_axes) if several else [out_axes]
    outputs = [as_names(op, axes) for axes in outs]

    def named(*args: Any, **options: Any) -> Any:
        if len(args) != len(cores) or not any(map(is_tensor, args)):
            raise TypeError(
                f"{op} needs {len(cores)} arguments, as in_axes says, with a Tensor among them."
            )
        shapes = [operand_shape(op, arg) for arg in args]
        batch, rests = _batch_axes(op, shapes, cores)
        views = tuple(
            view(shape, (*(name for name in batch if name in rest), *core))
            for shape, rest, core in zip(shapes, rests, cores, strict=True)
        )
        mapped = tuple(tuple(0 if name in rest else None for rest in rests) for name in batch)
        names = [distinct(op, (*batch, *output), *shapes) for output in outputs]
        ranks = tuple(map(len, outputs))
        checked = {"op": op, "ranks": ranks, "options": tuple(options.items())}
        results = apply_many(_lifted, names, *args, views=views, f=f, mapped=mapped, **checked)
        return results if several else results[0]

    return named


def _batch_axes(op: str, shapes: list[Shape], cores: list[Names]) -> tuple[Names, list[Shape]]:
    for i, (shape, core) in enumerate(zip(shapes, cores, strict=True)):
        positions(op, shape, core, *shapes[:i], *shapes[i + 1 :])
    union(op, *shapes)
    rests = [shape.without(*core) for shape, core in zip(shapes, cores, strict=True)]
    return tuple(widest(op, *rests)), rests
