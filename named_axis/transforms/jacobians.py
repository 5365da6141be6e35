"""Compute a Jacobian in forward or reverse mode, and name the axes of its blocks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp

from named_axis.checks.arguments import require_choice
from named_axis.core.axes import Names, as_name, minus
from named_axis.core.errors import AxisError, did_you_mean, quoted
from named_axis.tensor import Tensor
from named_axis.transforms.calls import explaining_closures
from named_axis.trees.holders import as_tensor, is_named, with_names
from named_axis.trees.leaves import flatten_named

Mode: TypeAlias = Literal["auto", "forward", "reverse"]

_Flat: TypeAlias = Callable[[list[Any]], tuple[list[Any], Any]]
"""From the inputs' arrays to the outputs' arrays, and the outputs themselves."""


def named_jacobian(
    op: str,
    f: Callable[..., Any],
    argnums: int | Sequence[int],
    rename: Mapping[str, str] | None,
    mode: Mode,
) -> Callable[..., Any]:
    """``jacobian``, with errors that name ``op``."""
    require_choice(op, "mode", mode, ("auto", "forward", "reverse"))
    renamed = {
        as_name("rename", old): as_name("rename", new) for old, new in (rename or {}).items()
    }
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    @wraps(f)
    def jacobian_of(*args: Any, **kwargs: Any) -> Any:
        chosen = tuple(args[position] for position in positions)
        _require_inputs(op, chosen, renamed)
        leaves, rebuild = flatten_named(chosen)  # A tied variable is one input.

        def flat(arrays: list[Any]) -> tuple[list[Any], Any]:
            arguments = list(args)
            for position, argument in zip(positions, rebuild(arrays), strict=True):
                arguments[position] = argument
            output = f(*arguments, **kwargs)
            return jax.tree.leaves(output), output

        with explaining_closures():
            rows, output = _differentiate(flat, [leaf.value for leaf in leaves], mode)
        results, structure = jax.tree.flatten(output, is_leaf=is_named)
        blocks = []
        for row, result in zip(rows, results, strict=True):
            named = _name_row(op, rebuild(row), _axes(op, result, "an output"), renamed)
            blocks.append(named[0] if isinstance(argnums, int) else named)
        return jax.tree.unflatten(structure, blocks)

    return jacobian_of


def _differentiate(flat: _Flat, arrays: list[Any], mode: Mode) -> Any:
    if mode == "auto" and _forward_is_cheaper(flat, arrays):
        try:
            return jax.jacfwd(flat, has_aux=True)(arrays)
        except TypeError:  # It ran a moment ago, so it has a custom_vjp, and no forward mode.
            mode = "reverse"
    transform = jax.jacfwd if mode == "forward" else jax.jacrev
    return transform(flat, has_aux=True)(arrays)


def _forward_is_cheaper(flat: _Flat, arrays: list[Any]) -> bool:
    """Whether there are fewer inputs than outputs, and both modes would give one dtype."""
    inputs = jax.tree.leaves(arrays)
    outputs, _ = flat(arrays)  # Not eval_shape, because f may branch on values.
    dtypes = {jnp.result_type(array) for array in (*inputs, *outputs)}
    if len(dtypes) != 1 or not jnp.issubdtype(dtypes.pop(), jnp.floating):
        return False
    return bool(sum(map(jnp.size, inputs)) < sum(map(jnp.size, outputs)))


def _axes(op: str, leaf: Any, role: str) -> Names:
    if is_named(leaf):
        return tuple(as_tensor(leaf).shape)
    if jnp.ndim(leaf):
        raise AxisError(
            f"{op} cannot name its result: {role} is an array of shape {jnp.shape(leaf)} "
            "with no names. Make it a Tensor, or an nn.Param."
        )
    return ()


def require_float_inputs(op: str, inputs: Sequence[Any]) -> None:
    """Raise if the differentiated arguments hold integers, bools or random keys."""
    for path, leaf in jax.tree.leaves_with_path(inputs, is_leaf=is_named):
        dtype = as_tensor(leaf).dtype if is_named(leaf) else jnp.result_type(leaf)
        if not jnp.issubdtype(dtype, jnp.inexact):
            raise TypeError(
                f"{op} differentiates with respect to floats, but its input"
                f"{jax.tree_util.keystr(path[1:])} is {dtype}. Of a module with other state, pass "
                "the parameters that nnx.split gives, or for a gradient use nnx.grad."
            ) from None


def _require_inputs(op: str, inputs: Any, renamed: dict[str, str]) -> None:
    known: set[str] = set()
    for leaf in jax.tree.leaves(inputs, is_leaf=is_named):
        known.update(_axes(op, leaf, "an input"))
    require_float_inputs(op, inputs)
    if unknown := minus(renamed, known):
        raise AxisError(
            f"{op} was asked to rename {quoted(unknown)}, but its inputs have only "
            f"{quoted(sorted(known))}.{did_you_mean(unknown, known)}"
        )


def _name_row(op: str, row: Any, output_axes: Names, renamed: dict[str, str]) -> Any:
    """Name the leading axes, which are the output's, in the blocks of one Jacobian row."""

    def block(leaf: Any) -> Any:
        if not is_named(leaf):
            return Tensor(leaf, output_axes)
        unnamed = as_tensor(leaf)
        copy = tuple(renamed.get(name, name) for name in unnamed.names)
        names = (*output_axes, *copy)
        if clash := [name for name in copy if names.count(name) > 1]:
            suggestion = {unnamed.names[copy.index(clash[0])]: f"{clash[0]}2"}
            raise AxisError(
                f"{op} would join the axes {output_axes} to the input's {unnamed.names}, and so "
                f"have {quoted(clash)} twice. Name the input's copy, as in rename={suggestion}."
            )
        return with_names(leaf, unnamed.array, names)

    return jax.tree.map(block, row, is_leaf=is_named)
