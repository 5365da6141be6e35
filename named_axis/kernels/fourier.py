"""Discrete Fourier transforms. ``lengths`` are the signal's, along each of ``axes``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec

from named_axis.kernels.precision import widen
from named_axis.kernels.reductions.sums import AxisNumbers

Lengths = tuple[int, ...]

NORMS = ("backward", "forward", "ortho")

# A Hermitian transform is the real one of the other direction, between conjugates.
_OTHER_DIRECTION = {"backward": "forward", "forward": "backward", "ortho": "ortho"}


def _widened(x: Array) -> Array:
    """There is no complex dtype of half precision, so the result is not rounded back."""
    _, (x,) = widen(x)
    return x


def _scaling(norm: str) -> str | None:
    """JAX multiplies by a complex 1 for ``"backward"``, which turns an infinity into NaN."""
    return None if norm == "backward" else norm


def fft(x: Array, *, axes: AxisNumbers, lengths: Lengths, norm: str) -> Array:
    return jnp.fft.fftn(_widened(x), lengths, axes, _scaling(norm))


def ifft(x: Array, *, axes: AxisNumbers, lengths: Lengths, norm: str) -> Array:
    return jnp.fft.ifftn(_widened(x), lengths, axes, _scaling(norm))


def rfft(x: Array, *, axes: AxisNumbers, lengths: Lengths, norm: str) -> Array:
    return jnp.fft.rfftn(_widened(x), lengths, axes, _scaling(norm))


def irfft(x: Array, *, axes: AxisNumbers, lengths: Lengths, norm: str) -> Array:
    return jnp.fft.irfftn(_widened(x), lengths, axes, _scaling(norm))


def hfft(x: Array, *, axes: AxisNumbers, lengths: Lengths, norm: str) -> Array:
    return irfft(_widened(x).conj(), axes=axes, lengths=lengths, norm=_OTHER_DIRECTION[norm])


def ihfft(x: Array, *, axes: AxisNumbers, lengths: Lengths, norm: str) -> Array:
    return rfft(x, axes=axes, lengths=lengths, norm=_OTHER_DIRECTION[norm]).conj()


def per_shard(
    x: Array,
    *,
    transform: Callable[..., Array],
    split: tuple[tuple[str, ...], ...],
    axes: AxisNumbers,
    **static: Any,
) -> Array:
    """Transform each shard on its own device. XLA would all-gather the operand first.

    ``split`` has, for each axis of ``x``, the mesh axes that it is sharded over.
    """
    local = partial(transform, axes=axes, **static)
    kept = [None if axis in axes else over or None for axis, over in enumerate(split)]
    if not any(kept):
        return local(x)
    spec = PartitionSpec(*kept)
    mesh_axes = frozenset(jax.sharding.get_abstract_mesh().auto_axes)
    result: Array = jax.shard_map(local, in_specs=spec, out_specs=spec, axis_names=mesh_axes)(x)
    return result
