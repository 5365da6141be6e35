"""Layers of one kind, stored along a named axis and run in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from flax.errors import TraceContextError

import named_axis as na
from named_axis import AxisError, Shape, Tensor
from named_axis.checks.arguments import as_flag, as_int
from named_axis.core.axes import as_shape
from named_axis.core.host import fits_on_host
from named_axis.kernels.products.contraction import weights_are_sliced
from named_axis.kernels.tuning import is_portable
from named_axis.trees.alignment import realign
from named_axis.trees.leaves import is_holder
from named_axis.trees.slices import Slices, axis_positions
from named_axis.trees.updates import Updates, Variables
from named_axis.trees.variables import is_variable, is_writable
from named_axis.typing import ShapeLike

from ..variables.cache import KeyValueCache
from ..variables.copies import copied_leaf
from ..variables.layer import Module
from ..variables.mapped_weights import making_layers
from ..variables.streams import rngs_from, split_streams, without_idle_keys
from ..variables.views import as_view, fix_attributes

_OP = "Stack"

Block = TypeVar("Block")
Carry = TypeVar("Carry")


class Stack(Module, Generic[Block]):
    """Layers that are made alike and run in turn. One is compiled, however many there are.

    ``stacked`` is a module like one layer, whose variables have the axis. Change it to change all
    layers, as in ``stack.stacked.linear1 = nn.LoRA(stack.stacked.linear1, 8, rngs=rngs)``. In a
    PyTorch state dict, the layers have the keys of a ``ModuleList``.

    Args:
        make: Builds one layer from an ``nnx.Rngs``. It is called once, under ``na.vmap``. A
            variable that it takes from outside stays one variable, which all layers share.
        shape: One axis, whose extent is the number of layers.
        remat: Whether the backward pass computes each layer again from its input, to save memory.
            One of ``jax.checkpoint_policies`` says what to keep besides.
        unroll: How many layers each iteration of the compiled loop holds; True for all.
        rngs: Each layer gets streams of its own, split from these.

    Example:
        >>> def make(rngs):
        ...     return nn.Linear({"embed": 4}, {"embed": 4}, rngs=rngs)
        >>> stack = nn.Stack(make, {"layer": 30}, rngs=nnx.Rngs(0))
        >>> stack.stacked.bias.tensor.shape, stack[0].bias.tensor.shape
        (Shape(layer=30, embed=4), Shape(embed=4))
        >>> stack(na.ones({"batch": 2, "embed": 4})).shape
        Shape(batch=2, embed=4)
    """

    shape: Shape
    axis: str
    remat: bool | Callable[..., bool]
    unroll: int | bool
    stacked: Block

    def __init__(
        self,
        make: Callable[[nnx.Rngs], Block],
        shape: ShapeLike,
        *,
        remat: bool | Callable[..., bool] = False,
        unroll: int | bool = 1,
        rngs: nnx.Rngs,
    ) -> None:
        self.shape = as_shape(_OP, shape)
        if len(self.shape) != 1 or 0 in self.shape.values():
            raise AxisError(f"{_OP} needs one axis with at least one layer, but got {self.shape}.")
        (self.axis,) = self.shape
        self.remat = remat if callable(remat) else as_flag(_OP, "remat", remat)
        self.unroll = unroll if isinstance(unroll, bool) else as_int(_OP, "unroll", unroll, 1)
        if isinstance(make, nnx.Module) or not callable(make):
            raise TypeError(
                f"{_OP} needs a function that makes one layer from rngs, but got "
                f"{type(make).__name__}. Write lambda rngs: Block(..., rngs=rngs)."
            )
        keys = split_streams(_OP, rngs, self.shape)
        self.stacked = nnx.data(_make_layers(make, keys, _indices(self.axis, len(self))))

    def __call__(self, x: Carry, *args: Any, **kwargs: Any) -> Carry:
        """Run ``x = layer(x, *args, **kwargs)`` for each layer.

        What a layer writes to its variables, or to those of an argument, is kept. What it sows
        under ``nnx.capture`` gains the axis. Outside ``jit``, each call traces one layer again.

        Args:
            x: A Tensor, or any pytree. A layer has to return the same named shapes and dtypes,
                which are put back in the axis order of ``x``.
            *args: A Tensor, a variable or a cache that has the axis is sliced, also within a
                pytree. Any other is passed whole.
            **kwargs: Likewise.
        """

        def step(x: Carry, sliced: Any) -> tuple[Carry, None]:
            index, layer, args, kwargs = sliced
            layer = _slice_plain_arrays(layer, index.array)
            with weights_are_sliced(len(self) > 1):
                return call(layer, x, args, kwargs), None

        call = partial(_call_layer, self.axis, _caches_in(args, kwargs))
        loop = na.scan(step, self.axis, unroll=self.unroll, remat=self.remat)
        stacked = without_idle_keys(self.stacked) if is_portable.value else self.stacked
        x, _ = loop(x, (_indices(self.axis, len(self)), stacked, args, kwargs))
        return x

    def __len__(self) -> int:
        return self.shape[self.axis]

    def __getitem__(self, index: int) -> Block:
        """One layer. Writing to its variables changes the stack. Its attributes are fixed."""
        index = as_int(_OP, "an index", index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"{_OP} has {len(self)} layers, so it has none at {index}.")

        def view(stacked: nnx.Variable[Any], row: nnx.Variable[Any]) -> nnx.Variable[Any]:
            if not is_array(stacked):
                return as_view(row, stacked, None, index)
            position = axis_positions(stacked).get(self.axis)
            return stacked if position is None else as_view(row, stacked, position, index)

        layer = self._layer(index, view)
        fix_attributes(layer)
        return layer

    def _layer(self, index: int, make_variable: Callable[[Any, Any], Any]) -> Block:
        """One layer, in which each variable is ``make_variable(stacked, row)``."""
        slices = Slices(_OP, (_indices(self.axis, len(self)), self.stacked), self.axis, True)
        _, sliced = slices.one(_rows_at(slices, index))
        variables: dict[int, Any] = {}

        def holder(stacked: Any, row: Any) -> Any:
            if not is_variable(stacked):
                return jax.tree.map(copied_leaf, row) if row is stacked else row
            if id(stacked) not in variables:
                variables[id(stacked)] = make_variable(stacked, row)
            return variables[id(stacked)]

        rows = _slice_plain_arrays(sliced, index)
        layer: Block = jax.tree.map(holder, self.stacked, rows, is_leaf=is_holder)
        return layer

    def __iter__(self) -> Iterator[Block]:
        return (self[index] for index in range(len(self)))

    def init_cache(self, shape: ShapeLike, **options: Any) -> Any:
        """One cache with the stack's axis, from what a layer's ``init_cache`` gives.

        Args:
            shape: As the layer's ``init_cache`` takes it.
            **options: Passed on to that, such as ``window``.
        """
        given = as_shape(f"{_OP}.init_cache", shape)
        return _init_cache(self.stacked, {**self.shape, **given}, options)

    def unstack(self) -> Unstacked:
        """Copies of the layers, each of which can be changed alone, and is compiled alone.

        Call this once, outside ``jit``. The result is an ``nnx.List`` that takes the same calls as
        the stack, and has the same state dict.

        Example:
            >>> stack = nn.Stack(lambda rngs: nn.PReLU(init=0.5), {"layer": 3}, rngs=nnx.Rngs(0))
            >>> stack.unstack()(Tensor([-8.0, 8.0], "i")).to_list()
            [-1.0, 8.0]
        """
        shared: dict[int, Any] = {}

        def own(stacked: nnx.Variable[Any], row: nnx.Variable[Any]) -> Any:
            if is_array(stacked) and self.axis not in axis_positions(stacked):
                if id(stacked) not in shared:
                    shared[id(stacked)] = jax.tree.map(copied_leaf, stacked)
                return shared[id(stacked)]
            return row

        return Unstacked([self._layer(index, own) for index in range(len(self))], self.axis)


class Unstacked(nnx.List[Any]):
    """The layers of a ``Stack``, each with variables of its own."""

    axis: str

    def __init__(self, layers: list[Any], axis: str) -> None:
        super().__init__(layers)
        self.axis = axis

    def __call__(self, x: Carry, *args: Any, **kwargs: Any) -> Carry:
        slices = Slices(_OP, (_indices(self.axis, len(self)), args, kwargs), self.axis, True)
        shared: Updates = {}
        per_layer = []
        for index, layer in enumerate(self):
            sliced = slices.one(_rows_at(slices, index), shared)
            variables = Variables(sliced)
            _, own_args, own_kwargs = sliced
            y = _call_layer(self.axis, _caches_in(args, kwargs), layer, x, own_args, own_kwargs)
            x = realign(_OP, "a layer's input and output must match", y, x)
            shared |= variables.updates(slices.shared)
            per_layer.append(variables.updates(slices.mapped))
        slices.write(jax.tree.map(lambda *rows: jnp.stack(rows), *per_layer), shared)
        return x

    def init_cache(self, shape: ShapeLike, **options: Any) -> Any:
        given = as_shape(f"{_OP}.init_cache", shape)
        return _init_cache(self[0], {self.axis: len(self), **given}, options)


def _caches_in(*trees: Any) -> list[KeyValueCache]:
    leaves = jax.tree.leaves(trees, lambda node: isinstance(node, KeyValueCache))
    return [leaf for leaf in leaves if isinstance(leaf, KeyValueCache)]


def _call_layer(
    axis: str, given: list[KeyValueCache], layer: Any, x: Any, args: Any, kwargs: Any
) -> Any:
    """Call one layer. It may read a cache that all layers share, but not append to it."""
    caches = _caches_in(args, kwargs)
    lengths = [cache.length.get_raw_value() for cache in caches]
    y = layer(x, *args, **kwargs)
    for whole, cache, length in zip(given, caches, lengths, strict=True):
        shape = whole.keys.tensor.shape
        if axis not in shape and cache.length.get_raw_value() is not length:
            raise AxisError(
                f"{_OP} got a cache of {shape}, to which every layer would append. Give it the "
                f"axis {axis!r}, so that each has its own keys and values."
            )
    return y


def is_array(variable: nnx.Variable[Any]) -> bool:
    """Whether a variable holds one plain array."""
    value = variable.get_raw_value()
    return hasattr(value, "shape") and not isinstance(value, Tensor)


def _make_layers(make: Callable[[nnx.Rngs], Any], keys: dict[str, Tensor], indices: Tensor) -> Any:
    """The stacked layer. Variables from outside ``make`` bypass ``vmap``, and so stay tied."""
    outer: dict[int, nnx.Variable[Any]] = {}
    is_on_host = fits_on_host(*(key.array for key in keys.values()))

    def without_outer(keys: dict[str, Tensor], index: Tensor) -> Any:
        with making_layers() if is_on_host else nullcontext():
            layer = _make_layer(make, keys)
        nodes, structure = jax.tree.flatten(layer, is_holder)
        for place, node in enumerate(nodes):
            # Flax lets a variable be written to only in the trace in which it was made.
            if is_variable(node) and not is_writable(node):
                outer[place], nodes[place] = node, None
        return jax.tree.unflatten(structure, nodes)

    stacked = na.vmap(without_outer, indices.names[0])(keys, indices)
    nodes, structure = jax.tree.flatten(stacked, is_holder)
    return jax.tree.unflatten(structure, [outer.get(i, node) for i, node in enumerate(nodes)])


def _make_layer(make: Callable[[nnx.Rngs], Block], keys: dict[str, Tensor]) -> Block:
    try:
        layer = make(rngs_from(keys))
    except TraceContextError as error:
        error.add_note(f"{_OP} needs make to use the rngs that it is given, and no outer state.")
        raise
    if not isinstance(layer, nnx.Module) or not callable(layer):
        raise TypeError(
            f"{_OP} needs make to return an nnx.Module that can be called, but got "
            f"{type(layer).__name__}."
        )
    leaves = set(map(id, jax.tree.leaves(layer)))
    for _, module in nnx.iter_modules(layer):
        for name, value in vars(module).items():
            if isinstance(value, jax.core.Tracer) and id(value) not in leaves:
                raise TypeError(
                    f"{_OP} cannot stack the plain array {type(module).__name__}.{name}, which "
                    "Flax takes as static. Make it a Tensor, or wrap it in nnx.data()."
                )
    return layer


def _indices(axis: str, depth: int) -> Tensor:
    """The layer numbers. Sliced with the arguments, they set the extent that those must have."""
    return na.arange(axis, depth)


def _rows_at(slices: Slices, index: int) -> list[Any]:
    rows: list[Any] = jax.tree.map(lambda array: array[index], slices.rows)
    return rows


def _slice_plain_arrays(layer: Any, index: Any) -> Any:
    """Slice the arrays outside Tensors and variables, which have no name for the axis."""
    if all(map(is_holder, jax.tree.leaves(layer, is_holder))):
        return layer
    return jax.tree.map(lambda x: x if is_holder(x) else x[index], layer, is_leaf=is_holder)


def _init_cache(layer: Any, shape: ShapeLike, options: dict[str, Any]) -> Any:
    if not hasattr(layer, "init_cache"):
        raise TypeError(
            f"{_OP}.init_cache needs layers with an init_cache, and {type(layer).__name__} has "
            "none. Make an nn.KeyValueCache whose shape has the axis of the stack."
        )
    return layer.init_cache(shape, **options)
