"""Type-check a user's program and the README's example, as a user would: outside the checkout.

    python tests/typing/check.py PYTHON

PYTHON is the interpreter of an environment that has the wheel and mypy.
"""

import argparse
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
    """The exit status of mypy, or else of running the user's program."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(HERE / "user_program.py", folder)
        Path(folder, "readme.py").write_text(readme_example(), encoding="utf-8")
        mypy = [python, "-m", "mypy", "--strict", "--config-file=", "user_program.py", "readme.py"]
        status = subprocess.call(mypy, cwd=folder)
        return status or subprocess.call([python, "user_program.py"], cwd=folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path)
    # Not resolved, because the interpreter of a virtual environment is a link out of it.
    sys.exit(check(parser.parse_args().python.absolute()))
