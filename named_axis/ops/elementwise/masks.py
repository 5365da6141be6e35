"""Comparisons and masks. A mask holds bools, or zeros and ones."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from named_axis.checks.arguments import (
    as_dtype,
    as_int,
    as_mask,
    guarded,
    require_fits,
    require_in_range,
    require_integers,
    require_real,
)
from named_axis.checks.values import comparable
from named_axis.core.apply import Kernel, along, apply, elementwise, reduce
from named_axis.core.axes import Axes, as_name, distinct, require_within
from named_axis.core.base import Operand, Tensor, extent_of, operand_shape, shape_of
from named_axis.core.registry import register
from named_axis.kernels import integers
from named_axis.kernels.elementwise import masks as kernels
from named_axis.kernels.precision import is_inexact
from named_axis.kernels.reductions.sums import over_axes
from named_axis.ops.keywords import axes_or_axis


def compare(op: str, kernel: Kernel, x: Tensor, rhs: Operand) -> Tensor:
    """Apply a comparison, in which integers may meet a Python int of any size."""
    if isinstance(rhs, int | np.integer) and isinstance(x, Tensor) and not is_inexact(x.dtype):
        rhs = comparable(rhs)
    return elementwise(op, kernel, x, rhs)


@register(differentiable=False)
def gt(x: Tensor, rhs: Operand) -> Tensor:
    """True where ``x > rhs``, and so false if either is NaN."""
    require_real("gt", x, rhs)
    return compare("gt", integers.greater, x, rhs)


@register(differentiable=False)
def ge(x: Tensor, rhs: Operand) -> Tensor:
    """True where ``x >= rhs``, and so false if either is NaN."""
    require_real("ge", x, rhs)
    return compare("ge", integers.greater_equal, x, rhs)


@register(differentiable=False)
def lt(x: Tensor, rhs: Operand) -> Tensor:
    """True where ``x < rhs``, and so false if either is NaN."""
    require_real("lt", x, rhs)
    return compare("lt", integers.less, x, rhs)


@register(differentiable=False)
def le(x: Tensor, rhs: Operand) -> Tensor:
    """True where ``x <= rhs``, and so false if either is NaN."""
    require_real("le", x, rhs)
    return compare("le", integers.less_equal, x, rhs)


@register(differentiable=False)
def eq(x: Tensor, rhs: Operand) -> Tensor:
    """True where ``x == rhs``, and so false if either is NaN."""
    return compare("eq", integers.equal, x, rhs)


@register(differentiable=False)
def ne(x: Tensor, rhs: Operand) -> Tensor:
    """True where ``x != rhs``, and so true if either is NaN."""
    return compare("ne", integers.not_equal, x, rhs)


@register(differentiable=False)
def logical_and(x: Tensor, rhs: Operand) -> Tensor:
    """True where both ``x`` and ``rhs`` are non-zero."""
    return elementwise("logical_and", jnp.logical_and, x, rhs)


@register(differentiable=False)
def logical_or(x: Tensor, rhs: Operand) -> Tensor:
    """True where either ``x`` or ``rhs`` is non-zero."""
    return elementwise("logical_or", jnp.logical_or, x, rhs)


@register(differentiable=False)
def logical_xor(x: Tensor, rhs: Operand) -> Tensor:
    """True where just one of ``x`` and ``rhs`` is non-zero."""
    return elementwise("logical_xor", jnp.logical_xor, x, rhs)


@register(differentiable=False)
def logical_not(x: Tensor) -> Tensor:
    """True where ``x`` is zero."""
    return elementwise("logical_not", jnp.logical_not, x)


@register(differentiable=False)
def isnan(x: Tensor) -> Tensor:
    """True where ``x`` is NaN."""
    return elementwise("isnan", jnp.isnan, x)


@register(differentiable=False)
def isfinite(x: Tensor) -> Tensor:
    """True where ``x`` is neither NaN nor infinite."""
    return elementwise("isfinite", jnp.isfinite, x)


@register(differentiable=False)
def any(x: Tensor, axes: Axes | None = None, *, axis: Axes | None = None) -> Tensor:
    """Whether any value along ``axes`` is non-zero.

    The options are those of ``sum``.
    """
    axes = axes_or_axis("any", axes, axis)
    return reduce("any", over_axes(jnp.any), axes, x)


@register(differentiable=False)
def all(x: Tensor, axes: Axes | None = None, *, axis: Axes | None = None) -> Tensor:
    """Whether every value along ``axes`` is non-zero.

    The options are those of ``sum``.
    """
    axes = axes_or_axis("all", axes, axis)
    return reduce("all", over_axes(jnp.all), axes, x)


@register(method=False)
def where(cond: Tensor, a: Operand, b: Operand) -> Tensor:
    """``a`` where ``cond`` holds, and ``b`` elsewhere.

    The side not taken gets a gradient of 0.

    Args:
        cond: Bools, or zeros and ones, with any axes.
        a: A number, or a Tensor aligned with the other operands.
        b: The same.
    """
    require_fits("where", a, b)
    require_fits("where", b, a)
    holds = as_mask("where", cond, "cond")
    chosen = elementwise("where", kernels.where, holds, guarded(a, cond), guarded(b, cond))
    return guarded(chosen, cond)


@register()
def masked_fill(x: Tensor, mask: Operand, value: Operand) -> Tensor:
    """``value`` where ``mask`` is true, and ``x`` elsewhere.

    ``x`` gets no gradient where it is replaced.

    Args:
        mask: Bools, or zeros and ones, aligned with ``x``. Here true means "replace".

    Example:
        >>> x = Tensor([-1.0, 2.0], "i")
        >>> x.masked_fill(x < 0, 9.0).to_list()
        [9.0, 2.0]
    """
    op = "masked_fill"
    require_fits(op, x, value)
    filled = elementwise(op, kernels.masked_fill, guarded(x, mask), as_mask(op, mask), value)
    return guarded(filled, mask)


@register(differentiable=False)
def one_hot(x: Tensor, axis: str, n: int, *, dtype: DTypeLike = float) -> Tensor:
    """Spread integer labels over a new last axis, with 1 at the label and 0 elsewhere.

    Args:
        x: Integers from 0 to ``n - 1``, with any axes. Another is an error, or under ``jit`` gives
            a row of NaN in a float dtype.
        axis: The name of the new axis.
        n: Its extent: the number of classes.
        dtype: The type of the result.
    """
    op = "one_hot"
    shape = shape_of(op, x)
    n = as_int(op, "n", n, at_least=1)
    names = distinct(op, (*shape, as_name(op, axis)), shape)
    require_integers(op, x=x)
    require_in_range(op, "label", x, n, repr(axis))
    return apply(kernels.one_hot, names, x, classes=n, dtype=as_dtype(dtype))


def _causal(
    op: str, x: Tensor, query: str, key: str, offset: Operand, prefix: Operand | None
) -> Tensor:
    require_integers(op, offset=offset)
    for role, value in (("an offset", offset), ("a prefix", prefix)):
        require_within(op, role, operand_shape(op, value), shape_of(op, x))
    return along(op, kernels.causal_mask, (query, key), x, offset, prefix)


@register()
def causal_mask(x: Tensor, query: str, key: str, offset: Operand = 0) -> Tensor:
    """Fill scores with ``-inf`` where key ``j`` is after query ``i``: ``j > i + offset``.

    Args:
        x: The scores: ``query``, ``key``, and any other axes.
        query: The axis that runs over the queries, ``i``.
        key: The axis that runs over the keys, ``j``.
        offset: The position of the first query among the keys: an int, which may be traced, or an
            int Tensor with any of the axes of ``x``.

    Example:
        >>> na.zeros({"q": 2, "k": 2}).causal_mask("q", "k").to_list()
        [[0.0, -inf], [0.0, 0.0]]
    """
    return _causal("causal_mask", x, query, key, offset=offset, prefix=None)


@register()
def prefix_causal_mask(x: Tensor, query: str, key: str, prefix: Operand) -> Tensor:
    """Fill scores with ``-inf`` where key ``j`` is after query ``i``, unless ``j < prefix``.

    Other arguments are those of ``causal_mask``.

    Args:
        prefix: How many of the first keys every query sees: an int, which may be traced, or an int
            Tensor with any of the axes of ``x``. One below 0 or above the number of keys is an
            error, or under ``jit`` gives NaN.

    Example:
        >>> na.zeros({"q": 2, "k": 3}).prefix_causal_mask("q", "k", 2).to_list()
        [[0.0, 0.0, -inf], [0.0, 0.0, -inf]]
    """
    op = "prefix_causal_mask"
    require_integers(op, prefix=prefix)
    require_in_range(op, "prefix", prefix, extent_of(op, x, key) + 1, f"{key!r} of {x.shape}")
    return _causal(op, x, query, key, offset=0, prefix=prefix)
