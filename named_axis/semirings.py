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

from named_axis.checks import as_dtype
from named_axis.kernels.semirings import element

__all__ = ["BOOLEAN", "LOG", "MAX_MIN", "MAX_MUL", "MAX_PLUS", "MIN_PLUS", "STANDARD", "Semiring"]


@dataclass(frozen=True, repr=False)
class Semiring:
    """Two elementwise functions of JAX arrays, and the identity element of each.

    ``add`` has to be associative and commutative, and ``mul`` has to distribute over it. Make a
    semiring once and reuse it: a new function compiles anew.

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

    def __repr__(self) -> str:
        add, mul = (getattr(f, "__name__", repr(f)) for f in (self.add, self.mul))
        return self.name or f"Semiring({add}, {mul}, {self.zero}, {self.one})"


STANDARD = Semiring(jnp.add, jnp.multiply, 0, 1, name="STANDARD")
MAX_PLUS = Semiring(jnp.maximum, jnp.add, -math.inf, 0, name="MAX_PLUS")
MIN_PLUS = Semiring(jnp.minimum, jnp.add, math.inf, 0, name="MIN_PLUS")
MAX_MUL = Semiring(jnp.maximum, jnp.multiply, 0, 1, name="MAX_MUL")
MAX_MIN = Semiring(jnp.maximum, jnp.minimum, -math.inf, math.inf, name="MAX_MIN")
LOG = Semiring(jnp.logaddexp, jnp.add, -math.inf, 0, name="LOG")
BOOLEAN = Semiring(jnp.logical_or, jnp.logical_and, False, True, name="BOOLEAN")
