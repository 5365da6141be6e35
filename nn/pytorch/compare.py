"""Running a port beside its PyTorch model, to find the first module that differs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from named_axis import Tensor

from ..inspection.table import MODEL, table
from ..inspection.watch import (
    Arrays,
    Call,
    Watcher,
    arrays_in,
    calls_by_path,
    modules_of,
    require_callable_module,
)
from ..pytorch.axis_orders import Match, NamedArray
from ..pytorch.differences import (
    Finding,
    Tolerance,
    differing_eps,
    find_first_difference,
    has_other_eps,
)
from ..pytorch.hooks import to_host, torch_calls
from ..pytorch.keys import COUNTER, Slot, slot_key, slots_of
from ..pytorch.pairs import enclosing_paths, keys_by_value, owner, pair_modules
from ..pytorch.renaming import Renamer
from ..variables.layer import Layer
from ..variables.stack import Stack, Unstacked

_OP = "compare"


class Row(NamedTuple):
    """One call of a module that both models have. An error is None if nothing lined up."""

    path: str
    torch_path: str
    input_error: float | None
    error: float | None
    differs: bool


@dataclass(frozen=True, repr=False)
class Comparison:
    """What ``compare`` found. It prints as a table."""

    first: str | None
    rows: list[Row]
    notes: list[str]
    _table: str

    def __repr__(self) -> str:
        return "\n".join([self._table, *self.notes])


def compare(
    ours: nnx.Module,
    theirs: Any,
    args: Any,
    torch_args: Any,
    *,
    rename: Mapping[str, str] | Callable[[str], str | None] | None = None,
    rtol: float | None = None,
    atol: float = 0.0,
) -> Comparison:
    """Run a port and its PyTorch model, and find the first module at which they differ.

    Modules are paired by the weights that they hold. Their inputs and outputs are compared in the
    axis order that fits best. With ``rms`` for the root mean square, they agree if
    ``rms(ours - theirs) <= atol + rtol * rms(theirs)``, and NaN never does. A module that is
    handed a wrong input is not blamed: its caller is. No model or argument changes.

    Args:
        ours: The port, with its weights loaded.
        theirs: A ``torch.nn.Module``.
        args: For ``ours``: a tuple of arguments, a mapping of keywords, or one Tensor.
        torch_args: The same for ``theirs``.
        rename: What ``load_torch_state_dict`` takes to load ``theirs.state_dict()``. Without it,
            modules whose keys differ are paired only if no others hold the same values.
        rtol: By default 8 times the largest error that has passed so far, but for float32 at least
            1e-5 and at most 1e-3. So rounding may grow with depth, and a jump is a difference.
            If a module with weights is unpaired, the models' outputs get the lower bound.
        atol: For values that should be zero, and are only rounding.

    Returns:
        An object that prints as a table. ``first`` is the dotted path in ``ours`` of the innermost
        module that is the first to differ, ``""`` for the model's own code, or None if all agree.
        ``notes`` has the lines below the table. Each of its ``rows`` has a ``path``, a
        ``torch_path``, a relative ``input_error`` and ``error``, and whether the output
        ``differs``.

    Example:
        >>> print(nn.compare(ours, theirs, (x,), (torch_x,)).first)  # doctest: +SKIP
        layers.0.mlp
        >>> nn.compare(nn.PReLU(), {"weight": [0.25]}, (), ())
        Traceback (most recent call last):
        TypeError: compare needs a torch.nn.Module as its second model, but got dict.
    """
    require_callable_module(_OP, ours)
    if not hasattr(theirs, "register_forward_hook"):
        raise TypeError(
            f"{_OP} needs a torch.nn.Module as its second model, but got {type(theirs).__name__}."
        )
    _require_tolerance("atol", atol)
    if rtol is not None:
        _require_tolerance("rtol", rtol)
    slots = slots_of(_OP, ours, stacks=())
    new_key = Renamer(_OP, rename, theirs.state_dict(), slots)
    _require_values(slots)
    _require_own_tensors(args, torch_args)

    events = _record_calls(ours, *_arguments(args))
    our_calls = calls_by_path(events)
    their_calls = calls_by_path(torch_calls(theirs, *_arguments(torch_args)))
    weights = theirs.state_dict()
    keys = _our_keys(weights, new_key, slots)
    keys |= _keys_by_value(weights, keys, slots)
    weighted = {"", *(path for key in slots for path in enclosing_paths(key))}
    pairs = pair_modules(_paths(our_calls), _paths(their_calls), weighted, keys, new_key)
    findings = {
        call: Finding(counterpart)
        for path, torch_path in pairs.items()
        if len(our_calls[path]) == len(their_calls[torch_path])
        for call, counterpart in zip(our_calls[path], their_calls[torch_path], strict=True)
    }
    tolerance = Tolerance(rtol, atol)
    culprit = find_first_difference(events, findings, weighted, tolerance)
    if culprit is None and findings[events[0]].output_agrees is None:
        raise ValueError(f"{_OP} needs both models to return tensors, or tuples or dicts of them.")

    returned = list(dict.fromkeys(reversed(events)))[::-1]
    compared = {call: findings[call] for call in returned if call in findings}
    checked = {call.path for call, each in compared.items() if each.output_agrees is not None}
    checked |= {call.path for call in events if isinstance(call.module, Stack | Unstacked)}
    keyless = {owner(key) for key in slots} - {owner(key) for key in keys.values()}
    unpaired = [path for path in our_calls if path in keyless and path not in pairs]
    if culprit is None and unpaired:
        paired = {findings[call].theirs.path for call in findings}
        others = [calls[0] for path, calls in their_calls.items() if path not in paired]
        suspect = any(has_other_eps(our_calls[path][0], others) for path in unpaired)
        whole = findings[events[0]]
        if whole.output and not tolerance.allows_at_once(whole.output, suspect=suspect):
            culprit, whole.output_agrees = events[0], False
    notes = [
        *_training_mode_notes(ours, theirs),
        *_unchecked_notes([path for path in our_calls if path in weighted - checked]),
        *_transpose_notes(compared),
        *_eps_notes(compared),
        *_conclusion(culprit, compared, unpaired),
    ]
    if culprit is not None:
        notes += _weight_notes(culprit, weights, keys, slots)
    rows = [_row(call, finding) for call, finding in compared.items()]
    lines = [_line(call, each, our_calls[call.path], culprit) for call, each in compared.items()]
    header = "Module", "PyTorch's axes", "Input", "Output", "Largest", ""
    text = table(header, lines, right=header[2:5])
    return Comparison(None if culprit is None else culprit.path, rows, notes, text)


# Checking the arguments.


def _require_tolerance(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{_OP} needs {name} to be a finite number, at least 0, not {value!r}.")


def _require_values(slots: dict[str, Slot]) -> None:
    for key, slot in slots.items():
        if isinstance(slot.variable.get_value(), jax.ShapeDtypeStruct):
            raise ValueError(f"{_OP} found no values at {key}. Load the weights first.")


def _require_own_tensors(args: Any, torch_args: Any) -> None:
    order = "The order is compare(ours, theirs, args, torch_args)."
    if any(_is_torch_tensor(x) for _, x in arrays_in(args)):
        raise TypeError(
            f"{_OP} found a torch.Tensor in args, which are for our model. {order} "
            "Convert with na.Tensor(x.numpy(), names)."
        )
    if any(isinstance(x, Tensor | jax.Array) for _, x in arrays_in(torch_args)):
        raise TypeError(
            f"{_OP} found a named Tensor or a JAX array in torch_args, which are for PyTorch's "
            f"model. {order} Convert with torch.tensor(x.to_numpy(*names))."
        )


def _is_torch_tensor(x: Any) -> bool:
    return hasattr(x, "detach") and not isinstance(x, Tensor)


def _arguments(given: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(given, Mapping):
        return (), dict(given)
    return tuple(given) if isinstance(given, tuple | list) else (given,), {}


# Running the port.


def _record_calls(model: nnx.Module, args: Any, kwargs: Any) -> list[Call]:
    model, args, kwargs = nnx.clone((model, args, kwargs))
    watcher = Watcher(_read, each_layer=True)
    watcher.watch(model)
    model(*args, **kwargs)
    jax.effects_barrier()
    return watcher.events


def _read(value: Any) -> Arrays:
    """The arrays in a value, on the host. Those that are being traced arrive when they are run."""
    names = {}
    arrays = []
    for place, x in arrays_in(value):
        array, named = (x.array, x.names) if isinstance(x, Tensor) else (x, ())
        if not jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            names[place] = (*(f"?{i}" for i in range(array.ndim - len(named))), *named)
            arrays.append(array)
    found: Arrays = {}
    runs = 0

    def keep(*arrays: Any) -> None:
        nonlocal runs
        runs += 1
        for (place, axes), array in zip(names.items(), arrays, strict=True):
            found[place] = NamedArray(np.asarray(array), axes)
        if runs > 1:  # In a loop or under vmap, no single run corresponds to PyTorch's call.
            found.clear()

    is_traced = any(isinstance(array, jax.core.Tracer) for array in arrays)
    (partial(jax.debug.callback, keep) if is_traced else keep)(*arrays)
    return found


def _paths(calls: dict[str, list[Call]]) -> dict[str, list[str]]:
    return {path: first.paths for path, (first, *_) in calls.items()}


def _our_keys(
    weights: Mapping[str, Any], rename: Callable[[str], str | None], slots: dict[str, Slot]
) -> dict[str, str]:
    """Map PyTorch's keys to ours. A part of a fused weight is kept if we have its module."""
    modules = {path for key in slots for path in enclosing_paths(key)}
    renamed = {old: slot_key(new, slots) for old in weights if (new := rename(old)) is not None}
    return {
        old: key
        for old, key in renamed.items()
        if key in slots or modules & {*enclosing_paths(key)}
    }


def _keys_by_value(
    weights: Mapping[str, Any], keys: dict[str, str], slots: dict[str, Slot]
) -> dict[str, str]:
    """More keys, from the values of the weights that their names have left unmatched."""
    taken = set(keys.values())
    ours = [key for key in slots if key not in taken and not key.endswith(COUNTER)]
    if not ours:
        return {}
    theirs = [old for old in weights if keys.get(old) not in slots and not old.endswith(COUNTER)]
    return keys_by_value(
        ((key, slots[key].read(_OP, key)) for key in ours),
        ((old, to_host(weights[old])) for old in theirs if _is_torch_tensor(weights[old])),
    )


# Reporting.


def _row(call: Call, finding: Finding) -> Row:
    before, after = (match and match.error for match in (finding.input, finding.output))
    return Row(call.path, finding.theirs.path, before, after, finding.output_agrees is False)


def _line(call: Call, finding: Finding, calls: list[Call], culprit: Call | None) -> list[str]:
    def error(match: Match | None) -> str:
        return f"{match.error:.1e}" if match else "-"

    name = call.path or MODEL
    if len(calls) > 1:
        name += f" (call {calls.index(call) + 1})"
    verdict = {True: "", False: "differs", None: "not compared"}[finding.output_agrees]
    if finding.input_agrees is False:
        verdict = "input differs"
    if call is culprit:
        verdict = "<- first"
    output = finding.output
    return [
        name,
        str(output or ""),
        error(finding.input),
        error(output),
        f"{output.largest:.1e}" if output else "-",
        ": ".join(filter(None, (verdict, finding.remark))),
    ]


def _training_mode_notes(ours: nnx.Module, theirs: Any) -> Iterator[str]:
    flags = "deterministic", "use_running_average"
    if any(getattr(each, flag, None) is False for _, each in modules_of(ours) for flag in flags):
        yield "Our model is in training mode. Call its eval() first."
    if any(module.training for module in theirs.modules()):
        yield "PyTorch's model is in training mode. Call its eval() first."


def _unchecked_notes(paths: list[str]) -> Iterator[str]:
    if paths:
        yield f"Checked only as part of their callers: {_abbreviated(paths)}."


def _abbreviated(paths: list[str]) -> str:
    more = f" and {len(paths) - 4} more" if len(paths) > 4 else ""
    return ", ".join(paths[:4]) + more


def _transpose_notes(findings: dict[Call, Finding]) -> Iterator[str]:
    """Values cannot tell whether PyTorch has transposed a square, or the port has by mistake."""
    for call, finding in findings.items():
        if not (finding.input and finding.output):
            continue
        if not (finding.input_agrees and finding.output_agrees):
            continue
        before = [each for each in finding.input.order if each in finding.output.order]
        after = [each for each in finding.output.order if each in finding.input.order]
        if before == after or sorted(before) != sorted(after):
            continue
        if [[n for _, n in each] for each in before] == [[n for _, n in each] for each in after]:
            yield (
                f"{call.path or MODEL} agrees only if PyTorch's turns {finding.input} into "
                f"{finding.output}. Unequal extents would settle that."
            )
            return


def _eps_notes(findings: dict[Call, Finding]) -> Iterator[str]:
    """Note the first norm whose ``eps`` differs, even if that does not show on this input."""
    for call, finding in findings.items():
        if pair := differing_eps(call, finding.theirs):
            yield f"{call.path or MODEL} has eps={pair[0]:g}, and in PyTorch {pair[1]:g}."
            return


def _conclusion(
    culprit: Call | None, findings: dict[Call, Finding], unpaired: list[str]
) -> Iterator[str]:
    if culprit is not None:
        yield from _first_difference(culprit, findings)
    else:
        yield "No difference shows, but the check is partial." if unpaired else "The models agree."
    if unpaired:
        yield (
            f"Modules with weights are unpaired: {_abbreviated(unpaired)}. A fault there is blamed "
            "on a caller, and rounding may look like one. Pass the rename= that loaded the model."
        )


def _first_difference(culprit: Call, findings: dict[Call, Finding]) -> Iterator[str]:
    if findings[next(reversed(findings))].input_agrees is False:
        yield "The models' first arguments differ, or hold NaN."
    name = culprit.path or "the model's own code"
    readers = (call for call, finding in findings.items() if finding.input_agrees is False)
    reader = next((call for call in readers if culprit in _callers(call, findings)), None)
    where = f", before it calls {reader.path}" if reader else ""
    yield f"The first difference arises in {name}{where}."


def _callers(call: Call, findings: dict[Call, Finding]) -> Iterator[Call]:
    """Up to the nearest that is paired. A stack is not, since PyTorch calls no ``ModuleList``."""
    while call.caller:
        call = call.caller
        yield call
        if call in findings:
            return


def _weight_notes(
    call: Call, weights: Mapping[str, Any], keys: dict[str, str], slots: dict[str, Slot]
) -> Iterator[str]:
    """A line for each of the module's own weights that holds NaN, or is not stored as PyTorch's."""
    for old, key in keys.items():
        if key not in slots or owner(key) != call.path:
            continue
        ours = slots[key].read(_OP, key)
        theirs = to_host(weights[old]).astype(ours.dtype)
        models = {"our model": ours, "PyTorch's model": theirs}
        if with_nan := [model for model, values in models.items() if np.isnan(values).any()]:
            yield f"{key} holds NaN in {' and in '.join(with_nan)}."
        is_comparable = isinstance(call.module, Layer) and ours.shape == theirs.shape
        if is_comparable and not np.array_equal(ours, theirs, equal_nan=True):
            is_transposed = np.array_equal(ours, theirs.T, equal_nan=True)
            yield f"{key} is {'the transpose of' if is_transposed else 'not'} PyTorch's {old}."
