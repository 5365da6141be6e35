"""Calling a positional JAX initialiser for a weight with named axes."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from named_axis import Shape, Tensor
from named_axis.typing import Initializer

from ..variables.shapes import joined, size

NO_AXES = Shape()


def _call(op: str, init: Initializer, key: Any, extents: tuple[int, ...], dtype: DTypeLike) -> Any:
    rule = (
        f"{op} needs an initialiser to be a function of a key, a shape and a dtype, such as "
        "jax.nn.initializers.zeros"
    )
    if not callable(init):
        raise TypeError(f"{rule}, but got {init!r:.40}.")
    try:
        array = init(key, extents, dtype)
    except TypeError as error:
        name = getattr(init, "__name__", type(init).__name__)
        hint = " A random one needs rngs=nnx.Rngs(seed)." if key is None else ""
        raise TypeError(f"{rule}, but calling {name} with those failed.{hint}") from error
    if getattr(array, "shape", None) != extents:
        found = getattr(array, "shape", type(array).__name__)
        raise ValueError(
            f"{op} asked its initialiser for an array of shape {extents}, but got {found}. "
            "Pass he_normal(), for instance, and not he_normal."
        )
    return jnp.array(array)  # A copy, since an initialiser may return one array every time.


def vector(op: str, init: Initializer, key: Any, dtype: DTypeLike, shape: Shape) -> Tensor:
    """A bias or a scale, which the initialiser sees as flat."""
    array = _call(op, init, key, (size(shape),), dtype)
    return Tensor(array.reshape(tuple(shape.values())), shape)


def matrix(
    op: str,
    init: Initializer,
    key: Any,
    dtype: DTypeLike,
    *,
    inputs: Shape,
    outputs: Shape,
    kernel: Shape,
    blocks: Shape,
) -> Tensor:
    """A weight, which the initialiser sees as ``(*kernel, inputs, outputs)``, as in Flax.

    Each position along ``blocks`` is a separate matrix, such as a gate, with its own key.
    """
    extents = (*kernel.values(), size(inputs), size(outputs))
    if size(blocks) == 1:
        array = _call(op, init, key, extents, dtype)
    else:
        keys = jax.random.split(key, size(blocks))
        array = jax.vmap(lambda key: _call(op, init, key, extents, dtype))(keys)
    shape = joined(op, blocks, kernel, inputs, outputs)
    return Tensor(array.reshape(tuple(shape.values())), shape)
