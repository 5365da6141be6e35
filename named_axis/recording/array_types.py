"""The dtype and shape of an array that a program takes or returns, as plain data."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import export

from named_axis.storage.checkpoint_format import is_dtype_name, key_data_shape

KEY_PREFIX = "key:"
FLOAT0 = "float0"

_VARIABLE = re.compile(r"\b[A-Za-z_]\w*\b(?!\()", re.ASCII)
_FORMULA = re.compile(r"([\w +*(),-]|\^\d{1,2}\b){1,10000}", re.ASCII)


@dataclass(frozen=True)
class ArrayType:
    """A JAX abstract value, in a form that JSON can store."""

    dtype: str
    """NumPy's name for it, ``float0``, or ``key:`` and the name of a random generator."""
    shape: tuple[int | str, ...]
    """A free extent is a variable, or a formula in variables, as ``jax.export`` writes them."""
    weak: bool = False

    @classmethod
    def of(cls, aval: Any) -> ArrayType:
        if aval.dtype == jax.dtypes.float0:
            dtype = FLOAT0
        elif jnp.issubdtype(aval.dtype, jax.dtypes.prng_key):
            dtype = f"{KEY_PREFIX}{jax.random.key_impl(jax.random.key(0, dtype=aval.dtype))}"
        else:
            dtype = aval.dtype.name
        shape = tuple(str(n) if export.is_symbolic_dim(n) else int(n) for n in aval.shape)
        return cls(dtype, shape, aval.weak_type)

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> ArrayType:
        """The type that JSON describes, after checking each field."""
        raw = cls(**fields)
        if not (raw.dtype == FLOAT0 or raw.is_key or is_dtype_name(raw.dtype)):
            raise ValueError(f"there is no dtype {raw.dtype!r}")
        if not (isinstance(raw.shape, list | tuple) and all(map(_is_extent, raw.shape))):
            raise ValueError(f"there is no shape {raw.shape!r}")
        if not isinstance(raw.weak, bool):
            raise ValueError(f"weak is {raw.weak!r}")
        return cls(raw.dtype, tuple(raw.shape), raw.weak)

    @property
    def is_key(self) -> bool:
        return self.dtype.startswith(KEY_PREFIX)

    @property
    def jax_dtype(self) -> Any:
        if self.is_key:
            return jax.random.key_dtype(self.dtype.removeprefix(KEY_PREFIX))
        return jax.dtypes.float0 if self.dtype == FLOAT0 else np.dtype(self.dtype)

    @property
    def variables(self) -> set[str]:
        """The dimension variables in its shape."""
        return {name for extent in self.shape for name in variables_in(str(extent))}

    def tangent(self) -> ArrayType:
        """The type of a gradient with respect to such an array."""
        is_inexact = jnp.issubdtype(self.jax_dtype, jnp.inexact)
        return self if is_inexact else ArrayType(FLOAT0, self.shape)

    def physical(self) -> ArrayType:
        """The type in StableHLO, which has no random keys or ``float0``."""
        if self.is_key:
            data = key_data_shape(self.dtype.removeprefix(KEY_PREFIX))
            return ArrayType("uint32", (*self.shape, *data))
        return ArrayType("bool" if self.dtype == FLOAT0 else self.dtype, self.shape)


def variables_in(formula: str) -> set[str]:
    return set(_VARIABLE.findall(formula))


def as_avals(types: Sequence[ArrayType], scope: export.SymbolicScope) -> tuple[Any, ...]:
    """Convert to JAX abstract values, with symbolic dimensions in ``scope``."""
    avals = []
    for each in types:
        shape = export.symbolic_shape(", ".join(map(str, each.shape)), scope=scope)
        if len(shape) != len(each.shape):
            raise ValueError(f"there is no shape {each.shape}")
        avals.append(jax.core.ShapedArray(shape, each.jax_dtype, weak_type=each.weak))
    return tuple(avals)


def _is_extent(extent: Any) -> bool:
    if isinstance(extent, str):
        return bool(_FORMULA.fullmatch(extent))
    return type(extent) is int and 0 <= extent < 2**63
