"""Checks of traced values, which a compiled program carries out and reports afterwards.

``checkify`` knows one kind of exception and takes a format string. So a check's type, message and
source line travel in that string, and ``throw`` takes them out again.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import checkify
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from named_axis.core import meshes
from named_axis.core.errors import users_line

Explain: TypeAlias = Callable[..., Exception]
"""From some scalars to the exception. It may only print them, as it also gets placeholders."""

# JAX's caches are keyed on this, so a trace with checks never stands in for one without.
_CHECKING = jax.make_user_context(False)

_TYPES = {each.__name__: each for each in (IndexError, ValueError, np.linalg.LinAlgError)}
_TEXT = re.compile("\x02(\\w+)\x1f(.*?)\x1f(.*?)\x03", re.DOTALL)
_PLACEHOLDER = re.compile("\x1a(\\d+)\x1a")
_KINDS = {"i": np.int64, "u": np.uint64, "f": np.float64}
_SLOTS = 4


def checking() -> AbstractContextManager[None]:
    """A context in which ops check traced values too."""
    context: AbstractContextManager[None] = _CHECKING(True)
    return context


def is_checking() -> bool:
    """Whether ``check_values`` is tracing."""
    return bool(_CHECKING.value)


def unreachable(place: str) -> TypeError:
    """The error for a check that ``checkify`` cannot carry out of a JAX operation."""
    return TypeError(
        f"check_values cannot raise from inside {place}, where an op checks its values. Call that "
        "op outside it, or call the function without check_values. For jax.checkpoint, turn off "
        "jax_remat3."
    )


# Differentiating a scan drops checkify's own checks, but keeps what has the effect of a debug
# callback. So an error waits in this primitive until all the transforms are done.
REPORT = core.Primitive("report")
REPORT.multiple_results = True


def report(error: checkify.Error) -> None:
    """Put an error, which may be none, into the program that is being traced."""
    leaves, structure = jax.tree.flatten(lax.stop_gradient(error))
    REPORT.bind(*leaves, structure=structure)


@cache
def _debug_effects() -> Any:
    return jax.make_jaxpr(lambda: jax.debug.callback(print))().effects


def _report_first(leaves: Sequence[Any], axes: Sequence[int | None], *, structure: Any) -> Any:
    """The rule for ``vmap``: the error of the first slice that has one."""
    rows = jax.vmap(lambda *row: row, tuple(axes))(*leaves)
    if len(rows[0]):
        rows = [row[::-1] for row in meshes.with_leading_axis(rows, whole=True)]
        last = checkify.checkify(jax.vmap(checkify.check_error))
        report(last(jax.tree.unflatten(structure, rows))[0])
    return [], []


def _left_unconverted(*_: Any, structure: Any) -> Any:
    raise unreachable("a custom JAX operation")


REPORT.def_impl(_left_unconverted)
REPORT.def_effectful_abstract_eval(lambda *leaves, structure: ([], _debug_effects()))
mlir.register_lowering(REPORT, _left_unconverted)
ad.primitive_jvps[REPORT] = lambda leaves, _, structure: (
    REPORT.bind(*leaves, structure=structure),
    [],
)
batching.primitive_batchers[REPORT] = _report_first


def _kind(value: jax.Array) -> str:
    return value.dtype.kind if value.dtype.kind in "iu" else "f"


def _by_shard(x: Any) -> Any:
    """Inside ``shard_map``, ``x`` with the type of a value that varies over all the mesh axes."""
    varying = jax.typeof(x).manual_axis_type.varying
    axes = tuple(
        each for each in jax.sharding.get_abstract_mesh().manual_axes if each not in varying
    )
    return lax.pcast(x, axes, to="varying") if axes else x


def _payload(values: Sequence[jax.Array]) -> dict[str, Any]:
    """The values in a row for each kind of number.

    ``checkify`` tells which check failed first only among those whose payloads have one type.
    """
    rows = {}
    for kind, widest in _KINDS.items():
        row = jnp.zeros(max(len(values), _SLOTS), jax.dtypes.canonicalize_dtype(widest))
        for slot, value in enumerate(values):
            if _kind(value) == kind:
                row = jnp.where(jnp.arange(row.size) == slot, value.real.astype(row.dtype), row)
        rows[kind] = _by_shard(row)
    return rows


def defer(holds: jax.Array, explain: Explain, values: Sequence[Any]) -> None:
    """Have the program report ``explain(*values)`` if ``holds`` is false."""
    scalars = [jnp.asarray(value) for value in values]
    fields = [f"{{{_kind(value)}[{slot}]!s}}" for slot, value in enumerate(scalars)]
    error = explain(*(f"\x1a{slot}\x1a" for slot in range(len(scalars))))
    text = f"\x02{type(error).__name__}\x1f{error}\x1f{users_line()}\x03"
    escaped = text.replace("{", "{{").replace("}", "}}")
    template = _PLACEHOLDER.sub(lambda match: fields[int(match[1])], escaped)
    report(_error(holds, template, scalars))


def _error(holds: jax.Array, template: str, values: Sequence[jax.Array]) -> checkify.Error:
    error, _ = checkify.checkify(lambda: checkify.check(holds, template, **_payload(values)))()
    return error


def no_error() -> checkify.Error:
    """The error of a check that has passed, with a type that any later one can take."""
    error: checkify.Error = jax.tree.map(_by_shard, _error(jnp.asarray(True), "", ()))
    return error


def throw(error: checkify.Error) -> None:
    """Raise what a program has reported, if anything."""
    text = error.get()
    if text is None:
        return
    match = _TEXT.search(text)
    if match is None:  # A checkify.check of the user's.
        error.throw()
        return
    name, message, line = match.groups()
    exception = _TYPES[name](message)
    exception.add_note(f"The call is at {line}.")
    raise exception
