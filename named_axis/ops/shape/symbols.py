"""Marking a value, for a recorded network to give back."""

from __future__ import annotations

import json

from jax.ad_checkpoint import checkpoint_name

from named_axis.core.apply import relabel
from named_axis.core.base import Tensor, shape_of

SYMBOL_PREFIX = "named_axis.symbol "


def symbol(x: Tensor, name: str) -> Tensor:
    """Mark a value, unchanged, so that a run of a recorded network can return it.

    Args:
        name: What to call it. ``jax.checkpoint`` policies know it by the same name.
    """
    if not isinstance(name, str):
        raise TypeError(f"symbol needs a string as its name, but got {type(name).__name__}.")
    names = tuple(shape_of("symbol", x))
    if x._edge is not None:
        return relabel(x, names)
    tagged = checkpoint_name(x.array, SYMBOL_PREFIX + json.dumps([name, *names]))
    return x._wrap(checkpoint_name(tagged, name), names)
