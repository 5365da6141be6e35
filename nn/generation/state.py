"""The state of a ``step``: its copy, the capacity of its caches, and its beam axis."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax
from jax.custom_batching import custom_vmap

import named_axis as na
from named_axis import Shape, Tensor
from named_axis.checks.values import readable, require_that
from named_axis.kernels.sizes import known_above
from named_axis.trees.alignment import realign
from named_axis.trees.holders import as_tensor, is_named, with_names
from named_axis.trees.ties import find_ties, tied

from ..variables.cache import Cached, KeyValueCache, Length

Step: TypeAlias = Callable[[Tensor, Any], tuple[Tensor, Any]]


def _mapped(f: Callable[..., Any], state: Any, *others: Any) -> Any:
    """Map over the Tensors, the named variables and any other leaves. Tied variables stay tied."""
    return tied(jax.tree.map(f, state, *others, is_leaf=is_named), find_ties(state))


def _changed(holder: Any, f: Callable[[Tensor], Tensor]) -> Any:
    old = as_tensor(holder)
    new = f(Tensor._wrap(old.array, old.names))
    return with_names(holder, new.array, new.names)


def copy_of(state: Any) -> Any:
    """New modules, variables and containers, which share the arrays."""
    return tied(jax.tree.map(lambda leaf: leaf, state), find_ties(state))


def stepped(step: Step, tokens: Tensor, state: Any) -> tuple[Tensor, Any]:
    """A step within the loop, whose state has to keep its shapes."""
    logits, after = step(tokens, state)
    realign("generate", "after the prompt, a step must keep the state's shapes", after, state)
    return logits, after


def axis_names(state: Any) -> set[str]:
    holders = filter(is_named, jax.tree.leaves(state, is_named))
    return {name for holder in holders for name in as_tensor(holder).names}


def _caches(state: Any) -> dict[Any, KeyValueCache]:
    leaves = jax.tree.leaves_with_path(state, lambda node: isinstance(node, KeyValueCache))
    return {path: leaf for path, leaf in leaves if isinstance(leaf, KeyValueCache)}


def require_capacity(before: Any, after: Any, prompt: int, steps: int) -> None:
    """Check that each cache that took the prompt can also take all new tokens but the last."""
    starts = {path: cache.length.get_raw_value() for path, cache in _caches(before).items()}
    for path, cache in _caches(after).items():
        if cache.window is None and cache.length.get_raw_value() is not starts.get(path):
            _require_capacity(cache, starts.get(path, 0), prompt, steps)


def _require_capacity(cache: KeyValueCache, start: Any, prompt: int, steps: int) -> None:
    capacity = cache.capacity
    needed = prompt + steps - 1

    def explain(used: object = None) -> IndexError:
        holds = "" if used is None else f" and holds {used}"
        return IndexError(
            f"generate needs {needed} positions for a prompt of {prompt} and steps={steps}, but a "
            f"cache has a capacity of {capacity}{holds}. Make it longer, or lower steps."
        )

    require_that(not known_above(needed, capacity), explain)
    if isinstance(capacity - needed, int) and (used := readable(start)) is not None:
        require_that(used <= capacity - needed, explain, used)


def dependent_leaves(step: Step, prompt: Tensor, axis: str, before: Any, after: Any) -> Any:
    """For each leaf of the state after the prompt, whether it depends on the generated tokens."""
    given = set(map(id, jax.tree.leaves(before))) - {id(prompt.array)}

    def is_new(leaf: Any) -> bool:
        return not given.issuperset(map(id, jax.tree.leaves(leaf)))

    leaves, structure = jax.tree.flatten(after, is_named)
    # If only caches have changed, another trace of the model would tell nothing new.
    if all(isinstance(leaf, Cached) for leaf in leaves if is_new(leaf)):
        flags = [is_new(leaf) and not isinstance(leaf, Length) for leaf in leaves]
    else:
        flags = _batched_by_vmap(step, prompt.narrow(axis, -1, 1), after)
    return jax.tree.unflatten(structure, flags)


def _batched_by_vmap(step: Step, tokens: Tensor, state: Any) -> list[bool]:
    """Which arrays of the state a loop would batch if only the tokens were. Nothing is computed."""
    flags: list[bool] = []

    @custom_vmap
    def observe(*arrays: Any) -> tuple[Any, ...]:
        return arrays

    @observe.def_vmap
    def note(size: int, are_batched: list[bool], *arrays: Any) -> Any:
        flags[:] = are_batched[1:]
        return arrays, tuple(are_batched)

    def loop(tokens: Tensor) -> None:
        def body(state: Any, _: None) -> tuple[Any, None]:
            return stepped(step, tokens, state)[1], None

        last, _ = na.scan(body, "step", length=2)(state)
        observe(tokens.array, *jax.tree.leaves(last))

    jax.eval_shape(lambda: jax.vmap(loop)(jax.tree.map(lambda array: array[None], tokens)))
    return flags


def with_axes(state: Any, dependent: Any, batch: Shape, new: Mapping[str, int]) -> Any:
    """Repeat the dependent leaves along the axes of beams or samples, after the batch axes."""

    def repeated(x: Tensor) -> Tensor:
        # Not first: a Stack would have to move its own axis there at every step.
        places = [x.names.index(name) + 1 for name in batch if name in x.names]
        place = max(places, default=1 if x.ndim > 1 else 0)
        before, after = x.shape.pick(*x.names[:place]), x.shape.pick(*x.names[place:])
        return x.broadcast_to({**before, **new, **after})

    def expand(leaf: Any, is_dependent: Any) -> Any:
        if is_dependent and not is_named(leaf):
            raise TypeError(
                "generate cannot give beams or samples to an array of the state that has no names, "
                "and depends on the tokens. Make it a Tensor."
            )
        return _changed(leaf, repeated) if is_dependent else leaf

    return _mapped(expand, state, dependent)


def reordered(state: Any, beam: str, parents: Tensor) -> Any:
    """Give each beam the state of its parent."""

    def reorder(leaf: Any) -> Any:
        if is_named(leaf) and beam in as_tensor(leaf).names:
            return _changed(leaf, lambda x: x.gather(beam, parents))
        return leaf

    return _mapped(reorder, state)
