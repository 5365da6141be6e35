"""Dropout, with its stream of random keys."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from flax import nnx

import named_axis as na
from named_axis import Tensor
from named_axis.checks.arguments import as_flag
from named_axis.checks.values import require_probability
from named_axis.core.axes import Names, as_names, positions
from named_axis.core.base import shape_of
from named_axis.typing import Axes

from ..variables.layer import Module
from ..variables.streams import as_rngs, forked


class Dropout(Module):
    """``dropout`` while training, and nothing after ``eval()``.

    A function under plain ``jax.jit`` has to return the layer, or the model that holds it.
    Otherwise its stream of keys does not advance, and every call drops the same values.

    Args:
        rate: The probability that a value is zeroed.
        shared: The axes along which one draw serves all positions: ``("y", "x")`` drops whole
            channels, as ``Dropout2d`` does.
        rngs: The source of the keys, unless each call is given one.

    Example:
        >>> layer = nn.Dropout(0.5, rngs=nnx.Rngs(0))
        >>> sorted(set(layer(na.ones({"i": 100})).to_list()))
        [0.0, 2.0]
    """

    rate: float
    shared: Names
    deterministic: bool
    rngs: nnx.RngStream | None

    def __init__(
        self, rate: float = 0.5, *, shared: Axes = (), rngs: nnx.Rngs | None = None
    ) -> None:
        require_probability("Dropout", rate=rate)
        self.rate = float(rate)
        self.shared = as_names("Dropout", shared)
        self.deterministic = False
        self.rngs = nnx.data(forked(_stream(rngs)) if rngs is not None and rate else None)

    def __call__(self, x: Tensor, *, rngs: nnx.Rngs | None = None) -> Tensor:
        """Drop values, and scale the rest by ``1 / (1 - rate)``.

        Args:
            x: Has the ``shared`` axes.
            rngs: The source of this call's key, in place of the layer's own.
        """
        shape = shape_of("Dropout", x)
        positions("Dropout", shape, self.shared)
        key = dropout_key(self, rngs)
        if key is None:
            return x
        if not self.shared:
            return x.dropout(self.rate, key)
        # In half precision the scale itself would be rounded, which biases the mean.
        is_half = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4
        ones = na.ones(shape.without(*self.shared), dtype=jnp.float32 if is_half else x.dtype)
        dropped = x * ones.dropout(self.rate, key)
        return dropped.astype(x.dtype) if is_half else dropped

    def set_view(self, deterministic: bool | None = None) -> None:
        """The hook of ``nnx.view``.

        Args:
            deterministic: Whether to drop nothing. None changes nothing.

        Example:
            >>> nnx.view(nn.Dropout(), deterministic=True)(na.ones({"i": 2})).to_list()
            [1.0, 1.0]

        What ``nnx.view_info`` lists, which it finds only by this indentation:
          deterministic: Whether to drop nothing.
        """
        if deterministic is not None:
            self.deterministic = as_flag("Dropout", "deterministic", deterministic)


def dropout_key(layer: Dropout, rngs: nnx.Rngs | None = None) -> Any:
    """The key for one call, or None if nothing is to be dropped."""
    if layer.deterministic or not layer.rate:
        return None
    stream = layer.rngs if rngs is None else _stream(rngs)
    if stream is None:
        raise ValueError(
            "Dropout needs random keys while training. Pass rngs=nnx.Rngs(seed) when you make "
            "or call it, or switch it off with eval()."
        )
    return stream()


def _stream(rngs: nnx.Rngs) -> nnx.RngStream:
    stream: nnx.RngStream = as_rngs("Dropout", rngs).dropout
    return stream
