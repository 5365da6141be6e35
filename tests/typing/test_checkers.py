"""mypy and pyright take the annotations for plain Tensors, and still find mistakes."""

import importlib.util
import runpy
import sys

import pytest

from tests.helpers import ROOT, python

PROGRAM = ROOT / "tests" / "typing" / "annotated_program.py"
OPTIONS = {"mypy": ["--strict"], "pyright": ["--pythonpath", sys.executable]}


@pytest.mark.slow
@pytest.mark.parametrize("checker", OPTIONS)
def test_a_checker_accepts_the_program(checker, pytestconfig):
    if pytestconfig.getoption("--without-torch") and not importlib.util.find_spec(checker):
        pytest.skip(f"{checker} comes with the extra `test`")
    # Without the variable, pyright asks PyPI whether there is a newer one.
    python("-m", checker, *OPTIONS[checker], PROGRAM, PYRIGHT_PYTHON_IGNORE_WARNINGS="1")


def test_the_program_runs():
    names = runpy.run_path(str(PROGRAM), run_name="__main__")
    assert names["hidden"].shape == {"time": 2, "embed": 2}
