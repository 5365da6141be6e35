"""Blocks of ordinary models, each an op between its usual neighbours, with a squared loss after it.

Each is written with named axes, in stock JAX on the same stored layout, and in eager PyTorch. All
are timed forward and backward, except those that sample or decode.
"""

import argparse
import statistics

from benchmarks._blocks import (
    cumulative,
    dense,
    elementary,
    fourier,
    grouped,
    linalg,
    lookups,
    resampling,
    segments,
    sequences,
    vision,
)
from benchmarks._blocks.block import CONTENDERS, Block, close
from benchmarks.harness import duration, ratio_quartiles, report, timed

BLOCKS = [
    *dense.BLOCKS,
    *cumulative.BLOCKS,
    *grouped.BLOCKS,
    *resampling.BLOCKS,
    *sequences.BLOCKS,
    *lookups.BLOCKS,
    *segments.BLOCKS,
    *elementary.BLOCKS,
    *linalg.BLOCKS,
    *fourier.BLOCKS,
    *vision.BLOCKS,
]
PEERS = {"jax": "stock JAX", "torch": "PyTorch"}
MEAN_TARGETS = {"jax": 0.65, "torch": 1.1}
WORST_TARGETS = {"jax": 1.15}


def measure(block: Block, peers, rounds):
    """Check a block against its peers, print its line, and return its ratio to each."""
    inputs = block.make_inputs()
    calls = {name: CONTENDERS[name](block, inputs) for name in ("ours", *peers)}
    ours = calls["ours"]()
    for peer in peers:
        close(ours, calls[peer](), block.tolerance, f"{block.title}, against {PEERS[peer]}")
    times = timed(calls, rounds)
    ratios = {peer: ratio_quartiles(times["ours"], times[peer])[1] for peer in peers}
    medians = {name: duration(statistics.median(times[name])) for name in calls}
    columns = "".join(f" {ratios[peer]:6.2f}x {medians[peer]:>9}" for peer in peers)
    print(f"{block.title:70} {medians['ours']:>9}{columns}", flush=True)
    return ratios


def summarise(results, peer):
    ratios = {title: each[peer] for title, each in results.items()}
    worst = max(ratios, key=ratios.get)
    print(f"{len(ratios)} blocks against {PEERS[peer]}")
    report("geometric mean", statistics.geometric_mean(ratios.values()), MEAN_TARGETS[peer])
    report("worst", ratios[worst], WORST_TARGETS.get(peer), worst)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the blocks whose titles hold any of these")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    options = parser.parse_args()
    words = [word.lower() for word in options.words] or [""]
    chosen = [block for block in BLOCKS if any(word in block.title.lower() for word in words)]
    if not chosen:
        parser.error("no title matches. They are:\n" + "\n".join(b.title for b in BLOCKS))
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    print(f"{'':70} {'ours':>9}" + "".join(f" {PEERS[peer]:>17}" for peer in options.peers))
    results = {block.title: measure(block, options.peers, options.rounds) for block in chosen}
    for peer in options.peers:
        summarise(results, peer)


if __name__ == "__main__":
    main()
