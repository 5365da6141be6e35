"""Check every op, loss and layer on a GPU against the CPU, then time it beside JAX and PyTorch."""

import argparse
import importlib
import os
import platform
import sys
import time

import jax

from tests.gpu.table import Row, print_table


def benchmark_rows(small):
    try:
        accelerator = importlib.import_module("benchmarks._accelerator")
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "huggingface_hub", "PIL"):
            raise
        return [Row("Benchmarks", f"not run: they need {error.name}")]
    rows = []
    for benchmark in accelerator.BENCHMARKS:
        title = benchmark.__doc__.rstrip(".")
        print(f"Timing: {title}", file=sys.stderr, flush=True)
        try:
            rows.append(Row.of_timing(title, *benchmark(small)))
        except Exception as error:
            rows.append(Row.of_failure(title, error))
    return rows


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu", description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="run it small, on the CPU")
    small = parser.parse_args().cpu
    # Both are read when JAX first looks for devices. PyTorch needs some of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if small:
        jax.config.update("jax_platforms", "cpu")
    elif jax.default_backend() != "gpu":
        sys.exit(
            'JAX finds no GPU, so nothing was checked. With one, install ".[cuda]". '
            "To try this command without one: make gpu CPU=1"
        )
    start = time.perf_counter()
    checks = importlib.import_module("tests.gpu.checks")  # Only now, because it makes arrays.
    rows = [*checks.recipe_rows(small), *checks.attention_rows(small), *benchmark_rows(small)]
    device = "the CPU, small: no GPU was used" if small else jax.devices()[0].device_kind
    print(f"On {device}. Python {platform.python_version()}, JAX {jax.__version__}.\n")
    print_table(rows)
    print(f"\nIt took {time.perf_counter() - start:.0f} s.")
    return any(row.errors for row in rows)


if __name__ == "__main__":
    sys.exit(main())
