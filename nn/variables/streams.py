"""Checking an ``nnx.Rngs``, taking keys from it, and splitting its streams along named axes."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import numpy as np
from flax import nnx

from named_axis import Shape, Tensor
from named_axis.checks.arguments import as_key
from named_axis.core.host import fits_on_host
from named_axis.creation import blocks
from named_axis.trees.leaves import is_holder

from ..variables.mapped_weights import as_keys, for_each_layer, is_mapped, same_for_all_layers


def as_rngs(op: str, rngs: object) -> nnx.Rngs:
    if not isinstance(rngs, nnx.Rngs):
        raise TypeError(f"{op} needs rngs=nnx.Rngs(seed), but got {type(rngs).__name__}.")
    return rngs


def next_key(stream: nnx.RngStream) -> jax.Array:
    """``stream()`` for a constructor, from the program that draws the weights in any case."""
    if type(stream) is not nnx.RngStream:
        return stream()
    key, count = stream.key.get_value(), stream.count.get_value()
    if key.shape or isinstance(count, jax.core.Tracer):
        return stream()
    if not (is_mapped(key) or (fits_on_host(count) and blocks.supports(key))):
        return stream()
    with same_for_all_layers():
        following = jax.device_put(np.asarray(count) + np.uint32(1))
    stream.count.set_value(following)
    fold_in = partial(blocks.folded_words, data=int(count))
    if is_mapped(key):
        return as_keys(for_each_layer(fold_in, key, jax.ShapeDtypeStruct((2,), np.uint32)))
    return as_keys(jax.device_put(fold_in(key)))


def _split(key: jax.Array, extents: tuple[int, ...]) -> jax.Array:
    """``jax.random.split``. With the default generator, a key is its position folded in."""
    if len(extents) != 1 or not blocks.supports(key):
        return jax.random.split(key, extents)
    words = [blocks.folded_words(key, position) for position in range(*extents)]
    return as_keys(jax.device_put(np.array(words, np.uint32).reshape(-1, 2)))


def forked(stream: nnx.RngStream) -> nnx.RngStream:
    """``stream.fork()``, by way of ``next_key``."""
    if type(stream) is not nnx.RngStream:
        fork: nnx.RngStream = stream.fork()
        return fork
    return nnx.RngStream(next_key(stream), tag=stream.tag)


def split_streams(op: str, rngs: nnx.Rngs, shape: Shape) -> dict[str, Tensor]:
    """For each stream, a key for each position of ``shape``, to map over with ``na.vmap``."""
    return {
        name: Tensor(_split(as_key(op, next_key(stream)), tuple(shape.values())), shape)
        for name, stream in as_rngs(op, rngs).items()
    }


def without_idle_keys(module: Any) -> Any:
    """The same variables, less the keys of each ``Dropout`` that is off. ONNX has no such type."""

    def is_idle(node: Any) -> bool:
        is_dropout = isinstance(node, nnx.Module) and {"deterministic", "rate"} <= vars(node).keys()
        return is_dropout and (node.deterministic or not node.rate)

    view = jax.tree.map(lambda holder: holder, module, is_leaf=is_holder)
    for layer in filter(is_idle, jax.tree.leaves(view, is_idle)):
        layer.rngs = None
    return view


def rngs_from(keys: dict[str, Tensor]) -> nnx.Rngs:
    """The streams for one slice of the result of ``split_streams``."""
    return nnx.Rngs(**{name: key.array for name, key in keys.items()})
