"""What is generated from the op registry is up to date, and exports every op."""

import functools

import named_axis as na
from named_axis import registry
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

    soft_cap.__module__ = "named_axis.ops.activations"
    registry.register()(soft_cap)
    mentions = {path.name for path, text in generate.generated().items() if "soft_cap" in text}
    assert mentions == {"__init__.py", "_methods.py", "ops.md"}
    assert na.derive("soft_cap")(na.Tensor(0.0), grad_out=na.Tensor(2.0))["x"].item() == 2.0
