"""The library's own exception, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class AxisError(ValueError):
    """Names or extents that do not fit the operation they were given to."""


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
