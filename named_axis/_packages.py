"""Finding the sub-packages, and importing the heavy ones only when they are used."""

import importlib
from pathlib import Path
from types import ModuleType

from named_axis.core.hints import FUNCTIONS, refuse_name
from named_axis.core.registry import NAMESPACES

ON_USE = (*NAMESPACES, "distributions", "nn", "testing", "typing")


def checkout_folders() -> list[str]:
    """The repository root, if running from one: there the sub-packages lie beside this folder."""
    package = Path(__file__).parent
    beside = (package.parent / "losses" / "__init__.py").is_file()
    return [str(package.parent)] if beside and not (package / "losses").is_dir() else []


def import_on_use(name: str) -> ModuleType:
    """The package's ``__getattr__``, so that ``na.losses`` needs no import of its own."""
    if name not in ON_USE:
        refuse_name("named_axis", FUNCTIONS, name)
    return importlib.import_module(f"named_axis.{name}")
