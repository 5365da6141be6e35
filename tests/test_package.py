import ast
import graphlib
import sysconfig

import pytest

import named_axis as na
from tests.helpers import ROOT, python

LAYERS = ["errors", "axes", "kernels", "autograd", "core", "checks", "ops", "tensor"]


def imports():
    """Each source module, with the modules of this package that it imports."""
    files = {}
    for folder in ("named_axis", "losses", "nn"):
        for path in (ROOT / folder).rglob("[!_]*.py" if folder == "named_axis" else "_[!_]*.py"):
            files[".".join(path.relative_to(ROOT).with_suffix("").parts)] = path
    graph = {}
    for module, path in files.items():
        found = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                base = f"{module.split('.')[0]}.{node.module}" if node.level else node.module
                found |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
        graph[module] = found & set(files)
    return graph


def test_imports_run_one_way():
    graph = imports()
    graphlib.TopologicalSorter(graph).prepare()
    for module, imported in graph.items():
        layer = module.split(".")[1]
        above = LAYERS[LAYERS.index(layer) + 1 :] if layer in LAYERS else []
        assert not [name for name in imported if name.split(".")[1] in above], module
        if layer == "kernels":
            assert all(".kernels." in name for name in imported), module


def test_importing_is_light_and_sets_nothing():
    python(
        "-c",
        "import os, sys, jax\n"
        "before = dict(os.environ), dict(jax.config.values)\n"
        "from named_axis import losses\n"
        "assert not {'flax', 'torch', 'matplotlib'} & set(sys.modules)\n"
        "assert dict(os.environ) == before[0]\n"
        "assert all(jax.config.values[name] == value for name, value in before[1].items())\n",
    )


def test_a_bare_checkout_finds_the_sub_packages():
    # -S keeps an editable install's import hook out, but not the packages beside it.
    code = "from named_axis import losses; print(losses.__file__)"
    found = python("-S", "-c", code, PYTHONPATH=sysconfig.get_path("purelib")).stdout
    assert found.strip() == str(ROOT / "losses" / "__init__.py")


@pytest.mark.parametrize("name", na.__all__)
def test_public_names_are_documented(name):
    assert getattr(na, name).__doc__
    method = getattr(na.Tensor, name, None)
    assert method is None or method is getattr(na, name) or name == "grad"
