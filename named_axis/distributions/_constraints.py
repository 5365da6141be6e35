"""The values that a parameter may take. A check raises, and a kernel gives NaN, by one rule."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from named_axis.checks.values import readable, require_that
from named_axis.core.axes import Names, positions
from named_axis.core.base import operand_shape
from named_axis.kernels.precision import DType


class Constraint(NamedTuple):
    """A rule for each element, or with a ``rank`` for each vector or matrix."""

    rule: str
    holds: Callable[[Any], Any]
    """It takes an array of NumPy or JAX, and removes the last ``rank`` axes."""
    rank: int = 0
    gives_nan: bool = False
    """Whether the formulas give NaN anyway, so that a kernel need not test it."""

    def require(self, op: str, name: str, operand: object, axes: Names) -> None:
        """Check an operand's values, if they can be read."""
        if (values := readable(operand)) is None:
            return
        needs = f"{op} needs {name} to be {self.rule}"
        if not self.rank:
            holds = self.holds(values)
            require_that(holds, lambda found: ValueError(f"{needs}, but got {found}."), values)
            return
        own = axes[: self.rank]
        last = positions(op, operand_shape(op, operand), own)
        order = [*(i for i in range(values.ndim) if i not in last), *last]
        place = repr(own[0] if self.rank == 1 else own)
        holds = self.holds(values.transpose(order))
        require_that(holds, lambda: ValueError(f"{needs}, along {place}."))

    def test(self, x: Array) -> Array:
        """In a kernel: whether it holds, at each position of the batch."""
        if self.gives_nan:
            return jnp.ones(x.shape[: x.ndim - self.rank], bool)
        return jnp.asarray(self.holds(x))


def _numpy_of(v: Any) -> Any:
    return np if isinstance(v, np.ndarray) else jnp


def _is_positive(v: Any) -> Any:
    return (v > 0) & (v < math.inf)


def _is_non_negative(v: Any) -> Any:
    return (v >= 0) & (v < math.inf)


def _is_factor(v: Any) -> Any:
    xp = _numpy_of(v)
    is_lower = (xp.triu(v, 1) == 0) & xp.isfinite(v)
    return is_lower.all((-2, -1)) & (v.diagonal(0, -2, -1) > 0).all(-1)


ANY = Constraint("anything", lambda v: True, gives_nan=True)
NUMBER = Constraint("a number", lambda v: v == v)
FINITE = Constraint("finite", lambda v: abs(v) < math.inf)
POSITIVE = Constraint("finite and positive", _is_positive)
NON_NEGATIVE = Constraint("finite and at least 0", _is_non_negative)
PROBABILITY = Constraint("between 0 and 1", lambda v: (v >= 0) & (v <= 1))
BINARY = Constraint("0 or 1", lambda v: (v == 0) | (v == 1))
COUNT = Constraint(
    "a whole number, at least 0", lambda v: _is_non_negative(v) & (_numpy_of(v).floor(v) == v)
)

ANY_VECTOR = ANY._replace(rank=1)
FINITE_VECTOR = Constraint("finite", lambda v: (abs(v) < math.inf).all(-1), 1)
POSITIVE_VECTOR = Constraint("finite and positive", lambda v: _is_positive(v).all(-1), 1)
WEIGHTS = Constraint(
    "finite, at least 0 and not all 0", lambda v: _is_non_negative(v).all(-1) & (v > 0).any(-1), 1
)
LOGITS = Constraint(
    "free of NaN and +inf, and not all -inf or masked",
    lambda v: (v < math.inf).all(-1) & (v > -math.inf).any(-1),
    rank=1,
    gives_nan=True,
)
FACTOR = Constraint("finite and lower triangular with a positive diagonal", _is_factor, 2)


def simplex(dtype: DType) -> Constraint:
    """Shares that add up to 1, as nearly as those of this dtype can."""
    tolerance = max(1e-4, float(jnp.finfo(dtype).eps) if dtype.itemsize == 2 else 0)

    def holds(v: Any) -> Any:
        return (v >= 0).all(-1) & (abs(v.sum(-1) - 1) <= tolerance)

    return Constraint("at least 0 with a sum of 1", holds, 1)
