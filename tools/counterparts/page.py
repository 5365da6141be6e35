"""The generated part of ``docs/from-pytorch.md``."""

import re

from tools.counterparts import TABLES
from tools.counterparts.operands import OPERANDS
from tools.counterparts.rows import Absent, Alike

MARKER = "<!-- `make generate` writes the rest from tools/counterparts/. -->"


def code(pieces):
    # Within code, a table's bar has no escape that both GitHub and MkDocs read.
    spans = (
        f"<code>{piece.replace('|', '&#124;')}</code>" if "|" in piece else f"`{piece}`"
        for piece in pieces
    )
    return ", ".join(spans)


def cells(row):
    if isinstance(row, Absent):
        return code(row.theirs.split()), f"None. {row.reason}"
    return code(row.theirs.split("; ")), code([row.ours]) + (" †" if isinstance(row, Alike) else "")


def table(header, rows):
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return [lines[0], "|---" * len(header) + "|", *lines[1:]]


def with_tables(page):
    """``page``, with everything after its marker written afresh."""
    operands = [
        (code(each.variables.split()), code(re.sub(r"=\d+", "", each.axes).split()), each.kind)
        for each in OPERANDS
    ]
    lines = [MARKER, "", *table(("Variable", "Axes", "Holds"), operands)]
    for library, sections in TABLES.items():
        for title, rows in sections.items():
            lines += ["", f"## {title}", "", *table((library, "Here"), map(cells, rows))]
    return page[: page.index(MARKER)] + "\n".join(lines) + "\n"
