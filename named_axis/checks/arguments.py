"""Checks of arguments: types, dtypes, masks, indices and keys."""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from named_axis.checks.values import (
    _binary,
    _is_traced,
    array_module,
    below,
    concrete,
    readable,
    require_that,
)
from named_axis.core.apply import apply, elementwise
from named_axis.core.axes import is_symbolic
from named_axis.core.base import Tensor, extent_of, operand_shape
from named_axis.core.errors import AxisError, did_you_mean, quoted
from named_axis.core.host import require_unmasked
from named_axis.kernels import integers, predicates
from named_axis.kernels.elementwise import masks

_T = TypeVar("_T")

Key: TypeAlias = jax.Array | Tensor
"""One JAX random key, or a Tensor of them."""


def require_given(op: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is None:
            raise TypeError(f"{op} needs {name} to be a Tensor or a number, but got None.")


def require_real(op: str, *operands: object) -> None:
    """Check the operands of an op that is only for real numbers, as one that orders them is."""
    for x in operands:
        dtype = getattr(x, "dtype", None)
        if isinstance(x, complex) or (isinstance(dtype, np.dtype) and dtype.kind == "c"):
            raise TypeError(f"{op} has no meaning for complex numbers. Take abs() or .real first.")


def require_ordered(op: str, **bounds: object) -> None:
    """Check that the first of two scalar bounds does not exceed the second."""
    low_name, high_name = bounds
    low = readable(bounds[low_name])
    high = readable(bounds[high_name])
    if low is None or high is None or low.ndim or high.ndim:
        return
    rule = f"{op} needs {low_name} <= {high_name}"
    require_that(
        ~below(high, low), lambda a, b: ValueError(f"{rule}, but got {a} and {b}."), low, high
    )


def require_choice(op: str, name: str, value: object, choices: Collection[str]) -> None:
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
        if isinstance(value, int | np.integer) and jnp.issubdtype(x.dtype, jnp.integer):
            limits = np.iinfo(x.dtype)
            if not limits.min <= value <= limits.max:
                raise ValueError(f"{op} got {value}, which {x.dtype} cannot hold. Use astype().")


def require_storable(op: str, dtype: np.dtype[Any], value: object) -> None:
    """Check that readable values are within the range of ``dtype``, if that is an integer."""
    if not jnp.issubdtype(dtype, jnp.integer) or getattr(value, "dtype", object) == dtype:
        return
    values = readable(value)
    if values is None or not values.size or np.iscomplexobj(values):
        return

    def explain(found: object) -> ValueError:
        return ValueError(f"{op} got {found}, which {dtype} cannot hold. Use astype().")

    if _is_traced(values):
        require_that(predicates.fits(values, dtype), explain, values)
        return
    limits = jnp.iinfo(dtype)
    for extreme in (values.min(keepdims=True).item(), values.max(keepdims=True).item()):
        require_that(limits.min - 1 < extreme < limits.max + 1, explain, extreme)


def as_stored(op: str, dtype: np.dtype[Any], value: Any) -> Any:
    """An array or a number to store as ``dtype``. A traced int that would wrap is made invalid."""
    require_storable(op, dtype, value)
    return integers.as_fill(value, dtype) if isinstance(value, jax.Array) else value


def require_holds(op: str, dtype: DTypeLike, *values: Any) -> None:
    """Check that the ints which an op may make fit the dtype that it was asked for."""
    chosen = as_dtype(dtype)

    def explain(found: object) -> ValueError:
        return ValueError(f"{op} reaches {found}, which {chosen} cannot hold. Pass a wider dtype.")

    for value in values:
        if chosen.kind in "iu" and not is_symbolic(value):
            limits = np.iinfo(chosen)
            is_beyond = below(value, limits.min) | below(limits.max, value)
            require_that(array_module(value).logical_not(is_beyond), explain, value)


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """A dtype as JAX will use it: ``float`` is float32 unless 64 bits are enabled."""
    return np.dtype(jnp.result_type(dtype))


def require_scalars(op: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if shape := operand_shape(op, value):
            raise AxisError(
                f"{op} needs {name} to be a scalar, but it has the shape {shape}. "
                "For one value a row, use na.vmap."
            )


def as_mask(op: str, mask: Any, name: str = "mask", fix: str = "") -> Any:
    """A mask of bools or of zeros and ones, as bools. None stays None.

    Only ``check_values`` checks a traced one, so the op also has to use ``guarded``.
    """
    if mask is None or isinstance(mask, bool):
        return mask
    operand_shape(op, mask)
    if getattr(mask, "dtype", None) == np.bool_:
        return mask
    _binary(f" To invert zeros and ones, use logical_not(), not ~.{fix}")(op, **{name: mask})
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


def require_integers(op: str, **arguments: Any) -> None:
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
    values = readable(index)
    if values is None or not values.size or is_symbolic(extent):
        return

    def explain(found: object) -> IndexError:
        rule = f"It must be at least 0 and below {extent}."
        return IndexError(f"{op} got the {name} {found} for {of}. {rule}")

    lowest = values.min()
    highest = values.max()
    require_that(lowest >= 0, explain, lowest)
    require_that(below(highest, extent), explain, highest)


def from_the_end(position: Any, extent: int) -> Any:
    """A position that counts from the end if it is negative. One in a Tensor never does.

    A bare scalar array counts as an int does, since that is what ``jit`` makes of an int.
    """
    if isinstance(position, Tensor) or is_symbolic(position):
        return position
    if concrete(position) is not None:
        return int(position) + extent if int(position) < 0 else int(position)
    index = integers.as_index(position)
    return jnp.where((index < 0) & (index >= -extent), index + extent, index)


def window_start(op: str, verb: str, x: Tensor, axis: str, start: Any, length: int) -> Any:
    """Where ``length`` positions that lie within ``axis`` begin. An int may count from the end."""
    extent = extent_of(op, x, axis)
    require_scalars(op, start=start)
    require_integers(op, start=start)
    first = from_the_end(start, extent)
    is_int = isinstance(first, int)
    if is_symbolic(extent) or is_symbolic(length):
        return first

    def explain(given: object = None) -> IndexError:
        where = "" if given is None else f" from {given}"
        return IndexError(
            f"{op} cannot {verb} {length} positions{where} along {axis!r} of {x.shape}: "
            "the window must lie within the axis."
        )

    known = first if is_int else readable(first)
    if known is None:
        require_that(length <= extent, explain)
    else:
        is_inside = (known >= 0) & below(known, extent - length + 1)
        require_that(is_inside, explain, start if is_int else known)
    return first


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
