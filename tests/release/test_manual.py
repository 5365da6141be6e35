"""The code in the last release's manual still runs, and prints what it showed."""

import sys
from types import ModuleType

import jax
import pytest

from tests.helpers import ROOT
from tests.release import manual
from tests.release.breaks import BREAKS

# These run to the end. The others download a model or train for minutes.
SHORT_EXAMPLES = (
    *("gaussian_process", "graph_attention", "hidden_markov", "independent_set", "log_mel"),
    *("selective_scan", "shortest_paths"),
)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in manual.PAGES if not manual.needs_torch(name)])
def test_a_page(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert manual.failures(name, manual.upgraded(name)) == ""


@pytest.mark.slow
@pytest.mark.parametrize("name", SHORT_EXAMPLES)
def test_an_example_runs(name, monkeypatch, capsys):
    example = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", example)
    with jax.numpy_rank_promotion("allow"):
        exec(compile(manual.upgraded(f"{name}.py"), name, "exec"), vars(example))
    printed = capsys.readouterr().out
    assert printed
    assert "nan" not in printed.split()


def test_each_break_applies_and_is_in_the_changelog():
    changelog = " ".join((ROOT / "CHANGELOG.md").read_text(encoding="utf-8").split())
    assert [each for each in BREAKS if each.old not in manual.frozen(each.file)] == []
    assert [each for each in BREAKS if each.changelog not in changelog] == []


@pytest.mark.parametrize(
    ("shown", "passes"),
    [("elsewhere.ValueError: other words", True), ("TypeError: why", False)],
)
def test_an_exception_is_compared_by_the_name_of_its_class(shown, passes):
    page = (
        f"```pycon\n>>> raise ValueError('why')\nTraceback (most recent call last):\n{shown}\n```"
    )
    assert (manual.failures("page", page) == "") == passes
