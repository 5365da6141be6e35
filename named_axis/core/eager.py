"""Compiling an eager call with no more effort than its work repays.

LLVM's optimiser takes half or more of the time to compile a small program, whose warm calls are
nearly all dispatch. The level depends on the program alone, and not on how often it has run: the
levels round differently, and a call has to give the same bits every time.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, find_top_trace, jaxprs_in_params

from named_axis.kernels.tuning import has_no_accelerator

with jax.core.eval_context():  # The import may happen during a trace.
    _EAGER = find_top_trace(())

_MOST_WORK = {0: 2**12, 1: 2**17}
"""By optimisation level, the work up to which it adds about a microsecond at most to a call."""

_FAST_BACKEND: dict[str, Any] = {"xla_cpu_parallel_codegen_split_count": 1}
if jax.__version_info__ < (0, 11):
    _FAST_BACKEND["xla_cpu_use_fusion_emitters"] = False

_CALLS = "jit cond custom_jvp_call custom_vjp_call checkpoint remat2 closed_call"
_FREE = """
    broadcast_in_dim copy optimization_barrier platform_index random_unwrap random_wrap reshape
    squeeze stop_gradient
"""
_SIMPLE = """
    abs add add_any and bitcast_convert_type ceil clamp complex concatenate conj
    convert_element_type div dynamic_slice dynamic_update_slice eq floor ge gt imag integer_pow iota
    is_finite le lt max min mul ne neg not one_minus_square or pad real rem rev round rsqrt select_n
    shift_left shift_right_arithmetic shift_right_logical sign slice split sqrt square stack sub
    tile transpose unstack xor
"""
_COSTLY = "atan2 cos erf erfc exp exp2 expm1 gather log log1p logistic pow sin tan tanh"
# XLA vectorises elementwise code at any level, but leaves these to LLVM.
_REDUCING = "reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum"
_LOOPING = """
    argmax argmin random_bits random_fold_in random_split reduce scatter scatter-add sort top_k
"""
_CUMULATIVE = "cummax cummin cumprod cumsum"
# Any other primitive keeps the optimiser. That is meant for loops, linear algebra and convolutions,
# and for erf_inv and nextafter, so that a key draws the same floats eagerly and under jit.
_WORK_PER_ELEMENT = {
    name: work
    for work, names in (
        (0, _CALLS),
        (0, _FREE),
        (1, _SIMPLE),
        (3, _COSTLY),
        (16, _REDUCING),
        (32, _LOOPING),
        (128, _CUMULATIVE),
    )
    for name in names.split()
}


def is_eager() -> bool:
    """Whether no JAX transform is tracing."""
    return find_top_trace(()) is _EAGER


def _size(variable: Any) -> int:
    return math.prod(variable.aval.shape)


def _work_of(equation: JaxprEqn) -> float:
    name = equation.primitive.name
    if name == "dot_general":
        (summed, _), _ = equation.params["dimension_numbers"]
        terms: int = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)  # type: ignore[attr-defined]
        return terms * _size(equation.outvars[0])
    if name not in _WORK_PER_ELEMENT:
        return math.inf
    elements = max(map(_size, (*equation.invars, *equation.outvars)), default=0)
    branches = (sum(map(_work_of, inner.eqns)) for inner in jaxprs_in_params(equation.params))
    return _WORK_PER_ELEMENT[name] * elements + max(branches, default=0)


def optimisation_level(program: Jaxpr) -> int | None:
    """The lowest level that suits a program, or None for XLA's default."""
    work = sum(map(_size, (*program.invars, *program.outvars))) + sum(map(_work_of, program.eqns))
    return next((level for level, most in _MOST_WORK.items() if work <= most), None)


def compiler_options(level: int | None) -> dict[str, Any] | None:
    """The options of ``jax.jit`` for a level. None on an accelerator, or if the user chose one."""
    option = "xla_backend_optimization_level"
    if level is None or not has_no_accelerator() or option in os.environ.get("XLA_FLAGS", ""):
        return None
    return {option: level, **_FAST_BACKEND}


def types_of(arrays: Sequence[Any]) -> Hashable:
    """As much of the operands' types as decides the level."""
    return tuple([getattr(x, "aval", None) or getattr(x, "shape", None) for x in arrays])


class Jitted:
    """``jax.jit`` of a function of arrays. An eager call compiles at the level that suits it."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._function = function
        self._options = options
        self._plain = jax.jit(function, **options)
        self._by_types: dict[Hashable, Callable[..., Any]] = {}
        self.trace = self._plain.trace
        """JAX caches the trace, so the call that follows traces nothing."""

    def __call__(self, *arrays: Any) -> Any:
        return (self.chosen(arrays) or self.choose(arrays, self.trace(*arrays)))(*arrays)

    def chosen(self, arrays: Sequence[Any]) -> Callable[..., Any] | None:
        """What runs for operands of these types, or None if ``choose`` has yet to see them."""
        if not is_eager():  # Under a transform, JAX refuses compiler options.
            return self._plain
        return self._by_types.get(types_of(arrays))

    def choose(self, arrays: Sequence[Any], traced: jax.stages.Traced) -> Callable[..., Any]:
        """Settle the level for operands of these types."""
        jitted = self._plain
        if options := compiler_options(optimisation_level(traced.jaxpr.jaxpr)):
            jitted = jax.jit(self._function, compiler_options=options, **self._options)
        self._by_types[types_of(arrays)] = jitted
        return jitted
