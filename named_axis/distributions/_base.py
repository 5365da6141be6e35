"""What all distributions share: aligning by name, checking, and running a formula as one kernel.

A class declares its parameters, and gives its formulas as static methods on arrays. Those arrays
have one float dtype, float32 or wider, and broadcast: the batch first, and the event's axes last.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.checks.arguments import Key, require_given, require_real
from named_axis.core.apply import apply
from named_axis.core.axes import (
    CACHE_SIZE,
    Names,
    Shape,
    ShapeLike,
    Signature,
    View,
    as_shape,
    bind,
    minus,
    positions,
    union,
    view,
    widest,
)
from named_axis.core.base import Operand, operand_shape, signature_of
from named_axis.core.errors import AxisError
from named_axis.kernels.autodiff.derivatives import derivative
from named_axis.kernels.elementwise.masks import checked_read
from named_axis.kernels.extrema import clip
from named_axis.kernels.precision import DType, is_inexact, widen
from named_axis.ops.random.keys import (
    apply_with_key,
    as_keys,
    require_key_in_place,
    slice_extents,
    with_key_axes,
)
from named_axis.tensor import Tensor

from ._constraints import ANY, Constraint

Formula: TypeAlias = Callable[..., Array]
Extents: TypeAlias = tuple[int, ...]

_HINTS = {
    "rsample": "Use sample(key), which is reparameterised.",
    "batch_shape": "Its shape has the axes of one sample.",
    "event_shape": "For independent variables, sum log_prob over their axes.",
}


class Parameter:
    """A read-only attribute. If it was not given, ``formula`` derives it from those that were."""

    def __init__(self, constraint: Constraint, formula: Formula | None = None) -> None:
        self.constraint = constraint
        self.formula = formula

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, distribution: Distribution | None, owner: type) -> Tensor:
        if distribution is None:
            return self  # type: ignore[return-value]
        given: Tensor = distribution._parameters.get(self.name)  # type: ignore[assignment]
        # A vector that has a formula is normalised by it.
        if self.formula is None or (given is not None and not self.constraint.rank):
            return given
        return distribution._evaluate(self.name, self.formula, rank=self.constraint.rank)

    def __set__(self, distribution: Distribution, value: object) -> None:
        raise AttributeError(f"A distribution is immutable. Make a new one to change {self.name}.")


class Distribution:
    """The base of all distributions. Each is an immutable pytree of its parameters.

    Parameters are Tensors or scalars, which align as the operands of ``+`` do. A bad one raises
    ``ValueError``, or under ``jit`` gives NaN.
    """

    _parameters: dict[str, Any]
    _axes: Names
    """The axes that it acts over. An operand of rank ``n`` has the first ``n``, and no other."""

    _event_rank: ClassVar[int] = 0
    _range: ClassVar[tuple[float, float] | None] = None
    """Bounds that rounding must not carry a draw onto."""

    # The formulas take what _canonical returns, after a value, or after a key, the extents of
    # the batch, and the dtype that the draws will be rounded to.
    _log_prob: ClassVar[Formula]
    _draw: ClassVar[Formula]
    _entropy: ClassVar[Formula]
    _mean: ClassVar[Formula]
    _variance: ClassVar[Formula]
    _mode: ClassVar[Formula]
    _kl: ClassVar[Formula]
    """It takes those of ``p``, and then those of ``q``."""

    @staticmethod
    def _canonical(**parameters: Array) -> tuple[Any, ...]:
        return tuple(parameters.values())

    @staticmethod
    def _domain(dtype: DType) -> Constraint:
        """The values that ``log_prob`` accepts."""
        return ANY

    def __init_subclass__(cls) -> None:
        def flatten(self: Distribution) -> tuple[list[tuple[Any, Any]], tuple[Names, Names]]:
            children = [(jax.tree_util.GetAttrKey(k), v) for k, v in self._parameters.items()]
            return children, (tuple(self._parameters), self._axes)

        def unflatten(static: tuple[Names, Names], children: Any) -> Distribution:
            self = object.__new__(cls)
            self._parameters = dict(zip(static[0], children, strict=True))
            self._axes = static[1]
            return self

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def _set(self, axes: Names = (), /, **parameters: Operand | None) -> None:
        op = type(self).__name__
        self._axes = axes
        self._parameters = {name: as_tensor(op, name, x) for name, x in parameters.items()}
        self._layout(op)
        for name, parameter in parameters.items():
            self._form.constraint(name).require(op, name, parameter, axes)

    @property
    def _form(self) -> _Form:
        return _Form(type(self), tuple(self._parameters))

    @property
    def _event(self) -> Names:
        """The axes that one draw spans."""
        return self._axes[: self._event_rank]

    def _layout(self, op: str, value: Tensor | None = None, other: Self | None = None) -> _Layout:
        """How a kernel sees a value, these parameters, and another distribution's, in turn."""
        operands = [] if value is None else [(signature_of(op, value), self._event_rank)]
        for each in (self,) if other is None else (self, other):
            for name, x in each._parameters.items():
                operands.append((signature_of(op, x), getattr(type(each), name).constraint.rank))
        return _aligned(op, tuple(operands), self._axes)

    def _evaluate(self, name: str, formula: Formula | None = None, *, rank: int = 0) -> Tensor:
        """A function of the parameters. The result has the batch, and ``rank`` axes of its own."""
        op = f"{type(self).__name__}.{name}"
        formula = formula or self._formula(name)
        batch, views, _ = self._layout(op)
        names = (*batch, *self._axes[:rank])
        operands = self._parameters.values()
        return apply(_statistic, names, *operands, views=views, form=self._form, formula=formula)

    def _formula(self, name: str) -> Formula:
        formula: Formula | None = getattr(type(self), f"_{name}", None)
        if formula is None:
            raise NotImplementedError(
                f"{type(self).__name__} has no formula for its {name}. Estimate it from sample() "
                "and log_prob()."
            )
        return formula

    @property
    def shape(self) -> Shape:
        """The axes of one ``sample``."""
        batch, _, everything = self._layout(type(self).__name__)
        return everything.pick(*batch, *self._event)

    def sample(self, key: Key, shape: ShapeLike | None = None) -> Tensor:
        """Random draws. Gradients flow to the parameters where PyTorch has ``rsample``.

        Args:
            key: A JAX random key, or a Tensor of them, whose axes the result gains.
            shape: More axes, along which the draws are independent.
        """
        op = f"{type(self).__name__}.sample"
        require_key_in_place(op, "key, shape", key, shape=shape)
        key = as_keys(op, key)
        batch = self._sampled_batch(op, key, shape)
        operands = self._parameters.values()
        ranks = [self._form.constraint(name).rank for name in self._parameters]
        views = tuple(
            view(x.names, (*batch, *self._axes[:rank]))
            for x, rank in zip(operands, ranks, strict=True)
        )
        names = (*batch, *self._event)
        extents = slice_extents(batch, key)
        return apply_with_key(
            _sample, names, *operands, key=key, views=views, form=self._form, shape=extents
        )

    def _sampled_batch(self, op: str, key: Key, shape: ShapeLike | None) -> Shape:
        """The axes along which draws are independent."""
        full = union(op, as_shape(op, () if shape is None else shape), self.shape)
        require_absent(op, full, minus(self._axes, self._event))
        return with_key_axes(op, full, key, whole=self._axes).without(*self._event)

    def log_prob(self, value: Operand) -> Tensor:
        """The log of the density or probability of each value, and ``-inf`` beyond the support.

        The value aligns with the parameters by name, and may add axes. For independent variables,
        sum the result over their axes.
        """
        op = f"{type(self).__name__}.log_prob"
        x = as_tensor(op, "value", value)
        batch, views, _ = self._layout(op, x)
        domain = self._domain(x.dtype)
        if domain.holds is not ANY.holds:
            domain.require(op, "value", value, self._axes)
        operands = self._parameters.values()
        return apply(_log_prob, batch, x, *operands, views=views, form=self._form)

    def entropy(self) -> Tensor:
        """The entropy in nats."""
        return self._evaluate("entropy")

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        return self._evaluate("mean", rank=self._event_rank)

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        return self._evaluate("variance", rank=self._event_rank)

    @property
    def stddev(self) -> Tensor:
        """The square root of the variance."""
        return self.variance.sqrt()

    @property
    def mode(self) -> Tensor:
        """The likeliest value."""
        return self._evaluate("mode", rank=self._event_rank)

    def _kl_divergence(self, other: Self) -> Tensor:
        op = "kl_divergence"
        self._formula("kl")
        if self._axes != other._axes:
            raise AxisError(
                f"{op} needs distributions over the same axes, but got {self._axes} and "
                f"{other._axes}. Rename them in the parameters of one."
            )
        batch, views, _ = self._layout(op, other=other)
        operands = (*self._parameters.values(), *other._parameters.values())
        return apply(_kl, batch, *operands, views=views, p=self._form, q=other._form)

    if not TYPE_CHECKING:  # Or a checker would accept any misspelt method.

        def __getattr__(self, name: str) -> Any:
            if name in _HINTS:
                raise AttributeError(f"A distribution has no {name}. {_HINTS[name]}")
            return object.__getattribute__(self, name)  # Python's own error.

    def __repr__(self) -> str:
        parts = [f"{name}={_described(parameter)}" for name, parameter in self._parameters.items()]
        over = f" over {', '.join(self._axes)}" if self._axes else ""
        return f"{type(self).__name__}({', '.join(parts)}){over}"


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of ``p.log_prob(x) - q.log_prob(x)`` under ``p``, for two of one class.

    Their parameters align by name, and both get a gradient. ``StudentT`` and ``Mixture`` have no
    formula, and raise ``NotImplementedError``.

    Example:
        >>> from named_axis.distributions import Normal, kl_divergence
        >>> kl_divergence(Normal(Tensor([0.0, 2.0], "z"), 1), Normal(0, 1)).to_list()
        [0.0, 2.0]
    """
    kinds = f"{type(p).__name__} and {type(q).__name__}"
    if not (isinstance(p, Distribution) and isinstance(q, Distribution)):
        raise TypeError(f"kl_divergence needs two distributions, but got {kinds}.")
    if type(p) is not type(q):
        raise NotImplementedError(
            f"kl_divergence needs two distributions of one class, but got {kinds}. Estimate it by "
            "the mean of p.log_prob(x) - q.log_prob(x), where x = p.sample(key, shape)."
        )
    return p._kl_divergence(q)


# Names.


def as_tensor(op: str, name: str, operand: Any) -> Tensor:
    """A real Tensor or scalar as a Tensor. A Python number stays weakly typed."""
    require_given(op, **{name: operand})
    operand_shape(op, operand)
    require_real(op, operand)
    if isinstance(operand, Tensor):
        return operand
    array = operand if isinstance(operand, jax.Array) else jnp.asarray(float(operand))
    return Tensor._wrap(array, ())


def one_of(op: str, **choices: Any) -> dict[str, Any]:
    """The one of these arguments that is not None."""
    given = {name: value for name, value in choices.items() if value is not None}
    if len(given) != 1:
        raise ValueError(f"{op} needs exactly one of {', '.join(choices)}, but got {len(given)}.")
    return given


def _described(parameter: Any) -> str:
    return f"Tensor{parameter.names}" if isinstance(parameter, Tensor) else repr(parameter)


def require_absent(op: str, shape: Shape, axes: Names) -> None:
    for name in axes:
        if name in shape:
            raise AxisError(
                f"{op} got the shape {shape}, but {name!r} is an axis that the distribution acts "
                "over, and cannot be a batch axis too. Remove or rename() it."
            )


class _Layout(NamedTuple):
    batch: Names
    views: tuple[View, ...]
    shape: Shape
    """Every axis of the operands."""


@lru_cache(CACHE_SIZE)
def _aligned(op: str, operands: tuple[tuple[Signature, int], ...], axes: Names) -> _Layout:
    """Align operands, each with a rank, by the elementwise rule on their batch axes."""
    shapes = [bind(op, signature) for signature, _ in operands]
    for shape, (_, rank) in zip(shapes, operands, strict=True):
        positions(op, shape, axes[:rank])
        require_absent(op, shape, axes[rank:])
    batch = minus(widest(op, *shapes, ignoring=axes), axes)
    views = tuple(view(names, (*batch, *axes[:rank])) for (names, _), rank in operands)
    return _Layout(batch, views, union(op, *shapes))


# Kernels.


class _Form(NamedTuple):
    """A class, and the names of the parameters that it was given."""

    family: type[Distribution]
    names: Names

    def constraint(self, name: str) -> Constraint:
        constraint: Constraint = getattr(self.family, name).constraint
        return constraint

    def read(self, arrays: Sequence[Array]) -> tuple[tuple[Any, ...], Array]:
        """The arguments of the formulas, and where in the batch they are valid."""
        given = dict(zip(self.names, arrays, strict=True))
        tests = (self.constraint(name).test(x) for name, x in given.items())
        return self.family._canonical(**given), reduce(jnp.logical_and, tests)


def _finished(result: Array, valid: Array, dtype: DType) -> Array:
    """``result`` over the whole batch, and NaN or -1 where that is not ``valid``."""
    valid = lax.expand_dims(valid, range(valid.ndim, result.ndim))
    if not is_inexact(result.dtype):
        return jnp.where(valid, result, -1)
    return checked_read(*jnp.broadcast_arrays(result, valid)).astype(dtype)


def _statistic(*arrays: Array, form: _Form, formula: Formula) -> Array:
    dtype, wide = widen(*arrays)
    parameters, valid = form.read(wide)
    return _finished(formula(*parameters), valid, dtype)


def _log_prob(value: Array, *arrays: Array, form: _Form) -> Array:
    dtype, (x, *wide) = widen(value, *arrays)
    parameters, valid = form.read(wide)
    valid &= form.family._domain(value.dtype).test(x)
    # A missing observation that is masked out afterwards must leave the gradients alone.
    is_missing = jnp.isnan(x)
    valid &= ~is_missing.any(tuple(range(x.ndim - form.family._event_rank, x.ndim)))
    x = jnp.where(is_missing, 0.5, x)
    return _finished(form.family._log_prob(x, *parameters), valid, dtype)


def _kl(*arrays: Array, p: _Form, q: _Form) -> Array:
    dtype, wide = widen(*arrays)
    first, is_p_valid = p.read(wide[: len(p.names)])
    second, is_q_valid = q.read(wide[len(p.names) :])
    return _finished(p.family._kl(*first, *second), is_p_valid & is_q_valid, dtype)


def _sample(*arrays: Array, form: _Form, shape: Extents) -> Array:
    dtype, wide = widen(*arrays[:-1])
    parameters, valid = form.read(wide)
    drawn = form.family._draw(arrays[-1], shape, dtype, *parameters)
    if form.family._range is not None:
        drawn = within(drawn, bounds=form.family._range, dtype=dtype)
    return _finished(drawn, valid, dtype)


@derivative(lambda t, y, x, bounds, dtype: t)
def within(x: Array, *, bounds: tuple[float, float], dtype: DType) -> Array:
    """``x``, clipped to the values of ``dtype`` between bounds that are 0, 1, -1 or infinite."""
    limits = jnp.finfo(dtype)
    least = max(float(limits.smallest_subnormal), float(jnp.finfo(x.dtype).tiny))
    inner = {0: least, 1: 1 - float(limits.epsneg), jnp.inf: float(limits.max)}
    low, high = (inner[bound] if bound >= 0 else -inner[-bound] for bound in bounds)
    return clip(x, low, high)


def impossible_where(is_outside: Formula) -> Callable[[Formula], Formula]:
    """Make a log density ``-inf``, with no gradient, where ``is_outside(x, *parameters)``."""

    def decorate(log_density: Formula) -> Formula:
        def supported(x: Array, *parameters: Any) -> Array:
            outside = is_outside(x, *parameters)
            inside = log_density(jnp.where(outside, 0.5, x), *parameters)
            return jnp.where(outside, -jnp.inf, inside)

        return supported

    return decorate
