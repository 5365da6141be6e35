"""Where the modules and functions that released pickles name are now."""

import importlib
import sys
from types import ModuleType

_MOVED = {
    "adjoints": "transforms.adjoints",
    "bridges": "display.xarray_bridge",
    "checkpoint": "storage.checkpoint",
    "differentiation": "transforms.differentiation",
    "network": "recording.network",
    "symbols": "ops.shape.symbols",
}

# Functions that have left a module which is still there: (old, new) and their names.
_MOVED_FUNCTIONS = {
    ("ops.windows.pooling", "ops.windows.fixed_rank_pooling"): [
        f"{name}{rank}d"
        for name in ("adaptive_avg_pool", "adaptive_max_pool", "max_unpool")
        for rank in (1, 2, 3)
    ],
}


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"named_axis.{name}")


def keep_importable() -> None:
    """Make each old name lead to the new one. A pickle imports this package first."""
    for old, new in _MOVED.items():
        sys.modules[f"named_axis.{old}"] = _module(new)
    for (old, new), names in _MOVED_FUNCTIONS.items():
        for name in names:
            setattr(_module(old), name, getattr(_module(new), name))
