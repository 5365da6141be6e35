"""What is generated from the op registry is up to date, and exports every op."""

import functools
import shutil

import pytest

import named_axis as na
from named_axis.core import registry
from tests.helpers import ROOT, python
from tools import generate


def test_no_generated_file_is_stale():
    files = generate.generated()
    stale = [str(path) for path, text in files.items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "Run `make generate`."


def test_every_op_is_where_its_entry_says():
    for op in registry.all_ops():
        for name, path in zip(op.names, op.paths, strict=True):
            assert functools.reduce(getattr, path.split("."), na) is op.function
            assert not op.method or getattr(na.Tensor, name) is op.function


def test_a_new_op_reaches_every_generated_file(monkeypatch):
    monkeypatch.setattr(registry, "_OPS", {op.paths[0]: op for op in registry.all_ops()})

    def soft_cap(x, limit=30.0):
        """Squash the values."""
        return limit * (x / limit).tanh()

    soft_cap.__module__ = "named_axis.ops.elementwise.activations"
    registry.register()(soft_cap)
    mentions = {path.name for path, text in generate.generated().items() if "soft_cap" in text}
    assert mentions == {"__init__.py", "_methods.py", "ops.md"}
    assert na.derive("soft_cap")(na.Tensor(0.0), grad_out=na.Tensor(2.0))["x"].item() == 2.0


def test_an_unknown_namespace_is_refused():
    with pytest.raises(ValueError, match="Add it to NAMESPACES"):
        registry.register(namespace="linalgebra")


ONE_FILE = '''"""A namespace in one file."""

from named_axis.core.registry import register


@register(namespace="extras")
def relu(x):
    """Has the name of another op."""


# BEGIN GENERATED
# END GENERATED
'''


@pytest.mark.slow
def test_generating_follows_renamed_ops_and_a_new_namespace(tmp_path):
    for folder in ("named_axis", "losses", "tools", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)

    def replace(name, old, new):
        path = tmp_path / name
        path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")

    replace("named_axis/ops/elementwise/activations.py", "def mish(", "def swish(")
    replace("losses/_ctc.py", "def ctc_loss(", "def path_loss(")
    replace("named_axis/core/registry.py", "NAMESPACES = (", 'NAMESPACES = ("extras", ')
    (tmp_path / "named_axis/extras.py").write_text(ONE_FILE, encoding="utf-8")
    there = {"cwd": tmp_path, "PYTHONPATH": str(tmp_path)}
    python("-m", "tools.generate", **there)
    uses = "na.swish, na.Tensor.swish, na.losses.path_loss; print(na.extras.__all__)"
    assert python("-c", f"import named_axis as na; {uses}", **there).stdout == "['relu']\n"
    page = (tmp_path / "docs/reference/ops.md").read_text(encoding="utf-8")
    assert "## Extras\n" in page
    assert "`na.extras.relu(x)`" in page


def test_a_failed_run_leaves_the_files_as_they_were(tmp_path, monkeypatch):
    (tmp_path / "named_axis").mkdir()
    paths = [tmp_path / "named_axis" / name for name in ("__init__.py", "_methods.py")]
    files = {path: (ROOT / "named_axis" / path.name).read_text(encoding="utf-8") for path in paths}
    generate.write(files)
    monkeypatch.setattr(generate, "ROOT", tmp_path)
    monkeypatch.setattr(generate, "METHODS", tmp_path / "named_axis" / "_methods.py")

    def fail():
        with generate.last_output_set_aside():
            assert not any("relu6" in path.read_text(encoding="utf-8") for path in files)
            raise ImportError

    with pytest.raises(ImportError):
        fail()
    assert {path: path.read_text(encoding="utf-8") for path in files} == files
