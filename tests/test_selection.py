"""What ``make quick FAMILY=...`` runs."""

import pytest

from tests.helpers import python


def collected(family, *files):
    return python("-m", "pytest", "-q", "--collect-only", "--quick", family, *files, check=False)


@pytest.mark.slow
def test_a_family_has_the_tests_of_its_ops_and_of_no_others():
    files = "named_axis/test_axis_keyword", "test_docs", "test_docstrings", "test_generated"
    report = collected("reductions", *(f"tests/{file}.py" for file in files)).stdout
    assert "test_axis_means_axes[sum]" in report
    assert "test_help_is_enough[na.sum]" in report
    assert "test_docstrings[named_axis.ops.reductions]" in report
    assert "test_no_generated_file_is_stale" in report
    assert "relu" not in report


@pytest.mark.slow
def test_an_unknown_family_is_refused():
    assert "no family 'poolng'. Did you mean 'pooling'?" in collected("poolng").stderr
