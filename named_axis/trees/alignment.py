"""Pytrees that hold Tensors."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from named_axis.axes import minus
from named_axis.core import Tensor, is_tensor
from named_axis.display.text import describe_axes
from named_axis.errors import AxisError, did_you_mean
from named_axis.ops.structure import in_order


def _describe(leaf: object) -> str:
    if isinstance(leaf, Tensor):
        return f"({describe_axes(leaf)})"
    return f"an array of shape {getattr(leaf, 'shape', ())} with no names"


def _is_scalar(leaf: Any) -> bool:
    return getattr(leaf._array if is_tensor(leaf) else leaf, "shape", ()) == ()


def realign(op: str, rule: str, tree: Any, like: Any) -> Any:
    """``tree`` with each Tensor in the axis order of its counterpart in ``like``.

    Axis order is part of a pytree's structure, so JAX would take two orders for two structures.
    A scalar may stand for a Tensor without axes. ``rule`` says why the two have to match.
    """
    leaves, structure = jax.tree.flatten(tree, is_leaf=is_tensor)
    models, expected = jax.tree.flatten_with_path(like, is_leaf=is_tensor)
    if structure != expected:  # type: ignore[operator]
        raise TypeError(f"{op}: {rule}, but their structures are {expected} and {structure}.")
    aligned = []
    for leaf, (path, model) in zip(leaves, models, strict=True):
        if is_tensor(leaf) != is_tensor(model) and _is_scalar(leaf) and _is_scalar(model):
            leaf = leaf.array if is_tensor(leaf) else model._wrap(jnp.asarray(leaf), ())
        elif is_tensor(leaf) or is_tensor(model):
            if not (is_tensor(leaf) and is_tensor(model) and leaf.shape == model.shape):
                ours = getattr(leaf, "names", ())
                theirs = getattr(model, "names", ())
                at = f" at {jax.tree_util.keystr(path)}" if path else ""
                raise AxisError(
                    f"{op}: {rule}, but{at} they are {_describe(model)} and {_describe(leaf)}."
                    f"{did_you_mean(minus(ours, theirs), minus(theirs, ours))}"
                )
            leaf = in_order(op, leaf, model.names)
        aligned.append(leaf)
    return jax.tree.unflatten(structure, aligned)
