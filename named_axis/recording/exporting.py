"""Lower a traced function and its gradient to StableHLO, for any platform."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import export
from jax.extend.core import primitives

from named_axis.core.errors import quoted
from named_axis.kernels.tuning import exporting
from named_axis.recording import bytecode
from named_axis.recording.array_types import ArrayType
from named_axis.recording.derivatives import FlatFunction, cotangent_spec, pullback, with_gradient
from named_axis.recording.program import Module, Program, devices_needed
from named_axis.transforms.jaxprs import equations_within


class Settings(NamedTuple):
    """The JAX configuration at recording time, restored for later lowerings."""

    mesh: jax.sharding.AbstractMesh
    x64: bool

    @classmethod
    def current(cls) -> Settings:
        return cls(jax.sharding.get_abstract_mesh(), jax.enable_x64.value)

    @contextmanager
    def restored(self) -> Iterator[None]:
        with exporting(True), jax.enable_x64(self.x64), jax.sharding.use_abstract_mesh(self.mesh):
            yield


class Traced:
    """A function of flat arrays, in the process that recorded it. Differentiable to any order."""

    def __init__(
        self,
        function: FlatFunction,
        specs: Sequence[Any],
        settings: Settings,
        platforms: Sequence[str] | None = None,
    ) -> None:
        self._function = function
        self._specs = specs
        self._settings = settings
        with settings.restored():
            exported = _export(function, specs, platforms)
        self.platforms = exported.platforms
        self.devices = devices_needed(exported.mlir_module_serialized, exported.nr_devices)
        self._exported = replace(exported, nr_devices=self.devices)
        self.call = with_gradient(self._exported, lambda: self._derivative.call)

    def as_text(self) -> str:
        return bytecode.as_text(self._exported.mlir_module_serialized)

    def on(self, platforms: Sequence[str]) -> Traced:
        """The same function, lowered for these platforms."""
        if set(platforms) == set(self.platforms):
            return self
        return Traced(self._function, self._specs, self._settings, platforms)

    def program(self, op: str, gradient: bool) -> Program:
        """The function as plain data."""
        return Program(
            inputs=tuple(map(ArrayType.of, self._exported.in_avals)),
            outputs=tuple(map(ArrayType.of, self._exported.out_avals)),
            platforms=self.platforms,
            forward=Module.of(self._exported),
            gradient=self._gradient(op) if gradient else None,
            jax_version=jax.__version__,
        )

    @cached_property
    def _derivative(self) -> Traced:
        # Exported.vjp would tie the cotangents to the mesh, even if the function is free of it.
        function = pullback(self._function, len(self._specs))
        specs = [*self._specs, *map(cotangent_spec, self._exported.out_avals)]
        return Traced(function, specs, self._settings, self.platforms)

    def _gradient(self, op: str) -> Module | None:
        """None if the function has none, so that a saved network refuses as this one does."""
        try:
            return Module.of(self._derivative._exported)
        except Exception as error:
            with self._settings.restored():
                is_excused = _differentiates_a_while_loop(self._function, self._specs)
            if not is_excused:
                raise ValueError(
                    f"{op} cannot export the gradient of this network: {error}\nTo store it "
                    "without one, use Network.save(path, gradient=False)."
                ) from error
        return None


def _export(
    f: FlatFunction, specs: Sequence[Any], platforms: Sequence[str] | None
) -> export.Exported:
    jitted = jax.jit(f)
    try:
        return export.export(jitted, platforms=platforms)(*specs)
    except Exception as error:
        others = [name for name in platforms or [export.default_export_platform()] if name != "cpu"]
        equations = equations_within(jitted.trace(*specs).jaxpr) if others else ()
        if any(each.primitive is jax.lax.linalg.eig_p for each in equations):
            raise ValueError(
                f"A network with linalg.eig or eigvals cannot be recorded or saved for "
                f"{quoted(others)}: JAX exports them for the CPU alone. Record it on CPU arrays "
                "and save it with platforms='cpu', or use eigh if the matrix is Hermitian."
            ) from error
        raise


def _differentiates_a_while_loop(f: FlatFunction, specs: Sequence[Any]) -> bool:
    """Whether a tangent passes through a while loop in the linearisation of ``f``."""
    linear_parts = []

    def linearize(*arrays: Any) -> None:
        floats = {i: x for i, x in enumerate(arrays) if jnp.issubdtype(x.dtype, jnp.inexact)}
        _, linear = jax.linearize(
            lambda new: f(*(new.get(i, x) for i, x in enumerate(arrays))), floats
        )
        linear_parts.append(jax.make_jaxpr(linear)(floats))

    try:
        jax.eval_shape(linearize, *specs)
    except Exception:  # It fails before any loop would be transposed, so none is the cause.
        return False
    return any(each.primitive is primitives.while_p for each in equations_within(linear_parts[0]))
