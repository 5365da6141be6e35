"""Register ``Tensor`` with ``flax.serialization``, without importing Flax.

The state of a Tensor is ``{"Tensor(embed,out)": array}``. With the names in the key, every leaf of
a state dict is still an array.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from typing import Any

from named_axis.core.axes import as_names
from named_axis.core.errors import AxisError
from named_axis.tensor import Tensor
from named_axis.trees.alignment import realign

_FLAX = "flax.serialization"


def _to_state(x: Tensor) -> dict[str, Any]:
    return {f"Tensor({','.join(x.names)})": x.array}


def _from_state(target: Tensor, state: Any) -> Tensor:
    """The saved Tensor, in the axis order of ``target``."""
    op = f"{_FLAX} at {sys.modules[_FLAX].current_path()}"
    keys = list(state) if isinstance(state, Mapping) else []
    match = re.fullmatch(r"Tensor\((.*)\)", str(keys[0])) if len(keys) == 1 else None
    if match is None:
        raise AxisError(
            f"{op}: the target is a Tensor with the axes {target.names}, but what was saved has no "
            "names. Restore it into a plain array, and name that with Tensor(array, names)."
        )
    names = as_names(op, match[1].split(",") if match[1] else ())
    saved = Tensor._wrap(state[keys[0]], names)
    restored: Tensor = realign(op, "the target and the saved Tensor must match", saved, target)
    return restored


class _Registration:
    """An entry of ``sys.meta_path`` that finds no module, and only waits for Flax to be imported.

    Flax imports more of its modules after ``flax.serialization``, and so calls ``find_spec`` in
    time. The entry then stays, since removing it during an import would skip the next finder.
    """

    is_done = False

    def attempt(self) -> None:
        register = getattr(sys.modules.get(_FLAX), "register_serialization_state", None)
        if register is not None:
            register(Tensor, _to_state, _from_state, override=True)
            self.is_done = True

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if not self.is_done:
            self.attempt()


def install() -> None:
    """Register now if Flax is imported, and otherwise when it is."""
    registration = _Registration()
    registration.attempt()
    if not registration.is_done:
        sys.meta_path.insert(0, registration)
