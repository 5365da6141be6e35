"""A program and its gradient as plain data, and the JAX function that runs them.

``jax.export`` promises to read its own container for six months only. So nothing here keeps one: a
container is built afresh around the bytecode, by the JAX that is about to run it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np
from jax import export

from named_axis.recording import bytecode
from named_axis.recording.array_types import ArrayType, as_avals
from named_axis.recording.derivatives import FlatFunction, with_gradient


@dataclass(frozen=True)
class Module:
    """A StableHLO module and its calling convention."""

    bytecode: bytes
    kept: tuple[int, ...]
    """The positions of the inputs that it takes. JAX leaves out those that it does not use."""
    needs_refinement: bool
    """Whether free extents or the platform must be filled in before it is compiled."""
    devices: int
    calling_convention: int

    @classmethod
    def of(cls, exported: export.Exported) -> Module:
        return cls(
            bytecode=exported.mlir_module_serialized,
            kept=tuple(exported.module_kept_var_idx),
            needs_refinement=exported.uses_global_constants,
            devices=exported.nr_devices,
            calling_convention=exported.calling_convention_version,
        ).for_storage()

    def for_storage(self) -> Module:
        """The module as a file should hold it."""
        devices = devices_needed(self.bytecode, self.devices)
        return replace(self, bytecode=bytecode.for_storage(self.bytecode), devices=devices)


@dataclass(frozen=True)
class Program:
    """A function of flat arrays."""

    inputs: tuple[ArrayType, ...]
    outputs: tuple[ArrayType, ...]
    platforms: tuple[str, ...]
    forward: Module
    gradient: Module | None
    """It takes the inputs and a cotangent for each output, and returns one for each input."""
    jax_version: str | None
    """Of the JAX that lowered it, if that is known."""

    @property
    def devices(self) -> int:
        return self.forward.devices

    def as_text(self) -> str:
        return bytecode.as_text(self.forward.bytecode)

    def gradient_types(self) -> tuple[tuple[ArrayType, ...], tuple[ArrayType, ...]]:
        cotangents = tuple(output.tangent() for output in self.outputs)
        return self.inputs + cotangents, tuple(each.tangent() for each in self.inputs)


def devices_needed(code: bytes, lowered_for: int) -> int:
    """The device count of a module: 1 if it was traced under a mesh but never uses it."""
    return lowered_for if lowered_for > 1 and bytecode.uses_a_mesh(code) else 1


# Checking.


def require_consistent(program: Program) -> None:
    """Raise a ``ValueError`` unless the description of a program agrees with its bytecode."""
    platforms = program.platforms
    if not platforms or len(set(platforms)) < len(platforms):
        raise ValueError(f"its platforms are {platforms}")
    if not all(isinstance(name, str) for name in (*platforms, program.jax_version or "")):
        raise ValueError("a platform or a version is not text")

    variables = {n for each in program.inputs for n in each.shape if isinstance(n, str)}
    if not all(name.isidentifier() for name in variables):
        raise ValueError("the extent of an input is a formula")
    if any(not each.variables <= variables for each in program.inputs + program.outputs):
        raise ValueError("no input gives the extents of an output")
    as_avals(program.inputs + program.outputs, export.SymbolicScope())

    _require_module(program, program.forward, program.inputs, program.outputs)
    if program.gradient is not None:
        _require_module(program, program.gradient, *program.gradient_types())


def _require_module(
    program: Program, module: Module, inputs: Sequence[ArrayType], outputs: Sequence[ArrayType]
) -> None:
    numbers = (*module.kept, module.devices, module.calling_convention)
    if not all(type(n) is int and n >= 0 for n in numbers) or module.devices < 1:
        raise ValueError("a position, a count or a version is not a natural number")
    if module.calling_convention > export.maximum_supported_calling_convention_version:
        raise bytecode.UnreadableError(f"calling convention {module.calling_convention} is unknown")
    if list(module.kept) != sorted(set(module.kept)) or max(module.kept, default=-1) >= len(inputs):
        raise ValueError(f"its program cannot take the inputs {module.kept}")
    is_dynamic = any(each.variables for each in inputs)
    if not isinstance(module.needs_refinement, bool) or (
        is_dynamic and not module.needs_refinement
    ):
        raise ValueError("its free extents would not be filled in")
    kept = [inputs[position] for position in module.kept]
    bytecode.require_signature(module.bytecode, len(program.platforms) > 1, kept, outputs)


# Running.


def as_function(program: Program) -> FlatFunction:
    """A function from the inputs to the outputs, which has first derivatives in reverse mode."""

    def gradient() -> FlatFunction:
        if program.gradient is None:
            raise ValueError(
                "This network has no gradient: it was saved with gradient=False, or holds a "
                "while_loop, which has none in reverse mode. Record it again, with na.scan for "
                "such a loop."
            )
        container = _container(program.gradient, program.platforms, *program.gradient_types())
        return with_gradient(container, second_derivative)

    def second_derivative() -> FlatFunction:
        raise ValueError("A saved network has first derivatives only. Record na.grad(f) for more.")

    container = _container(program.forward, program.platforms, program.inputs, program.outputs)
    return with_gradient(container, gradient)


def _container(
    module: Module,
    platforms: tuple[str, ...],
    inputs: Sequence[ArrayType],
    outputs: Sequence[ArrayType],
) -> export.Exported:
    """An export of a stub with as many arguments and results, with the module put in its place.

    Its own gradient is still the stub's, so call it only through ``with_gradient``.
    """
    scalar = jax.ShapeDtypeStruct((), np.float32)
    stub = jax.jit(lambda *_: [0.0] * len(outputs))
    scope = export.SymbolicScope()
    return replace(
        export.export(stub)(*[scalar] * len(inputs)),
        fun_name="network",
        in_avals=as_avals(inputs, scope),
        out_avals=as_avals(outputs, scope),
        platforms=platforms,
        nr_devices=module.devices,
        mlir_module_serialized=module.bytecode,
        calling_convention_version=module.calling_convention,
        module_kept_var_idx=module.kept,
        uses_global_constants=module.needs_refinement,
    )
