"""Writes what editors and readers need to see of the op registry: ``make generate``.

That is each namespace's exports, the methods of ``Tensor``, and the index of ops in the manual.
It also writes the manual's tables of other libraries' functions, from ``counterparts``.
"""

import ast
import importlib
import inspect
import pkgutil
import re
import sys
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from tools.counterparts.page import with_tables

ROOT = Path(__file__).parent.parent
METHODS = ROOT / "named_axis" / "_methods.py"
COUNTERPARTS = ROOT / "docs" / "from-pytorch.md"
BEGIN, END = "# BEGIN GENERATED", "# END GENERATED"
NOTICE = "`make generate` writes this from the op registry."


def library(name):
    """A module of the library, which must not be imported before its stale parts are set aside."""
    return importlib.import_module(f"named_axis.{name}".rstrip("."))


def registered():
    """Every op, even one in a file that nothing imports yet, by module and in order of source."""
    registry = library("core.registry")
    for name in ("ops", *registry.NAMESPACES):
        for module in pkgutil.walk_packages(
            getattr(library(name), "__path__", []), f"named_axis.{name}."
        ):
            importlib.import_module(module.name)
    return sorted(registry.all_ops(), key=lambda op: (op.namespace, op.module))


def with_generated(source, lines):
    """``source`` with these lines between its two markers."""
    head, tail = source[: source.index(BEGIN)], source[source.index(END) :]
    return head + "\n".join([f"{BEGIN}: {NOTICE}", *lines, tail])


def natural_order(name):
    """A sort key that puts ``log2`` before ``log10``, as ruff wants."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(4), name)


def exports(path, namespace, ops):
    """A namespace's source, with an import of each op and an ``__all__`` of everything public."""
    source = path.read_text(encoding="utf-8")
    if BEGIN not in source or END not in source:
        raise SystemExit(f"{path} needs the lines `{BEGIN}` and `{END}`, for its exports.")
    names, imports = [], []
    if path.name == "__init__.py":  # A single file imports what it uses, not what it exports.
        head = ast.parse(source[: source.index(BEGIN)]).body
        written = [node for node in head if isinstance(node, ast.ImportFrom)]
        names += [alias.asname or alias.name for node in written for alias in node.names]
    for op in ops:
        if op.namespace == namespace:
            names += op.names
            module = op.module
            if namespace:
                module = module.removeprefix(f"named_axis.{namespace}")
            if module:
                imports += [f"from {module} import {name}" for name in op.names]
    public = sorted((name for name in names if not name.startswith("_")), key=natural_order)
    lines = ["# isort: off", *imports, "# isort: on", ""] if imports else []
    lines += ["__all__ = [", *(f'    "{name}",' for name in public), "]"]
    if not namespace:
        lines += for_checkers(sorted(library("_packages").ON_USE))
    return with_generated(source, lines)


def for_checkers(modules):
    """The lines that show a type checker the modules which are imported on first use."""
    return [
        "",
        "if _typing.TYPE_CHECKING:",
        *(f"    import named_axis.{name} as {name}" for name in modules),
        "",
        "    # A checker hides what is not listed. At run time, `import *` must not import Flax.",
        "    __all__ += [",
        *(f'        "{name}",' for name in modules),
        "    ]",
    ]


def methods(ops):
    """The source of the class from which ``Tensor`` inherits its ops."""
    imports, bindings = [], []
    for module, family in groupby([op for op in ops if op.method], attrgetter("module")):
        package, _, file = module.rpartition(".")
        # With an underscore, because an op may have the name of its file.
        imports.append(f"from {package} import {file} as _{file}")
        bindings += ["", *(f"    {name} = _{file}.{name}" for op in family for name in op.names)]
    lines = [
        f'"""{NOTICE}"""',
        "",
        "from named_axis.core.base import TensorBase",
        *imports,
        "",
        "",
        "class Methods(TensorBase):",
        '    """The ops as methods: ``x.relu()`` is ``na.relu(x)``."""',
        "",
        "    __slots__ = ()",
        *bindings,
    ]
    return "\n".join(lines) + "\n"


def index(ops):
    """A page with a table for each family, and the first line of each op's docstring."""
    lines = [
        f"<!-- {NOTICE} -->",
        "",
        "# Index of ops",
        "",
        "An op that is shown as `x.relu()` is also the function `na.relu(x)`.",
    ]
    for module, family in groupby(ops, attrgetter("module")):
        title = module.rpartition(".")[2].strip("_").replace("_", " ").capitalize()
        family = list(family)
        namespace = family[0].namespace
        if module.startswith(f"named_axis.{namespace}."):
            title = f"{namespace.capitalize()}: {title.lower()}"
        lines += ["", f"## {title}", "", summary(sys.modules[module]), ""]
        lines += ["| Op | Result |", "|---|---|"]
        lines += [f"| {spellings(op)} | {summary(op.function)} |" for op in family]
    return "\n".join(lines) + "\n"


def spellings(op):
    """The calls of an op, with its required arguments."""
    parameters = inspect.signature(op.function).parameters.values()
    required = [str(p.replace(annotation=p.empty)) for p in parameters if p.default is p.empty]
    if len(required) < len(parameters):
        required.append("...")
    if op.method or op.namespace == "Tensor":
        calls = [f"x.{name}({', '.join(required[1:])})" for name in op.names]
    else:
        calls = [f"na.{path}({', '.join(required)})" for path in op.paths]
    return ", ".join(f"`{call}`" for call in calls)


def summary(documented):
    first_paragraph = inspect.getdoc(documented).split("\n\n")[0]
    return " ".join(first_paragraph.split()).replace("``", "`")


def generated():
    """What each file should hold."""
    ops = registered()
    files = {
        METHODS: methods(ops),
        ROOT / "docs" / "reference" / "ops.md": index(ops),
        COUNTERPARTS: with_tables(COUNTERPARTS.read_text(encoding="utf-8")),
    }
    for namespace in ("", *library("core.registry").NAMESPACES):
        path = Path(library(namespace).__file__)
        files[path] = exports(path, namespace, ops)
    return files


@contextmanager
def last_output_set_aside():
    """Empty the generated code for a while. It may name an op that is gone, and fail to import."""
    paths = [*ROOT.glob("*/__init__.py"), *(ROOT / "named_axis").rglob("*.py")]
    sources = {path: path.read_text(encoding="utf-8") for path in paths}
    emptied = {METHODS: methods([])}
    for path, source in sources.items():
        if BEGIN in source and END in source:
            emptied[path] = with_generated(source, [])
    try:
        write(emptied)
        yield
    finally:
        write({path: sources[path] for path in emptied})


def write(files):
    for path, text in files.items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    with last_output_set_aside():
        fresh = generated()
    write(fresh)
