"""``mask=`` and ``reduction=``, written once for every loss."""

from collections.abc import Callable
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array, lax

from named_axis.axes import Axes, Shape, require_within
from named_axis.checks import as_mask, concrete, require_choice
from named_axis.core import Named, Operand, apply, operand_shape, plan_of
from named_axis.kernels.precision import is_inexact, result_dtype, working_dtype
from named_axis.ops.structure import broadcast_tensors
from named_axis.tensor import Tensor

Reduction = Literal["none", "mean", "sum"]

# A formula takes aligned arrays and gives the losses, with any reduced axes removed. It may give
# a pair instead: the losses, and how much each counts in the denominator of a mean.
Formula = Callable[..., Array | tuple[Array, Array]]


def reduced(losses: Array, counts: Array | None, keep: Array | None, reduction: str) -> Array:
    """Zero the losses that ``keep`` leaves out, and reduce."""
    if keep is not None:
        losses = jnp.where(keep, losses, 0)
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    if counts is None and keep is None:
        return losses.mean()
    counted = jnp.where(True if keep is None else keep, 1 if counts is None else counts, 0)
    return losses.sum() / jnp.broadcast_to(counted, losses.shape).sum(dtype=losses.dtype)


def _kernel(
    *operands: Any,
    formula: Formula,
    inputs: int,
    axes: tuple[int, ...],
    reduction: str,
    **static: Any,
) -> Array:
    *arrays, keep = operands
    dtype = result_dtype(*arrays[:inputs], inexact=True)
    work = working_dtype(dtype)

    def prepared(i: int, array: Array | None) -> Array | None:
        if array is None or not (i < inputs or is_inexact(array.dtype)):
            return array
        array = array.astype(work)
        if i >= inputs:
            return lax.stop_gradient(array)
        # Selecting the inputs too stops a NaN in what is left out from reaching any gradient.
        return array if keep is None else jnp.where(keep, array, 1)

    result = formula(
        *(prepared(i, array) for i, array in enumerate(arrays)),
        **({"axes": axes} if axes else {}),
        **static,
    )
    losses, counts = result if isinstance(result, tuple) else (result, None)
    kept = keep if keep is None or keep.ndim == 0 else keep.squeeze(axes)
    return reduced(losses, counts, kept, reduction).astype(dtype)


def checked_mask(op: str, mask: Operand | None, reduction: str, losses: Shape) -> Any:
    """Check the two shared options, for unreduced losses of a given shape."""
    require_choice(op, "reduction", reduction, ("none", "mean", "sum"))
    require_within(op, "a mask", operand_shape(op, mask), losses)
    return as_mask(op, mask)


def evaluate(
    op: str,
    formula: Formula,
    inputs: tuple[Operand, ...],
    constants: tuple[Operand | None, ...],
    axes: Axes = (),
    *,
    reduction: Reduction,
    mask: Operand | None,
    **static: Any,
) -> Tensor:
    """Run ``formula(*inputs, *constants)`` on aligned operands. Only ``inputs`` get a gradient."""
    operands: Any = (*inputs, *constants)
    plan = plan_of(op, operands, axes)
    extents = {name: n for x in operands if isinstance(x, Named) for name, n in x.shape.items()}
    keep = checked_mask(op, mask, reduction, Shape(extents).pick(*plan.others))
    result: Tensor = apply(
        _kernel,
        plan.others if reduction == "none" else (),
        *operands,
        keep,
        views=plan_of(op, (*operands, keep), axes).views,
        formula=formula,
        inputs=len(inputs),
        axes=plan.axes,
        reduction=reduction,
        **static,
    )
    return result


def kept(value: Any, mask: Any, filler: float) -> Any:
    """``value`` as value checks should see it: with ``filler`` wherever ``mask`` leaves it out."""
    if not isinstance(mask, Tensor) or not isinstance(value, Tensor):
        return value
    if concrete(value) is None or concrete(mask) is None:
        return None
    value, mask = broadcast_tensors(value.detach(), mask)
    return value.masked_fill(mask.logical_not(), filler)
