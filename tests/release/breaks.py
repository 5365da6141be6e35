"""Where the last release's manual no longer holds, on purpose."""

from typing import NamedTuple


class Break(NamedTuple):
    file: str
    """A page or an example in the release's ``manual`` folder."""
    old: str
    """Code or output in that file."""
    new: str
    """What a user writes or sees instead. The test runs the file with this in place of ``old``."""
    changelog: str
    """Words from the entry in CHANGELOG.md that tells users of it."""


BREAKS: list[Break] = [
    Break(
        "tensors.md", "(False, nan, 0.0)", "(False, nan, nan)", "`max()` and `min()` with no axis"
    ),
]
