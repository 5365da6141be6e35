"""Comparisons and masks. A mask holds bools, or zeros and ones."""

import jax.numpy as jnp
from jax.typing import DTypeLike

from named_axis.axes import Axes, as_name, distinct, require_within
from named_axis.checks import (
    as_dtype,
    as_int,
    as_mask,
    require_fits,
    require_in_range,
    require_integers,
)
from named_axis.core import (
    Operand,
    T,
    along,
    apply,
    elementwise,
    extent_of,
    operand_shape,
    reduce,
    shape_of,
)
from named_axis.kernels import masks as kernels


def gt(x: T, rhs: Operand) -> T:
    """``x > rhs``, as bools. Like every comparison but ``ne``, it is false beside a NaN.

    >>> (Tensor([1.0, 2.0, float("nan")], "i") > 1).to_list()
    [False, True, False]
    """
    return elementwise("gt", jnp.greater, x, rhs)


def ge(x: T, rhs: Operand) -> T:
    """``x >= rhs``."""
    return elementwise("ge", jnp.greater_equal, x, rhs)


def lt(x: T, rhs: Operand) -> T:
    """``x < rhs``."""
    return elementwise("lt", jnp.less, x, rhs)


def le(x: T, rhs: Operand) -> T:
    """``x <= rhs``."""
    return elementwise("le", jnp.less_equal, x, rhs)


def eq(x: T, rhs: Operand) -> T:
    """``x == rhs``, element by element."""
    return elementwise("eq", jnp.equal, x, rhs)


def ne(x: T, rhs: Operand) -> T:
    """``x != rhs``, element by element."""
    return elementwise("ne", jnp.not_equal, x, rhs)


def logical_and(x: T, rhs: Operand) -> T:
    """True where both are non-zero."""
    return elementwise("logical_and", jnp.logical_and, x, rhs)


def logical_or(x: T, rhs: Operand) -> T:
    """True where either is non-zero."""
    return elementwise("logical_or", jnp.logical_or, x, rhs)


def logical_not(x: T) -> T:
    """True where ``x`` is zero."""
    return elementwise("logical_not", jnp.logical_not, x)


def isnan(x: T) -> T:
    """True where ``x`` is NaN."""
    return elementwise("isnan", jnp.isnan, x)


def isfinite(x: T) -> T:
    """True where ``x`` is neither NaN nor infinite."""
    return elementwise("isfinite", jnp.isfinite, x)


def any(x: T, axes: Axes | None = None) -> T:
    """Whether any value along ``axes`` is non-zero. None means all axes."""
    return reduce("any", kernels.any_true, axes, x)


def all(x: T, axes: Axes | None = None) -> T:
    """Whether every value along ``axes`` is non-zero. None means all axes."""
    return reduce("all", kernels.all_true, axes, x)


def where(cond: T, a: Operand, b: Operand) -> T:
    """``a`` where ``cond`` holds and ``b`` elsewhere. The side not taken gets a gradient of 0.

    >>> x = Tensor([-1.0, 2.0], "i")
    >>> na.where(x > 0, x, 0).to_list()
    [0.0, 2.0]
    """
    require_fits("where", a, b)
    require_fits("where", b, a)
    return elementwise("where", kernels.where, as_mask("where", cond, "cond"), a, b)  # type: ignore[no-any-return]


def masked_fill(x: T, mask: Operand, value: Operand) -> T:
    """Put ``value`` where ``mask`` is true."""
    require_fits("masked_fill", x, value)
    return elementwise("masked_fill", kernels.masked_fill, x, as_mask("masked_fill", mask), value)


def one_hot(x: T, axis: str, n: int, *, dtype: DTypeLike = float) -> T:
    """Spread integer labels over a new last axis of extent ``n``.

    >>> Tensor([2, 0], "batch").one_hot("class", 3).to_list()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    shape, n = shape_of("one_hot", x), as_int("one_hot", "n", n, at_least=1)
    names = distinct("one_hot", (*shape, as_name("one_hot", axis)), shape)
    require_integers("one_hot", x=x)
    require_in_range("one_hot", "label", x, n, f"{axis!r}")
    return apply(kernels.one_hot, names, x, classes=n, dtype=as_dtype(dtype))


def _causal(op: str, x: T, query: str, key: str, offset: Operand, prefix: Operand) -> T:
    require_integers(op, offset=offset, prefix=prefix)
    for role, value in (("an offset", offset), ("a prefix", prefix)):
        require_within(op, role, operand_shape(op, value), shape_of(op, x))
    return along(op, kernels.causal_mask, (query, key), x, offset, prefix)


def causal_mask(x: T, query: str, key: str, offset: Operand = 0) -> T:
    """Fill scores with ``-inf`` where key ``j`` is after query ``i``: ``j > i + offset``.

    >>> na.zeros({"q": 2, "k": 2}).causal_mask("q", "k").to_list()
    [[0.0, -inf], [0.0, 0.0]]
    """
    return _causal("causal_mask", x, query, key, offset, 0)


def prefix_causal_mask(x: T, query: str, key: str, prefix: Operand) -> T:
    """As ``causal_mask``, but every query sees the first ``prefix`` keys."""
    op = "prefix_causal_mask"
    require_in_range(op, "prefix", prefix, extent_of(op, x, key) + 1, f"{key!r} of {x.shape}")
    return _causal(op, x, query, key, 0, prefix)
