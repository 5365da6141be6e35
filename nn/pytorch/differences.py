"""Comparing the calls of a port with PyTorch's, and finding the first module that differs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from named_axis.core.axes import Names

from ..inspection.watch import Arrays, Call
from ..layers.convolution import Conv, ConvTranspose
from ..layers.dense import Embedding, Linear
from ..layers.norms import LayerNorm, RMSNorm
from ..pytorch.axis_orders import Match, NamedArray, best_match, closest, is_mask

_BUILTIN_MODULES = ("torch.nn.", "transformers.pytorch_utils")
_FLOAT32_EPS = float(np.finfo(np.float32).eps)
_FLOAT16_EPS = float(np.finfo(np.float16).eps)


class Tolerance:
    """An adaptive tolerance: rounding error grows slowly with depth, and a bug makes it jump."""

    def __init__(self, rtol: float | None, atol: float) -> None:
        self.rtol = rtol
        self.atol = atol
        self.rounding = 0.0
        self.epsilon = 0.0

    def allows(self, match: Match, *, suspect: bool = False) -> bool:
        """Whether the values agree. With ``suspect``, the lowest tolerance is tighter."""
        if not match.epsilon:
            return match.distance == 0
        return match.distance <= self.atol + self._limit(match, suspect) * match.scale

    def accept(self, match: Match, *, suspect: bool = False) -> bool:
        """As ``allows``, and record the error, since later values inherit it."""
        self.epsilon = max(self.epsilon, match.epsilon)
        allowed = self.allows(match, suspect=suspect)
        if allowed and match.error <= self._limit(match, suspect):
            self.rounding = max(self.rounding, match.error)
        return allowed

    def allows_at_once(self, match: Match, *, suspect: bool) -> bool:
        """As ``allows``, for when the errors so far may be an unpaired module's fault."""
        self.rounding = 0.0
        return self.allows(match, suspect=suspect)

    def _limit(self, match: Match, suspect: bool) -> float:
        if self.rtol is not None:
            return self.rtol
        epsilon = max(self.epsilon, match.epsilon)
        if epsilon >= _FLOAT16_EPS:
            least, most = 4 * epsilon, 20 * epsilon
        else:
            least, most = 1e-5 * epsilon / _FLOAT32_EPS, 1e-3 * epsilon / _FLOAT32_EPS
            least /= 10 if suspect else 1
        return min(max(least, 8 * self.rounding), most)


@dataclass
class Finding:
    """How one call compares with PyTorch's. A field is None if no shapes matched."""

    theirs: Call
    input: Match | None = None
    output: Match | None = None
    input_agrees: bool | None = None
    output_agrees: bool | None = None
    other_input_differs: bool = False
    remark: str = ""


def find_first_difference(
    events: list[Call], findings: dict[Call, Finding], weighted: set[str], tolerance: Tolerance
) -> Call | None:
    """Fill in the findings in the order of the events, and return the call that is at fault."""
    callers = {call.caller for call in events}
    started: dict[Call, int] = {}
    last_agreement = 0
    culprit = None
    for time, call in enumerate(events):
        is_start = started.setdefault(call, time) == time
        if (finding := findings.get(call)) is None:
            continue
        (_compare_inputs if is_start else _compare_outputs)(call, finding, tolerance)
        agrees = finding.input_agrees if is_start else finding.output_agrees
        if agrees:
            last_agreement = time
        if culprit is not None or agrees is not False:
            continue
        has_weights = call.path in weighted
        if is_start and has_weights and call not in callers and call.caller:
            # The fault lies between the last values that agreed and these.
            holder = call.caller
            while holder.caller and started[holder] > last_agreement:
                holder = holder.caller
            culprit = _origin(holder, findings)
        elif not is_start and (has_weights or finding.input_agrees is not False):
            # Modules without weights are paired by name. If their inputs differ, they may be
            # unrelated.
            culprit = _origin(call, findings)
    return culprit


def differing_eps(call: Call, theirs: Call) -> tuple[float, float] | None:
    """The ``eps`` of each module, if both have one and they are not the same."""
    our, their = (getattr(each.module, "eps", None) for each in (call, theirs))
    if isinstance(our, float) and isinstance(their, float) and not math.isclose(our, their):
        return our, their
    return None


def has_other_eps(call: Call, candidates: list[Call]) -> bool:
    """Whether the module has an ``eps`` that differs from that of a possible counterpart."""
    return any(differing_eps(call, theirs) for theirs in candidates)


def _origin(call: Call, findings: dict[Call, Finding]) -> Call:
    """The call itself, or if its inputs already differ, the caller that computed them."""
    while call.caller and (finding := findings.get(call)):
        if finding.input_agrees is not False and not finding.other_input_differs:
            break
        call = call.caller
    return call


def _compare_inputs(call: Call, finding: Finding, tolerance: Tolerance) -> None:
    theirs = finding.theirs
    if not call.inputs:
        return
    first, *others = call.inputs.values()
    finding.input = _best_match_among(first, theirs.inputs, _last_axes(call, theirs)[0])
    if finding.input is not None:
        finding.input_agrees = tolerance.accept(finding.input)
    data = {place: x for place, x in theirs.inputs.items() if others and not is_mask(x)}
    matches = [_best_match_among(value, data) for value in others if not is_mask(value.array)]
    given = [value for value in call.inputs.values() if not is_mask(value.array)]
    if len(given) == len(data):  # One of ours given twice agrees, but leaves one of theirs out.
        for array in data.values():
            fits = [match for value in given if (match := best_match(value, array))]
            matches.append(closest(fits) if fits else None)
    finding.other_input_differs = any(match and not tolerance.allows(match) for match in matches)


def _compare_outputs(call: Call, finding: Finding, tolerance: Tolerance) -> None:
    theirs = finding.theirs
    last = _last_axes(call, theirs)[1]
    alike = call.outputs.keys() == theirs.outputs.keys()
    matches = []
    for place, value in call.outputs.items():
        # Pair results by key, or by position if both tuples have the same structure.
        is_placed = place in theirs.outputs and (alike or not place.replace(".", "").isdigit())
        match = best_match(value, theirs.outputs[place], last) if is_placed else None
        if match := match or _best_match_among(value, theirs.outputs, last):
            matches.append(match)

    if matches:
        suspect = differing_eps(call, theirs) is not None
        wrong = [match for match in matches if not tolerance.accept(match, suspect=suspect)]
        worst = max(wrong or matches, key=lambda match: (math.isnan(match.error), match.error))
        finding.output, finding.output_agrees = worst, not wrong
        if len(matches) < len(call.outputs):
            finding.remark = f"{len(matches)} of {len(call.outputs)} outputs fit PyTorch's"
    if call.outputs and theirs.outputs and len(matches) < (len(call.outputs) if alike else 1):
        ours_shapes = ", ".join(str(value.array.shape) for value in call.outputs.values())
        their_shapes = ", ".join(str(array.shape) for array in theirs.outputs.values())
        finding.remark = f"shape {ours_shapes}, and in PyTorch {their_shapes}"
        # A port may hand a module only the part that it needs, such as the last position.
        if finding.input is not None or not call.inputs or call.caller is None:
            finding.output_agrees = False


def _best_match_among(value: NamedArray, arrays: Arrays, last: Names = ()) -> Match | None:
    matches = [match for array in arrays.values() if (match := best_match(value, array, last))]
    return closest(matches) if matches else None


def _last_axes(call: Call, theirs: Call) -> tuple[Names, Names]:
    """The axes that PyTorch's input and output end with, where its layer leaves no choice.

    A search over these would accept a transposed table, or heads merged in the wrong order.
    """
    layer: Any = call.module
    # A subclass may move axes, so this goes by the class that has the forward method.
    kind = getattr(theirs.module.forward, "__qualname__", "").partition(".")[0]
    if not getattr(theirs.module.forward, "__module__", "").startswith(_BUILTIN_MODULES):
        return (), ()
    if isinstance(layer, Linear) and kind in ("Linear", "Conv1D"):
        return tuple(layer.in_shape), tuple(layer.out_shape)
    if isinstance(layer, Embedding) and kind == "Embedding":
        return (), tuple(layer.out_shape)
    if isinstance(layer, LayerNorm | RMSNorm) and kind in ("LayerNorm", "RMSNorm"):
        return tuple(layer.shape), tuple(layer.shape)
    if isinstance(layer, Conv | ConvTranspose) and kind.startswith("Conv"):
        return (*layer.in_shape, *layer.kernel), (*layer.out_shape, *layer.kernel)
    return (), ()
