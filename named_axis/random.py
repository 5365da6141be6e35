"""Random draws. They fill a shape row-major, so they are among the ops that see axis order."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from named_axis.axes import Shape, ShapeLike, as_name, as_shape, require_within
from named_axis.checks import (
    as_dtype,
    as_key,
    concrete,
    require_finite,
    require_integers,
    require_non_negative,
    require_ordered,
    require_probability,
)
from named_axis.conversion import Placement
from named_axis.core import Operand, apply, elementwise, operand_shape, plan_of
from named_axis.creation import finished
from named_axis.kernels import draws, xorshift
from named_axis.tensor import Tensor

_Stream = Callable[[int, int], Any]


def _is_seed(op: str, seed: object) -> bool:
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer):
        return False
    if not 0 <= int(seed) < 2**64:
        raise ValueError(f"{op} needs an int seed from 0 to 2**64 - 1, but got {seed}.")
    return True


def _target(op: str, shape: ShapeLike, **parameters: Operand) -> Shape:
    target = as_shape(op, shape)
    for name, parameter in parameters.items():
        require_within(op, name, operand_shape(op, parameter), target)
    return target


def _float_dtype(op: str, dtype: DTypeLike | None) -> np.dtype[Any]:
    chosen = as_dtype(float if dtype is None else dtype)
    if not jnp.issubdtype(chosen, jnp.floating):
        raise TypeError(f"{op} draws floats, but got the dtype {chosen}. For ints, use randint().")
    return chosen


def _from_stream(stream: _Stream, seed: int, shape: Shape, shift: Any, scale: Any) -> Tensor:
    values = stream(int(seed), math.prod(shape.values())).reshape(tuple(shape.values()))
    if all(isinstance(each, int | float | np.number) for each in (shift, scale)):
        # On the host, where no compiler can fuse the two roundings into one.
        return Tensor(np.float32(shift) + values * np.float32(scale), shape)
    return Tensor(values, shape).mul(scale).add(shift)


def uniform(
    shape: ShapeLike,
    seed: Any,
    low: Operand = 0,
    high: Operand = 1,
    *,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """Uniform draws from ``[low, high)``. ``seed`` is a JAX key, or an int for the xorshift stream.

    That stream is the same on every machine, but weak: seeds 0 and 1 coincide, and for a seed
    below 1024 the first draw is ``low``. Use keys for training.

    >>> (na.uniform({"i": 3}, 42) * 2**24).to_list()
    [0.0, 10488490.0, 9114425.0]
    """
    op = "uniform"
    shape, chosen = _target(op, shape, low=low, high=high), _float_dtype(op, dtype)
    require_finite(op, low=low, high=high)
    require_ordered(op, low=low, high=high)
    if _is_seed(op, seed):
        ends: Any = [np.float32(e) if isinstance(e, int | float) else e for e in (low, high)]
        drawn = _from_stream(xorshift.uniform, seed, shape, ends[0], ends[1] - ends[0])
        if chosen.itemsize < 4:  # Rounding must not reach the open end.
            drawn = elementwise(op, draws.below, drawn.astype(chosen), low, high)
    else:
        unit = Tensor(
            draws.filling(jax.random.uniform, as_key(op, seed), shape.values(), chosen), shape
        )
        drawn = elementwise(op, draws.between, unit, low, high)
    return finished(drawn, shape, chosen, device)


def normal(
    shape: ShapeLike,
    seed: Any,
    mean: Operand = 0,
    std: Operand = 1,
    *,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """Normal draws. ``seed`` is a JAX key, or an int for Box-Muller on ``uniform``'s stream."""
    op = "normal"
    shape, chosen = _target(op, shape, mean=mean, std=std), _float_dtype(op, dtype)
    require_finite(op, mean=mean)
    require_non_negative(op, std=std)
    if _is_seed(op, seed):
        drawn = _from_stream(xorshift.normal, seed, shape, mean, std)
    else:
        unit = Tensor(
            draws.filling(jax.random.normal, as_key(op, seed), shape.values(), chosen), shape
        )
        drawn = unit * std + mean
    return finished(drawn, shape, chosen, device)


def bernoulli(key: Any, p: Operand, shape: ShapeLike | None = None) -> Tensor:
    """Bools that are true with probability ``p``, in ``shape`` or else in the shape of ``p``."""
    op = "bernoulli"
    target = _target(op, operand_shape(op, p) if shape is None else shape, p=p)
    require_probability(op, p=p)
    return Tensor(draws.filling(jax.random.uniform, as_key(op, key), target.values()), target) < p


def randint(
    key: Any,
    shape: ShapeLike,
    low: Operand,
    high: Operand,
    *,
    dtype: DTypeLike = int,
    device: Placement | None = None,
) -> Tensor:
    """Uniform integers from ``low`` up to, but not including, ``high``."""
    op = "randint"
    shape = _target(op, shape, low=low, high=high)
    require_integers(op, low=low, high=high)
    ends: Any = [
        end.broadcast_to(shape).array if isinstance(end, Tensor) else end for end in (low, high)
    ]
    first, last = map(concrete, ends)
    if first is not None and last is not None and np.any(first >= last):
        raise ValueError(f"{op} needs low < high, or there is nothing to draw.")
    array = jax.random.randint(as_key(op, key), tuple(shape.values()), ends[0], ends[1], dtype)
    return Tensor(array, shape, device=device)


def categorical(key: Any, logits: Tensor, axis: str) -> Tensor:
    """Draw a position along ``axis`` with the probabilities ``softmax(logits)``.

    >>> na.categorical(jax.random.key(0), Tensor([-50.0, 50.0], "vocab"), "vocab").item()
    1
    """
    op = "categorical"
    plan = plan_of(op, (logits,), as_name(op, axis))
    if (values := concrete(logits)) is not None:
        peaks = values.astype(float).max(plan.axes[0], initial=-np.inf)
        if not np.isfinite(peaks).all():
            raise ValueError(f"{op} of {logits.shape} got NaN, +inf, or only -inf along {axis!r}.")
    return apply(draws.categorical, plan.others, logits, as_key(op, key), axis=plan.axes[0])
