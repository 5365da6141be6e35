"""The library's own exception and warning, and the wording that its messages share."""

import inspect
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from types import FrameType

_LIBRARIES = ("named_axis", "jax", "flax")


class AxisError(ValueError):
    """Names or extents that do not fit the operation they were given to."""


class AxisWarning(UserWarning):
    """A call that is probably a slip, but could be meant. It says how to write either meaning."""


def _users_frame() -> tuple[FrameType | None, int]:
    """The innermost frame outside the libraries, and its ``stacklevel`` for the caller."""
    frame = inspect.currentframe()
    level = 0
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
        level += 1
    return frame, level


def warn(message: str) -> None:
    """Give an ``AxisWarning`` at the user's line, however deep in layers and transforms we are."""
    _, level = _users_frame()
    warnings.warn(message, AxisWarning, stacklevel=level)


def users_line() -> str:
    """The user's ``file:line`` that has led here."""
    frame, _ = _users_frame()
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
