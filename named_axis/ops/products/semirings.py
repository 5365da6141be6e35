"""Semirings: what "sum" and "product" mean in ``contract`` and ``einsum``."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from named_axis.checks.arguments import as_dtype
from named_axis.core.functions import from_state, to_state
from named_axis.kernels.products.semirings import element


@dataclass(frozen=True, repr=False)
class Semiring:
    """Two elementwise functions of JAX arrays, and the identity element of each.

    Make a semiring once and reuse it: a new function compiles anew, as does one that reads a value
    that has changed.

    Args:
        add: The sum: an associative and commutative function, such as ``jnp.maximum``.
        mul: The product, which has to distribute over ``add``.
        zero: The identity of ``add``, and so the result of an empty sum.
        one: The identity of ``mul``.
        name: What ``repr`` shows.

    Example:
        >>> minimax = na.Semiring(jnp.minimum, jnp.maximum, zero=float("inf"), one=-float("inf"))
        >>> Tensor([1.0, 5.0], "k").contract(Tensor([7.0, 2.0], "k"), "k", minimax).item()
        5.0
    """

    add: Callable[[Array, Array], Array]
    mul: Callable[[Array, Array], Array]
    zero: float
    one: float
    _: KW_ONLY
    name: str | None = None

    def __post_init__(self) -> None:
        for name in ("zero", "one"):
            if isinstance(value := getattr(self, name), Array) and not value.ndim:
                object.__setattr__(self, name, value.item())
        if isinstance(self.add, np.ufunc) or isinstance(self.mul, np.ufunc):
            raise TypeError("Semiring needs functions of JAX arrays: jnp.maximum, not np.maximum.")
        numbers = all(isinstance(each, int | float | np.generic) for each in (self.zero, self.one))
        if not (callable(self.add) and callable(self.mul) and numbers):
            raise TypeError("Semiring needs two functions, add and mul, then two numbers.")

    def zero_of(self, dtype: DTypeLike) -> Any:
        """The zero in a dtype. In integers, an infinity is the smallest or the largest value."""
        return element(self.zero, as_dtype(dtype))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"add": to_state(self.add), "mul": to_state(self.mul)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, add=from_state(state["add"]), mul=from_state(state["mul"]))

    def __repr__(self) -> str:
        add = getattr(self.add, "__name__", repr(self.add))
        mul = getattr(self.mul, "__name__", repr(self.mul))
        return self.name or f"Semiring({add}, {mul}, {self.zero}, {self.one})"


STANDARD = Semiring(jnp.add, jnp.multiply, 0, 1, name="STANDARD")
"""Ordinary sums of products."""

MAX_PLUS = Semiring(jnp.maximum, jnp.add, -math.inf, 0, name="MAX_PLUS")
"""The greatest sum: best paths, and Viterbi on log-probabilities."""

MIN_PLUS = Semiring(jnp.minimum, jnp.add, math.inf, 0, name="MIN_PLUS")
"""The least sum: shortest paths."""

MAX_MUL = Semiring(jnp.maximum, jnp.multiply, 0, 1, name="MAX_MUL")
"""The greatest product of non-negative values: Viterbi on probabilities."""

MAX_MIN = Semiring(jnp.maximum, jnp.minimum, -math.inf, math.inf, name="MAX_MIN")
"""The greatest minimum: widest paths."""

LOG = Semiring(jnp.logaddexp, jnp.add, -math.inf, 0, name="LOG")
"""Sums of products of values that are held as their logarithms."""

BOOLEAN = Semiring(jnp.logical_or, jnp.logical_and, False, True, name="BOOLEAN")
"""Whether any pair is true on both sides: reachability."""
