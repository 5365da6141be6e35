"""Every public callable has a docstring that describes its options, and an op's has no filler.

One line is enough for an op with no options. A variant may leave options to the callable that
describes them: "Other arguments are those of ``conv``." ``test_docs`` runs the examples.
"""

import inspect
import re

import pytest

import named_axis as na
from named_axis import nn, semirings, testing
from named_axis.core import registry

NAMESPACES = {name: getattr(na, name) for name in registry.NAMESPACES}
MODULES = {"na": na, **NAMESPACES, "nn": nn, "semirings": semirings, "testing": testing}
MODULES["distributions"] = na.distributions

# Signs of an annotation that was evaluated: a TypeVar, a forward reference, the class behind
# Tensor, and the insides of Axes, ShapeLike, Operand and the like.
UNREADABLE = re.compile(r"~\w|ForwardRef|TensorBase|collections\.abc\.|typing\.|(?<!jax\.)numpy\.")

# An entry of Args or Returns that is true of nearly every op.
FILLER = re.compile(
    r"^ +(\*?\w+: Any axes|The axes of (``x``|the operand that has the most))\.$", re.MULTILINE
)

REFERRAL = re.compile(r"(?:The|Other) (?:arguments|options) are those of ``(.+?)``\.")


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
    """Each function, class and method once, with its path."""
    exported = {
        f"{prefix}.{name}": getattr(module, name)
        for prefix, module in MODULES.items()
        for name in module.__all__
    }
    found = {}
    for path, value in exported.items():
        if is_ours(value) and (inspect.isclass(value) or inspect.isroutine(value)):
            found.setdefault(value, (path, value))
    classes = {path: value for path, value in found.values() if inspect.isclass(value)}
    classes["x.at[]"] = type(na.zeros({"i": 1}).at[...])
    for path, cls in classes.items():
        for name, function in methods(cls):
            found.setdefault(function, (f"{path}.{name}", function))
    return list(found.values())


PUBLIC = dict(public_callables())


def signature_of(value):
    """A class has its constructor's: Flax's metaclass hides that behind ``*args, **kwargs``."""
    if not inspect.isclass(value):
        return inspect.signature(value)
    written = [each for each in (value.__init__, value.__new__) if inspect.isfunction(each)]
    return inspect.signature(written[0]) if written else inspect.Signature()


def parameters_of(value):
    parameters = list(signature_of(value).parameters.values())
    return [each for each in parameters if each.name not in ("self", "cls", "_cls")]


def is_option(parameter):
    return parameter.default is not parameter.empty or parameter.kind is parameter.KEYWORD_ONLY


def section(documented, title):
    """The indented lines under ``title:``. A subclass does not inherit its base's."""
    doc = inspect.cleandoc(documented.__doc__ or "")
    match = re.search(rf"^{title}:\n((?:    .*\n?|\n)+)", doc, re.MULTILINE)
    return match[1] if match else ""


def args_of(documented):
    return re.findall(r"^    \*{0,2}(\w+):\s+\S", section(documented, "Args"), re.MULTILINE)


def sibling(value, name):
    """The public callable called ``name`` in the module that exports ``value``, or None."""
    path = next(path for path, each in PUBLIC.items() if each is value)
    return PUBLIC.get(f"{path.partition('.')[0]}.{name}")


def faults(value):
    """What is missing from the help of a function, a class or a method, and what is filler."""
    if match := UNREADABLE.search(str(signature_of(value))):
        yield f"its signature shows {match[0]}"
    if not value.__doc__:
        yield "no docstring"
        return
    parameters = {each.name: each for each in parameters_of(value)}
    described = args_of(value)
    for name in described:
        if name not in parameters:
            yield f"Args has {name}, which is not a parameter"
    for name in REFERRAL.findall(" ".join(value.__doc__.split())):
        if general := sibling(value, name):
            described += args_of(general)
        else:
            yield f"it refers to {name}, which is not public"
    quoted = re.findall(r"\w+", " ".join(re.findall(r"``(.+?)``", value.__doc__)))
    for name, parameter in parameters.items():
        if is_option(parameter) and name not in (*described, *quoted):
            yield f"the option {name} is not described"
    if inspect.isclass(value) and parameters and ">>> " not in section(value, "Example"):
        yield "no Example"
    if registry.entry_of(value) and (match := FILLER.search(value.__doc__)):
        yield f"{match[0].strip()!r} says nothing"


@pytest.mark.parametrize("value", PUBLIC.values(), ids=list(PUBLIC))
def test_help_is_enough(value):
    assert not list(faults(value))


def test_every_kind_of_callable_is_found():
    expected = {"na.conv", "na.Tensor.astype", "x.at[].set", "losses.ctc_loss", "nn.Linear"}
    assert expected | {"nn.Linear.__call__", "testing.assert_close"} <= set(PUBLIC)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("decimals: ", "places: ", "Args has places, which is not a parameter"),
        ("decimals: ", "", "the option decimals is not described"),
        ("Example:", "    x: Any axes.\n\nExample:", "'x: Any axes.' says nothing"),
    ],
)
def test_a_fault_is_caught(monkeypatch, old, new, fault):
    monkeypatch.setattr(na.round, "__doc__", na.round.__doc__.replace(old, new))
    assert fault in faults(na.round)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("convolve", "it refers to convolve, which is not public"),
        ("max_pool", "the option channel is not described"),
        # It has the option, but refers onward for it.
        ("conv_transpose", "the option channel is not described"),
    ],
)
def test_a_wrong_referral_is_caught(monkeypatch, name, fault):
    doc = f"A variant. Other arguments are those of ``{name}``."
    monkeypatch.setattr(na.conv2d, "__doc__", doc)
    assert fault in faults(na.conv2d)


def test_an_expanded_alias_is_caught(monkeypatch):
    monkeypatch.setitem(na.flip.__annotations__, "axes", na.typing.Axes)
    assert list(faults(na.flip)) == ["its signature shows collections.abc."]
