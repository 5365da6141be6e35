"""How treescope, and so ``nnx.display``, shows a Tensor. It is imported when treescope asks."""

from __future__ import annotations

from typing import Any

import jax
from treescope import ndarray_adapters, rendering_parts, type_registries

from named_axis.core.base import Tensor
from named_axis.display.text import axes_of, header, text


def _plain(x: Tensor) -> Any:
    return type_registries.lookup_ndarray_adapter(x._array)


class Adapter(ndarray_adapters.NDArrayAdapter):  # type: ignore[misc]
    """Treescope's own adapter for the array, with names for the axes."""

    def get_axis_info_for_array_data(self, array: Tensor) -> tuple[Any, ...]:
        return tuple(
            ndarray_adapters.PositionalAxisInfo(position, extent)
            if name is None
            else ndarray_adapters.NamedPositionlessAxisInfo(name, extent)
            for position, (name, extent) in enumerate(axes_of(array))
        )

    def get_array_data_with_truncation(
        self, array: Tensor, mask: Any, edge_items_per_axis: tuple[int | None, ...]
    ) -> Any:
        if isinstance(mask, Tensor):
            mask = mask.broadcast_like(array).array
        return _plain(array).get_array_data_with_truncation(array._array, mask, edge_items_per_axis)

    def get_array_summary(self, array: Tensor, fast: bool) -> str:
        return header(array)

    def get_numpy_dtype(self, array: Tensor) -> Any:
        return _plain(array).get_numpy_dtype(array._array)

    def get_sharding_info_for_array_data(self, array: Tensor) -> Any:
        return _plain(array).get_sharding_info_for_array_data(array._array)

    def should_autovisualize(self, array: Tensor) -> bool:
        return bool(_plain(array).should_autovisualize(array._array))


def adapter(x: Tensor) -> Adapter | None:
    """The adapter, if there are values to draw."""
    drawable = isinstance(x._array, jax.Array) and not isinstance(x._array, jax.core.Tracer)
    return Adapter() if drawable and x.ndim >= len(x.names) and _plain(x) else None


def render(x: Tensor, path: str | None) -> Any:
    """The named shape, which unfolds to the values."""
    first, *rest = text(x).split("\n")
    if not rest:
        return rendering_parts.build_one_line_tree_node(rendering_parts.text(first), path)
    lines = rendering_parts.indented_children([rendering_parts.text(line) for line in rest])
    return rendering_parts.build_custom_foldable_tree_node(
        label=rendering_parts.text(first),
        contents=rendering_parts.fold_condition(expanded=lines),
        path=path,
        expand_state=rendering_parts.ExpandState.COLLAPSED,
    )
