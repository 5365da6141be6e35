"""``mask=`` and ``reduction=``, written once for every loss."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from named_axis.axes import Shape, as_name, positions, require_within, view, widest
from named_axis.checks import as_mask, concrete, require_choice, requirement
from named_axis.core import Operand, apply, operand_shape, shape_of
from named_axis.kernels.precision import DType, cast_all, widen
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


def weighted(weight: Array | None, value: Array) -> Array:
    """``weight * value``, where a weight of zero silences even an infinity."""
    return value if weight is None else weight * jnp.where(weight == 0, 0, value)


require_sign = requirement("1 or -1", lambda v: abs(v) == 1)


def by_sign(targets: Array, alike: Array, unlike: Array) -> Array:
    """A traced target that is neither 1 nor -1 gives NaN."""
    return jnp.where(targets == 1, alike, unlike) * jnp.where(jnp.abs(targets) == 1, 1, jnp.nan)


def as_constants(dtype: DType, *arrays: Array | None) -> list[Array]:
    """Targets and weights: in the dtype to compute in, and with no gradient."""
    return lax.stop_gradient(cast_all(dtype, *arrays))


def _kernel(
    keep: Array | None,
    *operands: Any,
    formula: Formula,
    ends: tuple[int, int],
    axes: tuple[int, ...],
    reduction: str,
    **static: Any,
) -> Array:
    dtype, inputs = widen(*operands[: ends[0]])
    constants = as_constants(inputs[0].dtype, *operands[ends[0] : ends[1]])
    if keep is not None:
        # Selecting the inputs too stops a NaN in what is left out from reaching any gradient.
        inputs = [jnp.where(keep, each, 1) for each in inputs]
        keep = keep.squeeze(axes) if keep.ndim else keep
    static |= {"axes": axes} if axes else {}
    result = formula(*inputs, *constants, *operands[ends[1] :], **static)
    losses, counts = result if isinstance(result, tuple) else (result, None)
    return reduced(losses, counts, keep, reduction).real.astype(jnp.finfo(dtype).dtype)


def checked_mask(op: str, mask: Operand | None, reduction: str, losses: Shape) -> Any:
    """Check the two shared options, for unreduced losses of a given shape."""
    require_choice(op, "reduction", reduction, ("none", "mean", "sum"))
    require_within(op, "a mask", operand_shape(op, mask), losses)
    return as_mask(op, mask)


class Loss:
    """One call of a loss: its predictions, the axis that it consumes, and the shared options.

    Only the predictions get a gradient. Every other operand may only have axes that they have.
    """

    def __init__(
        self,
        op: str,
        predictions: tuple[Any, ...],
        reduction: Reduction,
        mask: Operand | None,
        *axes: str,
        complex_ok: bool = False,
    ) -> None:
        shape_of(op, predictions[0])
        self.op, self.predictions, self.reduction = op, predictions, reduction
        self.axes = tuple(as_name(op, axis) for axis in axes)
        self.shape = widest(op, *(operand_shape(op, each) for each in predictions))
        for each in predictions:
            if each is None:
                raise TypeError(f"{op} needs a Tensor or a number, but got None.")
            if not complex_ok and np.dtype(getattr(each, "dtype", type(each))).kind == "c":
                raise TypeError(f"{op} has no meaning for complex numbers. Take abs() first.")
            positions(op, operand_shape(op, each), self.axes)
        self.rows = self.shape.without(*self.axes)
        self.mask = checked_mask(op, mask, reduction, self.rows)

    def check(self, require: Callable[..., None], filler: float, **operands: Any) -> None:
        """Apply a value check to what the mask keeps."""
        for name, operand in operands.items():
            require_within(self.op, name, operand_shape(self.op, operand), self.shape)
            if (values := kept(operand, self.mask, filler)) is not None:
                require(self.op, **{name: values})

    def evaluate(
        self,
        formula: Formula,
        constants: Mapping[str, Operand | None],
        indices: tuple[Operand | None, ...] = (),
        **static: Any,
    ) -> Tensor:
        """Reduce ``formula(*predictions, *constants, *indices)``; indices keep their dtype."""
        if constants.get("targets", 0) is None:
            raise TypeError(f"{self.op} needs targets, but got None.")
        for name, constant in constants.items():
            require_within(self.op, name, operand_shape(self.op, constant), self.shape)
        operands: Any = (self.mask, *self.predictions, *constants.values(), *indices)
        shapes = (operand_shape(self.op, operand) for operand in operands)
        result: Tensor = apply(
            _kernel,
            tuple(self.rows) if self.reduction == "none" else (),
            *operands,
            views=tuple(view(shape, self.shape) if shape else None for shape in shapes),
            formula=formula,
            ends=(len(self.predictions), len(self.predictions) + len(constants)),
            axes=positions(self.op, self.shape, self.axes),
            reduction=self.reduction,
            **static,
        )
        return result


def arranged(values: NDArray[Any], stored: Sequence[str], wanted: Sequence[str]) -> NDArray[Any]:
    """Values with their axes in the order ``wanted``, the absent ones at extent 1.

    Checks align in NumPy, because every JAX op that they ran would have to be compiled.
    """
    values = values.transpose([stored.index(name) for name in wanted if name in stored])
    return np.expand_dims(values, [i for i, name in enumerate(wanted) if name not in stored])


def kept(value: Any, mask: Any, filler: float) -> NDArray[Any] | None:
    """The values to check, if they are concrete, with ``filler`` where ``mask`` leaves one out."""
    values, keep = concrete(value), concrete(True if mask is None else mask)
    if values is None or keep is None:
        return None
    own, masked = (getattr(each, "names", ()) for each in (value, mask))
    # A value counts if any of the elements that share it is kept.
    keep = np.asarray(keep.any(tuple(i for i, name in enumerate(masked) if name not in own)))
    shared = [name for name in masked if name in own]
    return np.where(arranged(keep, shared, own), values, filler)
