"""Set ``__module__`` to the public namespace, so that pickles name no module that may move."""

import contextlib
import inspect
import sys
import typing
from typing import Any


def publish(namespace: str) -> None:
    """Make a public package the ``__module__`` of the functions and classes that it has imported.

    Call it at the end of the package's ``__init__``. A private class that public objects hold is
    imported there under a name with an underscore, which is then part of the pickle format.
    """
    members = vars(sys.modules[namespace])
    for name, value in list(members.items()):
        is_definition = inspect.isclass(value) or inspect.isfunction(value)
        if name.startswith("__") or not (is_definition and _is_ours(value)):
            continue
        if inspect.isclass(value):
            _publish_members(value, namespace)
        if name.startswith("_"):
            value.__qualname__ = name
        value.__module__ = namespace
    members.setdefault("__dir__", lambda: list(members["__all__"]))


def _is_ours(definition: Any) -> bool:
    return bool(definition.__module__.partition(".")[0] == "named_axis")


def _publish_members(cls: Any, namespace: str) -> None:
    # `typing` evaluates a class's annotations in its `__module__`, so do that before it changes.
    if fields := inspect.get_annotations(cls):
        with contextlib.suppress(NameError):  # A name that is imported only for type checkers.
            hints = typing.get_type_hints(cls, include_extras=True)
            cls.__annotations__ = {name: hints[name] for name in fields}
    for name, member in vars(cls).items():
        if inspect.isfunction(member) and member.__qualname__ == f"{cls.__qualname__}.{name}":
            member.__module__ = namespace
