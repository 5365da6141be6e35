"""What check.py, which needs the wheel, leaves to the checkout."""

import collections.abc
import inspect
import re
import typing

import pytest

import named_axis as na


def test_the_version_is_a_release_number():
    assert re.fullmatch(r"\d+\.\d+\.\d+", na.__version__)


def test_the_aliases_can_be_evaluated_in_annotations():
    def f(axes: "na.typing.Axes", x: "na.typing.Operand | None", shape: "na.typing.ShapeLike"): ...

    hints = {name: typing.get_args(hint) for name, hint in typing.get_type_hints(f).items()}
    assert str in hints["axes"]
    assert isinstance(na.zeros({}), hints["x"])
    assert collections.abc.Mapping[str, int] in hints["shape"]


def test_a_star_import_leaves_the_heavy_namespaces_alone():
    assert not {"losses", "nn", "testing", "typing"} & set(na.__all__)


@pytest.mark.parametrize("owner", [na, na.Tensor, na.Shape, na.testing], ids=lambda x: x.__name__)
def test_help_shows_annotations_as_they_are_written(owner):
    for name, function in inspect.getmembers(owner, inspect.isfunction):
        is_public = name in owner.__all__ if inspect.ismodule(owner) else not name.startswith("_")
        if is_public:
            shown = str(inspect.signature(function))
            assert not re.search(r"~|\bSelf\b|named_axis\.|collections\.", shown), name + shown
