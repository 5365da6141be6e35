"""Writes a release's files. ``freeze`` runs it in a process that imports the release's code."""

import doctest
import inspect
import pickle
import re
import shutil
import sys
import textwrap
from pathlib import Path

import jax
import numpy as np
from flax import nnx

import named_axis as na
from tests.release.stored import arrays, public, script, weights

IMPORTS = """```python
import jax
import jax.numpy as jnp
from flax import nnx

import named_axis as na
from named_axis import Tensor, losses, nn
```
"""


def documented():
    """The public functions and classes, and the members of the classes, each once."""
    found = {}
    for path, value in public().items():
        found.setdefault(id(value), (path, value))
    for path, cls in public().items():
        for name, member in inspect.getmembers(cls) if inspect.isclass(cls) else ():
            function = getattr(member, "fget", getattr(member, "__func__", member))
            if str(getattr(function, "__module__", "")).startswith("named_axis"):
                found.setdefault(id(function), (f"{path}.{name}", function))
    return dict(found.values())


def reference_pages():
    """The examples in the docstrings, as a page for each namespace."""
    pages = {}
    for path, value in documented().items():
        block = ""
        for example in doctest.DocTestParser().get_examples(value.__doc__ or ""):
            block += ">>>" + textwrap.indent(example.source, "... ", lambda _: True)[3:]
            block += example.want
        if block:
            name = f"reference-{path.partition('.')[0]}.md"
            pages[name] = pages.get(name, IMPORTS) + f"\n## {path}\n\n```pycon\n{block}```\n"
    return pages


def write_manual(code, folder):
    """The code of the README and the docs, without the prose, and the examples."""
    pages = reference_pages()
    for path in [code / "README.md", *(code / "docs").glob("*.md")]:
        text = path.read_text(encoding="utf-8")
        if blocks := re.findall(r"```(?:python|pycon)\n.*?```\n", text, re.S):
            pages[path.name] = "\n".join(blocks)
    shutil.copytree(code / "examples", folder / "manual")
    for name, text in pages.items():
        (folder / "manual" / name).write_text(text, encoding="utf-8")


def write_references(folder):
    references = {
        path: value
        for path, value in public().items()
        if inspect.isclass(value) or inspect.isroutine(value)
    }
    (folder / "references.pickle").write_bytes(pickle.dumps(references))


def write_model(folder):
    source = script(folder, "model")
    model, optimizer = source.build(seed=0)
    results = arrays("initial", weights(model))
    source.outputs(model, training=True)  # Moves the statistics, the random streams and the cache.
    source.step(model, optimizer)
    state = {"model": model, "optimizer": optimizer}
    na.save(folder / "checkpoint.safetensors", state)
    mesh = jax.make_mesh((2,), ("all",))
    na.save_sharded(folder / "sharded", na.shard(state, mesh, {"embed": "all"}))
    (folder / "model.pickle").write_bytes(pickle.dumps(model))
    results |= arrays("saved", weights(model))
    for training in (False, True):
        copy = nnx.clone(model)
        results |= arrays(f"outputs, {training=}", source.outputs(copy, training))
        results |= arrays(f"weights, {training=}", weights(copy))
    source.step(model, optimizer)
    results |= arrays("resumed", weights(model))
    np.savez_compressed(folder / "results.npz", **results)
    source.network().save(folder / "network.safetensors", platforms=("cpu", "cuda", "tpu"))
    (folder / "values.pickle").write_bytes(pickle.dumps(source.values()))


def require_only(code):
    for name, module in list(sys.modules.items()):
        if name.split(".")[0] == "named_axis" and code not in Path(module.__file__).parents:
            raise ImportError(f"{name} came from {module.__file__}, and not from the release.")


if __name__ == "__main__":
    code, folder = map(Path, sys.argv[1:])
    jax.config.update("jax_num_cpu_devices", 2)
    write_manual(code, folder)
    write_references(folder)
    source = script(folder, "model")
    source.check_values(pickle.loads(pickle.dumps(source.values())))
    write_model(folder)
    require_only(code)
