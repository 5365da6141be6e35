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
    Break("porting.md", '{"module.weight":', '{"net.weight":', "now drops `module.`"),
    Break(
        "tensors.md", "(False, nan, 0.0)", "(False, nan, nan)", "`max()` and `min()` with no axis"
    ),
    Break(
        "tensors.md",
        ">>> small.clamp(max=bound).to_list(), small.clamp(max=bound.minimum(127)).to_list()\n"
        "([-5, -1], [-5, 100])",
        ">>> small.clamp(max=bound.minimum(127).astype(int)).to_list()\n[-5, 100]",
        "uint32 with a signed integer",
    ),
]
