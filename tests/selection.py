"""Which tests ``make quick`` runs."""

import re
import zlib
from itertools import groupby

from named_axis import registry
from tests.helpers import ROOT

_SAMPLE_ONE_IN = 60


def _is_named_for(path, family):
    return family in re.split(r"[/_.]", path.relative_to(ROOT / "tests").as_posix())


def may_hold(path, family):
    """Whether a file is worth importing, which takes longer than most tests."""
    if "opinfo" in path.parts:
        return False
    if family == "all" or _is_named_for(path, family):
        return True
    return "RECIPES" in path.read_text(encoding="utf-8")


def _is_of(item, family):
    """Whether a test is in a file named for the family, or is of an op that its module defines."""
    recipe = item.callspec.params.get("recipe") if hasattr(item, "callspec") else None
    entry = registry.entry_of(recipe.op) if recipe else None
    if entry and entry.function.__module__.rpartition(".")[2].strip("_") == family:
        return True
    return _is_named_for(item.path, family)


def quick(items, family):
    """The tests of a family, or for ``all`` a fixed sample of every file's. None is slow."""
    items = [item for item in items if not item.get_closest_marker("slow")]
    if family != "all":
        return [item for item in items if _is_of(item, family)]
    sample = []
    for _, in_file in groupby(items, lambda item: item.path):
        shuffled = sorted(in_file, key=lambda item: zlib.crc32(item.nodeid.encode()))
        sample += shuffled[::_SAMPLE_ONE_IN]
    return sample
