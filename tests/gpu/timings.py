"""The benchmarks of ``benchmarks/_accelerator.py``, as checks."""

import importlib
from functools import partial


def _timing(benchmark, small):
    seconds, ratios = benchmark(small)
    beside = [f"{ratio:.2f} times {peer}'s time" for peer, ratio in ratios.items()]
    missing = [] if "PyTorch" in ratios else ["this PyTorch has no CUDA"]
    return ", ".join([f"{seconds * 1e3:.2f} ms", *beside, *missing])


def checks(small, group):
    """``group`` names a tuple of benchmarks."""
    try:
        benchmarks = getattr(importlib.import_module("benchmarks._accelerator"), group)
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "huggingface_hub", "PIL"):
            raise
        yield (
            f"Timing {group.lower()}",
            partial("not run, because {} is missing".format, error.name),
        )
        return
    for benchmark in benchmarks:
        yield benchmark.__doc__.rstrip("."), partial(_timing, benchmark, small)
