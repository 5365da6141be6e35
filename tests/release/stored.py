"""A release's folder: its scripts, its digests, and results in a form that NumPy alone reads."""

import hashlib
import importlib.util

import jax
import numpy as np
from flax import nnx

import named_axis as na


def script(folder, name):
    spec = importlib.util.spec_from_file_location(name, folder / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def digests(folder):
    files = sorted(path for path in folder.iterdir() if path.is_file())
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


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
