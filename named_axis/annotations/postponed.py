"""Evaluating annotations that are strings, where some of their names exist only for a checker."""

from __future__ import annotations

import ast
import inspect
import re
from contextlib import suppress
from typing import Any, NamedTuple, Union

from named_axis.annotations.patterns import DTYPES, Annotation


class Unknown:
    """Stands for a part of an annotation that cannot be evaluated."""


class Scope(NamedTuple):
    """The names that annotations can use."""

    module: dict[str, Any]
    local: dict[str, Any]


def scope_of(function: Any) -> Scope:
    """A function's globals, and the locals of enclosing frames that its annotations use."""
    module = getattr(function, "__globals__", {})
    path = getattr(function, "__qualname__", "")
    visible: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals is module and path.startswith(f"{frame.f_code.co_qualname}."):
            visible = {**frame.f_locals, **visible}
    # Keeping all of them would keep their arrays alive.
    words = re.findall(r"\w+", repr(getattr(function, "__annotations__", {})))
    return Scope(module, {word: visible[word] for word in words if word in visible})


def evaluate(text: str, scope: Scope) -> Any:
    """An annotation, with ``Unknown`` for each part that fails. One of ours must not fail."""
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except SyntaxError:
        return Unknown
    return _evaluate(tree.body, scope)


def _evaluate(node: ast.expr, scope: Scope) -> Any:
    try:
        return eval(ast.unparse(node), scope.module, scope.local)
    except Exception:
        if isinstance(node, ast.Subscript) and _is_ours(node, scope):
            raise
    if isinstance(node, ast.Tuple):
        return tuple(_evaluate(each, scope) for each in node.elts)
    if isinstance(node, ast.BinOp):
        return Union[_evaluate(node.left, scope), _evaluate(node.right, scope)]  # noqa: UP007
    if isinstance(node, ast.Subscript):
        generic = _evaluate(node.value, scope)
        arguments = _evaluate(node.slice, scope)
        with suppress(TypeError):
            return generic[arguments]
    return Unknown


def _is_ours(node: ast.Subscript, scope: Scope) -> bool:
    """Whether it subscripts ``Float`` or its like, or would if that had been imported."""
    generic = _evaluate(node.value, scope)
    if generic is Unknown:
        name = ast.unparse(node.value).rpartition(".")[2]
        return name in DTYPES and "Tensor" in ast.unparse(node.slice)
    return isinstance(generic, type) and issubclass(generic, Annotation)
