"""Sums of products over named axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from named_axis.checks.arguments import as_int, as_mask, guarded
from named_axis.checks.values import require_not_below_zero
from named_axis.core.apply import Kernel, apply, apply_many, apply_uncached
from named_axis.core.axes import (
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
    replaced,
    union,
    view,
)
from named_axis.core.base import Tensor, hashable, shape_of, signature_of
from named_axis.core.errors import AxisError, did_you_mean, quoted
from named_axis.core.functions import belongs_to_jax, pinned
from named_axis.core.registry import register
from named_axis.core.staging import staged
from named_axis.kernels.products import contraction as kernels
from named_axis.kernels.products import semirings
from named_axis.kernels.products.contraction import Groups
from named_axis.kernels.shape import matrices
from named_axis.ops.elementwise.arithmetic import mul
from named_axis.ops.keywords import REQUIRED, axes_or_axis
from named_axis.ops.products.semirings import (
    BOOLEAN,
    LOG,
    MAX_MIN,
    MAX_MUL,
    MAX_PLUS,
    MIN_PLUS,
    STANDARD,
    Semiring,
)
from named_axis.ops.shape.structure import broadcast_tensors, permute


class Product(NamedTuple):
    """Two operands laid out as for a batched matrix product."""

    names: Names
    views: tuple[View, View]
    groups: Groups


def right_operand(b: Shape, batch: Names, summed: Names, columns: Names) -> tuple[View, bool]:
    """Its view for an ordinary product, and whether that has the summed axes last, as ``b`` does.

    A transposed weight would be saved as a residual: in a scan, one more for each layer.
    """
    inner_last = bool(summed and columns) and tuple(b)[-1] in summed
    matrix = (*columns, *summed) if inner_last else (*summed, *columns)
    return view(b, (*batch, *matrix)), inner_last


def _arrange(op: str, a: Shape, b: Shape, summed: Names, as_stored: bool = False) -> Product:
    positions(op, a, summed, b)
    positions(op, b, summed, a)
    names = minus(union(op, a, b), summed)
    batch = tuple(name for name in minus(a, summed) if name in b)
    rows = minus(a, b)
    columns = minus(b, a)
    order = tuple(map((*batch, *rows, *columns).index, names))
    right, inner_last = view(b, (*batch, *summed, *columns)), False
    if as_stored:
        right, inner_last = right_operand(b, batch, summed, columns)
    views = view(a, (*batch, *rows, *summed)), right
    return Product(names, views, Groups(len(batch), len(summed), order, inner_last))


@lru_cache(CACHE_SIZE)
def _plan(op: str, a: Signature, b: Signature, axes: Axes, as_stored: bool) -> Product:
    return _arrange(op, bind(op, a), bind(op, b), as_names(op, axes), as_stored)


def product_plan(op: str, x: Tensor, rhs: Tensor, axes: Axes, as_stored: bool = False) -> Product:
    """The cached plan for summing over ``axes``. Only ``as_stored`` allows ``inner_last``."""
    return _plan(op, signature_of(op, x), signature_of(op, rhs), hashable(axes), as_stored)


def as_semiring(op: str, semiring: object) -> Semiring:
    """A ``semiring`` argument; None is the ordinary sum and product."""
    if semiring is not None and not isinstance(semiring, Semiring):
        raise TypeError(
            f"{op} needs a Semiring, such as na.semirings.MAX_PLUS, but got {semiring!r:.40}."
        )
    return STANDARD if semiring is None else semiring


def _require_dtypes(op: str, x: Tensor, rhs: Tensor, semiring: Semiring) -> None:
    """Check that the operands' dtype can hold the zero of one of the numeric semirings."""
    dtype = jnp.result_type(x.dtype, rhs.dtype)
    refused: list[type] = [jnp.bool_, jnp.complexfloating]
    if semiring == MAX_PLUS:
        refused.append(jnp.unsignedinteger)
    elif semiring == LOG:
        refused.append(jnp.integer)
    if any(jnp.issubdtype(dtype, kind) for kind in refused):
        raise TypeError(f"{op} over {semiring} has no meaning in {dtype}. Use astype().")
    if x.dtype != rhs.dtype and any(each.dtype.kind in "iu" for each in (x, rhs)):
        raise TypeError(
            f"{op} over {semiring} got {x.dtype} and {rhs.dtype}, whose zeros differ. "
            "Give both one dtype with astype()."
        )


def _pinned_functions(semiring: Semiring, x: Tensor, rhs: Tensor) -> tuple[Kernel, Kernel] | None:
    """A semiring's sum and product as cache keys, if they can be: see ``pinned``."""
    if belongs_to_jax(semiring.add) and belongs_to_jax(semiring.mul):
        return semiring.add, semiring.mul
    operand = jax.ShapeDtypeStruct((1,), jnp.result_type(x._array, rhs._array))
    total = jax.eval_shape(semiring.add, operand, operand)
    factor = jax.ShapeDtypeStruct((1,), jnp.result_type(operand.dtype, total.dtype))
    add = pinned(semiring.add, operand, operand)
    mul = pinned(semiring.mul, factor, factor)
    return None if add is None or mul is None else (add, mul)


def _staged_contract(*arrays: Any, **static: Any) -> Any:
    """Its loops would otherwise compile on each eager call.

    A program that is differentiated holds its rules, and so would keep the semiring's tables alive.
    """
    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        return semirings.contract(*arrays, **static)
    return staged(lambda *arrays: semirings.contract(*arrays, **static), *arrays)


def _over_semiring(
    op: str, x: Tensor, rhs: Tensor, axes: Axes, semiring: Semiring, winners: int = 0
) -> tuple[Tensor, ...]:
    """The product, and the winners on that many axes, if any."""
    names, views, groups = product_plan(op, x, rhs, axes)
    masks: tuple[Tensor, ...] = ()
    if semiring == BOOLEAN:
        masks = x, rhs
        x, rhs = as_mask(op, x, "x"), as_mask(op, rhs, "rhs")
    elif semiring in (MAX_PLUS, MIN_PLUS, MAX_MUL, MAX_MIN, LOG):
        _require_dtypes(op, x, rhs, semiring)
    if semiring == MAX_MUL:
        require_not_below_zero(f"{op} over MAX_MUL", **{"one factor": x, "the other factor": rhs})
    keys = _pinned_functions(semiring, x, rhs)
    add, mul = keys or (semiring.add, semiring.mul)
    results = (apply_many if keys else apply_uncached)(
        semirings.contract if keys else _staged_contract,
        [names] * (1 + winners),
        x,
        rhs,
        views=views,
        groups=groups,
        add=add,
        mul=mul,
        zero=semiring.zero,
        winners=winners > 0,
    )
    return tuple(reduce(guarded, masks, result) for result in results)


def refuse_bool_sum(op: str, *factors: Tensor) -> None:
    """Refuse an ordinary sum of products in bools, where it cannot count."""
    if all(factor.dtype == bool for factor in factors):
        raise TypeError(
            f"{op} of bools has two meanings. To count the true products, convert an operand with "
            "astype(int). To tell whether any is true, pass semiring=na.semirings.BOOLEAN to "
            "contract or einsum."
        )


def product(op: str, x: Tensor, rhs: Tensor, axes: Axes, semiring: Semiring = STANDARD) -> Tensor:
    """``contract``, on behalf of ``op``."""
    if semiring is not STANDARD and semiring != STANDARD:
        return _over_semiring(op, x, rhs, axes, semiring)[0]
    names, views, groups = product_plan(op, x, rhs, axes, as_stored=True)
    if groups.inner:
        refuse_bool_sum(op, x, rhs)
    return apply(kernels.contract, names, x, rhs, views=views, groups=groups)


@register()
def contract(
    x: Tensor,
    rhs: Tensor,
    axes: Axes = REQUIRED,
    semiring: Semiring | None = None,
    *,
    axis: Axes | None = None,
) -> Tensor:
    """Multiply two Tensors and sum over ``axes``, batching the other axes that they share.

    Over ``k``, with ``b`` shared: ``y[b, i, j] = sum(x[b, i, k] * rhs[b, k, j] for k)``.

    Args:
        rhs: The axes that it shares with ``x`` are batched.
        axes: The name or names to sum over.
        semiring: Other meanings for "sum" and "multiply", such as ``na.semirings.MAX_PLUS``.
        axis: Another spelling of ``axes``.

    Returns:
        The remaining axes of ``x`` in their order, then those that only ``rhs`` has.

    Example:
        >>> x, w = na.ones({"batch": 8, "embed": 4}), na.ones({"hidden": 2, "embed": 4})
        >>> x.contract(w, "embed").shape
        Shape(batch=8, hidden=2)
        >>> Tensor([0, 3], "k").contract(Tensor([1, 2], "k"), "k", na.semirings.MAX_PLUS).item()
        5
    """
    axes = axes_or_axis("contract", axes, axis)
    return product("contract", x, rhs, axes, as_semiring("contract", semiring))


def _picks_a_term(semiring: Semiring) -> bool:
    """Whether the semiring's sum is idempotent, as a maximum is: one plus one is one."""
    if semiring.add in (jnp.maximum, jnp.minimum):
        return True
    with jax.ensure_compile_time_eval():
        one = jnp.asarray(semiring.one)
        return bool(semiring.add(one, one) == one)


@register()
def contract_with_argmax(
    x: Tensor,
    rhs: Tensor,
    axes: Axes = REQUIRED,
    semiring: Semiring = REQUIRED,
    *,
    axis: Axes | None = None,
) -> tuple[Tensor, dict[str, Tensor]]:
    """``contract`` over a semiring whose sum picks a term, and where on each axis that term is.

    Other arguments are those of ``contract``.

    Args:
        semiring: One whose sum picks a term, such as ``na.semirings.MAX_PLUS``.

    Returns:
        The result of ``contract``, and a dict that gives, for each of ``axes``, the winning
        positions as an int Tensor with the result's axes. The first wins a tie, row-major in the
        order of ``axes``. An empty axis has the winner -1.

    Example:
        >>> a, b = Tensor([0.0, 3.0, 4.0], "k"), Tensor([1.0, 2.0, 1.0], "k")
        >>> value, winners = a.contract_with_argmax(b, "k", na.semirings.MAX_PLUS)
        >>> value.item(), winners["k"].item()
        (5.0, 1)
    """
    axes = axes_or_axis("contract_with_argmax", axes, axis)
    op = "contract_with_argmax"
    if semiring is REQUIRED:
        raise TypeError(f"{op} needs a semiring, such as na.semirings.MAX_PLUS.")
    semiring = as_semiring(op, semiring)
    summed = as_names(op, axes)
    if not _picks_a_term(semiring):
        raise ValueError(
            f"{op} has no winner over {semiring}, which blends its terms. Try MAX_PLUS."
        )
    value, *winners = _over_semiring(op, x, rhs, summed, semiring, winners=len(summed))
    return value, dict(zip(summed, winners, strict=True))


@register()
def diagonal(x: Tensor, a: str, b: str, axis: str) -> Tensor:
    """The values at which two axes have the same position, whose sum is the trace.

    Args:
        a: One of the two axes.
        b: The other, with the same extent.
        axis: The name of the diagonal.

    Returns:
        The axes of ``x``, with ``axis`` in place of the earlier of the two, and the other gone.
    """
    op = "diagonal"
    shape = shape_of(op, x)
    pair = as_names(op, (a, b))
    names = replaced(op, shape, pair, (as_name(op, axis),))
    if shape[a] != shape[b]:
        raise AxisError(f"{op} of {shape} needs {a!r} and {b!r} to have the same extent.")
    return apply(matrices.diagonal, names, x, axes=positions(op, shape, pair))


@register()
def outer(x: Tensor, rhs: Tensor, op: Callable[[Tensor, Tensor], Tensor] = mul) -> Tensor:
    """The product, or another op, of every pairing of the axes that two Tensors do not share.

    Shared axes still align. The axes of ``x`` come first.

    Args:
        op: An elementwise function of two Tensors, such as ``na.sub``.

    Example:
        >>> Tensor([1, 2], "i").outer(Tensor([1, 10], "j")).to_list()
        [[1, 10], [2, 20]]
        >>> Tensor([1, 2], "i").outer(Tensor([1, 10], "j"), na.sub).to_list()
        [[0, -9], [1, -8]]
    """
    if op is mul:
        return product("outer", x, rhs, ())
    rule = "outer needs op to be an elementwise function of two Tensors, such as na.sub"
    if not callable(op):
        raise TypeError(f"{rule}, but got {op!r:.40}.")
    shape = union("outer", shape_of("outer", x), shape_of("outer", rhs))
    result = op(*broadcast_tensors(x, rhs))
    if not isinstance(result, Tensor):
        raise TypeError(f"{rule}, but it returned {type(result).__name__}.")
    if dict(result.shape) != dict(shape):
        raise AxisError(f"{rule}, but it turned {shape} into {result.shape}.")
    return result if result.names == tuple(shape) else permute(result, *shape)


@register()
def matmul(x: Tensor, rhs: Tensor, axis: str | None = None) -> Tensor:
    """The matrix product ``x @ rhs``: ``contract`` over one axis, by default the only one shared.

    ``axis`` is needed if the two share more than one. The arguments are those of ``contract``.
    """
    if axis is not None:
        return product("matmul", x, rhs, as_name("matmul", axis))
    a, b = shape_of("matmul", x), shape_of("matmul", rhs)
    shared = [name for name in a if name in b]
    if len(shared) != 1:
        if shared:
            found = f"they share {quoted(shared)}"
            fix = " Choose with matmul(rhs, axis)."
        else:
            found = "they share none"
            fix = did_you_mean(b, a) or " Use rename()."
        raise AxisError(f"matmul of {a} and {b} needs exactly one shared axis, but {found}.{fix}")
    return product("matmul", x, rhs, shared[0])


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


@register()
def tensordot(x: Tensor, rhs: Tensor, axes_a: Picks, axes_b: Picks) -> Tensor:
    """Multiply two Tensors and sum over pairs of axes, whose names may differ.

    Args:
        x: ``axes_a``, and any others.
        rhs: ``axes_b``, and others whose names differ from the others of ``x``: no axis is batched.
        axes_a: An axis of ``x``, or a sequence of them, by name or by stored position.
        axes_b: As many axes of ``rhs``, with the same extents in turn.

    Example:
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
    rows = minus(a, left)
    columns = minus(b, right)
    names = distinct(op, (*rows, *columns), a, b)
    rhs_view, inner_last = right_operand(b, (), right, columns)
    views = view(a, (*rows, *left)), rhs_view
    groups = Groups(0, len(left), tuple(range(len(names))), inner_last)
    if left:
        refuse_bool_sum(op, x, rhs)
    return apply(kernels.contract, names, x, rhs, views=views, groups=groups)
