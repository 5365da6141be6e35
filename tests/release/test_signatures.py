"""The comparison of signatures accepts additions, and finds planted breaks."""

from types import SimpleNamespace

import pytest

import named_axis as na
from tests.release import signatures


def breaks(old, new, path="m.f"):
    frozen = {path: signatures.describe(path, {"m": SimpleNamespace(f=old)})}
    return "\n".join(signatures.breaks(frozen, {"m": SimpleNamespace(f=new)}))


def released(x, axis, p=2, *, eps=0.1): ...


def class_with(*bases, **members):
    return type("Class", bases, members)


@pytest.mark.parametrize(
    "new",
    [
        released,
        lambda x, axis, p=2, extra=None, *, eps=0.1: None,
        lambda x, axis, p=2, *, extra=None, eps=0.1: None,
        lambda x, axis=None, p=2, *, eps=0.1, **options: None,
    ],
)
def test_an_addition_is_accepted(new):
    assert not breaks(released, new)


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (lambda x, axis, p=2: None, "eps was removed"),
        (lambda x, axis, p=2, **options: None, "eps was removed"),
        (lambda x, axes, p=2, *, eps=0.1: None, "axis was removed or renamed"),
        (lambda axis, x, p=2, *, eps=0.1: None, "x moved"),
        (lambda x, axis, extra=0, p=2, *, eps=0.1: None, "p moved"),
        (lambda x, axis, p=1, *, eps=0.1: None, "p lost its default"),
        (lambda x, axis, p, *, eps=0.1: None, "p lost its default"),
        (lambda x, axis, *, p=2, eps=0.1: None, "p changed kind"),
        (lambda x, /, axis, p=2, *, eps=0.1: None, "x changed kind"),
        (lambda x, axis, p=2, *, eps=0.1, key: None, "key is new and required"),
        (3, "changed from function to value"),
    ],
)
def test_a_broken_function_is_found(new, reason):
    assert reason in breaks(released, new)


def test_variadic_parameters_keep_their_arguments():
    assert not breaks(lambda *xs: None, lambda *tensors, extra=0: None)
    assert "xs moved" in breaks(lambda *xs: None, lambda extra=0, *xs: None)
    assert "options was removed" in breaks(lambda **options: None, lambda: None)


def test_forwarded_options_may_be_spelt_out(monkeypatch):
    monkeypatch.setitem(signatures.FORWARDS, "m.f", "m.target")
    start = {"m": SimpleNamespace(f=lambda x, **options: None, target=released)}
    frozen = {"m.f": signatures.describe("m.f", start)}
    start["m"].f = lambda x, *, eps=0.1: None
    assert not signatures.breaks(frozen, start)
    start["m"].f = lambda x: None
    assert signatures.breaks(frozen, start) == ["m.f: eps was removed or renamed"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (property(released), released, "changed from attribute to method"),
        (released, property(released), "changed from method to attribute"),
        (property(released, released), property(released), "is not settable"),
        (classmethod(released), released, "changed from function to method"),
        (na.relu, lambda x: None, "is not also a function"),
    ],
)
def test_a_broken_member_is_found(old, new, reason):
    assert reason in breaks(class_with(relu=old), class_with(relu=new), "m.f.relu")


def test_a_member_may_move_to_a_base_class_but_not_go():
    old = class_with(__add__=lambda self, rhs: None)
    assert not breaks(old, class_with(class_with(__add__=lambda x, other: None)), "m.f.__add__")
    assert "is gone" in breaks(old, class_with(), "m.f.__add__")


def test_a_class_keeps_its_constructor_and_bases():
    assert "axis was removed" in breaks(class_with(__init__=released), class_with())
    assert "subclass of ValueError" in breaks(class_with(ValueError), class_with(Exception))
