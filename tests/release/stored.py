"""A release's folder: its scripts, its digest, and results in a form that NumPy alone reads."""

import hashlib
import importlib.util

import jax
import numpy as np
from flax import nnx

import named_axis as na

NAMESPACES = ("fft", "linalg", "losses", "nn", "semirings", "special", "testing", "typing")


def public():
    """Every public value, by a path such as ``na.relu`` or ``nn.Linear``."""
    modules = {"na": na} | {name: getattr(na, name) for name in NAMESPACES}
    return {
        f"{prefix}.{name}": getattr(module, name)
        for prefix, module in modules.items()
        for name in sorted(module.__all__)
    }


def script(folder, name):
    spec = importlib.util.spec_from_file_location(name, folder / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def digest(folder):
    """One hash of the names and contents of all the files."""
    total = hashlib.sha256()
    for name in sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*")):
        if (folder / name).is_file() and "__pycache__" not in name:
            total.update(name.encode() + hashlib.sha256((folder / name).read_bytes()).digest())
    return total.hexdigest()


def weights(model):
    """The parameters and running statistics, by path."""
    state = nnx.to_flat_state(nnx.state(model, nnx.Any(nnx.Param, nnx.BatchStat)))
    return {
        ".".join(map(str, path)): variable.tensor if hasattr(variable, "tensor") else variable[...]
        for path, variable in state
    }


def arrays(title, tree):
    """Each leaf, under a key that has the title, the leaf's path, and its axis names in order."""
    flat = {}
    leaves = jax.tree.leaves_with_path(tree, is_leaf=lambda leaf: isinstance(leaf, na.Tensor))
    for path, leaf in leaves:
        key = f"{title}: {jax.tree_util.keystr(path, simple=True, separator='.')}"
        if isinstance(leaf, na.Tensor):
            flat[f"{key} ({', '.join(leaf.names)})"] = leaf.to_numpy()
        else:
            flat[key] = np.asarray(leaf)
    return flat
