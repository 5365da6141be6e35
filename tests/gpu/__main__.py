"""Check the library on a GPU against the CPU, and time it beside stock JAX and PyTorch."""

import argparse
import os
import platform
import sys

import jax

from tests.gpu import report

_COMPILE_FAST = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):
    _COMPILE_FAST += " --xla_cpu_use_fusion_emitters=false"


def checks(small):
    """The most important come first."""
    # Only now, because they make arrays.
    from tests.gpu import attention, basics, every_op, heavy, timings  # noqa: PLC0415

    yield from basics.checks(small)
    yield from attention.checks(small)
    yield from timings.checks(small, "MODELS")
    yield from heavy.precision_checks(small)
    yield from heavy.memory_checks(small)
    yield from every_op.checks(small)
    yield from timings.checks(small, "OPS")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu", description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="run it small, on the CPU")
    small = parser.parse_args().cpu
    # These are read when JAX first looks for devices. PyTorch needs some of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if small:
        jax.config.update("jax_platforms", "cpu")
        os.environ.setdefault("XLA_FLAGS", _COMPILE_FAST)
    elif jax.default_backend() != "gpu":
        sys.exit(
            'JAX finds no GPU, so nothing was checked. With one, install ".[cuda]". '
            "To try this command without one: make gpu CPU=1"
        )
    device = jax.devices()[0].device_kind
    if small:
        device = "the CPU, small: no GPU is used, and the timings mean nothing"
    print(f"On {device}. Python {platform.python_version()}, JAX {jax.__version__}.\n", flush=True)
    return 1 if report.run(checks(small)) else 0


if __name__ == "__main__":
    sys.exit(main())
