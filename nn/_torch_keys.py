"""The keys and shapes that PyTorch would give a model's variables."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from flax import nnx

from named_axis.leaves import step_of
from named_axis.variables import variable_names

_TRANSIENT = nnx.RngState, nnx.Cache, nnx.Intermediate, nnx.Perturbation


class Slot(NamedTuple):
    """Where one entry of a state dict goes: a variable, or one layer of a stacked variable."""

    variable: nnx.Variable[Any]
    layer: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self.variable.get_value().shape
        return shape[len(self.layer) :]

    @property
    def torch_shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self.variable.get_metadata().get("torch_shape", self.shape)
        return shape

    def accepts(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of this shape fills the slot, by splitting its flat dimensions."""
        if shape in (self.shape, self.torch_shape):
            return True
        if "torch_shape" in self.variable.get_metadata() or not variable_names(self.variable):
            return False
        return _cuts(shape) <= _cuts(self.shape) and math.prod(shape) == math.prod(self.shape)

    def __str__(self) -> str:
        names = variable_names(self.variable)
        if not names or len(names) != len(self.shape):
            return str(self.torch_shape)
        return f"{self.torch_shape}, for ({', '.join(map('{}={}'.format, names, self.shape))})"


def _cuts(shape: tuple[int, ...]) -> set[int]:
    """How many elements lie before each boundary between dimensions."""
    return {math.prod(shape[:end]) for end in range(len(shape) + 1)}


def slots_of(op: str, model: Any) -> dict[str, Slot]:
    """Every parameter, statistic and buffer by key. A tied one is there under each of its keys."""
    if not isinstance(model, nnx.Module):
        raise TypeError(f"{op} needs an nnx.Module as its model, but got {type(model).__name__}.")
    return {".".join(path): slot for path, slot in _walk(model, ())}


def _walk(node: Any, index: tuple[int, ...]) -> Iterator[tuple[tuple[str, ...], Slot]]:
    if isinstance(node, nnx.Variable):
        if not isinstance(node, _TRANSIENT) and hasattr(node.get_value(), "shape"):
            yield (), Slot(node, index)
    elif depth := _stack_depth(node, len(index)):
        for layer in range(depth):
            yield from (((str(layer), *path), slot) for path, slot in _walk(node, (*index, layer)))
    else:
        for keys, child in jax.tree.leaves_with_path(node, is_leaf=lambda each: each is not node):
            steps = tuple(str(step_of(key)) for key in keys)
            if isinstance(node, nnx.Sequential) and steps == ("layers",):
                steps = ()
            if child is not node:
                yield from (((*steps, *path), slot) for path, slot in _walk(child, index))


def _stack_depth(node: Any, indexed: int) -> int:
    """How many layers ``nnx.vmap`` has stacked in a module; 0 if it has not.

    A module that only holds one stack is not a stack itself.
    """
    if not isinstance(node, nnx.Module) or isinstance(node, nnx.List | nnx.Dict):
        return 0
    depths = set()
    for variable in jax.tree.leaves(node, is_leaf=lambda each: isinstance(each, nnx.Variable)):
        if (names := variable_names(variable)) is not None:
            shape = variable.get_value().shape
            depths.add(shape[indexed] if len(shape) > len(names) + indexed else 0)
    children = jax.tree.leaves(node, is_leaf=lambda each: each is not node)
    holds_one = len(children) == 1 and isinstance(children[0], nnx.Module)
    return depths.pop() if len(depths) == 1 and not holds_one else 0
