"""``help()`` is enough to work from, for every public callable. ``test_docs`` runs the examples."""

import inspect
import re

import pytest

import named_axis as na
from named_axis import nn, semirings, testing
from named_axis.core import registry

NAMESPACES = {name: getattr(na, name) for name in registry.NAMESPACES}
MODULES = {"na": na, **NAMESPACES, "nn": nn, "semirings": semirings, "testing": testing}

# Signs of an annotation that was evaluated: a TypeVar, a forward reference, the class behind
# Tensor, and the insides of Axes, ShapeLike, Operand and the like.
UNREADABLE = re.compile(r"~\w|ForwardRef|TensorBase|collections\.abc\.|typing\.|(?<!jax\.)numpy\.")


def is_ours(value):
    return getattr(value, "__module__", "").startswith("named_axis")


def methods(cls):
    """The public methods, and ``__call__``, that the library's own classes give ``cls``."""
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        function = getattr(member, "__func__", member)
        is_public = name == "__call__" or not name.startswith("_")
        if is_public and inspect.isfunction(function) and is_ours(function):
            yield name, function


def public_callables():
    """Each function, class and method once, as its path, itself and the class that it is in."""
    exported = {
        f"{prefix}.{name}": getattr(module, name)
        for prefix, module in MODULES.items()
        for name in module.__all__
    }
    found = {}
    for path, value in exported.items():
        if is_ours(value) and (inspect.isclass(value) or inspect.isroutine(value)):
            found.setdefault(value, (path, value, None))
    classes = {path: value for path, value, _ in found.values() if inspect.isclass(value)}
    classes["x.at[]"] = type(na.zeros({"i": 1}).at[...])
    for path, cls in classes.items():
        for name, function in methods(cls):
            found.setdefault(function, (f"{path}.{name}", function, cls))
    return list(found.values())


def signature_of(value):
    """A class has its constructor's: Flax's metaclass hides that behind ``*args, **kwargs``."""
    if not inspect.isclass(value):
        return inspect.signature(value)
    written = [each for each in (value.__init__, value.__new__) if inspect.isfunction(each)]
    return inspect.signature(written[0]) if written else inspect.Signature()


def parameters_of(value):
    parameters = list(signature_of(value).parameters.values())
    return [each for each in parameters if each.name not in ("self", "cls", "_cls")]


def has_options(value, owner):
    """Whether it takes anything beyond ``self``, or for a function, beyond one operand."""
    parameters = parameters_of(value)
    if inspect.isclass(value) or owner is not None or len(parameters) != 1:
        return bool(parameters)
    return parameters[0].kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def section(documented, title):
    """The indented lines under ``title:``. A subclass does not inherit its base's."""
    doc = inspect.cleandoc(documented.__doc__ or "")
    match = re.search(rf"^{title}:\n((?:    .*\n?|\n)+)", doc, re.MULTILINE)
    return match[1] if match else ""


def faults(value, owner=None):
    """What is missing from the help of a function, a class, or a method of ``owner``."""
    signature = signature_of(value)
    if match := UNREADABLE.search(str(signature)):
        yield f"its signature shows {match[0]}"
    if not value.__doc__:
        yield "no docstring"
    if not has_options(value, owner):
        return
    names = [each.name for each in parameters_of(value)]
    described = re.findall(r"^    \*{0,2}(\w+):\s+\S", section(value, "Args"), re.MULTILINE)
    if sorted(described) != sorted(names):
        yield f"Args has {described}, not {names}"
    returns = not inspect.isclass(value) and signature.return_annotation not in (None, "None")
    if returns and not section(value, "Returns"):
        yield "no Returns"
    if not any(">>> " in section(each, "Example") for each in (value, owner) if each is not None):
        yield "no Example"


@pytest.mark.parametrize(
    ("value", "owner"),
    [pytest.param(value, owner, id=path) for path, value, owner in public_callables()],
)
def test_help_is_enough(value, owner):
    assert not list(faults(value, owner))


def test_every_kind_of_callable_is_found():
    paths = {path for path, _, _ in public_callables()}
    expected = {"na.conv", "na.Tensor.astype", "x.at[].set", "losses.ctc_loss", "nn.Linear"}
    assert expected | {"nn.Linear.__call__", "testing.assert_close"} <= paths


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("lambd: ", "lambda: ", "Args has ['x', 'lambda'], not ['x', 'lambd']"),
        ("Returns:", "Gives:", "no Returns"),
        (">>> ", "", "no Example"),
    ],
)
def test_a_gap_is_caught(monkeypatch, old, new, fault):
    monkeypatch.setattr(na.hardshrink, "__doc__", na.hardshrink.__doc__.replace(old, new))
    assert list(faults(na.hardshrink)) == [fault]


def test_an_expanded_alias_is_caught(monkeypatch):
    monkeypatch.setitem(na.flip.__annotations__, "axes", na.typing.Axes)
    assert list(faults(na.flip)) == ["its signature shows collections.abc."]
