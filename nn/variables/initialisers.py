"""Calling a positional JAX initialiser for a weight with named axes."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from named_axis import Shape, Tensor
from named_axis.core.host import fits_on_host
from named_axis.typing import Initializer

from ..variables.copies import copied_leaf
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
    return array


def reshaped(array: Any, shape: Shape) -> Tensor:
    """A copy of an array, row-major in ``shape``."""
    extents = tuple(shape.values())
    values = np.asarray(array) if fits_on_host(array) else jnp.array(array)
    return Tensor(values.reshape(extents), shape)


def stored(values: Tensor, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
    """``values`` in a weight's axis order and dtype.

    It is a copy, since an initialiser may return one array every time.
    """
    if values.requires_grad or not fits_on_host(values.array) or values.shape != shape:
        return values.permute(shape).astype(dtype)
    if values.names == tuple(shape) and values.dtype == dtype:
        return Tensor(copied_leaf(values.array), shape)
    order = [values.names.index(name) for name in shape]
    return Tensor(np.asarray(values).transpose(order), shape, dtype)


def vector(op: str, init: Initializer, key: Any, dtype: DTypeLike, shape: Shape) -> Tensor:
    """A bias or a scale, which the initialiser sees as flat."""
    return reshaped(_call(op, init, key, (size(shape),), dtype), shape)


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
    return reshaped(array, joined(op, blocks, kernel, inputs, outputs))
