"""The signature of a network: the labels, axis names and tree structure of its arrays."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from named_axis.core.axes import Names, as_names
from named_axis.recording.array_types import ArrayType
from named_axis.recording.program import Program
from named_axis.storage.checkpoint_format import Step, dict_key, is_step, steps
from named_axis.tensor import Tensor
from named_axis.trees.leaves import is_holder

MAX_DEPTH = 200
"""How deeply a saved network's arguments and result may nest."""


@dataclass(frozen=True)
class Port:
    """The description of one input or output array."""

    label: str
    dtype: str
    extents: tuple[int | str, ...]
    """A free extent is the name of a dynamic axis, or a formula in such names."""
    names: Names | None

    def wrap(self, array: Any) -> Any:
        return array if self.names is None else Tensor._wrap(array, self.names)

    @property
    def axis_names(self) -> tuple[str | None, ...]:
        names = self.names or ()
        return (*[None] * (len(self.extents) - len(names)), *names)

    @property
    def dynamic_axes(self) -> list[str]:
        """Those of an input, whose free extents are never formulas."""
        return [extent for extent in self.extents if isinstance(extent, str)]

    def __str__(self) -> str:
        axes = []
        for name, extent in zip(self.axis_names, self.extents, strict=False):
            if name is None:
                axes.append(str(extent))
            else:
                axes.append(f"{name}={'any' if extent == name else extent}")
        return f"({', '.join(axes)}) {self.dtype}"


@dataclass(frozen=True)
class Interface:
    """The flat program takes ``inputs``, and gives ``outputs`` and then ``symbols``."""

    name: str
    inputs: list[Port]
    outputs: list[Port]
    symbols: list[Port]
    arguments: dict[str, Any]
    """The outline of each argument."""
    result: Any
    """The outline of the result."""
    minimums: dict[str, int]
    """The least extent of each dynamic axis that needs more than 1."""


def variables_for(axes: Sequence[str]) -> dict[str, str]:
    """Map a dimension variable to each dynamic axis. JAX requires those to be identifiers."""
    return {f"free{i}": axis for i, axis in enumerate(axes)}


def by_name(text: str, variables: Mapping[str, str]) -> str:
    """Replace the dimension variables in a formula or a message with axis names."""
    return re.sub(r"\bfree\d+\b", lambda match: variables.get(match[0], match[0]), text)


def label(root: str, path: Sequence[Any]) -> str:
    """Format a path as ``params.layers.0``, alike for a module and for its outline."""
    return ".".join([root, *(str(dict_key(step)) for step in steps(path))])


def outline(root: str, tree: Any, positions: dict[str, int], path: tuple[Any, ...] = ()) -> Any:
    """A pytree's structure as JSON, with positions for its arrays. It keeps no classes."""
    if tree is None or label(root, path) in positions:
        return positions.get(label(root, path))
    children = jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree)
    if is_holder(tree):  # A variable adds no step to the paths of its contents.
        return outline(root, children[0][1], positions, path)
    items = [[steps(keys)[0], outline(root, x, positions, (*path, *keys))] for keys, x in children]
    if type(tree) in (list, tuple, dict):
        return [type(tree).__name__, items]
    # A class may have children that hold nothing, such as Flax's bookkeeping.
    items = [item for item in items if item[1] != ["dict", []]]
    return ["list" if items and all(type(step) is list for step, _ in items) else "dict", items]


def filled(outlined: Any, values: Sequence[Any]) -> Any:
    """The tree that an outline describes, with ``values`` at their positions."""
    if not isinstance(outlined, list):
        return None if outlined is None else values[outlined]
    kind: str = outlined[0]
    items: list[tuple[Step, Any]] = outlined[1]
    children = {dict_key(step): filled(child, values) for step, child in items}
    return children if kind == "dict" else {"list": list, "tuple": tuple}[kind](children.values())


# Reading an interface.


def parse_interface(fields: dict[str, Any], program: Program) -> Interface:
    """The interface that JSON describes, after checking it against the program."""
    kinds = ("inputs", "outputs", "symbols")
    ports: dict[str, Any] = {kind: list(map(_port, fields[kind])) for kind in kinds}
    interface = Interface(**{**fields, **ports})
    if not isinstance(interface.name, str):
        raise ValueError("it has no name")
    if len({port.label for port in interface.symbols}) < len(interface.symbols):
        raise ValueError("two symbols have one name")
    variables = _dynamic_axes(interface.inputs, program.inputs)
    for axis, least in interface.minimums.items():
        if axis not in variables.values() or type(least) is not int or least < 1:
            raise ValueError(f"the minimum of {axis!r} is not an extent of a dynamic axis")
    _require_types(interface.inputs, program.inputs, variables)
    _require_types(interface.outputs + interface.symbols, program.outputs, variables)
    _require_paths(interface.inputs, interface.arguments)
    _require_paths(interface.outputs, {"output": interface.result})
    return interface


def _port(fields: dict[str, Any]) -> Port:
    raw = Port(**fields)
    if not (isinstance(raw.label, str) and isinstance(raw.names, list | None)):
        raise ValueError("an array has no valid label or names")
    names = None if raw.names is None else as_names("Network.load", raw.names)
    return Port(raw.label, raw.dtype, tuple(raw.extents), names)


def _dynamic_axes(ports: list[Port], types: Sequence[ArrayType]) -> dict[str, str]:
    """The axis that each variable of the program stands for."""
    variables: dict[str, str] = {}
    for port, actual in zip(ports, types, strict=False):
        for name, extent in zip(port.axis_names, actual.shape, strict=False):
            if isinstance(extent, str) and (not name or variables.setdefault(extent, name) != name):
                raise ValueError(f"the dynamic axes of {port.label} are not those of its program")
    if len(set(variables.values())) < len(variables):
        raise ValueError("one dynamic axis has two extents")
    return variables


def _require_types(
    ports: list[Port], types: Sequence[ArrayType], variables: dict[str, str]
) -> None:
    if len(ports) != len(types):
        raise ValueError(
            f"its interface has {len(ports)} arrays where its program has {len(types)}"
        )
    for port, actual in zip(ports, types, strict=True):
        extents = tuple(by_name(n, variables) if isinstance(n, str) else n for n in actual.shape)
        # Comparing the text keeps 1.0 and True from passing for 1.
        if port.dtype != actual.jax_dtype.name or repr(port.extents) != repr(extents):
            raise ValueError(f"its interface has {port} for {port.label}, unlike its program")


def _require_paths(ports: list[Port], outlines: dict[str, Any]) -> None:
    """Raise unless each array is at the path in its label. A tied one has other paths too."""
    positions = {}
    for root, outlined in outlines.items():
        for key, position in _places(root, outlined, 0):
            if key in positions or position not in range(len(ports)):
                raise ValueError(f"its interface has no one array for {key}")
            positions[key] = position
    for position, port in enumerate(ports):
        if positions.get(port.label) != position:
            raise ValueError(f"its interface has no place for {port.label}")


def _places(key: str, outlined: Any, depth: int) -> Iterator[tuple[str, int]]:
    """The label and the position of each array in an outline."""
    if type(outlined) is int:
        yield key, outlined
    elif outlined is not None:
        kind, items = outlined
        if depth >= MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        is_valid = isinstance(outlined, list) and kind in ("list", "tuple", "dict")
        if not is_valid or not all(is_step(step) for step, _ in items):
            raise ValueError(f"its interface has no valid outline of {key}")
        if len({dict_key(step) for step, _ in items}) < len(items):
            raise ValueError(f"its interface has a key twice in {key}")
        for step, child in items:
            yield from _places(f"{key}.{dict_key(step)}", child, depth + 1)
