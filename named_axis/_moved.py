"""Where the modules that released pickles name are now."""

import importlib
import sys

_MOVED = {
    "adjoints": "transforms.adjoints",
    "bridges": "display.xarray_bridge",
    "checkpoint": "storage.checkpoint",
    "differentiation": "transforms.differentiation",
    "network": "recording.network",
    "symbols": "ops.symbols",
}


def keep_importable() -> None:
    """Make each old name import its module. A pickle imports this package first."""
    for old, new in _MOVED.items():
        sys.modules[f"named_axis.{old}"] = importlib.import_module(f"named_axis.{new}")
