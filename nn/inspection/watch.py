"""Recording the calls of a model's modules. Flax has no hooks, so a copy's classes are replaced."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
from flax import nnx

from named_axis import Tensor
from named_axis.trees.leaves import step_of

from ..layers.weight_norm import WeightNorm
from ..variables.stack import Stack, Unstacked

EVERY_LAYER = "*"

Path = tuple[str, ...]

Arrays = dict[str, Any]
"""The arrays in a value, by their dotted paths in it."""


@dataclasses.dataclass(eq=False)
class Call:
    module: Any
    paths: list[str]
    """Where the model holds the module: in several places if it is shared."""
    caller: Call | None = None
    inputs: Arrays = dataclasses.field(default_factory=dict)
    outputs: Arrays = dataclasses.field(default_factory=dict)

    @property
    def path(self) -> str:
        return self.paths[0]


def dotted(*steps: object) -> str:
    return ".".join(filter(None, map(str, steps)))


def arrays_in(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """The Tensors and arrays, of either library, within tuples, lists, mappings and dataclasses."""
    if isinstance(value, nnx.Module | nnx.Variable | type):
        return
    if isinstance(value, Tensor) or hasattr(value, "dtype"):
        if isinstance(value, Tensor) or hasattr(value, "ndim"):
            yield place, value
    elif isinstance(value, Mapping | tuple | list):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from arrays_in(each, dotted(place, key))
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from arrays_in(getattr(value, field.name, None), dotted(place, field.name))


def children(node: Any) -> Iterator[tuple[Path, Any]]:
    """The children of a module or a container, each with its path as a state dict spells it."""
    for keys, child in jax.tree.leaves_with_path(node, is_leaf=lambda each: each is not node):
        steps = tuple(str(step_of(key)) for key in keys)
        if isinstance(node, nnx.Sequential) and steps == ("layers",):
            yield from children(child)
        elif isinstance(node, WeightNorm) and steps == ("layer",):  # PyTorch's has no wrapper.
            for inner, each in children(child):
                yield ((f"{node.name}_v",) if inner == (node.name,) else inner), each
        elif child is not node:
            yield steps, child


def modules_of(node: Any, path: str = "") -> Iterator[tuple[str, nnx.Module]]:
    """Each module under each of its paths, as in a state dict. A stack's layers share one path."""
    if isinstance(node, nnx.Module):
        yield path, node
    if isinstance(node, Stack):
        yield from modules_of(node.stacked, dotted(path, EVERY_LAYER))
    elif not isinstance(node, nnx.Variable | Tensor):
        for steps, child in children(node):
            yield from modules_of(child, dotted(path, *steps))


def calls_by_path(calls: Iterable[Call]) -> dict[str, list[Call]]:
    """Group calls by module, in the order in which they start. A repeated entry counts once."""
    grouped: dict[str, list[Call]] = {}
    for call in dict.fromkeys(calls):
        grouped.setdefault(call.path, []).append(call)
    return grouped


def require_callable_module(op: str, model: Any) -> None:
    if not isinstance(model, nnx.Module) or not callable(model):
        has_forward = isinstance(model, nnx.Module) and hasattr(model, "forward")
        hint = " Flax calls `__call__`, so give `forward` that name." if has_forward else ""
        raise TypeError(
            f"{op} needs an nnx.Module that can be called, but got {type(model).__name__}.{hint}"
        )


class Watcher:
    """Records the calls of the modules that it watches. It changes their classes: give it a copy.

    Args:
        read: Returns what to record of a call's arguments, or of its result.
        each_layer: Whether a stack runs as separate layers, each under its own path.
    """

    def __init__(self, read: Callable[[Any], Arrays], *, each_layer: bool) -> None:
        self.read = read
        self.each_layer = each_layer
        self.events: list[Call] = []  # Each call twice: as it starts, and as it returns.
        self.running: Call | None = None

    def watch(self, model: nnx.Module, *roots: str) -> None:
        tags: dict[int, _Tag] = {}
        for path, module in list(modules_of(model)):
            if not callable(module) or (self.each_layer and EVERY_LAYER in path.split(".")):
                continue
            if id(module) not in tags:
                cls: Any = type(module)
                object.__setattr__(module, "__class__", _watched(cls))
                tags[id(module)] = _Tag(self, [])
                setattr(module, _TAG, tags[id(module)])
            tags[id(module)].paths += [dotted(root, path) for root in roots or [""]]

    def run(self, call: Call, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        call.caller, self.running = self.running, call
        call.inputs = self.read((args, kwargs))
        self.events.append(call)
        try:
            result = function(call.module, *args, **kwargs)
        finally:
            self.running = call.caller
            self.events.append(call)
        call.outputs = self.read(result)
        return result


_TAG = "_watched_as"


class _Tag:
    """A static attribute, so that it survives ``nnx.split`` and ``nnx.merge`` in a transform."""

    def __init__(self, watcher: Watcher, paths: list[str]) -> None:
        self.watcher = watcher
        self.paths = paths


@functools.cache
def _watched(cls: Any) -> Any:
    """A subclass of the same name, whose calls go through the watcher."""
    base = cls
    if issubclass(cls, Stack):
        base = _LayerByLayer if cls is Stack else type(cls)(cls.__name__, (cls, _LayerByLayer), {})

    @functools.wraps(cls.__call__)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        tag = getattr(self, _TAG, None)
        if tag is None:  # A module that the model has made during the call.
            return cls.__call__(self, *args, **kwargs)
        return tag.watcher.run(Call(self, tag.paths), base.__call__, args, kwargs)

    return type(cls)(cls.__name__, (base,), {"__call__": call, "__module__": cls.__module__})


class _LayerByLayer(Stack[Any]):
    """A stack that can run outside a compiled loop, with a copy of one layer at a time."""

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        runner: Any = Unstacked if getattr(self, _TAG).watcher.each_layer else Stack
        return runner.__call__(self, x, *args, **kwargs)

    def __getitem__(self, index: int) -> Any:
        layer = super().__getitem__(index)
        tag = getattr(self, _TAG)
        if tag.watcher.each_layer:
            tag.watcher.watch(layer, *(dotted(path, index % len(self)) for path in tag.paths))
        return layer
