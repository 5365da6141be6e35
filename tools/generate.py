"""Writes what editors and readers need to see of the op registry: ``make generate``.

That is each namespace's exports, the methods of ``Tensor``, and the index of ops in the manual.
"""

import ast
import importlib
import inspect
import pkgutil
import sys
from itertools import groupby
from pathlib import Path

from named_axis import registry

ROOT = Path(__file__).parent.parent
BEGIN, END = "# BEGIN GENERATED", "# END GENERATED"
NOTICE = "`make generate` writes this from the op registry."


def registered():
    """Every op, even one in a file that nothing imports yet, by module and in order of source."""
    for name in ("ops", *registry.SUB_PACKAGES):
        package = importlib.import_module(f"named_axis.{name}")
        for module in pkgutil.iter_modules(getattr(package, "__path__", [])):
            importlib.import_module(f"{package.__name__}.{module.name}")
    return sorted(registry.all_ops(), key=lambda op: (op.namespace, module_of(op)))


def module_of(op):
    return op.function.__module__


def with_exports(source, namespace, ops):
    """A package's source, with an import of each op and an ``__all__`` of everything public."""
    head, tail = source[: source.index(BEGIN)], source[source.index(END) :]
    imports = [node for node in ast.parse(head).body if isinstance(node, ast.ImportFrom)]
    names = [alias.asname or alias.name for node in imports for alias in node.names]
    lines = [f"{BEGIN}: {NOTICE}", "# isort: off"]
    for op in ops:
        if op.namespace == namespace:
            module = module_of(op)
            if namespace:
                module = module.removeprefix(f"named_axis.{namespace}")
            lines += [f"from {module} import {name}" for name in op.names]
            names += op.names
    public = sorted(name for name in names if not name.startswith("_"))
    lines += ["# isort: on", "", "__all__ = [", *(f'    "{name}",' for name in public), "]"]
    return head + "\n".join(lines) + "\n" + tail


def methods(ops):
    """The source of the class from which ``Tensor`` inherits its ops."""
    imports, bindings = [], []
    for module, family in groupby([op for op in ops if op.method], module_of):
        package, _, file = module.rpartition(".")
        # With an underscore, because an op may have the name of its file.
        imports.append(f"from {package} import {file} as _{file}")
        bindings += ["", *(f"    {name} = _{file}.{name}" for op in family for name in op.names)]
    lines = [
        f'"""{NOTICE}"""',
        "",
        "from named_axis.core import TensorBase",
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
    for module, family in groupby(ops, module_of):
        title = module.rpartition(".")[2].strip("_").replace("_", " ").capitalize()
        family = list(family)
        if family[0].namespace in registry.SUB_PACKAGES:
            title = f"{family[0].namespace.capitalize()}: {title.lower()}"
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
        ROOT / "named_axis" / "_methods.py": methods(ops),
        ROOT / "docs" / "reference" / "ops.md": index(ops),
    }
    for namespace in ("", *registry.SUB_PACKAGES):
        module = importlib.import_module(f"named_axis.{namespace}".rstrip("."))
        path = Path(module.__file__)
        source = path.read_text(encoding="utf-8")
        if BEGIN in source:
            files[path] = with_exports(source, namespace, ops)
    return files


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
