"""The edits that the manual lists for a new op and a tuned form are all that it takes."""

import re
import shutil

import pytest

from tests.helpers import ROOT, python

IMPORT = "from named_axis.kernels.tuning import tunable"


@pytest.mark.slow
def test_the_walkthrough_adds_a_tested_op_and_form(tmp_path):
    for folder in ("named_axis", "losses", "nn", "tests", "tools", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, tmp_path)
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    _, function, row, kernel, form, case = re.findall(r"```py\n(.*?)```", page, re.S)

    def edit(name, change):
        path = tmp_path / name
        path.write_text(change(path.read_text(encoding="utf-8")), encoding="utf-8")

    edit(
        "named_axis/kernels/elementwise/activations.py", lambda text: f"{text}\n{IMPORT}\n{kernel}"
    )
    edit("named_axis/ops/elementwise/activations.py", lambda text: f"{text}\n\n{function}")
    start = "ACTIVATIONS = [\n"
    edit("tests/named_axis/recipes/elementwise.py", lambda text: text.replace(start, start + row))
    (tmp_path / "named_axis/kernels/cpu/activations.py").write_text(form, encoding="utf-8")
    edit(
        "named_axis/kernels/cpu/__init__.py",
        lambda text: text.replace("    attention,", "    activations, attention,"),
    )
    (tmp_path / "tests/forms/test_activations.py").write_text(case, encoding="utf-8")

    there = {"cwd": tmp_path, "PYTHONPATH": str(tmp_path)}
    python("-m", "tools.generate", **there)
    files = "tests/test_rows_torch.py", "tests/named_axis/test_properties.py", "tests/test_docs.py"
    files += "tests/forms/test_activations.py", "tests/forms/test_tuning.py"
    chosen = "soft_cap or every_op or elementwise.activations or by_reciprocal or every_form"
    report = python("-m", "pytest", "-v", *files, "-k", chosen, **there).stdout
    assert "test_values_and_gradients[soft_cap] PASSED" in report
    assert "test_property[soft_cap-stored_order] PASSED" in report
    assert "[by_reciprocal] PASSED" in report
