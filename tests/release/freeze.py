"""Freeze a release: ``python -m tests.release.freeze COMMIT SCRIPTS``.

SCRIPTS is a folder with a ``model.py`` and a ``programs.py``: start from the last release's, and
add what is new. Use the oldest supported Python and JAX, so that every other can read the files.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.release.stored import digests

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def _git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT)


def freeze(commit, scripts):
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
        archive = _git("archive", name, "named_axis", "losses", "nn")
        subprocess.run(["tar", "-x"], input=archive, cwd=code, check=True)
        for file in ("model.py", "programs.py"):
            shutil.copy(scripts / file, draft)
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(code), str(ROOT)])}
        command = [sys.executable, "-B", "-m", "tests.release.write", code, draft]
        subprocess.run(command, cwd=code, env=environment, check=True)
        shutil.copytree(draft, folder)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("scripts", type=Path)
    options = parser.parse_args()
    frozen = freeze(options.commit, options.scripts)
    print("Add this to DIGESTS in tests/release/test_releases.py:")
    print(json.dumps({frozen.name: digests(frozen)}, indent=4))
