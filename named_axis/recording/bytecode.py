"""Serialise and inspect StableHLO's portable bytecode."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.extend import mlir
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import sdy, stablehlo
from jax.extend.mlir.passmanager import PassManager
from jax.interpreters.mlir import dtype_to_ir_type, make_ir_context

from named_axis.recording.array_types import ArrayType

TARGET_VERSION = "1.17.0"
"""The newest StableHLO that every supported JAX reads, and so the one that will be read longest."""


class UnreadableError(Exception):
    """The installed JAX cannot read a program, though nothing shows that it is damaged."""


@contextmanager
def _parsed(bytecode: bytes) -> Iterator[Any]:
    with make_ir_context():
        try:
            module = mlir.deserialize_portable_artifact(bytecode)
        except (jax.errors.JaxRuntimeError, ir.MLIRError) as error:
            raise UnreadableError(str(error).partition("\n")[0]) from None
        yield module


def _strip_locations(module: Any) -> None:
    """Remove the debug information, which holds the paths of the user's source files."""
    PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)


def as_text(bytecode: bytes) -> str:
    with _parsed(bytecode) as module:
        _strip_locations(module)
        return str(module)


def for_storage(bytecode: bytes) -> bytes:
    """The same module without source locations, at ``TARGET_VERSION`` if that has all its ops."""
    try:
        return _serialized(bytecode, TARGET_VERSION)
    except jax.errors.JaxRuntimeError:
        return _serialized(bytecode, stablehlo.get_current_version())


def _serialized(bytecode: bytes, version: str) -> bytes:
    with _parsed(bytecode) as module:
        _strip_locations(module)
        # Mixed serialization keeps the ops of Shardy, which are not StableHLO's.
        return bytes(mlir.serialize_portable_artifact(module, version, True))


def uses_a_mesh(bytecode: bytes) -> bool:
    """Whether the module has sharding annotations."""
    with _parsed(bytecode) as module:
        return any(map(_mentions_devices, _operations(module.operation)))


def _operations(operation: Any) -> Iterator[Any]:
    yield operation
    for region in operation.regions:
        for block in region:
            for child in block:
                yield from _operations(child.operation)


def _mentions_devices(operation: Any) -> bool:
    if operation.name == "sdy.mesh":
        return bool(sdy.MeshAttr(operation.attributes["mesh"]).axes)
    return "mhlo.sharding" in operation.attributes  # As written when Shardy is turned off.


def require_signature(
    bytecode: bytes,
    takes_platform: bool,
    inputs: Sequence[ArrayType],
    outputs: Sequence[ArrayType],
) -> None:
    """Raise a ``ValueError`` unless the module's ``main`` has these types."""
    with _parsed(bytecode) as module:
        main: Any = ir.SymbolTable(module.operation)["main"]
        arguments = list(main.type.inputs)
        if takes_platform:
            index = str(arguments.pop(0)) if arguments else None
            if index not in ("tensor<i32>", "tensor<i64>"):
                raise ValueError("its program is not for several platforms")
        _require_types("inputs", arguments, inputs)
        _require_types("outputs", list(main.type.results), outputs)


def _require_types(kind: str, found: list[Any], described: Sequence[ArrayType]) -> None:
    if len(found) != len(described):
        raise ValueError(f"its program has {len(found)} {kind}, not {len(described)}")
    for actual, each in zip(found, described, strict=True):
        physical = each.physical()
        free = ir.ShapedType.get_dynamic_size()
        shape = [n if isinstance(n, int) else free for n in physical.shape]
        element = dtype_to_ir_type(np.dtype(physical.dtype))
        if actual.shape != shape or actual.element_type != element:
            raise ValueError(f"its program has {actual} among its {kind}, not {each}")
