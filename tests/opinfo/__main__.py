"""Compare every OpInfo sample of the given entries, or of all, on all cores."""

import argparse
import sys
from collections import Counter
from itertools import groupby

from tests.opinfo.jobs import run_all
from tests.opinfo.registry import TRANSLATORS
from tests.opinfo.samples import Outcome


def print_row(label, cells):
    print(f"{label:<36}" + "".join(f"{cell:>17}" for cell in cells), flush=True)


def report(results):
    """Print each entry's counts and reasons as they arrive, and return the totals."""
    totals = Counter()
    print_row("entry", Outcome)
    for entry, finished in groupby(results, lambda result: result[0]):
        outcomes = [each for _, job in finished for each in job]
        counts = Counter(outcome for outcome, _ in outcomes)
        print_row(entry, [counts[outcome] for outcome in Outcome])
        for (outcome, reason), count in Counter(outcomes).items():
            if reason:
                print(f"    {count} {outcome}: {reason}", flush=True)
        totals += counts
    return totals


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.opinfo", description=__doc__)
    parser.add_argument("entries", nargs="*", metavar="entry", help="such as sum or F.conv2d")
    parser.add_argument("--workers", type=int, help="the number of processes")
    options = parser.parse_args()
    entries = list(dict.fromkeys(options.entries or TRANSLATORS))
    if unknown := [entry for entry in entries if entry not in TRANSLATORS]:
        parser.error(f"no translator for {unknown}. There are: {' '.join(sorted(TRANSLATORS))}")
    totals = report(run_all(entries, options.workers))
    print_row(f"{len(entries)} entries, {totals.total()} samples", [totals[o] for o in Outcome])
    return 1 if totals[Outcome.DIFFERS] else 0


if __name__ == "__main__":
    sys.exit(main())
