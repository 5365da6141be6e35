"""Importing a package that the library does not depend on."""

from __future__ import annotations

import importlib
from types import ModuleType


def optional(op: str, module: str) -> ModuleType:
    """Import an optional dependency, or say how to get it."""
    package = module.split(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in (package, module):
            raise
        raise ModuleNotFoundError(
            f"{op} needs {package}: pip install {package}", name=package
        ) from None
