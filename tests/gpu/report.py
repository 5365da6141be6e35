"""Run checks, and print each result as it comes."""

import time
from collections.abc import Callable, Iterable
from typing import TypeAlias

Check: TypeAlias = tuple[str, Callable[[], str]]
"""A title, and a function that returns what it found or raises."""


def summary(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


def run(checks: Iterable[Check]) -> int:
    """Returns how many failed. The title comes first, so that a crash or a hang has a name."""
    start = time.perf_counter()
    failed = []
    for title, check in checks:
        print(f"{time.perf_counter() - start:4.0f} s  {title}: ", end="", flush=True)
        try:
            print(check(), flush=True)
        except Exception as error:
            failed.append(title)
            reasons = error.exceptions if isinstance(error, ExceptionGroup) else [error]
            print("FAILED", *map(summary, reasons), sep="\n        ", flush=True)
    print(f"\n{len(failed)} failed, in {time.perf_counter() - start:.0f} s.", *failed, sep="\n")
    return len(failed)
