"""The slots of an ``nnx.State``, such as a model's gradients."""

from __future__ import annotations

import re
from typing import Any

import jax
import numpy as np
from flax import nnx

from named_axis.trees.leaves import step_of
from named_axis.trees.variables import ndim_of, variable_names

from ..pytorch.keys import Slot

# PyTorch's keys lack these steps in an nnx.Sequential, a Stack and a WeightNorm, but not elsewhere.
_NEEDS_MODEL = re.compile(r"(^|\.)(layers\.\d+|stacked)\.")


def as_module(op: str, state: nnx.State[Any, Any]) -> nnx.Module:
    """A module that holds a State's variables, if those alone show what PyTorch's keys are."""
    leaves = _leaves(state)
    for key, leaf in leaves.items():
        names = variable_names(leaf)
        is_variable = isinstance(leaf, nnx.Variable)
        is_stacked = names is not None and ndim_of(leaf.get_value()) > len(names)
        owner, dot, name = key.rpartition(".")
        is_normed = name.endswith("_g") and f"{owner}{dot}layer.{name[:-2]}" in leaves
        if _NEEDS_MODEL.search(key) or is_stacked or is_normed or not is_variable:
            raise ValueError(
                f"{op} cannot tell PyTorch's key for {key} from a State alone. Pass the model, "
                "and then the State."
            )
    return nnx.Dict(leaves)


def with_state(op: str, model: nnx.Module, slots: dict[str, Slot], state: Any) -> dict[str, Slot]:
    """The slots of those variables that a State has, with its values in place of the model's."""
    if not isinstance(state, nnx.State):
        raise TypeError(f"{op} needs an nnx.State after the model, but got {type(state).__name__}.")
    variables = _leaves(model)
    copies = {}
    for key, leaf in _leaves(state).items():
        if not isinstance(variable := variables.get(key), nnx.Variable):
            raise ValueError(f"{op} got a State with {key}, which is no variable of the model.")
        copy = copies[id(variable)] = variable.copy()
        copy.set_value(leaf.get_value() if _is_unnamed(leaf) else leaf)  # This aligns by name.
        if (shape := np.shape(copy.get_value())) != (expected := np.shape(variable.get_value())):
            raise ValueError(f"{op} got a State whose {key} has the shape {shape}, not {expected}.")
    return {
        key: slot._replace(variable=copies[id(slot.variable)])
        for key, slot in slots.items()
        if id(slot.variable) in copies
    }


def _is_unnamed(leaf: Any) -> bool:
    return isinstance(leaf, nnx.Variable) and variable_names(leaf) is None


def _leaves(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree, lambda node: isinstance(node, nnx.Variable))
    return {".".join(str(step_of(step)) for step in path): leaf for path, leaf in leaves}
