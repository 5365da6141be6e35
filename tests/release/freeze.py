"""Freeze a release: ``python -m tests.release.freeze COMMIT MODEL``.

MODEL is a copy of the last release's ``model.py``, with what is new added. Use the oldest supported
Python and JAX, so that every other can read the files.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.release.stored import digest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
MANUAL = ("README.md", "docs", "examples")


def _git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT)


def freeze(commit, model):
    """Write what the code of ``commit`` makes to a new folder, and return that."""
    name = _git("rev-parse", "--verify", f"{commit}^{{commit}}").decode()[:7]
    folder = HERE / name
    if folder.exists():
        raise FileExistsError(f"{name} is frozen already. Fix the code that fails against it.")
    with tempfile.TemporaryDirectory() as scratch:
        code = Path(scratch, "code")
        draft = Path(scratch, "draft")
        code.mkdir()
        draft.mkdir()
        archive = _git("archive", name, "named_axis", "losses", "nn", *MANUAL)
        subprocess.run(["tar", "-x"], input=archive, cwd=code, check=True)
        shutil.copy(model, draft / "model.py")
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(code), str(ROOT)])}
        command = [sys.executable, "-B", "-m", "tests.release.write", code, draft]
        subprocess.run(command, cwd=code, env=environment, check=True)
        shutil.copytree(draft, folder)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("model", type=Path)
    options = parser.parse_args()
    frozen = freeze(options.commit, options.model)
    print("Add this to DIGESTS in tests/release/test_releases.py:")
    print(f'"{frozen.name}": "{digest(frozen)}",')
