"""Sums of products over named axes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from named_axis.axes import (
    CACHE_SIZE,
    Axes,
    Names,
    Shape,
    Signature,
    View,
    as_name,
    as_names,
    bind,
    distinct,
    minus,
    positions,
    union,
    view,
)
from named_axis.checks import as_int
from named_axis.core import Named, T, apply, hashable, shape_of, signature_of
from named_axis.errors import AxisError, did_you_mean, quoted
from named_axis.kernels import contraction as kernels
from named_axis.kernels.contraction import Groups


class Product(NamedTuple):
    """Two operands laid out as for a batched matrix product."""

    names: Names
    views: tuple[View, View]
    groups: Groups


def _arrange(op: str, a: Shape, b: Shape, summed: Names) -> Product:
    positions(op, a, summed, b)
    positions(op, b, summed, a)
    names = minus(union(op, a, b), summed)
    batch = tuple(name for name in minus(a, summed) if name in b)
    rows, columns = minus(a, b), minus(b, a)
    order = tuple(map((*batch, *rows, *columns).index, names))
    views = view(a, (*batch, *rows, *summed)), view(b, (*batch, *summed, *columns))
    return Product(names, views, Groups(len(batch), len(summed), order))


@lru_cache(CACHE_SIZE)
def _plan(op: str, a: Signature, b: Signature, axes: Axes) -> Product:
    return _arrange(op, bind(op, a), bind(op, b), as_names(op, axes))


def product_plan(op: str, x: Named, rhs: Named, axes: Axes) -> Product:
    """The cached plan for summing two Tensors over ``axes``."""
    return _plan(op, signature_of(op, x), signature_of(op, rhs), hashable(axes))


def _product(op: str, x: T, rhs: Named, axes: Axes) -> T:
    names, views, groups = product_plan(op, x, rhs, axes)
    return apply(kernels.contract, names, x, rhs, views=views, groups=groups)


def contract(x: T, rhs: Named, axes: Axes) -> T:
    """Multiply, and sum over ``axes``. Other shared axes are batched, and the rest are kept.

    The result has the remaining axes of ``x`` in their order, then those that only ``rhs`` has.

    >>> x, w = na.ones({"batch": 8, "embed": 4}), na.ones({"hidden": 2, "embed": 4})
    >>> x.contract(w, "embed").shape
    Shape(batch=8, hidden=2)
    """
    return _product("contract", x, rhs, axes)


def outer(x: T, rhs: Named) -> T:
    """The product of every pairing. Shared axes still align.

    >>> Tensor([1, 2], "i").outer(Tensor([1, 10], "j")).to_list()
    [[1, 10], [2, 20]]
    """
    return _product("outer", x, rhs, ())


def matmul(x: T, rhs: Named, axis: str | None = None) -> T:
    """``contract`` over one axis, by default the only one that the two share. This is ``@``."""
    if axis is not None:
        return _product("matmul", x, rhs, as_name("matmul", axis))
    a, b = shape_of("matmul", x), shape_of("matmul", rhs)
    shared = [name for name in a if name in b]
    if len(shared) != 1:
        found = f"they share {quoted(shared)}" if shared else "they share none"
        fix = (
            " Choose with matmul(rhs, axis)." if shared else did_you_mean(b, a) or " Use rename()."
        )
        raise AxisError(f"matmul of {a} and {b} needs exactly one shared axis, but {found}.{fix}")
    return _product("matmul", x, rhs, shared[0])


Picks = str | int | Sequence[str | int]


def _picked(shape: Shape, picks: Picks) -> Names:
    names = []
    for pick in picks if isinstance(picks, list | tuple | range) else [picks]:
        if not isinstance(pick, str):
            position = as_int("tensordot", "a position", pick)
            if not -len(shape) <= position < len(shape):
                raise AxisError(f"tensordot got the position {position}, which {shape} lacks.")
            pick = tuple(shape)[position]
        names.append(pick)
    positions("tensordot", shape, as_names("tensordot", names))
    return tuple(names)


def tensordot(x: T, rhs: Named, axes_a: Picks, axes_b: Picks) -> T:
    """Sum over pairs of axes, given by name or stored position. No axis is batched.

    >>> na.tensordot(na.ones({"i": 2, "k": 3}), na.ones({"m": 3, "j": 4}), "k", "m").shape
    Shape(i=2, j=4)
    """
    op = "tensordot"
    a, b = shape_of(op, x), shape_of(op, rhs)
    left, right = _picked(a, axes_a), _picked(b, axes_b)
    if [a[name] for name in left] != [b[name] for name in right]:
        raise AxisError(
            f"{op} of {a} and {b} cannot pair {a.pick(*left)} with {b.pick(*right)}: it needs as "
            "many axes on each side, with equal extents in turn."
        )
    distinct(op, (*minus(a, left), *minus(b, right)), a, b)
    pairs = tuple(f"pair {i}" for i in range(len(left)))

    def paired(shape: Shape, picked: Names) -> Shape:
        names = tuple(pairs[picked.index(name)] if name in picked else name for name in shape)
        return bind(op, (names, tuple(shape.values())))

    names, views, groups = _arrange(op, paired(a, left), paired(b, right), pairs)
    return apply(kernels.contract, names, x, rhs, views=views, groups=groups)
