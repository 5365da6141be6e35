"""Zeroing values at random, to regularise a model."""

from __future__ import annotations

from typing import Any

from named_axis.checks.values import require_probability
from named_axis.core.axes import minus, require_within
from named_axis.core.base import Operand, Tensor, operand_shape, plan_of, shape_of
from named_axis.core.registry import register
from named_axis.kernels.random import dropout as kernels
from named_axis.ops.random.keys import (
    apply_with_key,
    as_keys,
    expand_for_keys,
    require_key_in_place,
)
from named_axis.ops.shape.structure import in_order


@register()
def dropout(x: Tensor, rate: Operand, key: Any) -> Tensor:
    """Zero each value with probability ``rate``, and scale the rest by ``1 / (1 - rate)``.

    Args:
        rate: From 0 to 1: a number, or a Tensor with any of the axes of ``x``.
        key: A JAX random key, or a Tensor of them from ``split_key``, whose axes the result gains.
    """
    op = "dropout"
    require_key_in_place(op, "x, rate, key", key, x=x, rate=rate)
    key = as_keys(op, key)
    x = expand_for_keys(op, x, key)
    require_within(op, "a rate", operand_shape(op, rate), shape_of(op, x))
    require_probability(op, rate=rate)
    names = x.names
    if isinstance(key, Tensor):  # The mask depends on which axis is last, so that has to stay last.
        x = in_order(op, x, (*key.names, *minus(names, key.names)))
    views = plan_of(op, (x, rate)).views
    dropped = apply_with_key(kernels.dropout, x.names, x, rate, key=key, views=views)
    return dropped if x.names == names else in_order(op, dropped, names)
