"""Describing the public names, and finding what breaks a caller of an older description."""

import dataclasses
import inspect
from collections.abc import Mapping

from flax import nnx

import named_axis as na
from named_axis import losses, nn, semirings, testing

MODULES = {"na": na, "losses": losses, "nn": nn, "semirings": semirings, "testing": testing}

# The classes that callers rely on in `except`, `isinstance` and Flax's filters.
BASES = {
    "ValueError": ValueError,
    "TypeError": TypeError,
    "str": str,
    "tuple": tuple,
    "Mapping": Mapping,
    "nnx.Module": nnx.Module,
    "nnx.Variable": nnx.Variable,
    "nnx.Param": nnx.Param,
    "nnx.BatchStat": nnx.BatchStat,
}

# While these take **options, they accept the keyword-only parameters of another callable.
FORWARDS = {
    "nn.RNN": "nn.GRU",
    **{
        f"{owner}.adaptive_max_pool{rank}d": "na.adaptive_max_pool"
        for owner in ("na", "na.Tensor")
        for rank in (1, 2, 3)
    },
}

# Construction is described with the class, and pickling is tested on real pickles.
NOT_MEMBERS = {"__init__", "__new__", "__post_init__", "__getstate__", "__setstate__", "__reduce__"}
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def roots():
    """Where paths start: the public modules, and the classes that only ``x.at`` leads to."""
    at = na.zeros({"i": 1}).at
    return {**MODULES, "at": type(at), "at[]": type(at[{"i": 0}])}


def lookup(path, start):
    root, *names = path.split(".")
    value = start[root]
    for name in names:
        value = getattr(value, name)
    return value


# Describing.


def _parameters(function, skip=0):
    described = []
    for parameter in list(inspect.signature(function).parameters.values())[skip:]:
        entry = {"name": parameter.name, "kind": parameter.kind.name}
        if parameter.default is not parameter.empty:
            entry["default"] = getattr(parameter.default, "__name__", repr(parameter.default))
        described.append(entry)
    return described


def _describe_value(value):
    if inspect.isclass(value):
        bases = [name for name, base in BASES.items() if issubclass(value, base)]
        written = [f for f in (value.__init__, value.__new__) if inspect.isfunction(f)]
        parameters = _parameters(written[0], skip=1) if written else []
        return {"kind": "class", "bases": bases, "parameters": parameters}
    if callable(value):
        return {"kind": "function", "parameters": _parameters(value)}
    return {"kind": "value"}


def _fields(cls):
    return [each.name for each in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []


def _is_dunder(name):
    return name.startswith("__") and name.endswith("__")


def _describe_member(cls, name):
    if name in _fields(cls):
        return {"kind": "attribute"}
    member = getattr(cls, name)
    if not callable(member):
        settable = isinstance(member, property) and member.fset is not None
        return {"kind": "attribute", "settable": True} if settable else {"kind": "attribute"}
    if isinstance(inspect.getattr_static(cls, name), classmethod | staticmethod):
        return {"kind": "function", "parameters": _parameters(member)}
    entry = {"kind": "method", "parameters": _parameters(member, skip=1)}
    if _is_dunder(name) and name != "__call__":  # Python passes an operand by position.
        for parameter in entry["parameters"]:
            if parameter["kind"] in POSITIONAL:
                parameter["kind"] = "POSITIONAL_ONLY"
    if name in na.__all__ and member is getattr(na, name):
        entry["also_a_function"] = True
    return entry


def describe(path, start):
    """What a caller can rely on at ``path``. Raises AttributeError if nothing is there."""
    parent, name = path.rsplit(".", 1)
    owner = lookup(parent, start)
    if inspect.isclass(owner):
        entry = _describe_member(owner, name)
    else:
        entry = _describe_value(getattr(owner, name))
    if path in FORWARDS and entry["parameters"][-1]["kind"] == "VAR_KEYWORD":
        target = describe(FORWARDS[path], start)["parameters"]
        entry["parameters"][-1:] = [each for each in target if each["kind"] == "KEYWORD_ONLY"]
    return entry


def _member_names(cls):
    """What the library's own classes define. Flax's methods are Flax's promise."""
    names = {name for name in _fields(cls) if not name.startswith("_")}
    for base in cls.__mro__:
        if not base.__module__.startswith("named_axis"):
            continue
        for name, member in vars(base).items():
            is_special = _is_dunder(name) and inspect.isfunction(member)
            if is_special and member.__module__.startswith("named_axis"):
                names.add(name)
            if not name.startswith("_"):
                names.add(name)
    return sorted(names - NOT_MEMBERS)


def public_paths():
    return [f"{key}.{name}" for key, module in MODULES.items() for name in sorted(module.__all__)]


def describe_all():
    start, paths = roots(), public_paths()
    for path in [*paths, "at", "at[]"]:
        if inspect.isclass(cls := lookup(path, start)):
            paths += [f"{path}.{name}" for name in _member_names(cls)]
    return {path: describe(path, start) for path in sorted(paths)}


# Comparing.


def _counterpart(parameter, position, parameters):
    """The parameter that receives the argument which ``parameter`` received."""
    if parameter["kind"] == "POSITIONAL_ONLY":
        matches = parameters[position : position + 1]
    elif parameter["kind"] in VARIADIC:
        matches = [each for each in parameters if each["kind"] == parameter["kind"]]
    else:
        matches = [each for each in parameters if each["name"] == parameter["name"]]
    return matches[0] if matches else None


def _parameter_breaks(old, new):
    added = list(new)
    for position, before in enumerate(old):
        name = before["name"]
        after = _counterpart(before, position, new)
        if after is None:
            yield f"{name} was removed or renamed"
            continue
        added = [each for each in added if each is not after]
        if after["kind"] != before["kind"]:
            yield f"{name} changed kind from {before['kind']} to {after['kind']}"
        elif before["kind"] in (*POSITIONAL, "VAR_POSITIONAL") and new.index(after) != position:
            yield f"{name} moved"
        if "default" in before and after.get("default") != before["default"]:
            yield f"{name} lost its default of {before['default']}"
    for parameter in added:
        if "default" not in parameter and parameter["kind"] not in VARIADIC:
            yield f"{parameter['name']} is new and required"


def _entry_breaks(old, new):
    if old["kind"] != new["kind"]:
        yield f"changed from {old['kind']} to {new['kind']}"
        return
    for promise in ("settable", "also_a_function"):
        if promise in old and promise not in new:
            yield f"is not {promise.replace('_', ' ')}"
    for base in old.get("bases", ()):
        if base not in new["bases"]:
            yield f"is not a subclass of {base}"
    yield from _parameter_breaks(old.get("parameters", []), new.get("parameters", []))


def breaks(frozen, start):
    """A line for each way in which the names under ``start`` fail a caller of ``frozen``."""
    found = []
    for path, old in frozen.items():
        try:
            new = describe(path, start)
        except AttributeError:
            found.append(f"{path}: is gone")
        else:
            found += [f"{path}: {reason}" for reason in _entry_breaks(old, new)]
    return found
