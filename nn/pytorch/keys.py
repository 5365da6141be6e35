"""The keys and shapes that PyTorch would give a model's variables."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from numpy.typing import NDArray

from named_axis.core.axes import Names, minus
from named_axis.storage.host_arrays import plain_array
from named_axis.trees.slices import axis_positions
from named_axis.trees.variables import variable_names

from ..inspection.watch import Path, children, dotted
from ..layers.dimensions import Dimensions, boundaries, torch_dimensions, torch_shape_of
from ..layers.weight_norm import WeightNorm
from ..variables.stack import Stack, is_array

COUNTER = "num_batches_tracked"

_PARAMETRIZED = re.compile(r"(.+\.)?parametrizations\.(\w+)\.original([01])")
_TRANSIENT = nnx.RngState, nnx.Cache, nnx.Intermediate, nnx.Perturbation

_Layers = tuple[tuple[str | None, int], ...]
"""For each stack around a variable, its axis if that has a name, and an index along it."""


class Slot(NamedTuple):
    """Where one entry of a state dict goes: a variable, or one layer of a stacked variable."""

    variable: nnx.Variable[Any]
    layer: tuple[int, ...]
    axes: tuple[int, ...]
    """The positions in its array of the axes that ``layer`` indexes, and then of PyTorch's."""
    names: Names
    """Its own axes, in PyTorch's order."""
    flat_shape: tuple[int, ...] | None
    """PyTorch's shape, if the layer or the variable states one."""

    @property
    def identity(self) -> tuple[int, tuple[int, ...]]:
        """Equal for the slots of a tied variable."""
        return id(self.variable), self.layer

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents, in PyTorch's order."""
        extents = self.variable.get_value().shape
        return tuple(extents[axis] for axis in self.axes[len(self.layer) :])

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype on a device, which has 32 bits where a NumPy array in the model has 64."""
        return np.dtype(jax.dtypes.canonicalize_dtype(self.variable.get_value().dtype.name))

    @property
    def torch_shape(self) -> tuple[int, ...]:
        return self.shape if self.flat_shape is None else self.flat_shape

    def accepts(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of this shape fills the slot, by splitting its flat dimensions."""
        if shape in (self.shape, self.torch_shape) or (shape, self.torch_shape) == ((1,), ()):
            return True
        if self.flat_shape is not None or not self.names:
            return False
        same_size = math.prod(shape) == math.prod(self.shape)
        return same_size and boundaries(shape) <= boundaries(self.shape)

    def shape_mismatch(self, shapes: list[tuple[int, ...]]) -> str | None:
        """Why arrays of these shapes, concatenated, do not fill the slot. None if they do."""
        shape, *others = shapes
        given = f"the shape {shape}"
        if others:
            given = f"parts of the shapes {', '.join(map(str, shapes))}"
            if not all(each and each[1:] == shape[1:] for each in shapes):
                return f"{given}, which cannot be joined along their first dimension."
            shape = (sum(each[0] for each in shapes), *shape[1:])
        if not self.accepts(shape):
            flipped = len(shape) == 2 and self.accepts((shapes[0][1] * len(shapes), shapes[0][0]))
            hint = " Should transpose= match it, or not?" if flipped else ""
            return f"{given}, and the model needs {self}.{hint}"
        row = math.prod([extent for extent in self.shape if extent > 1][1:])
        if any(math.prod(each) % row for each in others):
            return f"{given}, and the model needs {self}. Put the axis of the parts first."
        return None

    def view(self, whole: NDArray[Any]) -> NDArray[Any]:
        """The slot's part of the variable's array, in PyTorch's order, sharing its memory."""
        whole = whole.transpose(self.axes)
        for index in self.layer:
            whole = whole[index, ...]
        return whole

    def read(self, op: str, key: str) -> NDArray[Any]:
        """The values, with PyTorch's shape. They may share the model's memory."""
        value = self.variable.get_value()
        if isinstance(value, jax.ShapeDtypeStruct):
            raise ValueError(f"{op} found no values at {key}, as after eval_shape.")
        is_split = isinstance(value, jax.Array) and not value.is_fully_replicated
        if is_split and not value.is_fully_addressable:
            raise ValueError(
                f"{op} got an array at {key} that is split across processes. Replicate the model "
                "first with na.shard(model, mesh, {})."
            )
        array = self.view(plain_array(op, key, value)).reshape(self.torch_shape)
        return array.astype(np.int64) if key.endswith(COUNTER) else array

    def __str__(self) -> str:
        names = self.names
        if not names or len(names) != len(self.shape):
            return str(self.torch_shape)
        axes = [f"{name}={extent}" for name, extent in zip(names, self.shape, strict=True)]
        return f"{self.torch_shape}, for ({', '.join(axes)})"


def _slot(variable: nnx.Variable[Any], layers: _Layers, dimensions: Dimensions | None) -> Slot:
    ndim = len(variable.get_value().shape)
    named = axis_positions(variable) if is_array(variable) else None
    indices: dict[int, int] = {}
    for axis, index in layers:
        if axis is None or named is None:
            indices[min(set(range(ndim)) - set(indices))] = index
        elif axis in named:  # Otherwise all the layers share the variable.
            indices[named[axis]] = index
    names, flat_shape = torch_shape_of(variable, dimensions, [axis for axis, _ in layers])
    own = [named[name] for name in names] if named else []
    others = [axis for axis in range(ndim) if axis not in (*indices, *own)]
    return Slot(variable, tuple(indices.values()), (*indices, *others, *own), names, flat_shape)


def _dimensions_in(module: Any) -> dict[str, Dimensions]:
    if not isinstance(module, WeightNorm):
        return torch_dimensions(module)
    found = torch_dimensions(module.layer)
    if weight := found.get(module.name):
        found[f"{module.name}_v"] = weight
        found[f"{module.name}_g"] = tuple(minus(each, module._summed) for each in weight)
    return found


def slots_of(op: str, model: Any, stacks: Collection[str] | None = None) -> dict[str, Slot]:
    """Every parameter, statistic and buffer by key. A tied one is there under each of its keys.

    ``stacks`` are the keys of the modules that ``nnx.vmap`` made; None leaves them to be guessed.
    """
    if not isinstance(model, nnx.Module):
        raise TypeError(f"{op} needs an nnx.Module as its model, but got {type(model).__name__}.")

    dimensions: dict[str, Dimensions] = {}

    def walk(node: Any, path: Path, index: _Layers, entered: bool) -> Iterator[tuple[str, Slot]]:
        if isinstance(node, nnx.Variable):
            if not isinstance(node, _TRANSIENT) and hasattr(node.get_value(), "shape"):
                yield ".".join(path), _slot(node, index, dimensions.get(dotted(*path)))
        elif isinstance(node, Stack):
            for layer in range(len(node)):
                inner = (*index, (node.axis, layer))
                yield from walk(node.stacked, (*path, str(layer)), inner, False)
        elif (
            not entered
            and (depth := _stack_depth(node, len(index)))
            and is_stack(node, path, depth)
        ):
            for layer in range(depth):
                yield from walk(node, (*path, str(layer)), (*index, (None, layer)), True)
        else:
            for key, each in _dimensions_in(node).items():
                dimensions.setdefault(dotted(*path, key), each)
            for steps, child in children(node):
                yield from walk(child, (*path, *steps), index, False)

    def is_stack(node: Any, path: Path, depth: int) -> bool:
        if stacks is None:
            return _looks_like_a_stack(op, node, path, depth)
        if not path:
            return "" in stacks
        return any(fnmatchcase(".".join(path), glob) for glob in stacks)

    return dict(walk(model, (), (), False))


def slot_key(key: str, slots: Collection[str]) -> str:
    """``key``, or the model's spelling of it, since PyTorch has two for a ``weight_norm``."""
    match = _PARAMETRIZED.fullmatch(key)
    if match is None or key in slots:
        return key
    module, name, index = match.groups("")
    spelt = f"{module}{name}_{'gv'[int(index)]}"
    return spelt if spelt in slots else key


def _variables(node: Any) -> list[nnx.Variable[Any]]:
    leaves = jax.tree.leaves(node, is_leaf=lambda each: isinstance(each, nnx.Variable))
    return [x for x in leaves if isinstance(x, nnx.Variable) and not isinstance(x, _TRANSIENT)]


def _stack_depth(node: Any, indexed: int) -> int:
    """The extent of an unnamed axis that all of a module's variables have, or else 0."""
    if not isinstance(node, nnx.Module) or isinstance(node, nnx.List | nnx.Dict):
        return 0
    if any(isinstance(each, Stack) for _, each in nnx.iter_graph(node)):
        return 0  # The axis is that Stack's.
    depths = set()
    is_named = False
    for variable in _variables(node):
        shape = getattr(variable.get_value(), "shape", ())
        names = variable_names(variable)
        depths.add(shape[indexed] if len(shape) > len(names or ()) + indexed else 0)
        is_named |= names is not None
    return depths.pop() if is_named and len(depths) == 1 else 0


def _looks_like_a_stack(op: str, node: Any, path: Path, depth: int) -> bool:
    """A stack of blocks and a block of stacks hold the same arrays, so this is a guess.

    It takes the outermost module, but not the whole model, nor one that holds just one other.
    """
    stateful = {steps[-1]: child for steps, child in children(node) if _variables(child)}
    if any(isinstance(child, nnx.Variable) for child in stateful.values()):
        return True
    if len(stateful) > 1 and set(stateful) == set(map(str, range(depth))):
        key = ".".join(path)  # Either reading gives the same keys, so a wrong one would be silent.
        raise ValueError(
            f"{op} cannot tell whether {key or 'the model'} is a stack of sequences or a sequence "
            f"of stacks. Pass stacks={key!r} for the first, or {'.'.join((*path, '*'))!r}."
        )
    return bool(path) and (len(stateful) > 1 or isinstance(node, nnx.Sequential))
