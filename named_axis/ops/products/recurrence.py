"""One pass of a recurrent cell over a sequence."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from named_axis.checks.arguments import as_flag, as_mask, guarded, require_choice
from named_axis.core.apply import apply_many
from named_axis.core.axes import (
    CACHE_SIZE,
    Axes,
    Names,
    Shape,
    Signature,
    View,
    as_name,
    as_names,
    bind,
    minus,
    permutation,
    positions,
    replaced,
    require_within,
    view,
)
from named_axis.core.base import Tensor, shape_of, signature_of
from named_axis.core.errors import AxisError
from named_axis.core.registry import register
from named_axis.kernels.products import recurrence as kernels
from named_axis.ops.products.linear import both_sides, require_paired

_OP = "recurrence"


class _Plan(NamedTuple):
    names: Names
    views: tuple[View, View, View]
    """Of ``x`` and the two weights."""
    projection: View
    """Of ``weight_hr``."""
    gates: Shape
    """What a bias may have."""
    steps: Shape
    """What a mask may have."""
    states: tuple[Shape, ...]
    """The hidden state, and an LSTM's memory."""
    groups: kernels.AxisGroups


def _gate_axes(cell: str, weight: Shape, hidden: Names, fed_back: Names) -> Shape:
    """The axes that both weights map to: the gate axis, if the cell has one, then ``hidden``."""
    gate = weight.without(*hidden, *fed_back)
    count = kernels.CELLS[cell].gate_count
    if list(gate.values()) != ([count] if count > 1 else []):
        wanted = f"one other axis, of {count} gates" if count > 1 else "no other axis"
        raise AxisError(
            f"{_OP} with the cell {cell!r} needs weight_hh to have {(*hidden, *fed_back)} and "
            f"{wanted}, but got {weight}."
        )
    return weight.pick(*gate, *hidden)


@lru_cache(CACHE_SIZE)
def _plan(
    signatures: tuple[Signature, ...],
    projection: Signature | None,
    cell: str,
    axis: str,
    feature_sides: tuple[Axes, Axes],
    hidden_sides: tuple[Axes, Axes],
) -> _Plan:
    x, weight_ih, weight_hh = (bind(_OP, signature) for signature in signatures)
    feature, fed_in = (as_names(_OP, side) for side in feature_sides)
    hidden, fed_back = (as_names(_OP, side) for side in hidden_sides)
    positions(_OP, x, as_names(_OP, (axis, *feature)), weight_ih)
    require_paired(_OP, x, feature, weight_ih, fed_in)
    to_hidden = weight_hh if projection is None else bind(_OP, projection)
    require_paired(_OP, weight_hh, hidden, to_hidden, fed_back)
    require_paired(_OP, to_hidden, hidden, weight_hh, fed_back)
    gates = _gate_axes(cell, weight_hh, hidden, fed_back)
    if weight_ih.without(*fed_in) != gates:
        raise AxisError(
            f"{_OP} needs weight_ih to have {fed_in} and the outputs of weight_hh, {gates}, "
            f"but got {weight_ih}."
        )
    names = replaced(_OP, x, feature, hidden)
    batch = minus(x, (axis, *feature))
    views = (
        view(x, (axis, *batch, *feature)),
        permutation(_OP, weight_ih, (*gates, *fed_in)),
        permutation(_OP, weight_hh, (*gates, *fed_back)),
    )
    hr_view = None if projection is None else permutation(_OP, to_hidden, (*hidden, *fed_back))
    state = Shape({**x.pick(*batch), **to_hidden.pick(*hidden)})
    memory = Shape({**x.pick(*batch), **gates.pick(*hidden)})
    states = (state, memory) if cell == "lstm" else (state,)
    order = tuple(map((axis, *state).index, names))
    groups = kernels.AxisGroups(len(batch), len(hidden), order)
    return _Plan(names, views, hr_view, gates, x.pick(axis, *batch), states, groups)


def _view_within(role: str, operand: Tensor | None, whole: Shape) -> View:
    if operand is None:
        return None
    shape = shape_of(_OP, operand)
    require_within(_OP, role, shape, whole)
    return view(shape, whole)


def _as_states(cell: str, state: Any) -> tuple[Tensor | None, ...]:
    if cell != "lstm":
        return (state,)
    if state is None:
        return None, None
    if not isinstance(state, tuple | list) or len(state) != 2:
        raise TypeError(f"{_OP} needs the state of an LSTM as a pair of Tensors: (h, c).")
    return tuple(state)


@register(method=False)
def recurrence(
    x: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None = None,
    bias_hh: Tensor | None = None,
    *,
    cell: Literal["tanh", "relu", "gru", "lstm"],
    axis: str,
    feature: Axes,
    hidden: Mapping[str, str],
    state: Tensor | tuple[Tensor, Tensor] | None = None,
    mask: Tensor | None = None,
    reverse: bool = False,
    weight_hr: Tensor | None = None,
) -> tuple[Tensor, Any]:
    """Run one of PyTorch's recurrent cells along ``axis``: one layer, in one direction.

    The weights of a GRU have one more axis, of any name, for its gates (reset, update, new), and
    so do those of an LSTM (input, forget, cell, output). For a cell of your own, use ``scan``.

    Args:
        x: Has ``axis`` and ``feature``. Its other axes are batch axes.
        weight_ih: Maps ``feature`` to the gates and the hidden axes.
        weight_hh: Maps the last hidden state to the same.
        bias_ih: Added to the product with ``weight_ih``. It has any of that product's new axes.
        bias_hh: Likewise for ``weight_hh``.
        cell: ``"tanh"`` or ``"relu"`` for an Elman network, ``"gru"`` or ``"lstm"``.
        axis: The axis of the steps.
        feature: The axes of ``x`` that ``weight_ih`` sums over, given as to ``linear``.
        hidden: Maps each hidden axis to its name as an input of ``weight_hh``.
        state: The state before the first step, with any of the batch and hidden axes, and by
            default zeros. For an LSTM it is a pair, ``(h, c)``.
        mask: Has any of ``axis`` and the batch axes. A step where it is false keeps the state
            and gives zeros.
        reverse: Whether to run from the last position to the first.
        weight_hr: For an LSTM, projects each new ``h``, whose extents then differ from those of
            ``c``. It has the hidden axes as outputs, and their names in ``weight_hh`` as inputs.

    Returns:
        The hidden state at each step, with the hidden axes in place of ``feature``; and the state
        after the last step, with the batch axes and then the hidden ones.

    Example:
        >>> x = Tensor([[1.0], [2.0], [3.0]], ("time", "embed"))
        >>> weights = na.ones({"h": 1, "embed": 1}), na.ones({"h": 1, "h_in": 1})
        >>> axes = dict(axis="time", feature="embed", hidden={"h": "h_in"})
        >>> y, last = na.recurrence(x, *weights, cell="relu", **axes)
        >>> y.to_vec(), last.to_list()
        ([1.0, 3.0, 6.0], [6.0])
    """
    require_choice(_OP, "cell", cell, kernels.CELLS)
    if not isinstance(hidden, Mapping) or not all(isinstance(n, str) for n in hidden.values()):
        raise TypeError(
            f"{_OP} needs hidden to map each hidden axis to its name as an input of weight_hh, "
            f"such as {{'hidden': 'hidden_in'}}, but got {hidden!r}."
        )
    signatures = tuple(signature_of(_OP, each) for each in (x, weight_ih, weight_hh))
    if weight_hr is not None and cell != "lstm":
        raise ValueError(f"{_OP} takes weight_hr only with the cell 'lstm', but got {cell!r}.")
    projection = None if weight_hr is None else signature_of(_OP, weight_hr)
    axis = as_name(_OP, axis)
    plan = _plan(signatures, projection, cell, axis, both_sides(feature), both_sides(hidden))
    states = _as_states(cell, state)
    views = (
        *plan.views,
        _view_within("a bias", bias_ih, plan.gates),
        _view_within("a bias", bias_hh, plan.gates),
        plan.projection,
        _view_within("a mask", mask, plan.steps),
        *(_view_within("a state", *each) for each in zip(states, plan.states, strict=True)),
    )
    results = apply_many(
        kernels.recurrence,
        [plan.names, *map(tuple, plan.states)],
        guarded(x, mask),
        weight_ih,
        weight_hh,
        bias_ih,
        bias_hh,
        weight_hr,
        as_mask(_OP, mask),
        *states,
        views=views,
        cell=cell,
        reverse=as_flag(_OP, "reverse", reverse),
        groups=plan.groups,
    )
    y, *last = (guarded(each, mask) for each in results)
    return y, tuple(last) if cell == "lstm" else last[0]
