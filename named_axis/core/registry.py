"""The table of ops. Generated code, ``derive`` and the tests of every op read it."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from named_axis.core.hints import with_hints

Function = TypeVar("Function", bound=Callable[..., Any])

NAMESPACES = (
    "fft",
    "linalg",
    "losses",
    "special",
)
"""The modules of ``na`` that hold ops. Each is imported on first use, and its ops register then."""


@dataclass(frozen=True)
class Op:
    """An op's function, and the options that it was registered with."""

    function: Callable[..., Any]
    module: str
    """The module that defines it. The function's own ``__module__`` is its public namespace."""
    namespace: str
    method: bool
    alias: str | None
    differentiable: bool
    constants: tuple[str, ...]
    skips_nan: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """What it is called within its namespace."""
        name = self.function.__name__
        return (name,) if self.alias is None else (name, self.alias)

    @property
    def paths(self) -> tuple[str, ...]:
        """Its names as they follow ``na.``: ``relu``, or ``losses.ctc_loss``."""
        return tuple(f"{self.namespace}.{name}" if self.namespace else name for name in self.names)


_OPS: dict[str, Op] = {}


def register(
    *,
    namespace: str = "",
    method: bool = True,
    alias: str | None = None,
    differentiable: bool = True,
    constants: tuple[str, ...] = (),
    skips_nan: tuple[str, ...] = (),
) -> Callable[[Function], Function]:
    """A decorator that registers a function as an op, and adds hints to its ``TypeError``s.

    Args:
        namespace: Where users find it, if not in ``na`` itself: one of ``NAMESPACES``, or
            ``"Tensor"`` for an op that is only a method.
        method: Whether an op of ``na`` itself is also a method of its first argument.
        alias: A second name, which its module also has to define.
        differentiable: False if its results are always bools or integers.
        constants: The float arguments to which its adjoint gives no gradient.
        skips_nan: The float arguments in which a NaN that it reads may leave a float result
            finite. A NaN in any other has to reach the result.
    """
    if namespace not in ("", "Tensor", *NAMESPACES):
        raise ValueError(
            f"register got namespace={namespace!r}, but there are only {NAMESPACES}. "
            "Add it to NAMESPACES in named_axis/core/registry.py."
        )

    def add(function: Function) -> Function:
        function = with_hints(function, alias)
        is_method = method and not namespace
        module = function.__module__
        op = Op(function, module, namespace, is_method, alias, differentiable, constants, skips_nan)
        _OPS[op.paths[0]] = op
        return function

    return add


def all_ops() -> list[Op]:
    for name in NAMESPACES:
        importlib.import_module(f"named_axis.{name}")
    return list(_OPS.values())


def find(name: str) -> Op | None:
    """The op with this path, or else one with this name in any namespace."""
    ops = all_ops()
    by_path = [op for op in ops if name in op.paths]
    by_name = [op for op in ops if name in op.names]
    return next(iter(by_path + by_name), None)


def entry_of(function: Callable[..., Any]) -> Op | None:
    return next((op for op in _OPS.values() if op.function is function), None)
