"""``lift``: call a positional JAX function with named axes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any, Protocol, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np

from named_axis.core.apply import apply_many, apply_uncached
from named_axis.core.axes import (
    Axes,
    Names,
    Shape,
    as_names,
    distinct,
    minus,
    positions,
    union,
    view,
    widest,
)
from named_axis.core.base import Operand, holds_keys, is_tensor, operand_shape
from named_axis.core.errors import AxisError
from named_axis.core.functions import belongs_to_jax, from_state, to_state
from named_axis.tensor import Tensor
from named_axis.transforms.calls import is_raw_key, refuse_raw_key
from named_axis.trees.slices import is_key, split_keys

Result = TypeVar("Result", covariant=True)


class Lifted(Protocol[Result]):
    """A lifted function. It takes Tensors where the original takes arrays."""

    def __call__(self, *args: Operand | None, **options: Hashable | Tensor) -> Result: ...


def _lifted(
    *arrays: Any,
    op: str,
    f: Callable[..., Any],
    options: tuple[tuple[str, Any], ...],
    mapped: tuple[tuple[int | None, ...], ...],
    ranks: tuple[int, ...],
    keywords: Names,
) -> Any:
    def one(keys: dict[str, Any], *arrays: Any) -> tuple[Any, ...]:
        count = len(arrays) - len(keywords)
        named = dict(zip(keywords, arrays[count:], strict=True))
        result = f(*arrays[:count], **dict(options) | keys | named)
        results = tuple(result) if isinstance(result, tuple | list) else (result,)
        if tuple(map(jnp.ndim, results)) != ranks:
            raise AxisError(
                f"{op} returned arrays of shape {[jnp.shape(each) for each in results]}, but "
                f"out_axes has {list(ranks)} names for them. It needs one for each axis."
            )
        return tuple(map(jnp.asarray, results))

    function: Callable[..., Any] = one
    for in_axes in reversed(mapped):
        function = partial(_map_once, function, in_axes)
    keys = {name: value for name, value in options if is_key(value)}
    if mapped and any(is_raw_key(value) for _, value in options):
        refuse_raw_key(op, lambda arrays: function(keys, *arrays), arrays)
    return function(keys, *arrays)


def _map_once(
    f: Callable[..., Any], in_axes: tuple[int | None, ...], keys: dict[str, Any], *arrays: Any
) -> Any:
    """``jax.vmap(f)(keys, *arrays)``, with the random keys that lack the axis split along it."""
    extent = arrays[in_axes.index(0)].shape[0]
    operands = [keys, *arrays]
    axes = [None, *in_axes]
    for i, operand in enumerate(operands):
        if axes[i] is None and (operand is keys or is_key(operand)):
            operands[i] = jax.tree.map(partial(split_keys, extent=extent), operand)
            axes[i] = 0
    return jax.vmap(f, tuple(axes))(*operands)


@overload
def lift(f: Callable[..., Any], in_axes: Sequence[Axes], out_axes: Axes) -> Lifted[Tensor]: ...  # type: ignore[overload-overlap]
@overload
def lift(
    f: Callable[..., Any], in_axes: Sequence[Axes], out_axes: Sequence[Axes]
) -> Lifted[tuple[Tensor, ...]]: ...
def lift(
    f: Callable[..., Any], in_axes: Sequence[Axes], out_axes: Axes | Sequence[Axes]
) -> Lifted[Any]:
    """Make a positional JAX function a named op, batched over the axes that it does not mention.

    ``f`` runs on every call, so it sees the current values of a module or a closure. Only JAX's own
    functions are compiled once: to compile yours, put the call under ``jit``.

    Args:
        f: A function of arrays, which returns an array or a sequence of them.
        in_axes: For each argument, the names of its axes, in the order that ``f`` wants.
        out_axes: The names of the result's axes; for several results, a list of tuples.

    Returns:
        A function of Tensors, which returns a Tensor or a tuple of them. The batch axes align by
        the elementwise rule, and come first. Keyword arguments go to ``f`` as they are. A random
        key or a Tensor of keys, passed either way, is split along the batch axes that it lacks.
        The result gains any axes that only the keys have.

    Example:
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

    return _Lifted(op, f, cores, outputs, several)


@dataclass(eq=False, repr=False)
class _Lifted:
    """What ``lift`` returns. Unlike a closure, it is copied and pickled together with ``f``."""

    op: str
    f: Callable[..., Any]
    cores: list[Names]
    outputs: list[Names]
    several: bool

    @property
    def __name__(self) -> str:
        return self.op

    def __repr__(self) -> str:
        return self.op

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"f": to_state(self.f)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, f=from_state(state["f"]))

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        op = self.op
        cores = self.cores
        if len(args) != len(cores) or not any(map(is_tensor, args)):
            raise TypeError(
                f"{op} needs {len(cores)} arguments, as in_axes says, with a Tensor among them."
            )
        keywords = tuple(name for name, value in options.items() if holds_keys(value))
        args = (*args, *map(options.pop, keywords))
        cores = [*cores, *[()] * len(keywords)]
        shapes = [operand_shape(op, arg) for arg in args]
        batch, rests = _batch_axes(op, shapes, cores, list(map(holds_keys, args)))
        views = tuple(
            view(shape, (*(name for name in batch if name in rest), *core))
            for shape, rest, core in zip(shapes, rests, cores, strict=True)
        )
        # For each batch axis, the in_axes of its jax.vmap.
        mapped = tuple(tuple(0 if name in rest else None for rest in rests) for name in batch)
        names = [distinct(op, (*batch, *output), *shapes) for output in self.outputs]
        is_fixed = belongs_to_jax(self.f) and _is_immutable(tuple(options.values()))
        results = (apply_many if is_fixed else apply_uncached)(
            _lifted,
            names,
            *args,
            views=views,
            op=op,
            f=self.f,
            options=tuple(options.items()),
            mapped=mapped,
            ranks=tuple(map(len, self.outputs)),
            keywords=keywords,
        )
        return results if self.several else results[0]


def _is_immutable(option: object) -> bool:
    if isinstance(option, tuple):
        return all(map(_is_immutable, option))
    if isinstance(option, type):
        return option.__module__ in ("builtins", "numpy", "jax.numpy")  # A dtype, such as float.
    return isinstance(option, int | float | complex | str | np.number | np.dtype | Enum | None)


def _batch_axes(
    op: str, shapes: list[Shape], cores: list[Names], are_keys: list[bool]
) -> tuple[Names, list[Shape]]:
    for i, (shape, core) in enumerate(zip(shapes, cores, strict=True)):
        positions(op, shape, core, *shapes[:i], *shapes[i + 1 :])
    union(op, *shapes)
    rests = [shape.without(*core) for shape, core in zip(shapes, cores, strict=True)]
    data = [rest for rest, is_keys in zip(rests, are_keys, strict=True) if not is_keys]
    lead = widest(op, Shape(), *data)
    return (*minus(union(op, *rests), lead), *lead), rests
