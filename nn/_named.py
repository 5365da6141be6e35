"""Calling a stock Flax module by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flax import nnx

from named_axis.axes import Axes, Names, Shape, as_names, positions, replaced, widest
from named_axis.core import shape_of
from named_axis.errors import AxisError
from named_axis.ops.structure import in_order
from named_axis.tensor import Tensor

from ._layer import joined, size

_OP = "Named"


def _each(axes: Axes | Sequence[Axes]) -> tuple[Names, ...]:
    """The names for one array, or a list of tuples for several."""
    several = not isinstance(axes, str) and not all(isinstance(name, str) for name in axes)
    groups: Any = axes if several else [axes]
    return tuple(as_names(_OP, group) for group in groups)


class Named(nnx.Module):
    """A module of plain arrays, which sees ``(batch, *in_axes)`` and gives ``(batch, *out_axes)``.

    All other axes are folded into that one batch axis, and restored afterwards. For several
    arguments or results, pass a list of tuples. Keyword arguments go to the module as they are.

    >>> layer = nn.Named(nnx.Linear(4, 2, rngs=nnx.Rngs(0)), "embed", "class")
    >>> layer(na.ones({"embed": 4, "time": 5, "batch": 3})).shape
    Shape(class=2, time=5, batch=3)
    """

    def __init__(
        self, module: Any, in_axes: Axes | Sequence[Axes], out_axes: Axes | Sequence[Axes]
    ) -> None:
        if not callable(module):
            raise TypeError(f"{_OP} needs a module to call, but got {type(module).__name__}.")
        self.module, self.in_axes, self.out_axes = module, _each(in_axes), _each(out_axes)

    def __call__(self, *xs: Tensor, **options: Any) -> Any:
        if len(xs) != len(self.in_axes):
            raise TypeError(f"{_OP} needs a Tensor for each of {self.in_axes}, but got {len(xs)}.")
        pairs = list(zip(xs, self.in_axes, strict=True))
        for x, axes in pairs:
            positions(_OP, shape_of(_OP, x), axes)
        batch = widest(_OP, *(x.shape.without(*axes) for x, axes in pairs))
        arrays = []
        for x, axes in pairs:
            whole = joined(_OP, batch, core := x.shape.pick(*axes))
            array = x.broadcast_to(whole).to_array(tuple(whole))
            arrays.append(array.reshape(size(batch), *core.values()))
        result = self.module(*arrays, **options)
        results = result if isinstance(result, tuple | list) else [result]
        shapes = [getattr(each, "shape", ()) for each in results]
        if [(*shape[:1], len(shape) - 1) for shape in shapes] != [
            (size(batch), len(axes)) for axes in self.out_axes
        ]:
            raise AxisError(
                f"{_OP} got arrays of shape {shapes} from {type(self.module).__name__}, but needs "
                f"a batch of {size(batch)} and then an axis for each name in {self.out_axes}."
            )
        lead = next(pair for pair in pairs if pair[0].ndim - len(pair[1]) == len(batch))
        named = tuple(
            _restored(*each, batch, *lead) for each in zip(results, self.out_axes, strict=True)
        )
        return named if results is result else named[0]


def _restored(array: Any, axes: Names, batch: Shape, source: Tensor, consumed: Names) -> Tensor:
    names = replaced(_OP, source.shape, consumed, axes)
    y = Tensor(array.reshape((*batch.values(), *array.shape[1:])), (*batch, *axes))
    return in_order(_OP, y, source.names if set(names) == set(source.names) else names)
