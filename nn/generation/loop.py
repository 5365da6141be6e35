"""``generate``: run a prompt, and then a loop that adds one token at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import jax.numpy as jnp
from flax.errors import TraceContextError

import named_axis as na
from named_axis import AxisError, Tensor
from named_axis.checks.arguments import as_int, require_integers, require_scalars
from named_axis.checks.values import (
    readable,
    require_finite,
    require_non_negative,
    require_positive,
    require_probability,
    require_that,
)
from named_axis.core.axes import as_name, positions
from named_axis.core.base import shape_of
from named_axis.core.staging import staged
from named_axis.ops.random.keys import as_keys, expand_for_keys
from named_axis.typing import Operand

from ..generation import state as states
from ..generation.search import INVALID, BeamSearch, Sampling, Search
from ..variables.shapes import unused

_OP = "generate"


def generate(
    step: Callable[[Tensor, Any], tuple[Tensor, Any]],
    prompt: Tensor,
    state: Any,
    *,
    axis: str,
    vocab: str,
    steps: int,
    end: int | Iterable[int] | None = None,
    pad: int | None = None,
    key: Any = None,
    temperature: Operand = 1,
    top_k: int | None = None,
    top_p: Operand | None = None,
    repetition_penalty: Operand = 1,
    beams: int = 1,
    length_penalty: Operand = 1,
) -> tuple[Tensor, Tensor]:
    """Continue a prompt: greedily, by sampling, or by beam search, as ``transformers`` does.

    The whole call is one compiled program, which stops once every row has ended. Outside ``jit``,
    each call traces ``step`` again, and only the first one compiles.

    Args:
        step: ``step(tokens, state)`` returns ``(logits, state)``. It gets the whole prompt, and
            then one position of ``axis`` at a time. The logits have ``vocab`` and the axes of the
            tokens. Only those of the last position are used, so ``axis`` may be left out.
        prompt: Token ids, with ``axis`` and any batch axes. Pad it on the left, with ``pad``,
            as ``na.pad_sequence`` does with ``side="left"``.
        state: Any pytree of arrays, such as caches, a mask, an encoder's memory and the model; or
            None. It must hold all that ``step`` updates. ``step`` gets a copy, so yours is left as
            it was. A cache without a window needs capacity for the prompt and ``steps - 1`` more
            positions.
        axis: The axis of the positions.
        vocab: The axis of the logits that runs over the token ids.
        steps: The largest number of new tokens.
        end: The id that ends a row, or several.
        pad: The id that fills a row after its end. By default, the first of ``end``.
        key: A JAX random key, to sample. Without one, the likeliest token is taken, and
            ``temperature``, ``top_k`` and ``top_p`` have no effect. With a Tensor of keys from
            ``na.split_key``, each row draws from its own key. An axis that the prompt lacks gives
            several samples: the result gains it, and after the prompt so do the tokens and the
            parts of the state that depend on them.
        temperature: Divides the logits before a draw, as in ``na.categorical``.
        top_k: Draw only from this many of the likeliest tokens.
        top_p: Draw only from the fewest likeliest tokens whose probabilities add up to this much.
        repetition_penalty: Above 1, it lowers the score of each id that a row already has. That
            includes the prompt, but for any run of ``pad`` at its start. The last position of a
            prompt is never padding.
        beams: Above 1, the width of a beam search, which takes no ``key``. After the prompt, the
            tokens and the parts of the state that depend on them have one more batch axis.
        length_penalty: With beams, a finished text scores its log-probability divided by
            ``length ** length_penalty``. A larger value favours longer texts.

    Returns:
        The new tokens, with the axes of ``prompt`` and the extent ``steps`` along ``axis``; and the
        length of each row, with its ``end``. Logits that hold NaN, ``inf`` or nothing but ``-inf``
        are an error. Under ``jit``, the length and all the tokens of such a row are -1.

    Example:
        >>> def count(tokens, state):
        ...     return ((tokens + 1) % 10).one_hot("vocab", 10), state
        >>> prompt = Tensor([[1, 2], [4, 5]], ("batch", "time"))
        >>> options = dict(axis="time", vocab="vocab", steps=4, end=7, pad=0)
        >>> tokens, lengths = nn.generate(count, prompt, None, **options)
        >>> tokens.to_list(), lengths.to_list()
        ([[3, 4, 5, 6], [6, 7, 0, 0]], [4, 2])
    """
    axis, vocab = as_name(_OP, axis), as_name(_OP, vocab)
    prompt = _as_prompt(prompt, axis, vocab)
    steps = as_int(_OP, "steps", steps, at_least=1)
    beams = as_int(_OP, "beams", beams, at_least=1)
    ends = _as_ids(end)
    pad = next(iter(ends), None) if pad is None else as_int(_OP, "pad", pad)
    key = None if key is None else as_keys(_OP, key)
    top_k = None if top_k is None else as_int(_OP, "top_k", top_k, at_least=1)
    require_non_negative(_OP, temperature=temperature)
    require_probability(_OP, top_p=1 if top_p is None else top_p)
    require_scalars(_OP, repetition_penalty=repetition_penalty, length_penalty=length_penalty)
    require_positive(_OP, repetition_penalty=repetition_penalty)
    require_finite(_OP, length_penalty=length_penalty)

    rows = expand_for_keys(_OP, prompt, key, whole=(axis, vocab))
    text = rows, axis, vocab, steps, ends, pad, repetition_penalty
    search: Sampling | BeamSearch
    if beams == 1:
        search = Sampling(*text, key, temperature, top_k, top_p)
    elif key is None:
        beam = unused("beam", (*prompt.names, vocab, *states.axis_names(state)))
        search = BeamSearch(*text, beam, beams, length_penalty)
    else:
        raise ValueError(f"{_OP} cannot sample with beams={beams}. Leave out key= or beams=.")

    try:
        predict = partial(_predict, step, search)
        tokens, lengths = staged(partial(_run, predict, search, prompt, state))
    except TraceContextError as error:
        error.add_note(f"{_OP} needs all that step updates, such as a cache, to be in the state.")
        raise
    if (found := readable(lengths)) is not None:
        message = (
            f"{_OP} got logits with NaN, +inf, or only -inf along {vocab!r}. Check the weights, "
            "and that no token or position is beyond its embedding."
        )
        require_that(found != INVALID, lambda: ValueError(message))
    return tokens, lengths


def _run(predict: states.Step, search: Any, prompt: Tensor, given: Any) -> tuple[Tensor, Tensor]:
    axis = search.axis
    logits, state = predict(prompt, states.copy_of(given))
    states.require_capacity(given, state, prompt.extent(axis), search.steps)
    t = Tensor(0)
    samples = search.prompt.shape.without(*prompt.names)
    progress = search.extend(search.start(), logits.expand(samples), t)
    new = {search.beam: search.beams} if isinstance(search, BeamSearch) else samples
    if new:
        dependent = states.dependent_leaves(predict, prompt, axis, given, state)
        state = states.with_axes(state, dependent, prompt.shape.without(axis), new)

    def is_unfinished(carry: tuple[Tensor, Any, Any]) -> Tensor:
        t, progress, _ = carry
        goes_on: Tensor = progress.is_open.any() & (t < search.steps)
        return goes_on

    def add_token(carry: tuple[Tensor, Any, Any]) -> tuple[Tensor, Any, Any]:
        t, progress, state = carry
        if isinstance(search, BeamSearch):
            state = states.reordered(state, search.beam, progress.parents)
        logits, state = states.stepped(predict, search.last_tokens(progress, t), state)
        return t + 1, search.extend(progress, logits, t), state

    _, progress, _ = na.while_loop(is_unfinished, add_token, (t + 1, progress, state))
    return Search.result(search, progress)


def _predict(step: states.Step, search: Search, tokens: Tensor, state: Any) -> tuple[Tensor, Any]:
    """Call ``step``, and return the logits of the last position, as floats of the default width."""
    axis, vocab = search.axis, search.vocab
    result = step(tokens, state)
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not is_pair or not isinstance(result[0], Tensor):
        raise TypeError(f"{_OP} needs step to return a pair: a Tensor of logits, and the state.")
    logits, state = result
    batch = tokens.shape.without(axis)
    shape = logits.shape
    others = {name: extent for name, extent in shape.items() if name not in (axis, vocab)}
    has_positions = shape.get(axis, 1) in (1, tokens.extent(axis))
    if vocab not in shape or others != dict(batch) or not has_positions:
        raise AxisError(
            f"{_OP} gave step tokens of {tokens.shape}, and got logits of {shape}. They need "
            f"{vocab!r} and the axes of the tokens, of which {axis!r} may be left out."
        )
    if not jnp.issubdtype(logits.dtype, jnp.floating):
        raise TypeError(f"{_OP} needs step to return float logits, but got {logits.dtype}.")
    for name, token in (*(("end", end) for end in search.ends), ("pad", search.pad)):
        if token is not None and not 0 <= token < shape[vocab]:
            raise ValueError(
                f"{_OP} got {name}={token}, which is outside the vocabulary: {vocab!r} has the "
                f"extent {shape[vocab]}."
            )
    last = logits.select(axis, -1) if axis in shape else logits
    return last.astype(float), state


def _as_prompt(prompt: Tensor, axis: str, vocab: str) -> Tensor:
    shape = shape_of(_OP, prompt)
    positions(_OP, shape, (axis,))
    if vocab in shape:
        raise AxisError(f"{_OP} needs a prompt of token ids, without {vocab!r}, but got {shape}.")
    if shape[axis] == 0:
        raise ValueError(
            f"{_OP} got an empty prompt, of {shape}. Start it with at least one token."
        )
    require_integers(_OP, prompt=prompt)
    return prompt.astype(int)


def _as_ids(end: Any) -> tuple[int, ...]:
    if end is None:
        return ()
    is_several = isinstance(end, Iterable) and getattr(end, "ndim", 1) > 0
    return tuple(as_int(_OP, "end", each) for each in (end if is_several else [end]))
