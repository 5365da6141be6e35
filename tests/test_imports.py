"""Imports run one way."""

import ast
import graphlib
from collections import Counter

import pytest

from tests.helpers import ROOT

# A module may import from its own line and those before it, as long as that makes no cycle.
RANKS = [
    "kernels",
    "core",
    "checks",
    "ops",
    "display trees",
    "_methods tensor",
    "creation annotations semirings special typing testing linalg fft",
    "transforms sharding distributions",
    "storage recording",
    "_packages __init__",
    "losses",
    "nn",
]
NN_FOLDERS = ["variables", "layers", "inspection", "pytorch", "generation"]  # Likewise, within nn.
TUNED_FORMS = ("kernels.cpu.", "kernels.gpu.")


def sources():
    """The text of each module, by its name within the package."""
    found = {}
    for folder in ("named_axis", "losses", "nn"):
        for path in (ROOT / folder).rglob("*.py"):
            name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            found[name.removeprefix("named_axis.")] = path.read_text(encoding="utf-8")
    return found


def statements(node):
    """The imports that run: not those that only a type checker sees."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    for_checker = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if for_checker else ast.iter_child_nodes(node):
        yield from statements(child)


def imported_by(module, modules):
    """The modules of the package that one of them imports."""

    def resolved(path):
        name = path.removeprefix("named_axis").lstrip(".")
        candidates = name, f"{name}.__init__".lstrip(".")
        return next((each for each in candidates if each in modules), None)

    found = set()
    for node in statements(ast.parse(modules[module])):
        if isinstance(node, ast.Import):
            found |= {resolved(a.name) for a in node.names if a.name.startswith("named_axis")}
            continue
        package = ["named_axis", *module.split(".")[: -node.level]] if node.level else []
        base = ".".join([*package, *filter(None, [node.module])])
        if base.startswith("named_axis"):
            found |= {resolved(f"{base}.{alias.name}") or resolved(base) for alias in node.names}
    return found


def rank(module):
    package = module.split(".")[0]
    lines = [line for line, packages in enumerate(RANKS) if package in packages.split()]
    assert lines, f"Give {package} a place in RANKS."
    if package != "nn":
        return lines[0], 0
    folder = module.split(".")[1]
    return lines[0], NN_FOLDERS.index(folder) if folder in NN_FOLDERS else len(NN_FOLDERS)


def check(modules):
    graph = {module: imported_by(module, modules) for module in modules}
    for module, imported in graph.items():
        limit = rank(module)
        upward = [name for name in imported if rank(name) > limit]
        assert not upward, f"{module} imports {upward}"
        if module != "__init__" and not module.startswith(TUNED_FORMS):
            forms = [name for name in imported if name.startswith(TUNED_FORMS)]
            assert not forms, f"{module} imports the tuned forms {forms}"
    graphlib.TopologicalSorter(graph).prepare()


def test_imports_run_one_way():
    check(sources())


def test_no_folder_is_crowded():
    counts = Counter(module.rpartition(".")[0] for module in sources())
    assert counts[""] <= 10
    assert max(counts.values()) <= 30


@pytest.mark.parametrize(
    ("module", "line"),
    [
        ("losses._ctc", "from named_axis.nn import Linear"),
        ("losses._ctc", "from named_axis import nn"),
        ("kernels.reductions.softmax", "from named_axis.tensor import Tensor"),
        ("kernels.reductions.softmax", "import named_axis.core.axes"),
        ("kernels.reductions.softmax", "from ...core.errors import AxisError"),
        ("ops.reductions.softmax", "def f():\n    import named_axis"),
        ("kernels.precision", "from named_axis.kernels.reductions import softmax"),
        ("nn.inspection.table", "from ..pytorch.rules import matches"),
        ("ops.reductions.softmax", "from named_axis.kernels.cpu import softmax"),
        ("unranked", ""),
    ],
)
def test_a_wrong_import_is_caught(module, line):
    modules = sources()
    modules[module] = modules.get(module, "") + line
    with pytest.raises((AssertionError, graphlib.CycleError)):
        check(modules)
