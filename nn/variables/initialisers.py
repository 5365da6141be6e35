"""Calling a positional JAX initialiser for a weight with named axes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import PartitionSpec
from jax.typing import DTypeLike

from named_axis import Shape, Tensor
from named_axis.core.host import fits_on_host
from named_axis.trees.variables import SHARDING_KEY
from named_axis.typing import Initializer

from ..variables.copies import copied_leaf
from ..variables.shapes import joined, size

NO_AXES = Shape()

_SHARDING_KEYS = (SHARDING_KEY, "sharding_names", "sharding")  # Flax takes all three spellings.


def _call(op: str, init: Initializer, key: Any, extents: tuple[int, ...], dtype: DTypeLike) -> Any:
    rule = (
        f"{op} needs an initialiser to be a function of a key, a shape and a dtype, such as "
        "jax.nn.initializers.zeros"
    )
    if not callable(init):
        raise TypeError(f"{rule}, but got {init!r:.40}.")
    try:
        return init(key, extents, dtype)
    except TypeError as error:
        name = getattr(init, "__name__", type(init).__name__)
        hint = " A random one needs rngs=nnx.Rngs(seed)." if key is None else ""
        raise TypeError(f"{rule}, but calling {name} with those failed.{hint}") from error


def _require_extents(op: str, array: Any, extents: tuple[int, ...]) -> None:
    if getattr(array, "shape", None) != extents:
        found = getattr(array, "shape", type(array).__name__)
        hint = " Pass he_normal(), for instance, and not he_normal." if callable(array) else ""
        raise ValueError(
            f"{op} asked its initialiser for an array of shape {extents}, but got {found}.{hint}"
        )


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


def transformed(values: Tensor, f: Callable[[Tensor], Tensor]) -> Tensor:
    """``f`` of an initial value, which keeps any metadata that its initialiser gave it."""
    box: Any = values
    if not isinstance(box, nnx.VariableMetadata):
        return f(values)
    return cast(Tensor, dataclasses.replace(box, raw_value=f(box.raw_value)))


def initialised(
    op: str, init: Initializer, key: Any, dtype: DTypeLike, dims: Sequence[Shape], blocks: Shape
) -> Tensor:
    """A weight ``(*blocks, *dims)``, of which the initialiser sees each of ``dims`` as one axis.

    Each position along ``blocks`` is a separate matrix, such as a gate, with its own key. If the
    initialiser gives metadata, the Tensor is in an ``nnx.VariableMetadata``, for ``Param``.
    """
    extents = tuple(map(size, dims))
    box = None

    def draw(key: Any) -> Any:
        nonlocal box
        array = _call(op, init, key, extents, dtype)
        if isinstance(array, nnx.VariableMetadata):
            box, array = array, array.raw_value
        _require_extents(op, array, extents)
        return array

    array = draw(key) if size(blocks) == 1 else jax.vmap(draw)(jax.random.split(key, size(blocks)))
    values = reshaped(array, joined(op, blocks, *dims))
    if box is None:
        return values
    metadata = _with_named_sharding(op, box.metadata, dims)
    return cast(Tensor, dataclasses.replace(box, raw_value=values, metadata=metadata))


def _with_named_sharding(
    op: str, metadata: Mapping[str, Any], dims: Sequence[Shape]
) -> dict[str, Any]:
    """Metadata whose sharding, which has an entry for each of ``dims``, is by axis name.

    An entry goes to the outermost axis of its group that the mesh axes divide.
    """
    result = {key: value for key, value in metadata.items() if key not in _SHARDING_KEYS}
    entries = next((metadata[key] for key in _SHARDING_KEYS if metadata.get(key)), None)
    if entries is None:
        return result
    if not isinstance(entries, tuple | list | PartitionSpec) or len(entries) > len(dims):
        raise ValueError(
            f"{op} got an initialiser with the sharding {entries}, but needs a tuple of mesh axes "
            f"for the shape that the initialiser sees, {tuple(map(size, dims))}."
        )
    mesh = metadata.get("mesh") or jax.sharding.get_abstract_mesh()
    result[SHARDING_KEY] = {}
    for entry, dim in zip(entries, dims, strict=False):
        shards = math.prod(mesh.shape.get(name, 1) for name in jax.tree.leaves(entry))
        divisible = [name for name, extent in dim.items() if extent > 1 and extent % shards == 0]
        if candidates := divisible or list(dim):
            result[SHARDING_KEY][candidates[0]] = entry
    return result
