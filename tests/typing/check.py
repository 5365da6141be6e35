"""Type-check a user's program and the README's example, as a user would: outside the checkout.

    python tests/typing/check.py PYTHON

PYTHON is the interpreter of an environment that has the wheel, mypy and pyright.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
README = HERE.parent.parent / "README.md"

# The README's functions have no annotations. Their bodies are checked all the same.
UNANNOTATED = "# mypy: allow-untyped-defs, allow-untyped-calls\n"


def readme_example():
    blocks = re.findall(r"```python\n(.*?)```", README.read_text(encoding="utf-8"), re.S)
    if not blocks:
        sys.exit("The README has no Python example to check.")
    return UNANNOTATED + "\n".join(blocks)


def check(python):
    """The exit status of the first to fail: mypy, pyright, or the user's program."""
    with tempfile.TemporaryDirectory() as folder:
        programs = ["user_program.py", "annotated_program.py"]
        for program in programs:
            shutil.copy(HERE / program, folder)
        Path(folder, "readme.py").write_text(readme_example(), encoding="utf-8")
        mypy = [python, "-m", "mypy", "--strict", "--config-file=", *programs, "readme.py"]
        pyright = [python, "-m", "pyright", "--pythonpath", python, "annotated_program.py"]
        offline = {**os.environ, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
        status = subprocess.call(mypy, cwd=folder)
        status = status or subprocess.call(pyright, cwd=folder, env=offline)
        return status or subprocess.call([python, "user_program.py"], cwd=folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path)
    # Not resolved, because the interpreter of a virtual environment is a link out of it.
    sys.exit(check(parser.parse_args().python.absolute()))
