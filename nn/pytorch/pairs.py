"""Pairing the modules of a port with those of its PyTorch model."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..inspection.watch import dotted

Paths = dict[str, list[str]]
"""All the paths of each module that was called, by its first."""

Weights = Iterable[tuple[str, NDArray[Any]]]


def pair_modules(
    ours: Paths,
    theirs: Paths,
    weighted: set[str],
    keys: dict[str, str],
    rename: Callable[[str], str | None],
) -> dict[str, str]:
    """PyTorch's path for each of ours that has one.

    A rename may move weights between modules, so modules are paired by the weights that they
    hold. Only modules without weights are paired by name.

    Args:
        ours: The port's modules.
        theirs: PyTorch's.
        weighted: The paths of the port's modules that hold weights.
        keys: The port's key for each of PyTorch's.
        rename: The function that gave those.
    """
    our_groups = _by_weights(ours, keys)
    their_groups = _by_weights(theirs, {key: key for key in keys})
    pairs = {"": ""}
    for held, our_group in our_groups.items():
        if held:
            pairs |= _pair_nested(our_group, their_groups.get(held, []), {k: keys[k] for k in held})

    by_path = {alias: path for path in ours if path not in weighted for alias in ours[path]}
    for path in their_groups.get(frozenset(), []):
        for alias in theirs[path]:
            with suppress(LookupError):  # A function may know only the keys that exist.
                renamed = owner(rename(f"{alias}.weight") or "")
                pairs.setdefault(by_path[renamed], path)
    return pairs


def enclosing_paths(key: str) -> list[str]:
    """The paths of the modules that contain a key, other than the model."""
    steps = key.split(".")
    return [dotted(*steps[:end]) for end in range(1, len(steps))]


def owner(key: str) -> str:
    """The path of the innermost module that contains a key."""
    return key.rpartition(".")[0]


def keys_by_value(ours: Weights, theirs: Weights) -> dict[str, str]:
    """Our key for each of PyTorch's, where just one module on each side has those values."""
    our_modules, their_modules = _by_values(ours), _by_values(theirs)
    return {
        dotted(their_paths[0], name): dotted(our_modules[values][0], name)
        for values, their_paths in their_modules.items()
        if len(their_paths) == len(our_modules[values]) == 1
        for name, _ in values
    }


def _by_values(weights: Weights) -> dict[frozenset[tuple[str, bytes]], list[str]]:
    """The modules that own each set of values. Order is ignored, so a transpose still counts."""
    digests = defaultdict(set)
    for key, array in weights:
        values = np.sort(array.astype(np.promote_types(array.dtype, np.float32)), axis=None)
        digests[owner(key)].add((key.rpartition(".")[2], hashlib.sha256(values.data).digest()))
    modules = defaultdict(list)
    for path, each in digests.items():
        modules[frozenset(each)].append(path)
    return modules


def _by_weights(modules: Paths, keys: dict[str, str]) -> dict[frozenset[str], list[str]]:
    """The modules that hold each set of PyTorch's keys, the innermost first."""
    under = defaultdict(set)
    for original, key in keys.items():
        for path in enclosing_paths(key):
            under[path].add(original)
    nests = defaultdict(list)
    for path in sorted(filter(None, modules), key=lambda path: -path.count(".")):
        nests[frozenset(key for alias in modules[path] for key in under[alias])].append(path)
    return nests


def _pair_nested(ours: list[str], theirs: list[str], keys: dict[str, str]) -> dict[str, str]:
    """Pair nested modules with the same weights: by their relative keys, then innermost first."""

    def inside(path: str, keys: Collection[str]) -> list[str]:
        return [key.removeprefix(f"{path}.") for key in keys]

    pairs = {
        our: their
        for our in ours
        for their in theirs
        if inside(our, keys.values()) == inside(their, keys)
    }
    if pairs:  # What is left over inside such a pair has no counterpart.
        our, their = next(iter(pairs.items()))
        ours, theirs = ours[ours.index(our) :], theirs[theirs.index(their) :]
    ours = [path for path in ours if path not in pairs]
    theirs = [path for path in theirs if path not in pairs.values()]
    return pairs | dict(zip(ours, theirs, strict=False))
