"""Running a kernel once for each of an array of random keys."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
from jax import Array, lax

Positions: TypeAlias = tuple[tuple[int | None, ...], ...]
"""For each axis of the keys, its position in each of some arrays, or None in one that lacks it."""


def for_each_key(
    kernel: Callable[..., Any], keys: Array, operands: Sequence[Any] = (), inputs: Positions = ()
) -> Any:
    """``kernel(*operands, key)`` for each key. The axes of the keys come first in the results.

    An operand is sliced along those axes that it has, and keeps them with an extent of 1.
    """
    if not keys.ndim:
        return kernel(*operands, keys)
    places = enumerate(inputs[0] if inputs else ())
    rows = {i: operands[i][None].swapaxes(0, place + 1) for i, place in places if place is not None}

    def one(row: tuple[Array, dict[int, Array]]) -> Any:
        key, slices = row
        sliced = [slices.get(i, operand) for i, operand in enumerate(operands)]
        return for_each_key(kernel, key, sliced, inputs[1:])

    # Under vmap, these generators would draw everything from the first key.
    if jax.random.key_impl(keys) in ("rbg", "unsafe_rbg"):
        return lax.map(one, (keys, rows))
    return jax.vmap(one)((keys, rows))


def draw_slices(
    *arrays: Any,
    kernel: Callable[..., Any],
    options: tuple[tuple[str, Any], ...],
    inputs: Positions,
    outputs: tuple[tuple[int, ...], ...],
) -> list[Array]:
    """``for_each_key``, with the keys last, and their axes at ``outputs`` in each result."""
    *operands, keys = arrays
    results = for_each_key(partial(kernel, **dict(options)), keys, operands, inputs)
    leading = tuple(range(keys.ndim))
    placed = []
    for result, places in zip(jax.tree.leaves(results), outputs, strict=True):
        for axis, place in enumerate(places):
            result = result.swapaxes(axis, keys.ndim + place)
        placed.append(result.squeeze(leading))
    return placed
