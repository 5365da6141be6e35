"""The three kinds of row."""

import re
from dataclasses import dataclass

_RANKS = re.compile(r"\{([123](?:,[123])+)\}")
_FUNCTION = re.compile(r"\b(?:F|nn|torch|xp)\.[\w.]+")


def by_rank(text):
    """Each rank that ``text`` stands for, with its text: ``conv{1,2}d`` is two. Images have 2."""
    if found := _RANKS.search(text):
        return [(int(rank), _RANKS.sub(rank, text)) for rank in found[1].split(",")]
    return [(2, text)]


@dataclass(frozen=True)
class Spelt:
    theirs: str
    """Calls that give the same result, with ``; `` between them."""
    ours: str

    @property
    def calls(self):
        return [pair for call in self.theirs.split("; ") for pair in by_rank(call)]

    @property
    def names(self):
        """The function or class that each call starts with."""
        return [_FUNCTION.search(call)[0] for _, call in self.calls]


class Same(Spelt):
    """Our spelling gives the same values."""


class Alike(Spelt):
    """The results have the same extents, but each side draws its values, weights or signs."""


@dataclass(frozen=True)
class Absent:
    theirs: str
    """Names, with spaces between them."""
    reason: str

    @property
    def names(self):
        return [name for word in self.theirs.split() for _, name in by_rank(word)]
