"""How a positional array lays out the axes of a named one, and how far apart their values are."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from named_axis.core.axes import Names

_MOST_LAYOUTS = 5040  # Every order of seven axes of one extent.
_SAMPLE = 256
_FILL = 1e4  # From here on, a value that both sides have exactly is taken for a mask's filling.

Layout = tuple[tuple[tuple[str, int], ...], ...]
"""For each dimension, the axes or parts of axes that it merges, as names and extents."""


class Value(NamedTuple):
    """A Tensor on the host."""

    array: NDArray[Any]
    names: Names


class Match(NamedTuple):
    """Two arrays in the layout that brings them closest. The measures are NaN if either has one."""

    layout: Layout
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

    @property
    def order(self) -> list[str]:
        return [name for dimension in self.layout for name, _ in dimension]

    def __str__(self) -> str:
        parts = ("*".join(name for name, _ in dimension) or "1" for dimension in self.layout)
        return f"({', '.join(parts)})"


def matched(ours: Value, theirs: NDArray[Any], last: Names = ()) -> Match | None:
    """The closest match, or None if the shapes do not fit.

    Args:
        ours: Any axes.
        theirs: May have them in any order, merged or split.
        last: The axes that ``theirs`` is known to end with.
    """
    if ours.array.size != theirs.size:
        return None
    if not theirs.size:
        return Match((), 0.0, 0.0, 0.0, 0.0)
    extents = {name: n for name, n in zip(ours.names, ours.array.shape, strict=True) if n > 1}
    layouts = _fitting(extents, theirs.shape, [name for name in last if name in extents])
    if not layouts:
        return None
    array = ours.array.reshape(tuple(extents.values()))

    def measured(layout: Layout) -> Match:
        arranged = _arranged(array, list(extents), layout).reshape(theirs.shape)
        return Match(layout, *_measures(arranged, theirs), max(map(_epsilon, (array, theirs))))

    if len(layouts) == 1:
        return measured(layouts[0])
    # A sample ranks the layouts. In sparse data it may miss every value, so it has the largest too.
    flat = theirs.reshape(-1)
    places = np.random.default_rng(0).integers(flat.size, size=_SAMPLE)
    places = np.append(places, np.abs(_wide(flat)).argmax())

    def sampled(layout: Layout) -> float:
        sample = _arranged(array, list(extents), layout).flat[places]
        with np.errstate(all="ignore"):
            return float(np.nansum(np.abs(_wide(sample) - _wide(flat[places]))))

    scores = [sampled(layout) for layout in layouts]
    bound = 2 * min(scores)
    best = sorted(range(len(layouts)), key=scores.__getitem__)[:6]
    return closest([measured(layouts[index]) for index in best if scores[index] <= bound])


def closest(matches: list[Match]) -> Match:
    return min(matches, key=lambda match: (math.isnan(match.error), match.error))


def is_mask(array: NDArray[Any]) -> bool:
    """Whether this could be a mask or an index, for which the two models may have other customs."""
    return not _epsilon(array) or bool((np.abs(_wide(array)) >= _FILL).any())


def _fitting(extents: dict[str, int], shape: tuple[int, ...], last: list[str]) -> list[Layout]:
    """The layouts that cut the fewest axes. More cuts could pass a wrong reshape off as right."""
    for cuts in range(len(shape)) or [0]:
        found = (
            layout
            for layout in _layouts(extents, shape, cuts)
            if not last or [name for parts in layout for name, _ in parts][-len(last) :] == last
        )
        if layouts := list(itertools.islice(found, _MOST_LAYOUTS)):
            return layouts
    return []


def _layouts(left: dict[str, int], shape: tuple[int, ...], cuts: int) -> Iterator[Layout]:
    """Fill the dimensions in turn with what is left of the axes. An axis is cut from the front."""
    if not shape:
        yield ()
    elif shape[0] == 1:
        yield from (((), *rest) for rest in _layouts(left, shape[1:], cuts))
    else:
        for name, extent in left.items():
            taken = min(extent, shape[0])
            is_cut = taken < extent
            if extent % taken or shape[0] % taken or (is_cut and not cuts):
                continue
            others = {each: n for each, n in {**left, name: extent // taken}.items() if n > 1}
            for first, *rest in _layouts(others, (shape[0] // taken, *shape[1:]), cuts - is_cut):
                yield (((name, taken), *first), *rest)


def _arranged(array: NDArray[Any], names: list[str], layout: Layout) -> NDArray[Any]:
    """A view with a dimension for each part in the layout."""
    parts = [part for dimension in layout for part in dimension]
    stored = sorted(range(len(parts)), key=lambda index: names.index(parts[index][0]))
    cut = array.reshape([parts[index][1] for index in stored])
    return cut.transpose([stored.index(index) for index in range(len(parts))])


def _measures(ours: NDArray[Any], theirs: NDArray[Any]) -> tuple[float, float, float]:
    a, b = _wide(ours).reshape(-1), _wide(theirs).reshape(-1)
    with np.errstate(all="ignore"):
        sizes = np.abs(b)
        if sizes.max() >= _FILL:
            kept = (a != b) | (sizes < _FILL)
            a, b, sizes = a[kept], b[kept], np.nan_to_num(sizes[kept], posinf=0.0)
        gaps = np.abs(a - b)
        return float(gaps.max(initial=0.0)), _root_mean_square(gaps), _root_mean_square(sizes)


def _root_mean_square(x: NDArray[Any]) -> float:
    return math.sqrt(np.square(x).sum() / max(x.size, 1))


def _wide(x: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(x, np.complex128 if x.dtype.kind == "c" else np.float64)


def _epsilon(x: NDArray[Any]) -> float:
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        return 0.0
    return float(jnp.finfo(x.dtype).eps)
