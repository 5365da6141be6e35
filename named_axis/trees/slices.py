"""Remove a named axis from the Tensors and variables of a tree, and add it back."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from named_axis.core.axes import Shape, listed, minus
from named_axis.core.base import is_tensor
from named_axis.core.errors import AxisError, did_you_mean
from named_axis.trees.alignment import realign
from named_axis.trees.shardings import replicate_unmapped
from named_axis.trees.ties import find_ties, tied
from named_axis.trees.updates import Updates, Variables
from named_axis.trees.variables import (
    AXIS_KEYS,
    NAMES_KEY,
    SHARDING_KEY,
    SLICE_KEY,
    STACK_KEY,
    TORCH_SHAPE_KEY,
    describes_siblings,
    is_stream_key,
    is_updated_in_place,
    is_variable,
    ndim_of,
    stacked_names,
    variable_names,
)


class Slices:
    """The argument tree of ``vmap`` or ``scan``, split into mapped and shared leaves.

    A random key that lacks the axis is split, so that each slice draws its own numbers.
    """

    def __init__(
        self, op: str, tree: Any, axis: str, required: bool, length: int | None = None
    ) -> None:
        self._op = op
        self._axis = axis
        self._ties = find_ties(tree)
        self._leaves, self._structure = jax.tree.flatten(tree, is_leaf=_holds_array)
        shapes = {i: _shape(leaf) for i, leaf in enumerate(self._leaves) if _holds_array(leaf)}
        self._places = [i for i, shape in shapes.items() if axis in shape]
        if not self._places and (required or any(map(is_tensor, self._leaves))):
            known = list(dict.fromkeys(shapes.values()))
            hint = did_you_mean([axis], (name for shape in known for name in shape))
            if any(map(_has_unnamed_axis, self._leaves)):
                hint = (
                    " A variable has a leading axis with no name, as after nnx.vmap. Map over it "
                    "with nnx.vmap too, or make the modules with na.vmap, which names it. For one "
                    f"variable, use .tensor.tag({axis!r})."
                )
            among = f"among {listed(known)}" if known else "among its arguments"
            raise AxisError(f"{op} found no Tensor with the axis {axis!r} {among}.{hint}")
        extents = {shapes[i][axis] for i in self._places}
        if len(extents) > 1:
            found = listed(dict.fromkeys(shapes[i] for i in self._places))
            raise AxisError(f"{op} needs one extent for {axis!r}, but got {found}.")
        self.extent = next(iter(extents), length)
        self.rows = [_untagged(self._leaves[i], axis) for i in self._places]
        """The holders that have the axis, with it in front and unnamed."""
        self._split(is_key)
        self.variables = Variables(tree)
        self.mapped = [path for path in self.variables.paths if self._has_axis(path)]
        self.shared = minus(self.variables.paths, set(self.mapped))
        sliced_owners = set(map(_owner, self.mapped))
        self._restarting = {
            path
            for path in self.shared
            if describes_siblings(self.variables[path]) and _owner(path) in sliced_owners
        }

    def split_streams(self) -> list[str]:
        """Give each slice a key of its own for each shared random stream. Returns their paths.

        Slices that run side by side need that. Those of a loop advance the stream in turn.
        """
        # Splitting the stream's own key would repeat those that it gives, for the counts from 0.
        self._split(is_stream_key, salt=2**32 - 1)
        return [path for path in self.shared if is_stream_key(self.variables[path])]

    def updated_in_place(self) -> dict[str, int]:
        """The path of each mapped variable that a loop should carry, and its index in ``rows``."""
        holders = [id(self._leaves[place]) for place in self._places]
        return {
            path: holders.index(id(variable))
            for path in self.mapped
            if is_updated_in_place(variable := self.variables[path]) and _holds_array(variable)
        }

    def unmapped(self) -> list[Any]:
        """The leaves that every slice gets whole."""
        return [leaf for i, leaf in enumerate(self._leaves) if i not in self._places]

    def _split(self, is_chosen: Callable[[Any], bool], salt: int | None = None) -> None:
        split = partial(split_keys, extent=self.extent, salt=salt)
        for place, leaf in enumerate(self._leaves):
            if is_chosen(leaf) and place not in self._places:
                self._places.append(place)
                self.rows.append(jax.tree.map(split, leaf))

    def replicate_shared(self, rows: list[Any]) -> None:
        """Replicate the unmapped leaves over the Explicit mesh axes that shard ``rows``."""
        self._leaves = replicate_unmapped(self._leaves, rows, skip=self._places)

    def one(self, rows: list[Any], shared: Updates | None = None) -> Any:
        """A copy of the tree with one slice of each of ``rows``, and these ``shared`` values.

        A value that describes sliced siblings, as a cache's length does, starts afresh instead.
        """
        # Flax lets a variable be written to only in the trace in which it was made.
        leaves = [_copy(leaf) if is_variable(leaf) else leaf for leaf in self._leaves]
        for place, row in zip(self._places, rows, strict=True):
            leaves[place] = row
        tree = tied(jax.tree.unflatten(self._structure, leaves), self._ties)
        if shared:
            carried = {path: shared[path] for path in minus(shared, self._restarting)}
            Variables(tree).write(self._op, carried)
        return tree

    def write(self, mapped: Updates, shared: Updates) -> None:
        """Update the variables of the tree. Those in ``mapped`` have a leading row for a slice."""
        restored = {path: self._restored(path, rows) for path, rows in mapped.items()}
        self.variables.write(self._op, restored | shared)

    def _has_axis(self, path: str) -> bool:
        """An empty variable counts: it is where ``nnx.capture`` collects what each slice sows."""
        leaves = jax.tree.leaves(self.variables[path], _holds_array)
        return not leaves or any(self._axis in _shape(x) for x in filter(_holds_array, leaves))

    def _restored(self, path: str, rows: Any) -> Any:
        variable = self.variables[path]
        if _holds_array(variable):
            return _moved(rows, 0, axis_positions(variable)[self._axis])
        rule = f"the old and new values of {path} must match"
        new = stacked(self._op, rows, self._axis)
        old = variable.get_raw_value()
        has_grown = len(jax.tree.leaves(new)) > len(jax.tree.leaves(old))
        return new if has_grown else realign(self._op, rule, new, old)


def stacked(op: str, tree: Any, axis: str) -> Any:
    """``tree`` with a name for the leading axis that JAX has given each Tensor and variable."""

    def tag(leaf: Any) -> Any:
        if is_tensor(leaf):
            _require_new(op, axis, "Tensor", leaf.names)
            _require_named(op, axis, leaf)
            return leaf.tag(axis)
        return _tagged(op, leaf, axis) if _holds_array(leaf) else leaf

    return jax.tree.map(tag, tree, is_leaf=_holds_array)


def _require_named(op: str, axis: str, x: Any) -> None:
    """Only the first axis of ``x``, which the transform has added, may lack a name."""
    extents = x._extents(op)[1:]
    if len(extents) == len(x.names):
        return
    found = (
        f"{op} over {axis!r} got back a Tensor with the names {x.names} over an array of shape "
        f"{extents}"
    )
    if len(extents) < len(x.names):
        raise AxisError(
            f"{found}: it has more names than axes, as when jax.tree.map reduces or indexes its "
            "array. Take the axis away by name."
        )
    raise AxisError(
        f"{found}: a leading axis has no name, as after untag(), a plain jax.vmap or lax.scan, or "
        "a solver that stacks its steps. Name it with tag() before the function returns it."
    )


def _require_new(op: str, axis: str, kind: str, names: tuple[str, ...]) -> None:
    if axis in names:
        raise AxisError(
            f"{op} over {axis!r} got back a {kind} that has that axis already: {names}. "
            f"Pass the {kind} that it comes from as an argument, or rename() the axis."
        )


def _holds_array(node: Any) -> bool:
    """Whether this is a Tensor, or a variable that holds a plain array."""
    if not is_variable(node):
        return is_tensor(node)
    contents = node.get_raw_value()
    return not is_tensor(contents) and hasattr(contents, "shape")


def is_key(leaf: Any) -> bool:
    is_array = is_tensor(leaf) or isinstance(leaf, jax.Array)
    return is_array and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def split_keys(keys: jax.Array, extent: Any, salt: int | None = None) -> jax.Array:
    """``extent`` new keys for each of ``keys``, along a new first axis."""
    if keys.ndim:
        return jax.vmap(partial(split_keys, extent=extent, salt=salt), out_axes=1)(keys)
    key = keys if salt is None else jax.random.fold_in(keys, np.uint32(salt))
    return jax.random.split(key, (extent,))


def _owner(path: str) -> str:
    """The path of the module that has a variable as an attribute."""
    return path.rpartition(".")[0]


def _copy(variable: Any) -> Any:
    return variable.from_metadata(variable.get_raw_value(), variable.get_metadata())


def _moved(array: Any, source: int, destination: int) -> Any:
    return array if source == destination else jnp.moveaxis(array, source, destination)


def axis_positions(variable: Any) -> dict[str, int]:
    """The position of each named axis in a variable's array."""
    metadata = variable.get_metadata()
    ndim = ndim_of(variable.get_raw_value())
    stack = stacked_names(metadata, ndim)
    inner = metadata[STACK_KEY][1] if stack else ndim
    own = metadata.get(NAMES_KEY, ())
    positions = {name: i for i, name in enumerate(stack, ndim - inner - len(stack))}
    if len(own) <= inner:  # Otherwise it is a factored moment, which has lost one of them.
        positions |= {name: i for i, name in enumerate(own, ndim - len(own))}
    return positions


def _has_unnamed_axis(node: Any) -> bool:
    if variable_names(node) is None:
        return False
    return ndim_of(node.get_raw_value()) > len(axis_positions(node))


def _sharding(metadata: dict[str, Any], ndim: int) -> tuple[Any, ...] | None:
    """The sharding in a named variable's metadata, if it has an entry for each axis."""
    entries = metadata.get(SHARDING_KEY)
    fits = NAMES_KEY in metadata and isinstance(entries, tuple) and len(entries) == ndim
    return entries if fits else None


def _shape(holder: Any) -> Shape:
    if is_tensor(holder):
        shape: Shape = holder.shape
        return shape
    extents = holder.get_raw_value().shape
    return Shape({name: extents[i] for name, i in axis_positions(holder).items()})


def _untagged(holder: Any, axis: str) -> Any:
    """Move ``axis`` to the front of a Tensor or variable, and remove its name."""
    if is_tensor(holder):
        return holder.untag(axis)
    array = holder.get_raw_value()
    position = axis_positions(holder)[axis]
    metadata = holder.get_metadata()
    axis_metadata = tuple((key, metadata[key]) for key in AXIS_KEYS if key in metadata)
    stack = stacked_names(metadata, array.ndim)
    _, inner = metadata.pop(STACK_KEY, ((), 0))
    if axis not in stack:
        metadata[NAMES_KEY] = minus(metadata[NAMES_KEY], (axis,))
        metadata.pop(TORCH_SHAPE_KEY, None)
        inner -= 1
    if rest := minus(stack, (axis,)):
        metadata[STACK_KEY] = rest, inner
    is_sharded = False
    if sharding := _sharding(metadata, array.ndim):
        is_sharded = sharding[position] is not None
        axis_metadata += ((SHARDING_KEY, sharding),)
        metadata[SHARDING_KEY] = (*sharding[:position], *sharding[position + 1 :])
    if position or axis not in stack or is_sharded:
        # Gradients copy this, so they come out in the order in which an optimizer will read them.
        metadata[SLICE_KEY] = axis, position, array.ndim, axis_metadata
    return holder.from_metadata(_moved(array, position, 0), metadata)


def _tagged(op: str, variable: Any, axis: str) -> Any:
    """A variable with a name for its first axis: the inverse of ``_untagged``."""
    array = variable.get_raw_value()
    metadata = variable.get_metadata()
    stack = stacked_names(metadata, array.ndim - 1)
    _require_new(op, axis, "variable", (*stack, *metadata.get(NAMES_KEY, ())))
    if SLICE_KEY in metadata and metadata[SLICE_KEY][0] == axis:
        _, position, ndim, axis_metadata = metadata.pop(SLICE_KEY)
        if ndim == array.ndim:
            others = {key: value for key, value in metadata.items() if key not in AXIS_KEYS}
            return variable.from_metadata(_moved(array, 0, position), others | dict(axis_metadata))
    if (sharding := _sharding(metadata, array.ndim - 1)) is not None:
        metadata[SHARDING_KEY] = (None, *sharding)
    if stack and len(stack) + metadata[STACK_KEY][1] == array.ndim - 1:
        metadata[STACK_KEY] = (axis, *stack), metadata[STACK_KEY][1]
    else:
        metadata[STACK_KEY] = (axis,), array.ndim - 1
    return variable.from_metadata(array, metadata)
