"""Contracting a network of Tensors, a pair at a time, in the order that opt_einsum chooses."""

from __future__ import annotations

import math
from collections import Counter
from functools import lru_cache, reduce
from typing import NamedTuple

import jax.numpy as jnp
import opt_einsum

from named_axis.checks.arguments import as_mask, guarded
from named_axis.checks.values import require_number
from named_axis.core.apply import apply
from named_axis.core.axes import Axes, Names, Signature, as_names, bind, is_symbolic, minus, union
from named_axis.core.base import Tensor, signature_of
from named_axis.core.errors import AxisError, did_you_mean, quoted
from named_axis.core.registry import register
from named_axis.kernels.precision import is_inexact
from named_axis.kernels.products.semirings import element
from named_axis.kernels.shape.structure import astype
from named_axis.ops.products.contraction import as_semiring, product, refuse_bool_sum
from named_axis.ops.products.semirings import BOOLEAN, STANDARD, Semiring
from named_axis.ops.reductions.sums import sum as total
from named_axis.ops.shape.structure import in_order

_OP = "einsum"
_TYPICAL_EXTENT = 128  # The size assumed for a symbolic axis.


class _Plan(NamedTuple):
    unshared: tuple[Names, ...]
    """For each operand, the names that it alone has, to sum over first."""
    steps: tuple[tuple[int, int, Names], ...]
    """Which two to contract, over what. The result joins the end of the list."""
    largest: int


def _best_path(terms: list[Names], out: Names, extents: dict[str, int]) -> list[tuple[int, ...]]:
    """opt_einsum's order. Each step takes operands off a list, and appends their product."""
    symbols = {name: opt_einsum.get_symbol(i) for i, name in enumerate(extents)}
    *inputs, output = ("".join(symbols[name] for name in names) for names in (*terms, out))
    sizes = [tuple(max(extents[name], 1) for name in names) for names in terms]
    path, _ = opt_einsum.contract_path(f"{','.join(inputs)}->{output}", *sizes, shapes=True)
    return list(path)


@lru_cache(256)
def _plan(signatures: tuple[Signature, ...], out: Names) -> _Plan:
    shapes = [bind(_OP, signature) for signature in signatures]
    extents = {a: _TYPICAL_EXTENT if is_symbolic(n) else n for a, n in union(_OP, *shapes).items()}
    if missing := minus(out, extents):
        raise AxisError(
            f"{_OP} was asked for {quoted(missing)}, which none of its {len(shapes)} operands "
            f"has.{did_you_mean(missing, extents)}"
        )
    uses = Counter(name for names in (*shapes, out) for name in names)
    unshared = tuple(tuple(name for name in shape if uses[name] == 1) for shape in shapes)
    terms = [minus(shape, names) for shape, names in zip(shapes, unshared, strict=True)]

    waiting = list(range(len(terms)))
    steps = []
    for chosen in _best_path(terms, out, extents):
        left, *rest = sorted(waiting.pop(i) for i in sorted(chosen, reverse=True))
        for right in rest:
            shared = tuple(name for name in terms[left] if name in terms[right])
            uses.subtract(shared)
            summed = tuple(name for name in shared if uses[name] == 1)
            from_left = minus(terms[left], summed)
            from_right = minus(terms[right], shared)
            terms.append((*from_left, *from_right))
            steps.append((left, right, summed))
            left = len(terms) - 1
        waiting.append(left)
    made = (math.prod(extents[name] for name in names) for names in terms[len(shapes) :])
    return _Plan(unshared, tuple(steps), max(made, default=0))


def _summed_out(x: Tensor, names: Names, semiring: Semiring) -> Tensor:
    if not names:
        return x
    if semiring == STANDARD:
        return apply(astype, minus(x.names, names), total(x, names), dtype=x.dtype)
    extents = tuple(x.shape[name] for name in names)
    ones = x._wrap(jnp.full(extents, element(semiring.one, x.dtype)), names)
    return product(_OP, x, ones, names, semiring)


def _promoted(tensors: tuple[Tensor, ...], semiring: Semiring) -> list[Tensor]:
    """The operands in one dtype, so that the order of the pairs cannot change the result."""
    if semiring == BOOLEAN:
        return [as_mask(_OP, x, "each operand") for x in tensors]
    if semiring != STANDARD and not all(is_inexact(x.dtype) for x in tensors):
        return list(tensors)  # Each integer type has a zero of its own, so no cast is safe.
    dtype = jnp.result_type(*{x.dtype for x in tensors})
    return [x if x.dtype == dtype else apply(astype, x.names, x, dtype=dtype) for x in tensors]


@register(method=False)
def einsum(
    *tensors: Tensor, out: Axes, semiring: Semiring | None = None, max_elements: float = 2**30
) -> Tensor:
    """Multiply any number of Tensors, and sum over every name that is not in ``out``.

    Args:
        *tensors: A name may be in any number of them, and there may be any number of names.
        out: The names to keep, in the order of the result.
        semiring: Other meanings for "sum" and "multiply". The operands are reordered, so its
            product has to be commutative.
        max_elements: If the best order found has an intermediate larger than this, the call is
            refused before any work.

    Example:
        >>> a, b = na.ones({"i": 2, "j": 3}), na.ones({"j": 3, "k": 4})
        >>> na.einsum(a, b, na.ones({"j": 3}), out="i").to_list()
        [12.0, 12.0]
    """
    if not tensors:
        raise TypeError(f"{_OP} needs at least one Tensor.")
    if isinstance(tensors[0], str | list | tuple):
        raise TypeError(f"{_OP} takes Tensors one by one, with no formula: einsum(a, b, out='i').")
    require_number(_OP, max_elements=max_elements)
    names = as_names(_OP, out)
    semiring = as_semiring(_OP, semiring)
    plan = _plan(tuple(signature_of(_OP, x) for x in tensors), names)
    if plan.largest > max_elements:
        raise ValueError(
            f"{_OP} of {len(tensors)} Tensors would make an intermediate of {plan.largest:,} "
            f"elements, and the limit is {max_elements:,}. Raise max_elements to allow it."
        )
    sums = any(name not in names for x in tensors for name in x.names)
    if semiring == STANDARD and sums:
        refuse_bool_sum(_OP, *tensors)
    pairs = zip(_promoted(tensors, semiring), plan.unshared, strict=True)
    values = dict(enumerate(_summed_out(x, unshared, semiring) for x, unshared in pairs))
    for i, (left, right, summed) in enumerate(plan.steps, len(tensors)):
        values[i] = product(_OP, values.pop(left), values.pop(right), summed, semiring)
    result = in_order(_OP, values.popitem()[1], names)
    return reduce(guarded, tensors, result) if semiring == BOOLEAN else result
