"""The public names and signatures are a promise. Run this module to list them afresh."""

import inspect
import re

import named_axis as na
from named_axis import losses, nn, semirings, testing
from tests.helpers import ROOT

LISTING = ROOT / "tests" / "public_api.txt"


def _signature(f):
    signature = inspect.signature(f)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", text)


def _members(cls):
    """What the library's own classes define. Flax's methods are Flax's promise."""
    for base in cls.__mro__[::-1]:
        if base.__module__.startswith("named_axis"):
            for name, member in vars(base).items():
                if not name.startswith("_") or name in ("__init__", "__call__", "__getitem__"):
                    yield name, member


def listing():
    lines = []
    for module in (na, losses, nn, semirings, testing):
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            lines.append(path + (_signature(value) if inspect.isfunction(value) else ""))
            for key, member in (
                sorted(dict(_members(value)).items()) if inspect.isclass(value) else ()
            ):
                if member is vars(na).get(key):
                    lines.append(f"    .{key} is named_axis.{key}")
                elif not inspect.isroutine(member):
                    lines.append(f"    .{key}")
                else:
                    lines.append(f"    .{key}{_signature(getattr(value, key))}")
    return lines


def test_the_public_api_is_the_listed_one():
    assert listing() == LISTING.read_text(encoding="utf-8").splitlines()


def test_completion_offers_only_what_is_public():
    assert {*dir(na)} == {*na.__all__, "losses", "nn", "testing"}


if __name__ == "__main__":
    LISTING.write_text("\n".join(listing()) + "\n", encoding="utf-8")
