"""The tape of eager autograd: the graph of ops on tracked Tensors, and its backward pass."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from named_axis.core.axes import CACHE_SIZE
from named_axis.core.eager import Jitted
from named_axis.core.host import snapshot

Pullback: TypeAlias = Callable[[dict[int, Any]], Sequence[Any]]
"""From the cotangents of the outputs that have one, by position, to those of the inputs."""

_add = Jitted(lambda a, b: a + b)
_clock = itertools.count()
_lock = threading.RLock()
"""Held to walk or free a graph, and to change a leaf's gradient."""


class Node:
    """One op that has run. Every node is younger than the nodes of its inputs."""

    __slots__ = ("born", "inputs", "pullback")

    def __init__(self, pullback: Pullback | None, inputs: Sequence[Edge]) -> None:
        self.born = next(_clock)
        self.pullback = pullback
        self.inputs = inputs


class Leaf(Node):
    """Where gradients accumulate."""

    __slots__ = ("gradient",)

    def __init__(self, gradient: Any = None) -> None:
        super().__init__(None, ())
        self.gradient = gradient

    def clear(self) -> None:
        with _lock:
            self.gradient = None


class Edge(NamedTuple):
    """Where a tracked array came from."""

    node: Node
    output: int = 0
    leaf: Leaf | None = None
    """The node again, for the Tensor that shows its gradient; not for a renamed view of it."""


def new_leaf(gradient: Any = None) -> Edge:
    leaf = Leaf(gradient)
    return Edge(leaf, 0, leaf)


def would_drop(action: str) -> TypeError:
    """The error for anything that would cut a tracked Tensor off from its graph."""
    return TypeError(
        f"{action} would lose the gradient of a Tensor that backward() is tracking. Use detach() "
        "for its values alone, or differentiate with na.grad in place of with_grad()."
    )


def require_eager(action: str, *arrays: Any) -> None:
    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        raise would_drop(f"{action} under jit, grad, vmap or another JAX transform")


@lru_cache(CACHE_SIZE)
def _compiled_vjp(
    function: Callable[..., Any], tracked: tuple[int, ...], used: tuple[int, ...]
) -> Jitted:
    """One dispatch for an op's backward pass. It recomputes what it needs of the forward one.

    It takes the cotangents of the outputs at ``used``, and then the op's operands.
    """

    def pullback(*arguments: Any) -> Any:
        cotangents, arrays = arguments[: len(used)], arguments[len(used) :]

        def used_outputs(*varied: Any) -> tuple[Any, ...]:
            replaced = dict(zip(tracked, varied, strict=True))
            outputs = jax.tree.leaves(function(*(replaced.get(i, a) for i, a in enumerate(arrays))))
            return tuple(outputs[position] for position in used)

        _, vjp = jax.vjp(used_outputs, *(arrays[i] for i in tracked))
        return vjp(cotangents)

    return Jitted(pullback, keep_unused=True)  # Without an active mesh, they tell the devices.


def track(
    function: Callable[..., Any], arrays: Sequence[Any], edges: dict[int, Edge], result: Any
) -> list[Edge | None]:
    """An edge for each float in ``result = function(*arrays)``. ``edges`` are the arrays' own."""
    tracked = tuple(edges)

    def pullback(cotangents: dict[int, Any]) -> Any:
        used = tuple(sorted(cotangents))
        return _compiled_vjp(function, tracked, used)(*map(cotangents.get, used), *arrays)

    outputs = result if isinstance(result, tuple | list) else (result,)
    return _output_edges(pullback, edges, outputs)


def run_tracked(
    function: Callable[..., Sequence[Any]], arrays: Sequence[Any], edges: dict[int, Edge]
) -> tuple[Sequence[Any], Sequence[Edge | None]]:
    """The results of a function that might not give the same again, and their edges.

    Its residuals are therefore saved, not recomputed.
    """
    if not edges:
        outputs = function(*arrays)
        return outputs, [None] * len(outputs)

    def float_outputs(*varied: Any) -> tuple[dict[int, Any], Sequence[Any]]:
        replaced = dict(zip(edges, varied, strict=True))
        outputs = function(*(replaced.get(i, a) for i, a in enumerate(arrays)))
        return {i: output for i, output in enumerate(outputs) if _is_float(output)}, outputs

    floats, vjp, outputs = jax.vjp(float_outputs, *(arrays[i] for i in edges), has_aux=True)
    vjp = jax.tree.map(lambda kept: snapshot(kept) if _is_buffer(kept) else kept, vjp)

    def pullback(cotangents: dict[int, Any]) -> Any:
        unused = {i: jnp.zeros_like(output) for i, output in floats.items() if i not in cotangents}
        return vjp(cotangents | unused)

    return outputs, _output_edges(pullback, edges, outputs)


def _is_buffer(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0


def _is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.inexact)


def _output_edges(
    pullback: Pullback, edges: dict[int, Edge], outputs: Sequence[Any]
) -> list[Edge | None]:
    live = list(map(_is_float, outputs))
    require_eager("An op", *itertools.compress(outputs, live))
    node = Node(pullback, tuple(edges.values()))
    return [Edge(node, position) if is_live else None for position, is_live in enumerate(live)]


def track_move(edge: Edge, source: jax.Array) -> Edge:
    """The edge of a copy of ``source`` on another device."""
    sharding = source.sharding
    return Edge(Node(lambda cotangents: [jax.device_put(cotangents[0], sharding)], (edge,)))


def _require_not_freed(node: Node) -> None:
    if node.pullback is None and not isinstance(node, Leaf):
        raise ValueError(
            "backward() reached ops that an earlier backward() has already run and freed. "
            "Compute the loss again, or add the losses up and call backward() once."
        )


def _ancestors(root: Node) -> list[Node]:
    """The nodes that lead to ``root``, each before those that it was computed from."""
    seen = {root}
    pending = [root]
    while pending:
        node = pending.pop()
        _require_not_freed(node)
        fresh = {edge.node for edge in node.inputs} - seen
        seen |= fresh
        pending += fresh
    return sorted(seen, key=lambda node: node.born, reverse=True)


def backward(root: Edge, cotangent: Any) -> None:
    """Add to the leaves' gradients, and free the graph. A failure changes nothing.

    Calls from several threads act as if they had come one after another. Complex gradients
    follow PyTorch's convention, whose cotangents are the conjugates of JAX's.
    """
    with _lock:
        steps = [(node, node.pullback, node.inputs) for node in _ancestors(root.node)]
    shares = {}
    arrived = {root.node: {root.output: _conjugate(cotangent)}}
    for node, pullback, inputs in steps:
        cotangents = arrived.pop(node)
        if isinstance(node, Leaf):
            shares[node] = _conjugate(cotangents[0])
        elif pullback is not None:
            for edge, share in zip(inputs, pullback(cotangents), strict=True):
                so_far = arrived.setdefault(edge.node, {})
                so_far[edge.output] = _plus(so_far.get(edge.output), share)
    with _lock:
        _commit([node for node, _, _ in steps], shares)


def _commit(nodes: list[Node], shares: dict[Leaf, Any]) -> None:
    for node in nodes:
        _require_not_freed(node)  # Another thread may have got there first.
    totals = {leaf: _plus(leaf.gradient, share) for leaf, share in shares.items()}
    require_eager("backward()", *totals.values())
    for leaf, total in totals.items():
        leaf.gradient = total
    for node in nodes:
        node.pullback = None
        node.inputs = ()


def _conjugate(array: Any) -> Any:
    return jnp.conj(array) if jnp.iscomplexobj(array) else array


def _plus(total: Any, share: Any) -> Any:
    return share if total is None else _add(total, share)
