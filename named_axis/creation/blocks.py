"""Eager draws of any size, from programs that are compiled once and draw one block.

With JAX's default generator, each value depends only on the key and on its row-major position. So
a draw is its blocks in turn, and a new shape compiles nothing. One program hashes the positions of
a block, and one for each distribution gives those hashes to JAX's sampler.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple, NoReturn, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl, threefry2x32_p
from numpy.typing import NDArray

from named_axis.core.axes import Shape
from named_axis.core.eager import compiler_options
from named_axis.core.host import fits_on_host
from named_axis.kernels.precision import DType, working_dtype
from named_axis.kernels.random import draws

_Hashes: TypeAlias = tuple[Array, Array]


class _Sizes(NamedTuple):
    block: int
    largest_draw: int


_REPEATED = _Sizes(block=2**10, largest_draw=2**11)
"""Where blocks are as fast as the warm calls of a program for the whole draw."""
_ONCE = _Sizes(block=2**15, largest_draw=2**23)
"""Where they are faster than compiling that program, even if it runs on many cores."""

_sizes = ContextVar("sizes", default=_REPEATED)


@contextmanager
def drawing_once() -> Iterator[None]:
    """Make larger draws in blocks, as for weights, where a compilation would serve few calls."""
    token = _sizes.set(_ONCE)
    try:
        yield
    finally:
        _sizes.reset(token)


def is_default_generator(key: Array) -> bool:
    """Whether a key's draws depend only on it and on each value's position."""
    return bool(jax.random.key_impl(key) == "threefry2x32" and jax.threefry_partitionable.value)


def supports(key: Array) -> bool:
    """Whether this is an eager call with a key of JAX's default generator."""
    return fits_on_host(key) and is_default_generator(key)


def can_draw(key: Array, shape: Shape, *parameters: object) -> bool:
    """Whether a draw with these parameters can be made in blocks, and should be."""
    return (
        supports(key)
        and all(isinstance(each, int | float) for each in parameters)
        and math.prod(shape.values()) <= _sizes.get().largest_draw
    )


def _hash_block(words: Array, *, size: int) -> _Hashes:
    """Threefry's hashes for a block. ``words`` are a key's two, and then the first position."""
    positions = words[2] + lax.iota(np.uint32, size)
    high, low = threefry2x32_p.bind(words[0], words[1], jnp.zeros_like(positions), positions)
    return high, low


def _bits_of(hashes: Array, width: int, shape: tuple[int, ...]) -> Array:
    high, low = hashes
    wide = width == 64
    bits: Array = (high.astype(np.uint64) << 32) | low.astype(np.uint64) if wide else high ^ low
    return bits


def _unsupported(*_: Any) -> NoReturn:
    raise NotImplementedError("The hashes of a block can only give its bits.")


def _as_key(hashes: _Hashes) -> Array:
    """A key of a generator whose bits are those of the hashes."""
    words = jnp.stack(hashes)
    generator: Any = define_prng_impl(
        key_shape=words.shape,
        random_bits=_bits_of,
        seed=_unsupported,
        split=_unsupported,
        fold_in=_unsupported,
    )
    key: Array = jax.random.wrap_key_data(words, impl=generator)
    return key


def _uniform_block(hashes: _Hashes, low: Array, high: Array, *, dtype: DType) -> Array:
    unit = jax.random.uniform(_as_key(hashes), hashes[0].shape, working_dtype(dtype))
    return draws.between(unit, low, high, dtype=dtype)


def _normal_block(hashes: _Hashes, *, dtype: DType) -> Array:
    return jax.random.normal(_as_key(hashes), hashes[0].shape, dtype)


@cache
def _compiled(function: Callable[..., Any], **static: Any) -> Callable[..., Any]:
    # Level 0 has no fused multiply-add, and so would round differently from a draw under jit.
    return jax.jit(partial(function, **static), compiler_options=compiler_options(1))


@cache
def _hasher(size: int) -> Callable[..., Any]:
    """Compiled ahead of time, since ``jit`` would compile again within each named ``vmap``."""
    jitted: Any = _compiled(_hash_block, size=size)
    compiled: Callable[..., Any] = jitted.lower(np.zeros(3, np.uint32)).compile()
    return compiled


def _hashes(key: Array, starts: range) -> Iterator[_Hashes]:
    """The hashes of each block. Its size is the step of ``starts``."""
    hash_block = _hasher(starts.step)
    words = np.asarray(jax.random.key_data(key)).tolist()
    return (hash_block(np.array([*words, start], np.uint32)) for start in starts)


def folded_words(key: Array, data: int) -> NDArray[np.uint32]:
    """The key data of ``jax.random.fold_in``, which is the hash of the position ``data``."""
    (hashes,) = _hashes(key, range(data, data + 1, _ONCE.block))
    return np.array([np.asarray(each)[0] for each in hashes])


def _drawn(
    sample: Callable[[_Hashes], Array], key: Array, shape: Shape, dtype: DType
) -> NDArray[Any]:
    size = math.prod(shape.values())
    starts = range(0, size, _sizes.get().block)
    # All are dispatched before any is read, so that the device does not wait for Python.
    blocks = list(map(sample, _hashes(key, starts)))
    values = np.empty(size, dtype)
    for start, block in zip(starts, blocks, strict=True):
        values[start : start + starts.step] = np.asarray(block)[: size - start]
    return values.reshape(tuple(shape.values()))


def uniform(key: Array, shape: Shape, dtype: DType, low: Any, high: Any) -> Array:
    """The values of ``draws.between`` for a draw of ``jax.random.uniform``."""
    sample = _compiled(_uniform_block, dtype=dtype)
    values = _drawn(lambda hashes: sample(hashes, float(low), float(high)), key, shape, dtype)
    drawn: Array = jax.device_put(values)
    return drawn


def normal(key: Array, shape: Shape, dtype: DType, mean: Any, std: Any) -> Array:
    """``jax.random.normal(...) * std + mean``, where each step is rounded."""
    work = working_dtype(dtype)
    values = _drawn(_compiled(_normal_block, dtype=work), key, shape, work)
    with np.errstate(all="ignore"):
        values *= work.type(std)
        values += work.type(mean)
        drawn: Array = jax.device_put(values.astype(dtype, copy=False))
    return drawn
