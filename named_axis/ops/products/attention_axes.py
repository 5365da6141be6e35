"""Attention over several query or key axes, which are merged into one and split again."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypeVar, cast

from named_axis.core.axes import Axes, Names, Shape, as_names, minus, positions, require_axes, union
from named_axis.core.base import Tensor, shape_of
from named_axis.core.errors import AxisError
from named_axis.kernels.products.attention import Table
from named_axis.ops.shape.structure import expand, in_order, merge, split

_OP = "attention"
_T = TypeVar("_T")


def _joint_name(names: Names, taken: Collection[str]) -> str:
    """A name such as ``y*x``, which tells the reader of an error what was merged."""
    name = "*".join(names)
    while len(names) > 1 and name in taken:
        name += "*"
    return name


def _merged(x: _T, parts: Shape, name: str) -> _T:
    """An operand with ``name`` in place of ``parts``, if it has any of them."""
    if not isinstance(x, Tensor) or not any(part in x.names for part in parts):
        return x
    union(_OP, shape_of(_OP, x), parts)
    whole = expand(x, parts) if minus(parts, x.names) else x
    return cast(_T, merge(whole, parts, name))


class MergedAxes:
    """The query and key axes of one call, and the single axis that stands for each group."""

    def __init__(
        self, q: Tensor, k: Tensor, v: Tensor, feature: str, query_axis: Axes, key_axis: Axes
    ) -> None:
        q_shape, k_shape, v_shape = (shape_of(_OP, x) for x in (q, k, v))
        queries = as_names(_OP, query_axis)
        keys = as_names(_OP, key_axis)
        if not queries or not keys:
            raise AxisError(f"{_OP} needs one or more names in query_axis, and in key_axis.")
        positions(_OP, q_shape, as_names(_OP, (feature, *queries)), k_shape, v_shape)
        positions(_OP, k_shape, as_names(_OP, (feature, *keys)), q_shape, v_shape)
        self._queries = q_shape.pick(*queries)
        self._keys = k_shape.pick(*keys)
        require_axes(_OP, v_shape, self._keys)
        is_mixed = set(keys) & {*q_shape} or set(queries) & {*k_shape, *v_shape}
        if queries != keys and is_mixed:
            raise AxisError(
                f"{_OP} of {q_shape}, {k_shape} and {v_shape} needs {queries} on q alone, and "
                f"{keys} on k and v alone. If the same axes play both parts, list them in one "
                "order as both query_axis and key_axis."
            )
        taken = {*q_shape, *k_shape, *v_shape}
        self.query_axis = _joint_name(queries, taken)
        self.key_axis = _joint_name(keys, taken)
        values = minus(v_shape, minus(k_shape, (feature,)))
        self._order = [each for name in q_shape for each in (values if name == feature else [name])]

    def queries(self, x: _T) -> _T:
        return _merged(x, self._queries, self.query_axis)

    def keys(self, x: _T) -> _T:
        return _merged(x, self._keys, self.key_axis)

    def scores(self, x: _T) -> _T:
        """A mask, a bias or an offset. A name of both a query and a key axis means the keys."""
        return self.queries(self.keys(x))

    def table(self, x: _T) -> tuple[_T, Table | None]:
        """A mask or a bias. One that would be repeated for pairs of queries and keys is not."""
        if not isinstance(x, Tensor) or self.query_axis == self.key_axis:
            return self.scores(x), None
        groups = self._queries, self._keys
        queries, keys = (each.without(*minus(each, x.names)) for each in groups)
        if not (queries and keys) or len(queries) + len(keys) == sum(map(len, groups)):
            return self.scores(x), None
        axes = [tuple((n if name in x.names else 1, n) for name, n in g.items()) for g in groups]
        return _merged(_merged(x, keys, self.key_axis), queries, self.query_axis), Table(*axes)

    def segments(self, segments: _T) -> _T:
        """Those of the queries, or a pair of them and those of the keys."""
        if isinstance(segments, tuple | list) and len(segments) == 2:
            return cast(_T, (self.queries(segments[0]), self.keys(segments[1])))
        return self.queries(segments)

    def result(self, y: Tensor) -> Tensor:
        """The result with the query axes back where ``q`` stores them."""
        y = split(y, self.query_axis, self._queries)
        return in_order(_OP, y, (*self._order, *minus(y.names, self._order)))

    def weights(self, weights: Tensor) -> Tensor:
        return split(split(weights, self.query_axis, self._queries), self.key_axis, self._keys)
