"""Preserve tied variables, which JAX's transforms would turn into separate copies."""

from __future__ import annotations

from itertools import combinations
from typing import Any, TypeAlias

import jax

from named_axis.trees.leaves import is_holder
from named_axis.trees.variables import is_variable

Ties: TypeAlias = frozenset[tuple[int, int]]
"""Each pair of positions, among a tree's holders and other leaves, that have the same variable."""


def find_ties(tree: Any) -> Ties:
    """The pairs of leaf positions that hold the same variable."""
    places: dict[int, list[int]] = {}
    for position, node in enumerate(jax.tree.leaves(tree, is_holder)):
        if is_variable(node):
            places.setdefault(id(node), []).append(position)
    return frozenset(pair for each in places.values() for pair in combinations(each, 2))


def tied(tree: Any, ties: Ties) -> Any:
    """``tree`` with the first variable of each tie in all of its places."""
    if not ties:
        return tree
    nodes, structure = jax.tree.flatten(tree, is_holder)
    for first, second in sorted(ties):
        nodes[second] = nodes[first]
    return jax.tree.unflatten(structure, nodes)


def summed_over(ties: Ties, gradient: Any) -> Any:
    """``gradient`` with each tie's total in all of its places. JAX gives each place a part."""
    if not ties:
        return gradient

    def add(a: Any, b: Any) -> Any:
        return a if a.dtype == jax.dtypes.float0 else a + b

    nodes, structure = jax.tree.flatten(gradient, is_holder)
    for first, second in sorted(ties):
        nodes[first] = jax.tree.map(add, nodes[first], nodes[second])
    return tied(jax.tree.unflatten(structure, nodes), ties)
