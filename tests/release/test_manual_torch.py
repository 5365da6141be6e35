"""The parts of the last release's manual that need PyTorch or Hugging Face's packages."""

import re
import sys
from types import ModuleType

import pytest

from tests.release import manual

# `finetune` imports `llama`.
LONG_EXAMPLES = (
    *("bert", "fourier_operator", "gpt2", "llama", "finetune", "resnet", "train_transformer"),
    "vit",
)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in manual.PAGES if manual.needs_torch(name)])
def test_a_page(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert manual.failures(name, manual.upgraded(name)) == ""


@pytest.mark.slow
def test_the_long_examples_import_and_use_names_that_exist(monkeypatch):
    for name in LONG_EXAMPLES:
        source, example = manual.upgraded(f"{name}.py"), ModuleType(name)
        monkeypatch.setitem(sys.modules, name, example)
        exec(compile(source, name, "exec"), vars(example))
        for namespace, member in re.findall(r"(?<![\w.])(na|nn|losses)\.(\w+)\(", source):
            assert hasattr(getattr(example, namespace), member), f"{name}: {namespace}.{member}"
