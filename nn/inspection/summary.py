"""A table of a model's modules, from one abstract call."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from flax import nnx

from named_axis import Shape, Tensor
from named_axis.display.text import describe_axes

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


class Row(NamedTuple):
    """One module, with the shapes that it returns and the parameters in it and its submodules."""

    path: str
    kind: str
    shapes: list[Shape | tuple[int, ...]]
    parameters: int


@dataclass(frozen=True, repr=False)
class Summary:
    """What ``summary`` found. It prints as a table."""

    rows: list[Row]
    parameters: int
    _text: str

    def __repr__(self) -> str:
        return self._text


def summary(model: nnx.Module, /, *args: Any, **kwargs: Any) -> Summary:
    """List a model's modules with their output shapes and parameter counts, computing nothing.

    The call is only traced, as under ``jit``, and no state changes. A module's count includes its
    submodules, and a tied weight once. The layers of a ``Stack`` share rows, such as
    ``layers.*.norm``, which count the parameters of all of them.

    Args:
        model: A module that can be called. It may come from ``nnx.eval_shape``.
        *args: What the model takes.
        **kwargs: Likewise.

    Returns:
        An object that prints as a table. ``parameters`` is the total, and each of its ``rows`` has
        a ``path``, a ``kind``, the ``shapes`` of its outputs and its ``parameters``.

    Example:
        >>> linear = nn.Linear({"embed": 8}, {"class": 3}, rngs=nnx.Rngs(0))
        >>> model = nnx.Sequential(nn.LayerNorm({"embed": 8}), linear)
        >>> nn.summary(model, na.zeros({"batch": 2, "embed": 8}))
        Module   Kind        Output              Parameters
        (model)  Sequential  (batch=2, class=3)          43
        0        LayerNorm   (batch=2, embed=8)          16
        1        Linear      (batch=2, class=3)          27
        43 parameters in 172 bytes.
    """
    require_callable_module("summary", model)
    calls = calls_by_path(_traced_calls(model, args, kwargs))

    rows = []
    lines = []
    owners: dict[int, str] = {}
    for path, module in _in_order(model, list(calls)):
        own = calls.get(path, [])
        outputs = {_described(call.outputs): call.outputs for call in own}
        shapes = [x.shape for each in outputs.values() for x in each.values()]
        rows.append(Row(path, type(module).__name__, shapes, _count(_parameters(module))))
        output = "; ".join(outputs) + (f", {len(own)} calls" if len(own) > 1 else "")
        held = [each for each in vars(module).values() if isinstance(each, nnx.Param)]
        ties = {owners.setdefault(id(each), path or MODEL) for each in held} - {path or MODEL}
        tie = f"tied to {', '.join(sorted(ties))}" if ties else ""
        lines.append((path or MODEL, rows[-1].kind, output, f"{rows[-1].parameters:,}", tie))

    arrays = _parameters(model)
    size = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
    text = table(("Module", "Kind", "Output", "Parameters", ""), lines, right=["Parameters"])
    total = _count(arrays)
    return Summary(rows, total, f"{text}\n{total:,} parameters in {size:,} bytes.")


def _traced_calls(model: nnx.Module, args: Any, kwargs: Any) -> list[Call]:
    watcher = Watcher(lambda value: dict(arrays_in(value)), each_layer=False)
    structure, state = nnx.split((model, args, kwargs))

    def trace(state: Any) -> None:
        copy, args, kwargs = nnx.merge(structure, state)
        watcher.watch(copy)
        copy(*args, **kwargs)

    jax.eval_shape(trace, state)
    return watcher.events


def _in_order(model: nnx.Module, called: list[str]) -> Iterator[tuple[str, nnx.Module]]:
    """Each module once, after the one that holds it. Siblings come in the order of their calls."""
    starts: dict[tuple[str, ...], int] = {}
    for start, path in enumerate(called):
        for prefix in _prefixes(path):
            starts.setdefault(prefix, start)

    def position(entry: tuple[str, nnx.Module]) -> list[tuple[int, tuple[str, ...]]]:
        return [(starts.get(prefix, len(called)), prefix) for prefix in _prefixes(entry[0])]

    firsts: dict[int, tuple[str, nnx.Module]] = {}
    for path, module in modules_of(model):
        firsts.setdefault(id(module), (path, module))
    for path, module in sorted(firsts.values(), key=position):
        if path in called or _parameters(module):
            yield path, module


def _prefixes(path: str) -> list[tuple[str, ...]]:
    steps = path.split(".") if path else []
    return [tuple(steps[: end + 1]) for end in range(len(steps))]


def _parameters(module: nnx.Module) -> list[Any]:
    variables = {id(x): x for _, x in nnx.iter_graph(module) if isinstance(x, nnx.Param)}
    return [leaf for leaf in jax.tree.leaves(list(variables.values())) if hasattr(leaf, "shape")]


def _count(arrays: list[Any]) -> int:
    return sum(math.prod(array.shape) for array in arrays)


def _described(outputs: Arrays) -> str:
    return ", ".join(
        f"({describe_axes(x)})" if isinstance(x, Tensor) else str(x.shape) for x in outputs.values()
    )
