"""Propagate writes to Flax variables out of a transform."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import numpy as np

from named_axis.trees.leaves import is_holder
from named_axis.trees.variables import is_variable, is_writable

Updates: TypeAlias = dict[str, Any]
"""Values for some variables, by path."""

_TRACEABLE = (jax.Array, np.ndarray, np.generic, int, float, complex)


class Variables:
    """The distinct variables of a tree by path, with a snapshot of their arrays."""

    def __init__(self, tree: Any) -> None:
        self._by_path: dict[str, Any] = {}
        self._arrays: dict[str, list[Any]] = {}
        seen = set()
        for keys, node in jax.tree.leaves_with_path(tree, is_holder):
            if not is_variable(node) or id(node) in seen:
                continue
            seen.add(id(node))
            arrays = jax.tree.leaves(node)
            # Skip `jax.Ref`s, whose writes JAX propagates itself.
            if all(isinstance(array, _TRACEABLE) for array in arrays):
                path = jax.tree_util.keystr(keys)
                self._by_path[path] = node
                self._arrays[path] = arrays
        self.paths = list(self._by_path)

    def __getitem__(self, path: str) -> Any:
        return self._by_path[path]

    def values(self, paths: Iterable[str]) -> Updates:
        """The current values of these variables."""
        return {path: self[path].get_raw_value() for path in paths}

    def updates(self, paths: Iterable[str], unless_in: Any = None) -> Updates:
        """The values written since the snapshot, except to variables in the tree ``unless_in``."""
        written = [path for path in paths if self._was_written(path)]
        returned = set(map(id, jax.tree.leaves(unless_in, is_holder))) if written else set()
        return self.values(path for path in written if id(self[path]) not in returned)

    def forget(self, paths: Iterable[str]) -> None:
        """Count these variables as not written so far."""
        for path in paths:
            self._arrays[path] = jax.tree.leaves(self[path])

    def read_only(self) -> frozenset[str]:
        """The paths of the variables that an enclosing transform closes over."""
        return frozenset(path for path in self.paths if not is_writable(self[path]))

    def write(self, op: str, updates: Updates) -> None:
        """Give each variable its new value, or raise and change none."""
        if lost := [path for path in updates if not is_writable(self[path])]:
            fix = "A transform around it closes over the model: pass it in"
            raise ValueError(cannot_keep(op, lost, fix))
        for path, value in updates.items():
            self[path].set_raw_value(value)

    def _was_written(self, path: str) -> bool:
        old = self._arrays[path]
        new = jax.tree.leaves(self[path])
        return len(old) != len(new) or any(map(operator.is_not, old, new))


def cannot_keep(op: str, paths: list[str], fix: str) -> str:
    others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    return (
        f"{op} cannot keep what was written to the variable at {paths[0]}{others}. {fix}. "
        "If there is nothing to keep, work on nnx.clone(model)."
    )
