"""Match a checkpoint's entries to the leaves of ``like``, by path and by axis name."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np

from named_axis.core.axes import minus
from named_axis.core.errors import AxisError, did_you_mean
from named_axis.storage.checkpoint_format import Entry
from named_axis.trees.leaves import NamedLeaf


class _Mismatch(NamedTuple):
    key: str
    text: str
    of_axes: bool = False


def match(
    op: str,
    name: str,
    saved: list[Entry],
    wanted: list[Entry],
    leaves: list[NamedLeaf],
    strict: bool,
    source: str = "file",
) -> list[Entry | None]:
    """The saved entry for each wanted one, or None to keep its value. Raises on mismatches."""
    by_place = {place: entry for entry in saved for place in entry.places}
    wanted_places = {place for entry in wanted for place in entry.places}
    unexpected = [
        entry.keys[0]
        for entry in saved
        if wanted_places.isdisjoint(entry.places) and not _is_none(entry)
    ]
    found: list[Entry | None] = []
    mismatches = []
    for target, leaf in zip(wanted, leaves, strict=True):
        key = target.keys[0]
        sources = [by_place[place] for place in target.places if place in by_place]
        entry = _named_as(sources[0], target, leaf) if sources else None
        found.append(entry)
        if any(source is not sources[0] for source in sources):
            tied = ", ".join(target.keys[1:])
            mismatches.append(_Mismatch(key, f"tied to {tied} in like, but not in the {source}."))
        elif entry is not None:
            mismatches += _compare(key, entry, target, leaf.value, source)
        elif strict and not _is_none(target):
            mismatches.append(_Mismatch(key, f"missing from the {source}."))
        elif isinstance(leaf.value, jax.ShapeDtypeStruct):
            mismatches.append(_Mismatch(key, f"missing from the {source}, and like has no value."))
    if strict:
        mismatches += [_Mismatch(key, f"in the {source}, but not in like.") for key in unexpected]
    elif unexpected and wanted and not any(found):
        text = f"like has no leaf in common with the {source}, which has {unexpected[0]}."
        mismatches.append(_Mismatch(wanted[0].keys[0], text))
    refuse(f"{op} cannot fit {name!r} to like", mismatches)
    return found


def _named_as(saved: Entry, target: Entry, leaf: NamedLeaf) -> Entry:
    """The entry, with the axes that may go without names named or unnamed as the target's are.

    ``na.vmap`` names the axis of a stack of layers and ``nnx.vmap`` does not. Either fits both.
    A factored moment fits the plain array that ``load`` makes of it without ``like``.
    """
    if saved.factored and target.names is None:
        return replace(saved, names=None, factored=False)
    if not leaf.in_variable or saved.names is None or target.names is None:
        return saved
    if len(saved.shape) != len(target.shape):
        return saved
    extra = len(target.names) - len(saved.names)
    names = target.names[:extra] + saved.names if extra >= 0 else saved.names[-extra:]
    return replace(saved, names=names) if set(names) == set(target.names) else saved


def refuse(heading: str, mismatches: list[_Mismatch]) -> None:
    """Raise one error that lists the mismatches, if there are any."""
    if mismatches:
        error = AxisError if any(each.of_axes for each in mismatches) else ValueError
        raise error(heading + ":" + "".join(f"\n  {key}: {text}" for key, text, _ in mismatches))


def _is_none(entry: Entry) -> bool:
    return entry.kind == "python" and entry.value is None


def _is_number(entry: Entry) -> bool:
    if entry.kind == "python":
        return isinstance(entry.value, int | float | complex)
    return entry.kind != "key" and not entry.shape and entry.names is None


def _fits_as_python_value(saved: Entry, target: Entry) -> bool:
    if _is_none(target):  # A placeholder, such as the best loss before the first step.
        return saved.kind == "python"
    # jit and eval_shape turn a Python number into an array, so either may stand for the other.
    return (_is_number(saved) and _is_number(target)) or saved.dtype == target.dtype == "str"


def _compare(key: str, saved: Entry, target: Entry, value: Any, source: str) -> list[_Mismatch]:
    both = f"the {source} has {_summary(saved)} and like has {_summary(target)}."
    if "python" in (saved.kind, target.kind):
        return [] if _fits_as_python_value(saved, target) else [_Mismatch(key, both)]
    if axis_order(saved, target) is None:
        wanted = target.names or ()
        stored = saved.names or ()
        hint = did_you_mean(minus(wanted, stored), minus(stored, wanted))
        if saved.factored and wanted != stored and set(wanted) == set(stored):
            hint = " A factored moment cannot change its axis order: start a new optimizer."
        return [_Mismatch(key, both + hint, of_axes=True)]
    if saved.dtype != target.dtype:
        return [_Mismatch(key, f"{both} Load it in the saved dtype, then convert it.")]
    return [] if isinstance(value, np.ndarray | np.generic) else narrowing(key, saved)


def narrowing(key: str, entry: Entry) -> list[_Mismatch]:
    """A mismatch if JAX would hold this entry in fewer bits, or not at all."""
    if entry.kind == "key":
        return []
    if jax.dtypes.canonicalize_dtype(entry.dtype) != entry.dtype:
        return [_Mismatch(key, f"it is {entry.dtype}, which needs jax_enable_x64.")]
    if not _device_can_hold(entry.dtype):
        return [_Mismatch(key, f"it is {entry.dtype}, which JAX {jax.__version__} cannot hold.")]
    return []


@cache
def _device_can_hold(dtype: str) -> bool:
    try:
        jax.device_put(np.zeros(1, dtype))
    except (TypeError, ValueError, RuntimeError):
        return False
    return True


def _summary(entry: Entry) -> str:
    if entry.kind == "python":
        return "None" if _is_none(entry) else f"a Python {entry.dtype}"
    if entry.names is None:
        return f"{entry.dtype} {entry.shape} without names"
    if entry.factored:
        return f"{entry.dtype} {entry.shape} factored from {entry.names}"
    unnamed = len(entry.shape) - len(entry.names)
    axes = [str(extent) for extent in entry.shape[:unnamed]]
    axes += [f"{name}={n}" for name, n in zip(entry.names, entry.shape[unnamed:], strict=True)]
    return f"{entry.dtype} ({', '.join(axes)})"


def axis_order(saved: Entry, target: Entry) -> list[int] | None:
    """The permutation from the saved axis order to the target's, or None if there is none."""
    stored = saved.names or ()
    wanted = target.names or ()
    if set(stored) != set(wanted) or len(saved.shape) != len(target.shape):
        return None
    order = list(range(len(saved.shape)))
    if saved.factored or target.factored:
        # Adafactor keeps a placeholder of shape (1,) for a moment that it does not use.
        if stored != wanted and saved.shape != (1,):
            return None
    else:
        unnamed = len(order) - len(stored)
        order[unnamed:] = [unnamed + stored.index(name) for name in wanted]
    return order if tuple(saved.shape[axis] for axis in order) == target.shape else None
