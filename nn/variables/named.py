"""Calling a stock Flax module by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import NamedSharding, PartitionSpec

from named_axis import AxisError, Shape, Tensor
from named_axis.core.axes import Names, as_names, positions, replaced, widest
from named_axis.core.base import shape_of
from named_axis.typing import Axes

from ..variables.layer import Module
from ..variables.shapes import joined, size

_OP = "Named"


def _as_name_groups(axes: Axes | Sequence[Axes]) -> tuple[Names, ...]:
    """The names for one array, or a list of tuples for several."""
    several = not isinstance(axes, str) and not all(isinstance(name, str) for name in axes)
    groups: Any = axes if several else [axes]
    return tuple(as_names(_OP, group) for group in groups)


class Named(Module):
    """A module of plain arrays, which sees ``(batch, *in_axes)`` and gives ``(batch, *out_axes)``.

    All other axes are folded into that one batch axis, and restored afterwards.

    Args:
        module: A Flax module, or any function of arrays.
        in_axes: The axes of its argument, in its order. For several arguments, a list of tuples.
        out_axes: Names for the axes of its result. For several results, a list of tuples.

    Example:
        >>> layer = nn.Named(nnx.Linear(4, 2, rngs=nnx.Rngs(0)), "embed", "class")
        >>> layer(na.ones({"embed": 4, "time": 5, "batch": 3})).shape
        Shape(class=2, time=5, batch=3)
    """

    module: Any
    in_axes: tuple[Names, ...]
    out_axes: tuple[Names, ...]

    def __init__(
        self, module: Any, in_axes: Axes | Sequence[Axes], out_axes: Axes | Sequence[Axes]
    ) -> None:
        if not callable(module):
            raise TypeError(f"{_OP} needs a module to call, but got {type(module).__name__}.")
        self.module = module
        self.in_axes = _as_name_groups(in_axes)
        self.out_axes = _as_name_groups(out_axes)

    def __call__(self, *xs: Tensor, **options: Any) -> Any:
        """Call the module. In each result, ``out_axes`` take the place of ``in_axes``.

        Args:
            *xs: A Tensor for each entry of ``in_axes``. Their other axes align as in a sum.
            **options: The module's own keyword arguments, which it gets as they are. It cannot
                read names, so a Tensor with axes is refused here.
        """
        if len(xs) != len(self.in_axes):
            raise TypeError(f"{_OP} needs a Tensor for each of {self.in_axes}, but got {len(xs)}.")
        _require_no_names(options)
        pairs = list(zip(xs, self.in_axes, strict=True))
        for x, axes in pairs:
            positions(_OP, shape_of(_OP, x), axes)
        batch = widest(_OP, *(x.shape.without(*axes) for x, axes in pairs))
        source, consumed = next((x, axes) for x, axes in pairs if x.shape.without(*axes) == batch)
        # A folded axis is sharded as its outermost parts are.
        split = _mesh_axes(source)
        batch = batch.pick(*sorted(batch, key=lambda name: not split[name]))
        splits = [split[name] for name in batch]
        result = self.module(*(_fold_batch(x, axes, batch, splits) for x, axes in pairs), **options)
        several = isinstance(result, tuple | list)
        results = result if several else [result]
        self._require_shapes(results, batch)
        named = tuple(
            _unfold_batch(array, axes, batch, splits, source, consumed)
            for array, axes in zip(results, self.out_axes, strict=True)
        )
        return named if several else named[0]

    def _require_shapes(self, results: Sequence[Any], batch: Shape) -> None:
        shapes: list[tuple[int, ...]] = [getattr(each, "shape", ()) for each in results]
        fit = len(shapes) == len(self.out_axes) and all(
            len(shape) == 1 + len(axes) and shape[0] == size(batch)
            for shape, axes in zip(shapes, self.out_axes, strict=True)
        )
        if not fit:
            raise AxisError(
                f"{_OP} got arrays of shape {shapes} from {type(self.module).__name__}, but needs "
                f"a batch of {size(batch)} and then an axis for each name in {self.out_axes}."
            )


def _require_no_names(options: dict[str, Any]) -> None:
    for key, value in options.items():
        for x in jax.tree.leaves(value, lambda node: isinstance(node, Tensor | nnx.Module)):
            if isinstance(x, Tensor) and x.names:
                raise TypeError(
                    f"{_OP} got a Tensor of {x.shape} in {key}=, which the module would read by "
                    f"position. Pass the array that it expects, from {key}.to_array(names). Or, to "
                    "fold its batch axes too, make it an argument with an entry in in_axes."
                )


def _mesh_axes(x: Tensor) -> dict[str, Names]:
    """For each axis, the Explicit mesh axes that it is sharded over."""
    spec = jax.typeof(x.array).sharding.spec
    return {name: tuple(jax.tree.leaves(entry)) for name, entry in zip(x.names, spec, strict=True)}


def _reshape_sharded(array: Any, shape: Sequence[int], splits: Sequence[Names]) -> Any:
    """``array.reshape(shape)``, whose leading axes are sharded over these Explicit mesh axes.

    ``merge`` and ``split`` would gather the batch, since an axis with a new name is replicated.
    """
    mesh = jax.typeof(array).sharding.mesh
    if not mesh.explicit_axes:
        return array.reshape(shape)
    spec = PartitionSpec(*(mesh_axes or None for mesh_axes in splits))
    return jnp.reshape(array, shape, out_sharding=NamedSharding(mesh, spec))


def _fold_batch(x: Tensor, axes: Names, batch: Shape, splits: list[Names]) -> Any:
    """The array ``(batch, *axes)``."""
    core = x.shape.pick(*axes)
    array = x.broadcast_to(joined(_OP, batch, core)).array
    return _reshape_sharded(array, (size(batch), *core.values()), [sum(splits, ())])


def _unfold_batch(
    array: Any, axes: Names, batch: Shape, splits: list[Names], source: Tensor, consumed: Names
) -> Tensor:
    """The array ``(batch, *axes)`` as a Tensor, in the axis order of ``source``."""
    names = replaced(_OP, source.shape, consumed, axes)
    y = Tensor(
        _reshape_sharded(array, (*batch.values(), *array.shape[1:]), splits), (*batch, *axes)
    )
    return y.permute(source.names if set(names) == set(source.names) else names)
