"""The checks and the call that the losses share, with ``mask=``, ``reduction=`` and ``dtype=``."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from named_axis.checks.arguments import as_dtype, as_mask, guarded, require_choice
from named_axis.checks.values import array_module, readable, requirement
from named_axis.core.apply import apply
from named_axis.core.axes import Shape, as_name, positions, require_within, view, widest
from named_axis.core.base import Operand, operand_shape, shape_of
from named_axis.kernels.losses.reduction import Formula, Roles, evaluate
from named_axis.ops.elementwise.masks import where
from named_axis.ops.shape.structure import broadcast_tensors
from named_axis.tensor import Tensor

Reduction = Literal["none", "mean", "sum"]

require_sign = requirement("1 or -1", lambda v: abs(v) == 1)


def checked_mask(op: str, mask: Operand | None, reduction: str, losses: Shape) -> Any:
    """Check the two shared options, for unreduced losses of a given shape."""
    require_choice(op, "reduction", reduction, ("none", "mean", "sum"))
    require_within(op, "a mask", operand_shape(op, mask), losses)
    return as_mask(op, mask)


def checked_dtype(op: str, dtype: DTypeLike | None) -> np.dtype[Any] | None:
    if dtype is None:
        return None
    chosen = as_dtype(dtype)
    if not jnp.issubdtype(chosen, jnp.floating):
        raise TypeError(f"{op} needs dtype to be a float dtype, such as float32, but got {chosen}.")
    return chosen


def mask_tensor(mask: Operand | None) -> Tensor:
    """A checked mask as a Tensor. No mask keeps everything."""
    if isinstance(mask, Tensor):
        return mask
    return Tensor(True if mask is None else mask)


def fill_masked(x: Tensor, mask: Operand | None, filler: int) -> Tensor:
    """``x`` with ``filler`` where a checked mask leaves it out, so that no NaN there spreads."""
    if mask is None:
        return x
    x, keep = broadcast_tensors(x, mask_tensor(mask))
    return where(keep, x, filler)


def _require_prediction(op: str, prediction: object, complex_ok: bool) -> None:
    if prediction is None:
        raise TypeError(f"{op} needs a Tensor or a number, but got None.")
    dtype = np.dtype(getattr(prediction, "dtype", type(prediction)))
    if dtype.kind == "c" and not complex_ok:
        raise TypeError(f"{op} has no meaning for complex numbers. Take abs() first.")


class Loss:
    """One call of a loss: its predictions, the axis that it consumes, and the shared options.

    Only the predictions get a gradient. Every other operand may only have axes that they have.
    Operands go by the names of the formula's parameters, and the first has to be a Tensor.
    """

    def __init__(
        self,
        op: str,
        predictions: Mapping[str, Operand],
        reduction: Reduction,
        mask: Operand | None,
        *axes: str,
        dtype: DTypeLike | None = None,
        complex_ok: bool = False,
    ) -> None:
        shape_of(op, next(iter(predictions.values())))
        self.op = op
        self.predictions = predictions
        self.reduction = reduction
        self.dtype = checked_dtype(op, dtype)
        self.axes = tuple(as_name(op, axis) for axis in axes)
        shapes = [operand_shape(op, each) for each in predictions.values()]
        self.shape = widest(op, *shapes)
        for prediction, shape in zip(predictions.values(), shapes, strict=True):
            _require_prediction(op, prediction, complex_ok)
            positions(op, shape, self.axes)
        self.rows = self.shape.without(*self.axes)
        self.given_mask = mask
        self.mask = checked_mask(op, mask, reduction, self.rows)

    def check(self, require: Callable[..., None], *, filler: float = 0, **operands: Any) -> None:
        """Apply a value check to what the mask keeps. ``filler`` is a value that passes it."""
        for name, operand in operands.items():
            require_within(self.op, name, operand_shape(self.op, operand), self.shape)
            if (values := kept(operand, self.mask, filler)) is not None:
                require(self.op, **{name: as_operand(values, operand)})

    def widened(self, x: Tensor) -> Tensor:
        """Floats in at least the dtype that was asked for, for a user's function to compute in."""
        if self.dtype is None or not isinstance(x, Tensor):
            return x
        is_narrower = (
            jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < self.dtype.itemsize
        )
        return x.astype(self.dtype) if is_narrower else x

    def evaluate(
        self,
        formula: Formula,
        constants: Mapping[str, Operand | None],
        indices: Mapping[str, Operand | None] | None = None,
        **static: Any,
    ) -> Tensor:
        """Mask and reduce ``formula(**predictions, **constants, **indices, **static)``."""
        if "targets" in constants and constants["targets"] is None:
            raise TypeError(f"{self.op} needs targets, but got None.")
        for name, constant in constants.items():
            require_within(self.op, name, operand_shape(self.op, constant), self.shape)
        indices = indices or {}
        predictions = (guarded(each, self.given_mask) for each in self.predictions.values())
        operands = (*predictions, *constants.values(), *indices.values())
        shapes = (operand_shape(self.op, operand) for operand in (self.mask, *operands))
        result = apply(
            evaluate,
            tuple(self.rows) if self.reduction == "none" else (),
            self.mask,
            *operands,
            views=tuple(view(shape, self.shape) if shape else None for shape in shapes),
            formula=formula,
            roles=Roles(tuple(self.predictions), tuple(constants), tuple(indices)),
            axes=positions(self.op, self.shape, self.axes),
            reduction=self.reduction,
            dtype=self.dtype,
            **static,
        )
        return guarded(result, self.given_mask)


def align_values(values: Any, stored: Sequence[str], wanted: Sequence[str]) -> Any:
    """Readable values with their axes in the order ``wanted``, the absent ones at extent 1."""
    values = values.transpose([stored.index(name) for name in wanted if name in stored])
    absent = [i for i, name in enumerate(wanted) if name not in stored]
    return array_module(values).expand_dims(values, absent)


def as_operand(values: Any, like: object) -> Any:
    """The result of ``kept``, ready for a value check: a traced array gets its names back."""
    return Tensor._wrap(values, like.names) if isinstance(like, Tensor) else values


def kept(value: Any, mask: Any, filler: float) -> Any:
    """The values to check, if they are readable, with ``filler`` where ``mask`` leaves one out."""
    values = readable(value)
    if mask is None:
        return values
    keep = readable(mask)
    if values is None or keep is None:
        return None
    value_names = getattr(value, "names", ())
    mask_names = getattr(mask, "names", ())
    # A value counts if any of the elements that share it is kept.
    mask_only = tuple(i for i, name in enumerate(mask_names) if name not in value_names)
    keep = keep.any(mask_only)
    shared = [name for name in mask_names if name in value_names]
    return array_module(values, keep).where(align_values(keep, shared, value_names), values, filler)
