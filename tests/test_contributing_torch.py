"""The edits that the manual lists for a new op are all that it takes."""

import re
import shutil

import pytest

from tests.helpers import ROOT, python


@pytest.mark.slow
def test_the_walkthrough_adds_a_tested_op(tmp_path):
    for folder in ("named_axis", "losses", "nn", "tests", "tools", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, tmp_path)
    page = (ROOT / "docs" / "contributing.md").read_text(encoding="utf-8")
    kernel, function, row = re.findall(r"```py\n(.*?)```", page, re.S)

    def edit(name, change):
        path = tmp_path / name
        path.write_text(change(path.read_text(encoding="utf-8")), encoding="utf-8")

    edit("named_axis/kernels/elementwise/activations.py", lambda text: f"{text}\n\n{kernel}")
    edit("named_axis/ops/elementwise/activations.py", lambda text: f"{text}\n\n{function}")
    start = "ACTIVATIONS = [\n"
    edit("tests/named_axis/recipes/elementwise.py", lambda text: text.replace(start, start + row))

    there = {"cwd": tmp_path, "PYTHONPATH": str(tmp_path)}
    python("-m", "tools.generate", **there)
    files = "tests/test_rows_torch.py", "tests/named_axis/test_properties.py", "tests/test_docs.py"
    chosen = "soft_cap or every_op or ops.activations"
    report = python("-m", "pytest", "-v", *files, "-k", chosen, **there).stdout
    assert "test_values_and_gradients[soft_cap] PASSED" in report
    assert "test_property[soft_cap-stored_order] PASSED" in report
