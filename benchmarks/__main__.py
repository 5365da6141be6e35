"""Run the suites, each in a process of its own, so that none inherits another's memory."""

import argparse
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

SUITES = sorted({path.stem for path in Path(__file__).parent.glob("[!_]*.py")} - {"harness"})

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(SUITES)}")
chosen = parser.parse_args().suites or SUITES
if unknown := set(chosen) - set(SUITES):
    parser.error(f"no suite {', '.join(unknown)}; there are {', '.join(SUITES)}")

print(f"Python {sys.version.split()[0]}, JAX {version('jax')}, PyTorch {version('torch')}")
failed = 0
for suite in chosen:
    print(f"\n## {suite}", flush=True)
    failed |= subprocess.run([sys.executable, "-m", f"benchmarks.{suite}"], check=False).returncode
sys.exit(bool(failed))
