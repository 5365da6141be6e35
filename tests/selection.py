"""Which tests run under ``--quick``, ``--part``, ``--share`` and ``--rows-one-in``."""

import inspect
import random
import re
import zlib
from itertools import groupby

from named_axis.core import registry
from tests.calls import Recipe
from tests.helpers import ROOT

_SAMPLE_ONE_IN = 60
_MAIN_ONE_IN = 25

# Besides every op against PyTorch, `make test` has the whole of these.
_OF_THE_PROJECT = ("test_docstrings.py", "test_generated.py", "test_imports.py", "test_tuning.py")

# A table of cases is compared under jit, and then again in these ways.
_REPEATS_OF_A_CASE = ("test_eager_", "test_second_order_")

# Besides the files that read the recipes, these have a test for each op or module.
_BY_OP = ("test_axis_keyword.py", "test_docs.py", "test_docstrings.py", "test_generated.py")

# Any op can fail these.
_OF_EVERY_FAMILY = (
    "test_every_op_has_a_recipe",
    "test_every_op_is_compared",
    "test_every_op_is_where_its_entry_says",
    "test_no_generated_file_is_stale",
)


def _words(path):
    return re.split(r"[/_]", path.relative_to(ROOT / "tests").with_suffix("").as_posix())


def _needs_torch(item):
    return item.path.name.endswith("_torch.py")


def _family(module):
    return module.rpartition(".")[2].strip("_")


def families():
    """The modules that define ops, and the words in the paths of the test files."""
    words = {word for path in (ROOT / "tests").rglob("test_*.py") for word in _words(path)}
    return words | {_family(op.module) for op in registry.all_ops()}


def may_hold(path, family):
    """Whether a file is worth importing, which takes longer than most tests."""
    if "opinfo" in path.parts or "moduleinfo" in path.parts:
        return False
    if family == "all" or family in _words(path) or path.name in _BY_OP:
        return True
    return "RECIPES" in path.read_text(encoding="utf-8")


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _modules(item):
    """The modules of the library that a test's parameters name, or have a function of."""
    for value in _parameters(item).values():
        if isinstance(value, Recipe):
            value = value.op
        module = value
        if inspect.isfunction(value):
            module = inspect.unwrap(value).__globals__["__name__"]
        if isinstance(module, str) and module.startswith("named_axis."):
            yield module


def _is_of(item, family):
    """Whether a test is in a file named for the family, or is of an op that its module defines."""
    if item.name in _OF_EVERY_FAMILY or family in _words(item.path):
        return True
    return family in map(_family, _modules(item))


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


def _is_among(one_in, seed):
    """Whether a test is in a fixed share. That of one in 4 lies within that of one in 2."""
    return random.Random(seed).random() * one_in < 1


def is_main(item):
    """Whether ``make test`` has it: every op against PyTorch, and a sample of all else."""
    if item.get_closest_marker("slow"):
        return False
    if item.path.name in _OF_THE_PROJECT:
        return True
    is_of_ops = item.path.parent.name in ("named_axis", "losses") or "rows" in _words(item.path)
    if is_of_ops and _needs_torch(item) and not item.name.startswith(_REPEATS_OF_A_CASE):
        return True
    return _is_among(_MAIN_ONE_IN, f"main {item.nodeid}")


def share(items, percentiles, rows_one_in):
    """A fixed share of the tests that take a recipe, and one of the others that need no PyTorch.

    The recipes differ from file to file, so an op that one leaves out is likely to be in another.
    """

    def is_kept(item):
        if (recipe := _parameters(item).get("recipe")) is not None:
            return _is_among(rows_one_in, f"{item.path.name} {recipe}")
        return _needs_torch(item) or int(100 * random.Random(item.nodeid).random()) in percentiles

    return list(filter(is_kept, items))
