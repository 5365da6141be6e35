"""What a recorded network says of its arrays, and the file that holds it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import jax
import numpy as np
from jax import export
from jax.extend import mlir
from jax.extend.mlir.dialects import stablehlo
from jax.extend.mlir.passmanager import PassManager
from jax.interpreters.mlir import make_ir_context

from named_axis.axes import Names
from named_axis.storage import checkpoint
from named_axis.storage.checkpoint_format import Step, dict_key, steps
from named_axis.storage.files import PathLike
from named_axis.tensor import Tensor
from named_axis.trees.leaves import is_holder

VERSION = 1
_VERSION_KEY = "named_axis.network"


@dataclass(frozen=True)
class Port:
    """One array that goes into a network or comes out of it."""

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


def label(root: str, path: Sequence[Any]) -> str:
    """A path as ``params.layers.0``, the same for a module as for the dicts that outline it."""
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


def without_locations(exported: export.Exported) -> export.Exported:
    """The same program and gradient, without the paths of the user's source files."""
    version = stablehlo.get_version_from_compatibility_requirement(
        stablehlo.StablehloCompatibilityRequirement.WEEK_4
    )
    with make_ir_context():
        module = mlir.deserialize_portable_artifact(exported.mlir_module_serialized)
        PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)
        bytecode = mlir.serialize_portable_artifact(module, version, True)
    get_vjp = (lambda _: without_locations(exported.vjp())) if exported.has_vjp() else None
    return replace(exported, mlir_module_serialized=bytecode, _get_vjp=get_vjp)


def write(path: PathLike, interface: Interface, program: bytes, payloads: list[Any]) -> None:
    """Save a network as a checkpoint, and so all or nothing."""
    contents = {
        _VERSION_KEY: VERSION,
        "interface": json.dumps(asdict(interface)),
        "program": np.frombuffer(program, np.uint8),
        "sha256": hashlib.sha256(program).hexdigest(),
        "payloads": payloads,
    }
    checkpoint.save(path, contents)


def read(path: PathLike) -> tuple[Interface, export.Exported, list[Any]]:
    """What ``write`` saved."""
    contents = checkpoint.load(path)
    cannot = f"Network.load cannot read {os.fspath(path)!r}"
    if not isinstance(contents, dict) or not isinstance(contents.get(_VERSION_KEY), int):
        raise ValueError(f"{cannot}: it is a checkpoint, with no network in it. Use na.load.")
    if contents[_VERSION_KEY] > VERSION:
        raise ValueError(
            f"{cannot}: its format, version {contents[_VERSION_KEY]}, is newer than the version "
            f"{VERSION} that this named_axis reads. Upgrade named_axis."
        )
    try:
        program, fields = contents["program"].tobytes(), json.loads(contents["interface"])
        if hashlib.sha256(program).hexdigest() != contents["sha256"]:
            raise ValueError("the program does not match its checksum")
        ports = {kind: list(map(_port, fields[kind])) for kind in ("inputs", "outputs", "symbols")}
        interface = Interface(**fields | ports)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(f"{cannot}: it is damaged ({error}). Use another copy.") from None
    try:
        return interface, export.deserialize(bytearray(program)), contents.get("payloads", [])
    except (NotImplementedError, ValueError) as error:
        raise ValueError(f"{cannot}: JAX {jax.__version__} refuses its program: {error}") from None


def _port(fields: dict[str, Any]) -> Port:
    names = None if fields["names"] is None else tuple(fields["names"])
    return Port(fields["label"], fields["dtype"], tuple(fields["extents"]), names)
