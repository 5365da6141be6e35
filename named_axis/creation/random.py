"""Random draws. They fill a shape row-major, so they depend on the order of its axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from named_axis.checks.arguments import (
    Key,
    as_dtype,
    as_flag,
    as_int,
    require_holds,
    require_integers,
    require_ordered,
    require_real,
)
from named_axis.checks.conversion import Placement
from named_axis.checks.values import (
    below,
    concrete,
    readable,
    require_finite,
    require_non_negative,
    require_number,
    require_positive,
    require_probability,
    require_that,
    requirement,
)
from named_axis.core.apply import Kernel, along, apply, elementwise
from named_axis.core.axes import (
    Names,
    Shape,
    ShapeLike,
    as_name,
    as_shape,
    distinct,
    require_within,
    view,
)
from named_axis.core.base import Operand, extent_of, operand_shape, plan_of
from named_axis.core.host import snapshot
from named_axis.creation import blocks
from named_axis.creation.constants import finalise
from named_axis.kernels.elementwise.masks import invalid_unless
from named_axis.kernels.precision import result_dtype, working_dtype
from named_axis.kernels.random import draws, sampling, truncated, xorshift
from named_axis.kernels.random.keys import for_each_key
from named_axis.ops.random.keys import (
    apply_with_key,
    as_keys,
    expand_for_keys,
    require_key_in_place,
    slice_extents,
    with_key_axes,
)
from named_axis.ops.reductions.ordering import require_candidates
from named_axis.ops.shape.structure import broadcast_tensors
from named_axis.tensor import Tensor

Seed: TypeAlias = int | np.integer[Any]
_Stream: TypeAlias = Callable[[int, int], Any]


def _seed_or_key(op: str, seed: Seed | Key | None, key: Key | None) -> int | Key:
    """The one source of randomness that was given: an int for the xorshift stream, or a key."""
    if seed is None and key is None:
        raise TypeError(f"{op} needs a JAX random key, such as key=jax.random.key(0), or a seed.")
    if seed is not None and key is not None:
        raise TypeError(f"{op} got both a seed and a key. Pass only one of them.")
    if isinstance(seed, Mapping):
        raise TypeError(f"{op} got a shape as its seed. The order is {op}(shape, seed).")
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer):
        return as_keys(op, seed if key is None else key)
    if not 0 <= int(seed) < 2**64:
        raise ValueError(f"{op} needs an int seed from 0 to 2**64 - 1, but got {seed}.")
    return int(seed)


def _target(op: str, shape: ShapeLike, key: int | Key, **parameters: Operand) -> Shape:
    target = with_key_axes(op, as_shape(op, shape), key)
    for name, parameter in parameters.items():
        require_within(op, name, operand_shape(op, parameter), target)
    return target


def _float_dtype(op: str, dtype: DTypeLike | None, *, complex_ok: bool = False) -> np.dtype[Any]:
    chosen = as_dtype(float if dtype is None else dtype)
    if not jnp.issubdtype(chosen, jnp.inexact if complex_ok else jnp.floating):
        hint = (
            "For complex numbers, use normal()" if chosen.kind == "c" else "For ints, use randint()"
        )
        raise TypeError(f"{op} draws floats, but got the dtype {chosen}. {hint}.")
    return chosen


def _stacked(make: Callable[[jax.Array], jax.Array], key: Key, names: Names) -> Tensor:
    """``make(key)``, which has the axes ``names``, for each key."""
    if isinstance(key, Tensor):
        return Tensor(for_each_key(make, key.array), (*key.names, *names))
    return Tensor(make(key), names)


def _from_key(sample: Callable[..., Any], key: Key, shape: Shape, dtype: np.dtype[Any]) -> Tensor:
    """Half precision draws in float32: its own uniform draws are biased, and miss the tails."""
    own = shape.without(*key.names) if isinstance(key, Tensor) else shape
    make = partial(draws.draw, sample=sample, shape=tuple(own.values()), dtype=working_dtype(dtype))
    return _stacked(make, key, tuple(own))


def draw_with(kernel: Kernel, key: Key, shape: Shape, *parameters: Tensor, **static: Any) -> Tensor:
    """Fill ``shape`` by ``kernel(*parameters, key, shape=extents, **static)``, for each key.

    ``key`` comes from ``as_keys``, and ``shape`` from ``with_key_axes``. There is at least one
    parameter. Each has some of the axes of ``shape``, and broadcasts to the kernel's extents.
    """
    views = tuple(view(parameter.names, shape) for parameter in parameters)
    extents = slice_extents(shape, key)
    return apply_with_key(
        kernel, tuple(shape), *parameters, key=key, views=views, shape=extents, **static
    )


def _guarded(op: str, drawn: Tensor, parameter: Any, *, zero_ok: bool) -> Tensor:
    """NaN where a parameter that could not be checked is not finite and positive."""
    if concrete(parameter) is not None:
        return drawn
    is_valid = (parameter >= 0 if zero_ok else parameter > 0) & (parameter < math.inf)
    return elementwise(op, invalid_unless, drawn, is_valid)


def _require_uniform_bounds(op: str, dtype: np.dtype[Any], low: Operand, high: Operand) -> None:
    require_finite(op, low=low, high=high)
    top = np.float64(jnp.finfo(dtype).max)
    requirement(f"within the range of {dtype}", lambda v: abs(v) <= top)(op, low=low, high=high)
    if not (operand_shape(op, low) or operand_shape(op, high)):
        require_ordered(op, low=low, high=high)
        return
    start, end = _as_tensors(dtype, low, high)
    if (ordered := readable(start <= end)) is not None:
        require_that(ordered, lambda: ValueError(f"{op} needs low <= high at every position."))


def _as_tensors(dtype: np.dtype[Any], *bounds: Operand) -> Sequence[Tensor]:
    """The bounds with the same axes. Numbers are not rounded to half precision."""
    work = working_dtype(dtype)
    return broadcast_tensors(*(x if isinstance(x, Tensor) else Tensor(x, (), work) for x in bounds))


def _as_float32(bound: Operand) -> Any:
    """A Python number as a float32, the dtype of the stream. Anything else has a dtype already."""
    return np.float32(bound) if isinstance(bound, int | float) else bound


def _from_stream(stream: _Stream, seed: int, shape: Shape, shift: Any, scale: Any) -> Tensor:
    values = stream(seed, math.prod(shape.values())).reshape(tuple(shape.values()))
    if all(isinstance(each, int | float | np.number) for each in (shift, scale)):
        # On the host, where no compiler can fuse the two roundings into one.
        return Tensor(np.float32(shift) + values * np.float32(scale), shape)
    return Tensor(values, shape).mul(scale).add(shift)


def split_key(key: Key, shape: ShapeLike) -> Tensor:
    """A Tensor of new random keys: those of ``jax.random.split``, with named axes.

    Every draw takes such a Tensor as its key. Its result gains those axes, and each slice holds
    what that key would draw alone.

    Args:
        key: A JAX random key, or a Tensor of them, whose axes then come first.
        shape: The names and extents of the new axes.

    Example:
        >>> keys = na.split_key(jax.random.key(0), {"chain": 4})
        >>> na.normal({"coord": 2}, keys).shape
        Shape(chain=4, coord=2)
    """
    op = "split_key"
    require_key_in_place(op, "key, shape", key, shape=shape)
    key = as_keys(op, key)
    shape = as_shape(op, shape)
    if isinstance(key, Tensor):
        distinct(op, (*key.names, *shape), key.shape)
    elif key.dtype == np.uint32:
        key = jax.random.wrap_key_data(key)
    return _stacked(partial(jax.random.split, num=tuple(shape.values())), key, tuple(shape))


def uniform(
    shape: ShapeLike,
    seed: Seed | Key | None = None,
    low: Operand = 0,
    high: Operand = 1,
    *,
    key: Key | None = None,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """Uniform draws from ``[low, high)``.

    The stream of an int seed is the same on every machine, but weak: for a seed below 1024 the
    first draw is ``low``. Use keys for training.

    Gradients flow to the bounds.

    Args:
        shape: The names and extents: a mapping, or an iterable of ``Dim``.
        seed: A JAX random key; a Tensor of them from ``split_key``, whose axes the result gains;
            or an int from 0 to ``2**64 - 1`` for the xorshift stream.
        low: The lower bound: a number, or a Tensor with some of the axes of ``shape``.
        high: The upper bound, likewise. It is never drawn.
        key: A key or keys, in place of ``seed``. Giving both is a ``TypeError``.
        dtype: A float dtype; by default, JAX's float.
        device: A JAX device, a sharding, or a string such as ``"cpu"`` or ``"cuda:1"``.

    Example:
        >>> na.uniform({"batch": 2, "embed": 3}, key=jax.random.key(0), low=-1).shape
        Shape(batch=2, embed=3)
        >>> (na.uniform({"i": 3}, 42) * 2**24).to_list()
        [0.0, 10488490.0, 9114425.0]
    """
    op = "uniform"
    require_key_in_place(op, "shape, key", seed if key is None else key, shape=shape)
    source = _seed_or_key(op, seed, key)
    shape = _target(op, shape, source, low=low, high=high)
    chosen = _float_dtype(op, dtype)
    _require_uniform_bounds(op, chosen, low, high)
    if isinstance(source, int):
        start = _as_float32(low)
        with np.errstate(over="ignore"):
            width = _as_float32(high) - start
        require_finite(op, **{"high - low": width})
        drawn = _from_stream(xorshift.uniform, source, shape, start, width)
        drawn = elementwise(op, draws.half_open, drawn, low, high, dtype=chosen)
    elif not isinstance(source, Tensor) and blocks.can_draw(source, shape, low, high):
        drawn = Tensor(blocks.uniform(source, shape, chosen, low, high), shape)
    else:
        unit = _from_key(jax.random.uniform, source, shape, chosen)
        drawn = elementwise(op, draws.between, unit, low, high, dtype=chosen)
    return finalise(drawn, shape, chosen, device)


def normal(
    shape: ShapeLike,
    seed: Seed | Key | None = None,
    mean: Operand = 0,
    std: Operand = 1,
    *,
    key: Key | None = None,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """Normal draws: ``mean + std * z``, where ``z`` is standard normal.

    Gradients flow to ``mean`` and ``std``. Other arguments are those of ``uniform``.

    Args:
        seed: A JAX random key, or an int for Box-Muller on the stream of ``uniform``. For an
            int below 1024, the first two standard draws are exactly 0. Use keys for training.
        mean: A number, or a Tensor with some of the axes of ``shape``.
        std: The standard deviation, likewise: 0 or more.
        dtype: A float or complex dtype; by default, JAX's float. The two parts of a complex ``z``
            each have the variance 1/2. An int seed's draws have the precision of float32.
    """
    op = "normal"
    require_key_in_place(op, "shape, key", seed if key is None else key, shape=shape)
    source = _seed_or_key(op, seed, key)
    shape = _target(op, shape, source, mean=mean, std=std)
    chosen = _float_dtype(op, dtype, complex_ok=True)
    require_finite(op, mean=mean)
    require_non_negative(op, std=std)
    if not isinstance(source, int):
        is_real = chosen.kind != "c"
        if is_real and not isinstance(source, Tensor) and blocks.can_draw(source, shape, mean, std):
            drawn = Tensor(blocks.normal(source, shape, chosen, mean, std), shape)
        else:
            drawn = _from_key(jax.random.normal, source, shape, chosen) * std + mean
    elif chosen.kind == "c":
        values = xorshift.complex_normal(source, math.prod(shape.values()))
        drawn = Tensor(values.reshape(tuple(shape.values())), shape, chosen) * std + mean
    else:
        drawn = _from_stream(xorshift.normal, source, shape, mean, std)
    return finalise(_guarded(op, drawn, std, zero_ok=True), shape, chosen, device)


def truncated_normal(
    key: Key,
    shape: ShapeLike,
    lower: Operand,
    upper: Operand,
    *,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """Standard normal draws, given that they lie between ``lower`` and ``upper``.

    Gradients flow to the bounds. Under ``jit``, the result is NaN where they are out of order.
    Other arguments are those of ``uniform``.

    Args:
        lower: A number, or a Tensor with some of the axes of ``shape``. It may be ``-inf``.
        upper: Likewise, and above ``lower``. It may be ``inf``.
    """
    op = "truncated_normal"
    usage = "key, shape, lower, upper"
    require_key_in_place(op, usage, key, shape=shape, lower=lower, upper=upper)
    key = as_keys(op, key)
    shape = _target(op, shape, key, lower=lower, upper=upper)
    chosen = _float_dtype(op, dtype)
    require_number(op, lower=lower, upper=upper)
    low, high = _as_tensors(chosen, lower, upper)
    if (ordered := readable(low < high)) is not None:
        message = f"{op} needs lower < upper, or there is nothing to draw."
        require_that(ordered, lambda: ValueError(message))
    drawn = draw_with(truncated.truncated_normal, key, shape, low, high, dtype=chosen)
    return finalise(drawn, shape, chosen, device)


def gumbel(
    key: Key, shape: ShapeLike, *, dtype: DTypeLike | None = None, device: Placement | None = None
) -> Tensor:
    """Standard Gumbel draws: ``-ln(-ln(u))``, where ``u`` is uniform.

    It takes a JAX random key, and no int seed. Other arguments are those of ``uniform``.
    """
    op = "gumbel"
    require_key_in_place(op, "key, shape", key, shape=shape)
    key = as_keys(op, key)
    shape = _target(op, shape, key)
    chosen = _float_dtype(op, dtype)
    drawn = _from_key(jax.random.gumbel, key, shape, chosen)
    return finalise(drawn, shape, chosen, device)


def exponential(
    key: Key,
    shape: ShapeLike,
    *,
    rate: Operand = 1,
    dtype: DTypeLike | None = None,
    device: Placement | None = None,
) -> Tensor:
    """Exponential draws, with the density ``rate * exp(-rate * x)``.

    Gradients flow to ``rate``. Other arguments are those of ``uniform``.

    Args:
        rate: Positive: a number, or a Tensor with some of the axes of ``shape``.
    """
    op = "exponential"
    require_key_in_place(op, "key, shape", key, shape=shape)
    key = as_keys(op, key)
    shape = _target(op, shape, key, rate=rate)
    chosen = _float_dtype(op, dtype)
    require_positive(op, rate=rate)
    unit = _from_key(jax.random.exponential, key, shape, chosen)
    return finalise(_guarded(op, unit / rate, rate, zero_ok=False), shape, chosen, device)


def permutation(key: Key, axis: str, n: int, *, device: Placement | None = None) -> Tensor:
    """``0, 1, ..., n - 1`` in a random order. To shuffle a Tensor, index it with the result.

    ``n`` is a static int, 0 or more. The options are those of ``zeros``.
    """
    op = "permutation"
    require_key_in_place(op, "key, axis, n", key, axis=axis, n=n)
    key = as_keys(op, key)
    n = as_int(op, "n", n, at_least=0)
    axis = as_name(op, axis)
    with_key_axes(op, Shape(), key, whole=(axis,))
    order = _stacked(partial(jax.random.permutation, x=n), key, (axis,))
    return order if device is None else order.to(device)


def bernoulli(key: Key, p: Operand, shape: ShapeLike | None = None) -> Tensor:
    """Bools that are true with probability ``p``.

    Args:
        p: From 0 to 1: a number, or a Tensor with some of the axes of ``shape``.
        shape: The names and extents; by default, those of ``p``.
    """
    op = "bernoulli"
    require_key_in_place(op, "key, p, shape", key, p=p, shape=shape)
    if isinstance(p, Mapping):
        raise TypeError(f"{op} got a shape as its p. The order is {op}(key, p, shape).")
    key = as_keys(op, key)
    target = _target(op, operand_shape(op, p) if shape is None else shape, key, p=p)
    require_probability(op, p=p)
    chance = p if isinstance(p, Tensor) else Tensor(p, (), float)
    return draw_with(draws.bernoulli, key, target, chance)


def _broadcast(bound: Operand, shape: Shape) -> ArrayLike:
    if isinstance(bound, Tensor):
        return bound.broadcast_to(shape).array
    return snapshot(bound) if isinstance(bound, np.ndarray) else bound


def randint(
    key: Key,
    shape: ShapeLike,
    low: Operand,
    high: Operand,
    *,
    dtype: DTypeLike = int,
    device: Placement | None = None,
) -> Tensor:
    """Uniform integers from ``low`` up to, but not including, ``high``.

    Args:
        shape: The names and extents: a mapping, or an iterable of ``Dim``.
        low: The lower bound: an int, or an int Tensor with some of the axes of ``shape``.
        high: The upper bound, likewise. It has to exceed ``low``.
        dtype: An integer dtype.
        device: A JAX device, a sharding, or a string such as ``"cpu"`` or ``"cuda:1"``.
    """
    op = "randint"
    require_key_in_place(op, "key, shape, low, high", key, shape=shape, low=low, high=high)
    key = as_keys(op, key)
    shape = _target(op, shape, key, low=low, high=high)
    require_integers(op, low=low, high=high)
    minval = _broadcast(low, shape)
    maxval = _broadcast(high, shape)
    known_low = readable(minval)
    known_high = readable(maxval)
    if known_low is not None and known_high is not None and known_low.size and known_high.size:
        message = f"{op} needs low < high, or there is nothing to draw."
        require_that(below(known_low, known_high), lambda: ValueError(message))
        require_holds(op, dtype, known_low.min(), known_high.max() - 1)
    options: dict[str, Any] = dict(shape=slice_extents(shape, key), dtype=as_dtype(dtype))
    if not isinstance(key, Tensor):
        return Tensor(draws.randint(minval, maxval, key, **options), shape, device=device)
    views = tuple(view(x.names, shape) if isinstance(x, Tensor) else None for x in (low, high))
    drawn = apply_with_key(draws.randint, tuple(shape), low, high, key=key, views=views, **options)
    return drawn if device is None else drawn.to(device)


def categorical(
    key: Key,
    logits: Tensor,
    axis: str,
    *,
    temperature: Operand = 1,
    top_k: int | None = None,
    top_p: Operand | None = None,
) -> Tensor:
    """Draw a position along ``axis`` with the probabilities ``softmax(logits / temperature)``.

    The temperature, ``top_k`` and ``top_p`` apply in that order, as in ``transformers``.

    Args:
        logits: Unnormalised log-probabilities. A position at ``-inf`` is never drawn.
        axis: The axis of the choices.
        temperature: At least 0: a number, or a Tensor with any of the other axes. It may be
            traced. At 0, the result is the position of the first largest logit.
        top_k: Draw only from this many of the largest logits, and any that tie with the last.
        top_p: Draw only from the fewest likeliest positions whose probabilities add up to this
            much, and at least one. Of those that tie, the last are kept. From 0 to 1: a number, or
            a Tensor with any of the other axes. It may be traced.

    Returns:
        Ints with the other axes of ``logits``: an independent draw for each row. A row that
        holds NaN, ``inf``, or nothing but ``-inf`` is an error, or under ``jit`` gives -1. So does
        a ``temperature`` or a ``top_p`` that is out of range.

    Example:
        >>> key, logits = jax.random.key(0), Tensor([1.0, 2.0, 0.0], "vocab")
        >>> na.categorical(key, logits * 50, "vocab").item()
        1
        >>> na.categorical(key, logits, "vocab", temperature=0.7, top_p=0.5).item()
        1
    """
    op = "categorical"
    require_key_in_place(op, "key, logits, axis", key, logits=logits, axis=axis)
    key = as_keys(op, key)
    logits = expand_for_keys(op, logits, key, whole=(axis,))
    plan = plan_of(op, (logits,), as_name(op, axis))
    require_candidates(op, logits, axis)
    for name, option in (("temperature", temperature), ("top_p", top_p)):
        require_within(op, name, operand_shape(op, option), logits.shape.without(axis))
    require_non_negative(op, temperature=temperature)
    if top_k is not None:
        top_k = as_int(op, "top_k", top_k, at_least=1)
    if top_p is not None:
        require_probability(op, top_p=top_p)
    if (values := readable(logits)) is not None:
        has_peak = (values < np.inf).all(plan.axes) & (values > -np.inf).any(plan.axes)
        message = f"{op} of {logits.shape} got NaN, +inf, or only -inf along {axis!r}."
        require_that(has_peak, lambda: ValueError(message))

    is_constant = isinstance(temperature, int | float)
    if is_constant and temperature == 0 and (top_p is None or concrete(top_p) is not None):
        return apply(sampling.greedy, plan.others, logits, axis=plan.axes[0])
    operands = (
        logits,
        None if is_constant and temperature == 1 else temperature,
        None if top_p is None else 1 - top_p,  # Before it is rounded, as in transformers.
    )
    views = plan_of(op, operands).views
    return apply_with_key(
        sampling.categorical,
        plan.others,
        *operands,
        key=key,
        views=views,
        axis=plan.axes[0],
        k=top_k,
    )


def gumbel_softmax(
    key: Key, logits: Tensor, axis: str, *, tau: Operand = 1, hard: bool = False
) -> Tensor:
    """A differentiable draw of one choice: ``softmax((logits + gumbel) / tau)``.

    The result sums to 1 along ``axis``.

    Args:
        logits: Unnormalised log-probabilities. A position at ``-inf`` gets 0.
        axis: The axis of the choices.
        tau: The temperature, which is positive: a number, or a Tensor with any of the other axes.
            The lower it is, the nearer the result is to one-hot.
        hard: Give 1 at the largest value and 0 elsewhere, but keep the gradient of the softmax.
    """
    op = "gumbel_softmax"
    require_key_in_place(op, "key, logits, axis", key, logits=logits, axis=axis)
    extent_of(op, logits, axis)
    require_real(op, logits)
    key = as_keys(op, key)
    logits = expand_for_keys(op, logits, key, whole=(axis,))
    require_within(op, "tau", operand_shape(op, tau), logits.shape.without(axis))
    require_positive(op, tau=tau)
    dtype = result_dtype(logits._array, inexact=True)
    noise = _from_key(jax.random.gumbel, key, logits.shape, dtype)
    drawn = ((logits.astype(noise.dtype) + noise) / tau).softmax(axis)
    if as_flag(op, "hard", hard):
        drawn = along(op, draws.straight_through, axis, drawn)
    return _guarded(op, drawn, tau, zero_ok=False).astype(dtype)
