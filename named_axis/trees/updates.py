"""Bringing out of a transform what its function has written to the variables that it was given."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import numpy as np

from named_axis.core.errors import warn
from named_axis.trees.leaves import is_holder
from named_axis.trees.variables import is_variable, try_write

Updates: TypeAlias = dict[str, Any]
"""Values for some variables, by path."""

_TRACEABLE = (jax.Array, np.ndarray, np.generic, int, float, complex)


class Variables:
    """The variables of a tree by path, each once, and the arrays that they hold at this moment."""

    def __init__(self, tree: Any) -> None:
        self._by_path: dict[str, Any] = {}
        self._arrays: dict[str, list[Any]] = {}
        seen = set()
        for keys, node in jax.tree.leaves_with_path(tree, is_holder):
            if not is_variable(node) or id(node) in seen:
                continue
            seen.add(id(node))
            arrays = jax.tree.leaves(node)
            # This leaves out references, to which a write needs no help to last.
            if all(isinstance(array, _TRACEABLE) for array in arrays):
                path = jax.tree_util.keystr(keys)
                self._by_path[path] = node
                self._arrays[path] = arrays
        self.paths = list(self._by_path)

    def __getitem__(self, path: str) -> Any:
        return self._by_path[path]

    def values(self, paths: Iterable[str]) -> Updates:
        """What these variables hold."""
        return {path: self[path].get_raw_value() for path in paths}

    def updates(self, paths: Iterable[str], unless_in: Any = None) -> Updates:
        """What has been written to these since, but for the variables in the tree ``unless_in``."""
        written = [path for path in paths if self._was_written(path)]
        returned = set(map(id, jax.tree.leaves(unless_in, is_holder))) if written else set()
        return self.values(path for path in written if id(self[path]) not in returned)

    def write(self, op: str, updates: Updates) -> None:
        """Give each variable its new value."""
        lost = [path for path, value in updates.items() if not try_write(self[path], value)]
        if lost:
            warn_of_loss(op, lost, "A transform around it closes over the model: pass it in")

    def _was_written(self, path: str) -> bool:
        old = self._arrays[path]
        new = jax.tree.leaves(self[path])
        return len(old) != len(new) or any(map(operator.is_not, old, new))


def warn_of_loss(op: str, paths: list[str], fix: str) -> None:
    """It is no error, because ``nnx.jit`` also writes to the variables that it has not changed."""
    others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    warn(
        f"{op} cannot keep what was written to the variable at {paths[0]}{others}. {fix}. "
        "If there is nothing to keep, work on nnx.clone(model)."
    )
