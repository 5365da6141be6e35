"""The command that compares a suite of PyTorch's samples, and its report."""

import argparse
from collections import Counter
from itertools import groupby

from tests.opinfo.jobs import run_all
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


def main(package, description, examples, known, suite):
    """Compare the entries on the command line, or all that are known. Returns the exit status."""
    parser = argparse.ArgumentParser(prog=f"python -m {package}", description=description)
    parser.add_argument("entries", nargs="*", metavar="entry", help=f"such as {examples}")
    parser.add_argument("--workers", type=int, help="the number of processes")
    options = parser.parse_args()
    entries = list(dict.fromkeys(options.entries or known))
    if unknown := [entry for entry in entries if entry not in known]:
        parser.error(f"no translator for {unknown}. There are: {' '.join(sorted(known))}")
    totals = report(run_all(suite, entries, options.workers))
    print_row(f"{len(entries)} entries, {totals.total()} samples", [totals[o] for o in Outcome])
    return 1 if totals[Outcome.DIFFERS] else 0
