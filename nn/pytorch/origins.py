"""The keys and shapes of the checkpoint that a model was loaded from, for writing it back.

They are kept beside the model, since an attribute would change its structure as a pytree.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import nnx
from numpy.typing import NDArray

from ..pytorch.keys import Slot

Shapes = dict[str, tuple[int, ...]]

_ORIGINS: dict[int, tuple[Any, Shapes]] = {}


def remember(
    model: nnx.Module, slots: dict[str, Slot], options: tuple[Any, ...], shapes: Shapes
) -> None:
    """Note the checkpoint that has filled the whole model, with these options."""
    if id(model) not in _ORIGINS:
        weakref.finalize(model, _ORIGINS.pop, id(model))
    _ORIGINS[id(model)] = _signature(slots, options), shapes


def origin_of(
    model: nnx.Module, slots: dict[str, Slot], options: tuple[Any, ...]
) -> dict[str, NDArray[Any]] | None:
    """A stand-in for that checkpoint, unless the options or the model's weights are others."""
    signature, shapes = _ORIGINS.get(id(model), (None, {}))
    if signature != _signature(slots, options):
        return None
    return {key: np.broadcast_to(0, shape) for key, shape in shapes.items()}


def _signature(slots: dict[str, Slot], options: tuple[Any, ...]) -> Any:
    frozen = [dict(each) if isinstance(each, Mapping) else each for each in options]
    return frozen, {key: slot.shape for key, slot in slots.items()}
