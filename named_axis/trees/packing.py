"""Pass any tree through ``jit``: its arrays are traced, and its other leaves are static."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from named_axis.trees.ties import Ties, find_ties, tied


@dataclass(frozen=True)
class _Static:
    """A static leaf, compared by type and value, so that 1, 1.0 and True differ."""

    key: tuple[type, Any]
    value: Any = field(compare=False)

    def get(self) -> Any:
        """The leaf. A dict is copied, so that the caller cannot change a cached one."""
        return self.value.copy() if type(self.value) is dict else self.value


def _is_extents(node: object) -> bool:
    """Whether this may be a shape, whose order JAX would lose by sorting the keys."""
    return type(node) is dict and all(type(value) is int for value in node.values())


def _static(leaf: Any) -> _Static:
    key = leaf
    if _is_extents(leaf):
        key = tuple(leaf.items())
    elif isinstance(leaf, float | complex):
        key = repr(leaf)  # For -0.0 and NaN.
    return _Static((type(leaf), key), leaf)


def _is_array(leaf: object) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind not in "OSU"
    return isinstance(leaf, jax.Array)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed:
    """A pytree whose only leaves are a tree's arrays. Tied variables stay tied."""

    arrays: list[Any]
    others: tuple[_Static | None, ...] = field(metadata={"static": True})
    """For each leaf, None if it is the next of ``arrays``."""
    structure: Any = field(metadata={"static": True})
    ties: Ties = field(metadata={"static": True})

    @classmethod
    def of(cls, tree: Any) -> Packed:
        """Pack a tree."""
        leaves, structure = jax.tree.flatten(tree, _is_extents)
        arrays = list(filter(_is_array, leaves))
        others = tuple(None if _is_array(leaf) else _static(leaf) for leaf in leaves)
        return cls(arrays, others, structure, find_ties(tree))

    def unpack(self) -> Any:
        """A copy of the tree."""
        arrays = iter(self.arrays)
        leaves = (next(arrays) if other is None else other.get() for other in self.others)
        return tied(jax.tree.unflatten(self.structure, leaves), self.ties)

    def require_hashable(self, op: str) -> None:
        """Check that the static leaves can be the key of a compiled program."""
        for other in filter(None, self.others):
            try:
                hash(other)
            except TypeError:
                raise TypeError(
                    f"{op} got a {type(other.value).__name__}, which is neither an array, a pytree "
                    "nor hashable. Close over it, or make it one of those."
                ) from None
