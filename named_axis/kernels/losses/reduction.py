"""Masking and reducing, written once for every loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from named_axis.kernels.elementwise.masks import invalid_unless
from named_axis.kernels.precision import DType, cast_all, result_dtype, working_dtype
from named_axis.kernels.reductions.sums import AxisNumbers

# A formula takes aligned arrays and returns the losses, with any reduced axes removed. It may
# return a pair instead: the losses, and how much each counts in the denominator of a mean.
Formula = Callable[..., Array | tuple[Array, Array]]


class Roles(NamedTuple):
    """The parameters of a formula that are operands, grouped by how each is prepared."""

    predictions: tuple[str, ...]
    """They decide the dtype, and they alone get a gradient."""
    constants: tuple[str, ...]
    """Cast to the dtype of the predictions."""
    indices: tuple[str, ...]
    """Passed as they are."""


def loss_dtypes(asked: DType | None, *predictions: Array | None) -> tuple[DType, DType]:
    """The dtype of a loss, and the one to compute it in."""
    given = result_dtype(*predictions, inexact=True)
    dtype = jnp.finfo(given).dtype if asked is None else asked
    return dtype, np.promote_types(working_dtype(given), working_dtype(dtype))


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


def weighted(weight: Array | None, value: Array) -> Array:
    """``weight * value``, where a weight of zero gives zero even for an infinite value."""
    return value if weight is None else weight * jnp.where(weight == 0, 0, value)


def by_sign(targets: Array, alike: Array, unlike: Array) -> Array:
    """A traced target that is neither 1 nor -1 gives NaN.

    Such a target selects ``alike``, which has no hinge that could zero the gradient.
    """
    return invalid_unless(jnp.where(targets == -1, unlike, alike), jnp.abs(targets) == 1)


def as_constants(dtype: DType, *arrays: Array | None) -> list[Array]:
    """Targets and weights: in the dtype to compute in, and with no gradient."""
    return lax.stop_gradient(cast_all(dtype, *arrays))


def evaluate(
    keep: Array | None,
    *operands: Array | None,
    formula: Formula,
    roles: Roles,
    axes: AxisNumbers,
    reduction: str,
    dtype: DType | None,
    **static: Any,
) -> Array:
    """Call ``formula`` with the operands that ``roles`` names, then mask and reduce its losses."""
    given = dict(zip(roles.predictions + roles.constants + roles.indices, operands, strict=True))
    dtype, work = loss_dtypes(dtype, *(given[name] for name in roles.predictions))
    predictions = cast_all(work, *(given[name] for name in roles.predictions))
    constants = as_constants(work, *(given[name] for name in roles.constants))
    if keep is not None:
        # Selecting the inputs too stops a NaN in what is left out from reaching any gradient.
        predictions = [jnp.where(keep, each, 1) for each in predictions]
        keep = keep.squeeze(axes) if keep.ndim else keep
    given.update(zip(roles.predictions, predictions, strict=True))
    given.update(zip(roles.constants, constants, strict=True))
    if axes:
        static["axes"] = axes
    result = formula(**given, **static)
    losses, counts = result if isinstance(result, tuple) else (result, None)
    return reduced(losses, counts, keep, reduction).real.astype(dtype)
