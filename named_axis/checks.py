"""Checks of arguments and values. A value that is traced, or on another host, is let through."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import NDArray

from named_axis.axes import is_symbolic
from named_axis.core import Tensor, apply, elementwise, operand_shape
from named_axis.errors import AxisError, did_you_mean, quoted
from named_axis.host import require_unmasked
from named_axis.kernels import integers, masks

_T = TypeVar("_T")

Key: TypeAlias = jax.Array | Tensor
"""One JAX random key, bare or in a Tensor without axes."""


def concrete(value: object) -> NDArray[Any] | None:
    """The numbers in an operand, if they can be read here and now."""
    array = value._array if isinstance(value, Tensor) else value
    if isinstance(array, jax.core.Tracer):
        return None
    if isinstance(array, jax.Array):
        if not array.is_fully_addressable:
            return None
    elif not isinstance(array, int | float | np.generic | np.ndarray):
        return None
    values = np.asarray(array)
    return values.astype(np.float32) if values.dtype == jnp.bfloat16 else values


def requirement(rule: str, holds: Callable[[Any], Any]) -> Callable[..., None]:
    """A check, ``require(op, name=value)``, that every concrete value follows a rule."""

    def require(op: str, **arguments: object) -> None:
        for name, value in arguments.items():
            if isinstance(value, int | float):
                if not holds(value):
                    raise ValueError(f"{op} needs {name} to be {rule}, but got {value}.")
                continue
            if value is None:
                raise TypeError(f"{op} needs {name} to be a number, but got None.")
            if not isinstance(value, np.ndarray):
                operand_shape(op, value)
            values = concrete(value)
            if values is not None and not np.all(holds(values)):
                found = "some of the values are not" if values.ndim else f"got {values}"
                raise ValueError(f"{op} needs {name} to be {rule}, but {found}.")

    return require


require_number = requirement("a number", lambda v: v == v)
require_finite = requirement("finite", lambda v: abs(v) < math.inf)
require_positive = requirement("finite and positive", lambda v: (v > 0) & (v < math.inf))
require_non_negative = requirement("finite and at least 0", lambda v: (v >= 0) & (v < math.inf))
require_non_zero = requirement("finite and not 0", lambda v: (v != 0) & (abs(v) < math.inf))
require_not_below_zero = requirement("at least 0", lambda v: np.logical_not(v < 0))
require_probability = requirement("between 0 and 1", lambda v: (v >= 0) & (v <= 1))
require_binary = requirement("bool, or 0 and 1", lambda v: (v == 0) | (v == 1))


def require_given(op: str, **arguments: object) -> None:
    """Check that operands which have no default are not None."""
    for name, value in arguments.items():
        if value is None:
            raise TypeError(f"{op} needs {name} to be a Tensor or a number, but got None.")


def require_real(op: str, *operands: object) -> None:
    """Check the operands of an op that is only for real numbers, as one that orders them is."""
    for x in operands:
        dtype = getattr(x, "dtype", None)
        if isinstance(x, complex) or (isinstance(dtype, np.dtype) and dtype.kind == "c"):
            raise TypeError(f"{op} has no meaning for complex numbers. Take abs() first.")


def require_ordered(op: str, **bounds: object) -> None:
    """Check that the first of two scalar bounds does not exceed the second."""
    low_name, high_name = bounds
    low = concrete(bounds[low_name])
    high = concrete(bounds[high_name])
    if low is not None and high is not None and low.ndim == high.ndim == 0 and low > high:
        raise ValueError(f"{op} needs {low_name} <= {high_name}, but got {low} and {high}.")


def require_choice(op: str, name: str, value: object, choices: Collection[str]) -> None:
    """Check an option that is one of a few strings."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"{op} needs {name} to be one of {quoted(choices)}, but got {value!r}."
            f"{did_you_mean([str(value)], choices)}"
        )


def as_int(op: str, name: str, value: Any, at_least: int | None = None) -> int:
    """An argument that has to be a static int."""
    if is_symbolic(value):
        return value  # type: ignore[no-any-return]
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{op} needs {name} to be a Python int, but it is traced. It decides a shape, so "
            "make it a static argument of jit."
        )
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{op} needs {name} to be an int, but got {type(value).__name__}.")
    require_unmasked(op, value)
    number = operator.index(value)
    if at_least is not None and number < at_least:
        raise ValueError(f"{op} needs {name} to be at least {at_least}, but got {number}.")
    return number


def as_flag(op: str, name: str, value: object) -> bool:
    """An argument that has to be True or False, and not a second axis name in its place."""
    if not isinstance(value, int | np.bool_):
        hint = " For several axes, pass a tuple." if isinstance(value, str) else ""
        raise TypeError(f"{op} needs {name} to be a bool, but got {type(value).__name__}.{hint}")
    return bool(value)


def require_fits(op: str, x: object, *values: object, exactly: bool = False) -> None:
    """Check that Python ints will not wrap round in the dtype of ``x``, if that is an integer.

    With ``exactly``, for a result that keeps that dtype, floats are refused too.
    """
    if not isinstance(x, Tensor) or jnp.issubdtype(x.dtype, jnp.inexact):
        return
    for value in values:
        if exactly and jnp.issubdtype(getattr(value, "dtype", type(value)), jnp.inexact):
            raise TypeError(f"{op} would cut a float down to {x.dtype}. Use astype() on one side.")
        if x.dtype.kind in "iu" and isinstance(value, int | np.integer):
            limits = np.iinfo(x.dtype)
            if not limits.min <= value <= limits.max:
                raise ValueError(f"{op} got {value}, which {x.dtype} cannot hold. Use astype().")


def require_storable(op: str, dtype: np.dtype[Any], value: object) -> None:
    """Check that concrete values are within the range of ``dtype``, if that is an integer."""
    if not jnp.issubdtype(dtype, jnp.integer) or getattr(value, "dtype", object) == dtype:
        return
    values = concrete(value)
    if values is None or not values.size or np.iscomplexobj(values):
        return
    limits = jnp.iinfo(dtype)
    for extreme in (values.min(keepdims=True).item(), values.max(keepdims=True).item()):
        if not limits.min - 1 < extreme < limits.max + 1:
            raise ValueError(f"{op} got {extreme}, which {dtype} cannot hold. Use astype().")


def as_stored(op: str, dtype: np.dtype[Any], value: Any) -> Any:
    """An array or a number to store as ``dtype``. A traced int that would wrap is made invalid."""
    require_storable(op, dtype, value)
    return integers.as_fill(value, dtype) if isinstance(value, jax.Array) else value


def require_holds(op: str, dtype: DTypeLike, *values: int) -> None:
    """Check that the ints which an op may make fit the dtype that it was asked for."""
    chosen = as_dtype(dtype)
    for value in values:
        if chosen.kind in "iu" and not is_symbolic(value):
            limits = np.iinfo(chosen)
            if not limits.min <= value <= limits.max:
                raise ValueError(
                    f"{op} reaches {value}, which {chosen} cannot hold. Pass a wider dtype."
                )


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """A dtype as JAX will use it: ``float`` is float32 unless 64 bits are enabled."""
    return np.dtype(jnp.result_type(dtype))


def require_scalars(op: str, **arguments: object) -> None:
    """Check that operands have no axes."""
    for name, value in arguments.items():
        if shape := operand_shape(op, value):
            raise AxisError(
                f"{op} needs {name} to be a scalar, but it has the shape {shape}. "
                "For one value a row, use na.vmap."
            )


def as_mask(op: str, mask: Any, name: str = "mask") -> Any:
    """A mask of bools or of zeros and ones, as bools. None stays None.

    A traced one cannot be checked here, so the op also has to use ``guarded``.
    """
    if mask is None or isinstance(mask, bool):
        return mask
    operand_shape(op, mask)
    if getattr(mask, "dtype", None) == np.bool_:
        return mask
    try:
        require_binary(op, **{name: mask})
    except ValueError as error:
        raise ValueError(f"{error} To invert zeros and ones, use logical_not(), not ~.") from None
    return elementwise(op, masks.is_true, mask) if isinstance(mask, Tensor) else mask != 0


def guarded(x: _T, mask: Any) -> _T:
    """``x``, made invalid if a mask that ``as_mask`` could not read is not all zeros and ones.

    Guard an op's result for the sake of its value, and its operands for the sake of their
    gradients, which the mask might otherwise set to zero. A bool mask adds nothing to the program.
    """
    if not isinstance(x, Tensor) or getattr(mask, "dtype", np.bool_) == np.bool_:
        return x
    if concrete(mask) is not None:
        return x
    return apply(masks.invalid_unless_binary, x.names, x, mask)  # type: ignore[return-value]


def comparable(value: Any) -> Any:
    """An operand of a comparison with integers. ``jit`` refuses an int beyond the default dtype."""
    if not isinstance(value, int | np.integer):
        return value
    signed = np.iinfo(jax.dtypes.canonicalize_dtype(np.int64))
    unsigned = np.iinfo(jax.dtypes.canonicalize_dtype(np.uint64))
    if signed.min <= value <= signed.max:
        return value
    if 0 <= value <= unsigned.max:
        return jnp.asarray(unsigned.dtype.type(value))
    return math.inf if value > 0 else -math.inf


def require_integers(op: str, **arguments: Any) -> None:
    """Check that operands are ints, or Tensors of ints."""
    for name, value in arguments.items():
        operand_shape(op, value)
        dtype = getattr(value, "dtype", type(value))
        if not (is_symbolic(value) or jnp.issubdtype(dtype, jnp.integer)):
            raise TypeError(
                f"{op} needs {name} to hold integers, but got {np.dtype(dtype)}. "
                "Convert it with astype(int)."
            )


def require_in_range(op: str, name: str, index: object, extent: int, of: str) -> None:
    """Check that ``0 <= index < extent``; ``of`` says what it is an index of."""
    values = concrete(index)
    if values is None or not values.size or is_symbolic(extent):
        return
    for extreme in (values.min(), values.max()):
        if not 0 <= extreme < extent:
            raise IndexError(
                f"{op} got the {name} {extreme} for {of}. It must be at least 0 and below {extent}."
            )


def as_key(op: str, key: object) -> jax.Array:
    """One JAX random key, which may come as a 0-d Tensor."""
    array = key._array if isinstance(key, Tensor) else key
    if not isinstance(array, jax.Array):
        found = type(key).__name__
    elif _is_one_key(array):
        return array
    else:
        found = jax.typeof(array).str_short()
    raise TypeError(f"{op} needs one JAX random key, such as jax.random.key(0), but got {found}.")


def _is_one_key(array: jax.Array) -> bool:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return array.ndim == 0
    return array.dtype == np.uint32 and array.ndim == 1  # As jax.random.PRNGKey makes them.
