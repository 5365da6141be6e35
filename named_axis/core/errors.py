"""The library's own exception and warning, and the wording that its messages share."""

import inspect
from collections.abc import Iterable
from difflib import get_close_matches

_LIBRARIES = ("named_axis", "jax", "flax")


class AxisError(ValueError):
    """Names or extents that do not fit the operation they were given to."""


class AxisWarning(UserWarning):
    """The category of the library's warnings. It gives none: a doubtful call raises instead."""


def users_line() -> str:
    """The ``file:line`` of the innermost frame outside the libraries."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "an unknown line"


def did_you_mean(wrong: Iterable[str], known: Iterable[str]) -> str:
    """A sentence on the first of ``wrong`` that resembles a ``known`` name, or nothing."""
    by_lower_case = {name.lower(): name for name in known}
    for name in wrong:
        for match in get_close_matches(name.lower(), by_lower_case, n=1):
            if by_lower_case[match] != name:
                return f" Did you mean {by_lower_case[match]!r} for {name!r}?"
    return ""


def quoted(names: Iterable[object]) -> str:
    """The names as ``'a', 'b'``."""
    return ", ".join(map(repr, names))
