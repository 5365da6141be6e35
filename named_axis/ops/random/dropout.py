"""Zeroing values at random, to regularise a model."""

from __future__ import annotations

from typing import Any

from named_axis.checks.arguments import as_key
from named_axis.checks.values import require_probability
from named_axis.core.apply import apply
from named_axis.core.axes import require_within
from named_axis.core.base import Operand, Tensor, operand_shape, plan_of, shape_of
from named_axis.core.registry import register
from named_axis.kernels.random import dropout as kernels
from named_axis.ops.random.keys import require_key_in_place


@register()
def dropout(x: Tensor, rate: Operand, key: Any) -> Tensor:
    """Zero each value with probability ``rate``, and scale the rest by ``1 / (1 - rate)``.

    Args:
        rate: From 0 to 1: a number, or a Tensor with any of the axes of ``x``.
    """
    op = "dropout"
    require_key_in_place(op, "x, rate, key", key, x=x, rate=rate)
    require_within(op, "a rate", operand_shape(op, rate), shape_of(op, x))
    require_probability(op, rate=rate)
    views = plan_of(op, (x, rate)).views
    return apply(kernels.dropout, x.names, x, rate, as_key(op, key), views=views)
