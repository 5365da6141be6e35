"""Completing axis names inside ``x[{`` in IPython.

IPython asks an object's ``_ipython_key_completions_`` only straight after ``x[``, where a name is
no index. So this is one of its custom matchers.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Mapping
from typing import Any

from named_axis.core.base import Tensor

_INDEX = re.compile(
    r"""(?<![\w.]) (?P<variable>\w+(?:\.\w+)*?) (?:\.at)? \[\s*\{
    (?P<earlier>[^{}]*,)? \s*
    (?: (?P<quote>["']) (?P<typed>[^"']*) )? $""",
    re.VERBOSE,
)


def install() -> None:
    """Add the matcher to the IPython that is running, if one is. It never imports IPython."""
    shell = sys.modules["IPython"].get_ipython() if sys.modules.get("IPython") else None
    completer: Any = getattr(shell, "Completer", None)
    api = sys.modules.get("IPython.core.completer")
    if completer is None or api is None or not hasattr(api, "context_matcher"):  # Before 8.6.
        return

    def axis_names(context: Any) -> dict[str, Any]:
        variables = {**completer.global_namespace, **completer.namespace}
        endings = _endings(context.text_until_cursor, variables)
        found = [api.SimpleCompletion(context.token + end, type="axis") for end in endings]
        return {"completions": found, "suppress": bool(found)}

    completer.custom_matchers.append(api.context_matcher()(axis_names))


def _endings(line: str, variables: Mapping[str, Any]) -> list[str]:
    """What may follow ``line`` to spell the name of an axis that it has not yet indexed."""
    match = _INDEX.search(line)
    if match is None:
        return []
    first, *attributes = match["variable"].split(".")
    x = variables.get(first)
    for attribute in attributes:
        x = inspect.getattr_static(x, attribute, None)  # Pressing Tab must run no property.
    earlier = match["earlier"] or ""
    is_in_a_value = sum(map(earlier.count, "([")) != sum(map(earlier.count, ")]"))
    if not isinstance(x, Tensor) or is_in_a_value:
        return []
    indexed = re.findall(r"""["']([^"']*)["']\s*:""", earlier)
    names = [name for name in x.names if name not in indexed]
    if match["quote"] is None:
        return [repr(name) for name in names]
    return [name.removeprefix(match["typed"]) for name in names if name.startswith(match["typed"])]
