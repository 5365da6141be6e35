"""Transpose the Tensors and named variables of a tree to match another tree."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from named_axis.core.apply import apply
from named_axis.core.axes import Names, minus
from named_axis.core.base import Tensor, is_tensor
from named_axis.core.errors import AxisError, did_you_mean
from named_axis.display.text import describe_axes
from named_axis.kernels.shape import structure as kernels
from named_axis.trees.holders import as_tensor, is_named, with_array
from named_axis.trees.variables import is_variable


def realign(op: str, rule: str, tree: Any, like: Any) -> Any:
    """``tree`` with each Tensor and named variable in the axis order that it has in ``like``.

    Axis order is part of a pytree's structure, so JAX would take two orders for two structures.
    A scalar may stand for a Tensor without axes. ``rule`` says why the two have to match.
    """
    leaves, structure = jax.tree.flatten(tree, is_leaf=is_named)
    models, expected = jax.tree.flatten_with_path(like, is_leaf=is_named)
    if structure != expected:  # type: ignore[operator]
        raise TypeError(f"{op}: {rule}, but their structures are {expected} and {structure}.")
    aligned = [
        _realign_leaf(f"{op}: {rule}, but{_at(path)}", leaf, model)
        for leaf, (path, model) in zip(leaves, models, strict=True)
    ]
    return jax.tree.unflatten(structure, aligned)


def reordered(x: Tensor, order: Names) -> Tensor:
    """``x`` with its named axes in ``order``. Leading axes without a name stay where they are."""
    if order == x.names:
        return x
    unnamed = x.ndim - len(order)
    view = (*range(unnamed), *(unnamed + x.names.index(name) for name in order))
    return apply(kernels.identity, order, x, views=(view,))


def _at(path: tuple[Any, ...]) -> str:
    return f" at {jax.tree_util.keystr(path)}" if path else ""


def _realign_leaf(complaint: str, leaf: Any, model: Any) -> Any:
    if is_variable(leaf) or is_variable(model):
        if type(leaf) is not type(model):
            raise TypeError(
                f"{complaint} they are of types {type(model).__name__} and {type(leaf).__name__}."
            )
        return with_array(model, _realign_leaf(complaint, as_tensor(leaf), as_tensor(model)).array)
    if not is_tensor(leaf) and not is_tensor(model):
        return leaf
    if is_tensor(leaf) != is_tensor(model) and _extents(leaf) == _extents(model) == ():
        return leaf.array if is_tensor(leaf) else model._wrap(jnp.asarray(leaf), ())
    if not (is_tensor(leaf) and is_tensor(model) and _have_same_axes(leaf, model)):
        ours = getattr(leaf, "names", ())
        theirs = getattr(model, "names", ())
        raise AxisError(
            f"{complaint} they are {_describe(model)} and {_describe(leaf)}."
            f"{did_you_mean(minus(ours, theirs), minus(theirs, ours))}"
        )
    return reordered(leaf, model.names)


def _extents(leaf: Any) -> tuple[int, ...]:
    extents: tuple[int, ...] = getattr(leaf._array if is_tensor(leaf) else leaf, "shape", ())
    return extents


def _have_same_axes(a: Tensor, b: Tensor) -> bool:
    if a.names == b.names:
        return _extents(a) == _extents(b)
    unnamed = len(_extents(a)) - len(a.names)
    # With more names than axes, as in a factored moment, no name can be matched with an axis.
    if unnamed < 0 or len(_extents(b)) - len(b.names) != unnamed:
        return False
    ours = zip((*range(unnamed), *a.names), _extents(a), strict=True)
    theirs = zip((*range(unnamed), *b.names), _extents(b), strict=True)
    return dict(ours) == dict(theirs)


def _describe(leaf: object) -> str:
    if isinstance(leaf, Tensor):
        return f"({describe_axes(leaf)})"
    return f"an array of shape {_extents(leaf)} with no names"
