"""The file of a network: a checkpoint that holds its program, its interface and its inputs."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from named_axis.recording import version1
from named_axis.recording.array_types import ArrayType
from named_axis.recording.bytecode import UnreadableError
from named_axis.recording.interface import Interface, Port, parse_interface
from named_axis.recording.program import Module, Program, require_consistent
from named_axis.storage.checkpoint_index import DAMAGE

VERSION = 2
_VERSION_KEY = "named_axis.network"


class Stored(NamedTuple):
    """The contents of a network file."""

    interface: Interface
    program: Program
    payloads: list[Any]


def encode(op: str, network: Stored) -> dict[str, Any]:
    """The tree to save, after checking that it can be read back."""
    interface, program, payloads = network
    signature = {
        "inputs": [asdict(each) for each in program.inputs],
        "outputs": [asdict(each) for each in program.outputs],
        "platforms": program.platforms,
        "program": _calling_facts(program.forward),
        "gradient": program.gradient and _calling_facts(program.gradient),
        "jax_version": program.jax_version,
    }
    fields = dict(vars(interface))
    if minimums := fields.pop("minimums"):
        signature["minimums"] = minimums  # There, a reader that does not know the key ignores it.
    try:
        contents = {
            _VERSION_KEY: VERSION,
            "interface": json.dumps(fields, default=asdict),
            "signature": json.dumps(signature),
            "program": np.frombuffer(program.forward.bytecode, np.uint8),
            "gradient": program.gradient and np.frombuffer(program.gradient.bytecode, np.uint8),
            "payloads": payloads,
        }
        contents["sha256"] = checksum(contents)
        _checked(contents, _program(contents))
    except DAMAGE as error:
        raise ValueError(f"{op} got a network that could not be read back: {error}.") from None
    return contents


def _calling_facts(module: Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name != "bytecode"}


def checksum(contents: dict[str, Any]) -> str:
    """The SHA-256 that a file of its version should hold."""
    parts = [contents["program"].tobytes()]
    if contents[_VERSION_KEY] > 1:
        parts += [contents["interface"].encode(), contents["signature"].encode()]
        parts += [] if contents["gradient"] is None else [contents["gradient"].tobytes()]
    return hashlib.sha256(b"".join(parts)).hexdigest()


def decode(cannot_read: str, contents: Any) -> Stored:
    """The inverse of ``encode``, for any version. Errors start with ``cannot_read``."""
    version = contents.get(_VERSION_KEY) if isinstance(contents, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError(f"{cannot_read}: it is a checkpoint, with no network in it. Use na.load.")
    if version > VERSION:
        raise ValueError(
            f"{cannot_read}: its format, version {version}, is newer than the version {VERSION} "
            "that this named_axis reads. Upgrade named_axis."
        )
    try:
        if checksum(contents) != contents["sha256"]:
            raise ValueError("the program does not match its checksum")
        if version == VERSION:
            program = _program(contents)
            return _checked(contents, program)
        program = version1.read_program(contents["program"].tobytes())
        return _migrated(_checked(contents, program))
    except UnreadableError as error:
        writer = f"JAX {program.jax_version}" if program.jax_version else "another JAX"
        raise ValueError(
            f"{cannot_read}: it was saved by {writer}, and JAX {jax.__version__} cannot read its "
            f"program ({error}). Use that JAX, or record the network again."
        ) from None
    except DAMAGE as error:
        raise ValueError(
            f"{cannot_read}: it is damaged ({error!s:.300}). Use another copy."
        ) from None


def _program(contents: dict[str, Any]) -> Program:
    signature = json.loads(contents["signature"])
    if not isinstance(signature["platforms"], list):
        raise ValueError("it has no list of platforms")
    has_gradient = signature["gradient"] is not None or contents["gradient"] is not None
    return Program(
        inputs=tuple(map(ArrayType.parse, signature["inputs"])),
        outputs=tuple(map(ArrayType.parse, signature["outputs"])),
        platforms=tuple(signature["platforms"]),
        forward=_module(contents["program"], signature["program"]),
        gradient=_module(contents["gradient"], signature["gradient"]) if has_gradient else None,
        jax_version=signature["jax_version"],
    )


def _module(code: Any, facts: dict[str, Any]) -> Module:
    module = Module(code.tobytes(), **facts)
    return replace(module, kept=tuple(module.kept))


def _checked(contents: dict[str, Any], program: Program) -> Stored:
    require_consistent(program)
    minimums = json.loads(contents.get("signature", "{}")).get("minimums", {})
    interface = parse_interface(json.loads(contents["interface"]) | {"minimums": minimums}, program)
    payloads = contents.get("payloads", [])  # An empty list leaves no trace in a checkpoint.
    if not isinstance(payloads, list) or len(payloads) != len(interface.inputs):
        raise ValueError("it does not hold one array for each input")
    for port, payload in zip(interface.inputs, payloads, strict=True):
        if not _fits(port, payload):
            raise ValueError(f"the recorded value of {port.label} is not {port}")
    return Stored(interface, program, payloads)


def _fits(port: Port, payload: Any) -> bool:
    if not isinstance(payload, jax.Array) or payload.ndim != len(port.extents):
        return False
    extents = zip(port.extents, payload.shape, strict=True)
    return payload.dtype.name == port.dtype and all(
        a == b or isinstance(a, str) for a, b in extents
    )


def _migrated(network: Stored) -> Stored:
    """A network from version 1, with the bytecode that recording it today would store."""
    forward = network.program.forward.for_storage()
    gradient = network.program.gradient and network.program.gradient.for_storage()
    return network._replace(program=replace(network.program, forward=forward, gradient=gradient))
