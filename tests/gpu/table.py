"""The table that ``make gpu`` prints."""

from typing import NamedTuple


def summary(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


class Row(NamedTuple):
    title: str
    result: str
    over_jax: str = ""
    over_torch: str = ""
    errors: tuple[str, ...] = ()

    @classmethod
    def of_timing(cls, title, seconds, ratios):
        cells = [f"{ratios[peer]:.2f}" if peer in ratios else "" for peer in ("JAX", "PyTorch")]
        return cls(title, f"{seconds * 1e3:.2f} ms", *cells)

    @classmethod
    def of_failure(cls, title, error):
        return cls(title, "FAILED", errors=(f"{title}: {summary(error)}",))


def print_table(rows):
    """A Markdown table, and then what went wrong."""
    lines = [("", "Result", "Over stock JAX", "Over PyTorch"), *(row[:4] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for cells in lines:
        print(f"| {' | '.join(map(str.ljust, cells, widths))} |")
    for row in rows:
        for error in row.errors:
            print(f"\n{error}")
