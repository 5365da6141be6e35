"""Finding the axis order in which a Tensor best matches a positional array, and the error."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from named_axis.core.axes import Names

_MAX_ORDERS = 5040  # Every order of seven axes of one extent.
_SAMPLE_SIZE = 256
_FILL = 1e4  # A value this large that is equal on both sides counts as a mask's fill value.

AxisOrder = tuple[tuple[tuple[str, int], ...], ...]
"""For each dimension, the axes or parts of axes that it merges, as names and extents."""


class NamedArray(NamedTuple):
    """A Tensor's values as a NumPy array, and its names."""

    array: NDArray[Any]
    names: Names


class Match(NamedTuple):
    """The errors between two arrays in one axis order. They are NaN if either array has a NaN."""

    order: AxisOrder
    largest: float
    """The largest absolute difference."""
    distance: float
    """The root mean square of the differences."""
    scale: float
    """The root mean square of PyTorch's values."""
    epsilon: float
    """The precision of the coarser dtype, or 0 for integers."""

    @property
    def error(self) -> float:
        if self.distance == 0:
            return 0.0
        return self.distance / self.scale if self.scale else self.distance * math.inf

    def __str__(self) -> str:
        parts = ("*".join(name for name, _ in dimension) or "1" for dimension in self.order)
        return f"({', '.join(parts)})"


def best_match(ours: NamedArray, theirs: NDArray[Any], last: Names = ()) -> Match | None:
    """The closest match, or None if the shapes do not fit.

    ``theirs`` may have our axes in any order, merged or split, but has to end with ``last``.
    """
    if ours.array.size != theirs.size:
        return None
    if not theirs.size:
        return Match((), 0.0, 0.0, 0.0, 0.0)
    extents = {name: n for name, n in zip(ours.names, ours.array.shape, strict=True) if n > 1}
    orders = _candidate_orders(extents, theirs.shape, [name for name in last if name in extents])
    if not orders:
        return None
    array = ours.array.reshape(tuple(extents.values()))

    def measured(order: AxisOrder) -> Match:
        arranged = _arranged(array, list(extents), order).reshape(theirs.shape)
        return Match(order, *_errors(arranged, theirs), max(map(_epsilon, (array, theirs))))

    if len(orders) == 1:
        return measured(orders[0])
    # A sample ranks the orders. In sparse data it may miss every value, so it has the largest too.
    flat = theirs.reshape(-1)
    places = np.random.default_rng(0).integers(flat.size, size=_SAMPLE_SIZE)
    places = np.append(places, np.abs(_as_double(flat)).argmax())

    def sampled(order: AxisOrder) -> float:
        sample = _arranged(array, list(extents), order).flat[places]
        with np.errstate(all="ignore"):
            return float(np.nansum(np.abs(_as_double(sample) - _as_double(flat[places]))))

    scores = [sampled(order) for order in orders]
    bound = 2 * min(scores)
    best = sorted(range(len(orders)), key=scores.__getitem__)[:6]
    return closest([measured(orders[index]) for index in best if scores[index] <= bound])


def closest(matches: list[Match]) -> Match:
    return min(matches, key=lambda match: (math.isnan(match.error), match.error))


def is_mask(array: NDArray[Any]) -> bool:
    """Whether this could be a mask or an index, which the two models may encode differently."""
    return not _epsilon(array) or bool((np.abs(_as_double(array)) >= _FILL).any())


def _candidate_orders(
    extents: dict[str, int], shape: tuple[int, ...], last: list[str]
) -> list[AxisOrder]:
    """The orders that split the fewest axes. With more splits, a wrong reshape could match."""
    for splits in range(len(shape)) or [0]:
        found = (
            order
            for order in _orders(extents, shape, splits)
            if not last or [name for parts in order for name, _ in parts][-len(last) :] == last
        )
        if orders := list(itertools.islice(found, _MAX_ORDERS)):
            return orders
    return []


def _orders(left: dict[str, int], shape: tuple[int, ...], splits: int) -> Iterator[AxisOrder]:
    """Every way to fill ``shape`` with the axes ``left``, with at most ``splits`` splits."""
    if not shape:
        yield ()
    elif shape[0] == 1:
        yield from (((), *rest) for rest in _orders(left, shape[1:], splits))
    else:
        for name, extent in left.items():
            taken = min(extent, shape[0])
            is_split = taken < extent
            if extent % taken or shape[0] % taken or (is_split and not splits):
                continue
            others = {each: n for each, n in {**left, name: extent // taken}.items() if n > 1}
            for first, *rest in _orders(others, (shape[0] // taken, *shape[1:]), splits - is_split):
                yield (((name, taken), *first), *rest)


def _arranged(array: NDArray[Any], names: list[str], order: AxisOrder) -> NDArray[Any]:
    """A view with a dimension for each part in the order."""
    parts = [part for dimension in order for part in dimension]
    stored = sorted(range(len(parts)), key=lambda index: names.index(parts[index][0]))
    cut = array.reshape([parts[index][1] for index in stored])
    return cut.transpose([stored.index(index) for index in range(len(parts))])


def _errors(ours: NDArray[Any], theirs: NDArray[Any]) -> tuple[float, float, float]:
    a, b = _as_double(ours).reshape(-1), _as_double(theirs).reshape(-1)
    with np.errstate(all="ignore"):
        sizes = np.abs(b)
        if sizes.max() >= _FILL:
            kept = (a != b) | (sizes < _FILL)
            a, b, sizes = a[kept], b[kept], np.nan_to_num(sizes[kept], posinf=0.0)
        gaps = np.abs(a - b)
        return float(gaps.max(initial=0.0)), _root_mean_square(gaps), _root_mean_square(sizes)


def _root_mean_square(x: NDArray[Any]) -> float:
    return math.sqrt(np.square(x).sum() / max(x.size, 1))


def _as_double(x: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(x, np.complex128 if x.dtype.kind == "c" else np.float64)


def _epsilon(x: NDArray[Any]) -> float:
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return 0.0
    return float(jnp.finfo(x.dtype).eps)
