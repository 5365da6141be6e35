"""Every example in a docstring, the README and the docs runs, and prints what it shows."""

import ast
import doctest
import importlib
import inspect
import re

import jax
import jax.numpy as jnp
import pytest
from flax import nnx

import named_axis as na
from named_axis import losses, nn
from tests.helpers import ROOT

FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
MODULES = [
    "named_axis."
    + ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("named_axis.")
    for folder in ("named_axis", "losses", "nn")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]
PAGES = {
    path: text
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if re.search("```py(thon|con)", text := path.read_text(encoding="utf-8"))
}
WITH_TORCH = [path for path, text in PAGES.items() if re.search(r"^import .*\btorch", text, re.M)]


@pytest.fixture(autouse=True)
def as_a_user_would(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with jax.numpy_rank_promotion("allow"):
        yield


@pytest.mark.parametrize("name", MODULES)
def test_docstrings(name):
    names = dict(na=na, Tensor=na.Tensor, losses=losses, nn=nn, nnx=nnx, jax=jax, jnp=jnp)
    module = importlib.import_module(name)
    runner = doctest.DocTestRunner(verbose=False, optionflags=FLAGS)
    # From the source, because doctest's finder skips whatever has a public `__module__`.
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            text, title = ast.get_docstring(node) or "", getattr(node, "name", name)
            line = node.body[0].lineno - 1
            scope = vars(module) | names
            runner.run(doctest.DocTestParser().get_doctest(text, scope, title, name, line))
    assert runner.tries
    assert not runner.failures


@pytest.mark.parametrize("path", sorted({*PAGES} - {*WITH_TORCH}), ids=lambda path: path.name)
def test_page(path):
    run_page(path)


def run_page(path):
    names = {"__name__": "page"}
    blocks = re.findall(r"```(python|pycon)\n(.*?)```", PAGES[path], re.S)
    for language, code in blocks:
        if language == "python":
            exec(compile(code, path.name, "exec"), names)
        else:
            test = doctest.DocTestParser().get_doctest(code, names, path.name, str(path), 0)
            assert not doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed
            names = test.globs
