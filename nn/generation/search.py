"""How the next tokens are chosen: one for each row, or one for each beam of a row."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax

import named_axis as na
from named_axis import Tensor
from named_axis.checks.arguments import Key
from named_axis.kernels.random.keys import for_each_key
from named_axis.typing import Operand

INVALID = -1
"""The length and the tokens of a row whose logits were no distribution."""


class Rows(NamedTuple):
    """The result so far. Past a row's length, its tokens mean nothing."""

    tokens: Tensor
    lengths: Tensor
    is_open: Tensor


class Beams(NamedTuple):
    """The best finished text of each row, as in ``Rows``, and the beams that may still beat it."""

    tokens: Tensor
    lengths: Tensor
    is_open: Tensor
    finished_scores: Tensor
    """Those of the best finished texts, best first, with the length penalty."""
    running: Tensor
    """The tokens of each beam."""
    scores: Tensor
    """The log-probability of each beam, best first."""
    parents: Tensor
    """The beam that each one has extended."""


@dataclass(frozen=True)
class Search:
    """What both searches know of the text. ``t`` is always the number of tokens chosen so far."""

    prompt: Tensor
    axis: str
    vocab: str
    steps: int
    ends: tuple[int, ...]
    pad: int | None
    repetition_penalty: Operand

    def empty_rows(self) -> Rows:
        last = self._filler()
        tokens = last.broadcast_to({**self.prompt.shape, self.axis: self.steps})
        return Rows(tokens, na.zeros_like(last), na.ones_like(last, dtype=bool))

    def _filler(self) -> Tensor:
        """A token that each row has already, and that therefore adds no repetition."""
        return self.prompt.select(self.axis, -1)

    def is_end(self, token: Tensor) -> Tensor:
        return token.isin(self.ends) if self.ends else na.zeros_like(token, dtype=bool)

    def penalised(self, scores: Tensor, tokens: Tensor) -> Tensor:
        """Lower the score of each token that is among ``tokens`` or in the unpadded prompt."""
        penalty = self.repetition_penalty
        if isinstance(penalty, int | float) and penalty == 1:
            return scores
        prompt = self.prompt
        if self.pad is not None:
            has_begun = (prompt != self.pad).cumsum(self.axis) > 0
            prompt = na.where(has_begun, prompt, self._filler())
        seen = na.concat([prompt.broadcast_to({**tokens.shape, **prompt.shape}), tokens], self.axis)
        old = scores.gather(self.vocab, seen)
        return scores.at[{self.vocab: seen}].set(na.where(old < 0, old * penalty, old / penalty))

    def result(self, rows: Rows | Beams) -> tuple[Tensor, Tensor]:
        positions = na.arange(self.axis, self.steps).broadcast_to(rows.tokens.shape)
        tokens = na.where(positions < rows.lengths, rows.tokens, self.pad or 0)
        tokens = na.where(rows.lengths == INVALID, INVALID, tokens)
        return tokens.permute(self.prompt.names), rows.lengths


@dataclass(frozen=True)
class Sampling(Search):
    """Each row draws a token, or without a key takes the likeliest."""

    key: Key | None
    temperature: Operand
    top_k: int | None
    top_p: Operand | None

    def start(self) -> Rows:
        return self.empty_rows()

    def last_tokens(self, rows: Rows, t: Tensor) -> Tensor:
        return rows.tokens.narrow(self.axis, t - 1, 1)

    def extend(self, rows: Rows, logits: Tensor, t: Tensor) -> Rows:
        scores = na.where(rows.is_open, self.penalised(logits, rows.tokens), 0.0)
        token = self._choose(scores, t)
        is_valid = token != INVALID
        lengths = na.where(rows.is_open, na.where(is_valid, t + 1, INVALID), rows.lengths)
        token = na.where(rows.is_open & is_valid, token, self.pad or 0)
        tokens = rows.tokens.at[{self.axis: t}].set(token)
        return Rows(tokens, lengths, rows.is_open & is_valid & ~self.is_end(token))

    def _choose(self, scores: Tensor, t: Tensor) -> Tensor:
        if self.key is None:
            best = scores.argmax(self.vocab, skip_nonfinite=False)
            return na.where(scores.amax(self.vocab).isfinite(), best, INVALID)
        fold_in = partial(jax.random.fold_in, data=t.scalar())
        key = self.key
        if isinstance(key, Tensor):
            key = Tensor(for_each_key(fold_in, key.array), key.names)
        else:
            key = fold_in(key)
        return na.categorical(
            key,
            scores,
            self.vocab,
            temperature=self.temperature,
            top_k=self.top_k,
            top_p=self.top_p,
        )


@dataclass(frozen=True)
class BeamSearch(Search):
    """The search of ``transformers``, with its default of ``early_stopping=False``."""

    beam: str
    beams: int
    length_penalty: Operand

    def start(self) -> Beams:
        rows = self.empty_rows()
        shape = {**rows.lengths.shape, self.beam: self.beams}
        no_scores = na.full(shape, -math.inf)
        return Beams(
            *rows,
            finished_scores=no_scores,
            running=rows.tokens.broadcast_to({**shape, self.axis: self.steps}),
            scores=no_scores.at[{self.beam: 0}].set(0.0),  # The others would repeat the first.
            parents=na.zeros(shape, dtype=int),
        )

    def last_tokens(self, beams: Beams, t: Tensor) -> Tensor:
        return beams.running.narrow(self.axis, t - 1, 1)

    def extend(self, old: Beams, logits: Tensor, t: Tensor) -> Beams:
        beam = self.beam
        scores, parents, token = self._candidates(old, logits)
        texts = old.running.gather(beam, parents).at[{self.axis: t}].set(token)
        has_ended = self.is_end(token) | (t + 1 == self.steps)
        divisor = (t + 1).astype(scores.dtype) ** self.length_penalty
        final_scores = scores / divisor
        has_failed = old.is_open & final_scores.isnan().any(beam)

        # A text that ends counts only if it is among the best `beams` candidates.
        finished = na.where(has_ended & old.is_open, final_scores, -math.inf)
        finished = finished.narrow(beam, 0, self.beams)
        is_better = finished.amax(beam) > old.finished_scores.select(beam, 0)
        best = texts.gather(beam, finished.argmax(beam, skip_nonfinite=False))
        finished, _ = na.concat([old.finished_scores, finished], beam).top_k(beam, self.beams)

        scores, kept = na.where(has_ended, -math.inf, scores).top_k(beam, self.beams)
        may_improve = scores.select(beam, 0) / divisor > finished.select(beam, -1)
        return Beams(
            tokens=na.where(is_better, best, old.tokens),
            lengths=na.where(has_failed, INVALID, na.where(is_better, t + 1, old.lengths)),
            is_open=old.is_open & may_improve & ~has_failed,
            finished_scores=finished,
            running=texts.gather(beam, kept),
            scores=scores,
            parents=parents.gather(beam, kept),
        )

    def _candidates(self, old: Beams, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The best extensions of all beams: enough that ``beams`` of them do not end."""
        size = logits.extent(self.vocab)
        scores = logits.log_softmax(self.vocab).broadcast_to({**old.scores.shape, self.vocab: size})
        scores = old.scores + self.penalised(scores, old.running)
        scores = na.where(old.scores == -math.inf, -math.inf, scores)  # Even if its logits are NaN.
        count = self.beams * min(1 + len(self.ends), size)
        scores, index = scores.merge((self.beam, self.vocab), self.beam).top_k(self.beam, count)
        return scores, index // size, index % size
