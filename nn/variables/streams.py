"""Checking an ``nnx.Rngs``, and splitting its streams along named axes."""

from __future__ import annotations

import jax
from flax import nnx

from named_axis import Shape, Tensor
from named_axis.checks.arguments import as_key


def as_rngs(op: str, rngs: object) -> nnx.Rngs:
    if not isinstance(rngs, nnx.Rngs):
        raise TypeError(f"{op} needs rngs=nnx.Rngs(seed), but got {type(rngs).__name__}.")
    return rngs


def split_streams(op: str, rngs: nnx.Rngs, shape: Shape) -> dict[str, Tensor]:
    """For each stream, a key for each position of ``shape``, to map over with ``na.vmap``."""
    return {
        name: Tensor(jax.random.split(as_key(op, stream()), tuple(shape.values())), shape)
        for name, stream in as_rngs(op, rngs).items()
    }


def rngs_from(keys: dict[str, Tensor]) -> nnx.Rngs:
    """The streams for one slice of the result of ``split_streams``."""
    return nnx.Rngs(**{name: key.array for name, key in keys.items()})
