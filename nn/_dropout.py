"""Dropout, with its stream of random keys."""

from __future__ import annotations

from typing import Any

from flax import nnx

from named_axis.axes import Axes, as_names, positions
from named_axis.checks import as_flag, require_probability
from named_axis.core import shape_of
from named_axis.creation import ones
from named_axis.tensor import Tensor


class Dropout(nnx.Module):
    """``dropout`` while training, and nothing after ``eval()``.

    One draw serves all positions along the ``shared`` axes: ``shared=("y", "x")`` drops whole
    channels, as ``Dropout2d`` does. ``rngs`` may be given here or to each call.
    """

    def __init__(
        self, rate: float = 0.5, *, shared: Axes = (), rngs: nnx.Rngs | None = None
    ) -> None:
        require_probability("Dropout", rate=rate)
        self.rate, self.shared = float(rate), as_names("Dropout", shared)
        self.deterministic = False
        self.rngs = nnx.data(_stream(rngs).fork() if rngs is not None and rate else None)

    def __call__(self, x: Tensor, *, rngs: nnx.Rngs | None = None) -> Tensor:
        shape = shape_of("Dropout", x)
        positions("Dropout", shape, self.shared)
        if (key := self._draw(rngs)) is None:
            return x
        if not self.shared:
            return x.dropout(self.rate, key)
        return x * ones(shape.without(*self.shared), dtype=x.dtype).dropout(self.rate, key)

    def _draw(self, rngs: nnx.Rngs | None = None) -> Any:
        """The key for one call, or None if nothing is to be dropped."""
        if self.deterministic or not self.rate:
            return None
        stream = self.rngs if rngs is None else _stream(rngs)
        if stream is None:
            raise ValueError(
                "Dropout needs random keys while training. Pass rngs=nnx.Rngs(seed) when you make "
                "or call it, or switch it off with eval()."
            )
        return stream()

    def set_view(self, deterministic: bool | None = None) -> None:
        """The hook of ``nnx.view``."""
        if deterministic is not None:
            self.deterministic = as_flag("Dropout", "deterministic", deterministic)


def _stream(rngs: nnx.Rngs) -> nnx.RngStream:
    if not isinstance(rngs, nnx.Rngs):
        raise TypeError(f"Dropout needs rngs=nnx.Rngs(seed), but got {type(rngs).__name__}.")
    stream: nnx.RngStream = rngs.dropout
    return stream
