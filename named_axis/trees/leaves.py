"""Flatten a pytree to leaves with axis names, from Tensors and Flax variables alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
from jax.tree_util import DictKey, FlattenedIndexKey, GetAttrKey, SequenceKey

from named_axis.core.axes import Names
from named_axis.core.base import is_tensor
from named_axis.trees.variables import (
    is_optimizer_variable,
    is_variable,
    ndim_of,
    trailing_names,
    variable_names,
)

KeyPath: TypeAlias = tuple[Any, ...]
Rebuild: TypeAlias = Callable[[Sequence[Any]], Any]


@dataclass
class NamedLeaf:
    """An array, a Python value or None, with the axis metadata of its Tensor or variable."""

    value: Any
    paths: list[KeyPath]
    """Where the tree has it: in several places if its variable is tied."""
    names: Names | None = None
    """The names of its trailing axes."""
    in_variable: bool = False
    factored: bool = False
    """Whether it has lost some of the named axes, so that no name can be matched with an axis."""


def flatten_named(tree: Any) -> tuple[list[NamedLeaf], Rebuild]:
    """The leaves, and a function that rebuilds the tree from new values, keeping its ties."""
    nodes, structure = jax.tree.flatten_with_path(tree, is_leaf=is_holder)
    # A variable is one thing wherever it appears. Equal immutable values are not tied.
    identities = [
        ("variable", id(node)) if is_variable(node) else ("position", position)
        for position, (_, node) in enumerate(nodes)
    ]
    holders = {}
    paths = defaultdict(list)
    for identity, (path, node) in zip(identities, nodes, strict=True):
        holders[identity] = node
        paths[identity].append(path)
    opened = {identity: _open(node, paths[identity]) for identity, node in holders.items()}

    def rebuild(values: Sequence[Any]) -> Any:
        remaining = iter(values)
        closed = {
            identity: close([next(remaining) for _ in leaves])
            for identity, (leaves, close) in opened.items()
        }
        return jax.tree.unflatten(structure, [closed[identity] for identity in identities])

    return [leaf for leaves, _ in opened.values() for leaf in leaves], rebuild


def step_of(key: Any) -> Any:
    """The attribute name, dict key or position in one element of a key path."""
    if isinstance(key, GetAttrKey):
        return key.name
    if isinstance(key, DictKey | FlattenedIndexKey):
        return key.key
    if isinstance(key, SequenceKey):
        return key.idx
    # A pytree may have a key class of its own. Checkpoints store such a key by these fields.
    for field in ("name", "key", "idx"):
        if hasattr(key, field):
            return getattr(key, field)
    return key


def is_holder(node: Any) -> bool:
    """The ``is_leaf`` of ``flatten_named``: true for None, a Tensor or a Flax variable."""
    return node is None or is_tensor(node) or is_variable(node)


def _open(node: Any, paths: list[KeyPath]) -> tuple[list[NamedLeaf], Rebuild]:
    if is_tensor(node):
        leaf = NamedLeaf(
            node.array, paths, node.names, factored=_lacks_axes(node.array, node.names)
        )
        return [leaf], lambda values: node._wrap(values[0], node.names)
    if not is_variable(node):
        return [NamedLeaf(node, paths)], lambda values: values[0]
    (contents,), shell = jax.tree.flatten(node, is_leaf=lambda child: child is not node)
    leaves, rebuild = flatten_named(contents)
    for leaf in leaves:
        leaf.paths = [(*outer, *inner) for outer in paths for inner in leaf.paths]
        leaf.in_variable = True
        if leaf.names is None and (names := variable_names(node)) is not None:
            leaf.names = trailing_names(node.get_metadata(), ndim_of(leaf.value))
            leaf.factored = _lacks_axes(leaf.value, names) or _is_factor(node, paths[0])
    return leaves, lambda values: jax.tree.unflatten(shell, [rebuild(values)])


def _lacks_axes(value: Any, names: Names) -> bool:
    return ndim_of(value) < len(names)


def _is_factor(variable: Any, path: KeyPath) -> bool:
    """Whether this is a factored moment of Adafactor, whose missing axis a stack can hide."""
    if not is_optimizer_variable(variable):
        return False
    return any(step_of(key) in ("v_row", "v_col") for key in path)
