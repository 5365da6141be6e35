"""Tables as plain text."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

MODEL = "(model)"  # How a table shows the empty path.


def table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()) -> str:
    """Format rows as columns. Those named in ``right`` are right-aligned."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pads = [str.rjust if title in right else str.ljust for title in header]

    def padded(line: Sequence[str]) -> str:
        cells = zip(pads, line, widths, strict=True)
        return "  ".join(pad(cell, width) for pad, cell, width in cells).rstrip()

    return "\n".join(map(padded, lines))
