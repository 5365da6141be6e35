"""A call of every op, and one more for each lowering or form of argument that it has.

Each module of this folder but ``common`` holds some of them, in a list ``RECIPES``.
"""

import importlib
import pkgutil

from tests.named_axis.recipes.common import OPS

__all__ = ["OPS", "RECIPES"]

RECIPES = [
    recipe
    for module in pkgutil.iter_modules(__path__)
    if module.name != "common"
    for recipe in importlib.import_module(f"{__name__}.{module.name}").RECIPES
]
