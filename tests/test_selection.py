"""What ``make quick FAMILY=...`` and the parts and shares of the tests run."""

import pytest

from tests.helpers import python


def collected(family, *files):
    return python("-m", "pytest", "-q", "--collect-only", "--quick", family, *files, check=False)


@pytest.mark.slow
def test_a_family_has_the_tests_of_its_ops_and_of_no_others():
    files = "named_axis/test_axis_keyword", "test_docs", "test_docstrings", "test_generated"
    report = collected("sums", *(f"tests/{file}.py" for file in files)).stdout
    assert "test_axis_means_axes[sum]" in report
    assert "test_help_is_enough[na.sum]" in report
    assert "test_docstrings[named_axis.ops.reductions.sums]" in report
    assert "test_no_generated_file_is_stale" in report
    assert "relu" not in report


@pytest.mark.slow
def test_an_unknown_family_is_refused():
    assert "no family 'poolng'. Did you mean 'pooling'?" in collected("poolng").stderr


def chosen(*options):
    file = "tests/transforms/test_forward_mode.py"
    report = python("-m", "pytest", "-q", "--collect-only", *options, file).stdout
    return {line for line in report.splitlines() if "::" in line}


@pytest.mark.slow
def test_the_parts_leave_nothing_out_and_a_share_of_the_rows_keeps_every_other_test():
    everything, main, rest = chosen(), chosen("--part", "main"), chosen("--part", "rest")
    assert everything - rest == main != set()
    share = chosen("--rows-one-in", "4")
    rows = {name for name in everything if "test_a_recipe_has_both_modes" in name}
    assert share - rows == everything - rows != set()
    assert 0.15 < len(share & rows) / len(rows) < 0.35
