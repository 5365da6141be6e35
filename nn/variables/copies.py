"""Copying a module so that either the copy or the original can be donated."""

from __future__ import annotations

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx

from named_axis.core.host import fits_on_host

Node = TypeVar("Node")


def copied(node: Node) -> Node:
    """``nnx.clone(node, arrays=True)``, which also takes a module from ``nnx.eval_shape``."""
    structure, state = nnx.split(node)
    return nnx.merge(structure, jax.tree.map(copied_leaf, state))


def copied_leaf(leaf: Any) -> Any:
    if fits_on_host(leaf):
        return jax.device_put(leaf, may_alias=False)  # Which compiles nothing.
    return jnp.copy(leaf) if isinstance(leaf, jax.Array) else leaf
