"""Connectionist temporal classification."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from named_axis.kernels.elementwise.masks import invalid_unless
from named_axis.kernels.folding import over_rows
from named_axis.kernels.integers import as_index
from named_axis.kernels.losses.reduction import loss_dtypes, reduced
from named_axis.kernels.precision import DType
from named_axis.kernels.varying import vary_like

_Pair = tuple[Array, Array]


@jax.custom_jvp
def _log_add(a: Array, b: Array) -> Array:
    # Both may be -inf. At a tie the maximum has the whole slope, which matters because a second
    # derivative of a scan differentiates this code and not the rule.
    gap = jnp.where(a == b, 0, jnp.abs(a - b))
    return jnp.maximum(a, b) + jnp.log(1 + jnp.exp(-gap))


@_log_add.defjvp
def _log_add_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # This saves one residual for each state, and leaves only products in the backward scan.
    a, b = primals
    share = lax.logistic(jnp.where((a == b) & jnp.isinf(a), 0, a - b))
    return _log_add(*primals), tangents[1] + share * (tangents[0] - tangents[1])


def _log_likelihood(at_blank: Array, at_labels: Array, labels: Array, lengths: Array) -> Array:
    """The forward recursion. Emissions are ``(time, 1, row)`` and ``(time, label, row)``.

    State ``j`` of ``blanks`` has emitted ``j`` labels and then a blank; state ``j`` of ``emitted``
    has just emitted label ``j``. Each state then has only two predecessors.
    """
    may_skip_blank = labels != jnp.roll(labels, 1, 0)
    never = vary_like(jnp.full((1, labels.shape[1]), -jnp.inf, at_blank.dtype), at_labels)

    def step(states: _Pair, frame: _Pair) -> tuple[_Pair, None]:
        blanks, emitted = states
        blank_emission, label_emissions = frame
        done = _log_add(blanks, jnp.concatenate([never, emitted]))
        ready = jnp.where(may_skip_blank, done[:-1], blanks[:-1])
        return (done + blank_emission, _log_add(emitted, ready) + label_emissions), None

    emitted = jnp.broadcast_to(never, labels.shape)
    blanks = jnp.concatenate([jnp.zeros_like(never), emitted])
    (blanks, emitted), _ = lax.scan(step, (blanks, emitted), (at_blank, at_labels))
    done = _log_add(blanks, jnp.concatenate([never, emitted]))
    return jnp.take_along_axis(done, lengths[None], 0, mode="clip")[0]


def _emissions(
    log_probs: Array, labels: Array, blank: Array, input_lengths: Array, valid: Array
) -> _Pair:
    """From ``(row, class, time)``, the log-probabilities of the blank and of each label."""
    at_labels = jax.vmap(lambda row, ids: row.at[ids].get(mode="clip"))(log_probs, labels)
    at_blank = lax.dynamic_slice_in_dim(log_probs, blank, 1, 1)
    # An invalid row may have no path and so a zero cotangent. Make its gradient NaN here.
    at_blank = invalid_unless(at_blank, valid[:, None, None])
    # After its last frame a row emits blanks with certainty, which changes nothing.
    in_use = jnp.arange(log_probs.shape[-1])[:, None, None] < input_lengths[None, None]
    return jnp.where(in_use, at_blank.T, 0), jnp.where(in_use, at_labels.T, -jnp.inf)


def ctc(
    log_probs: Array,
    labels: Array,
    input_lengths: Array,
    target_lengths: Array,
    keep: Array | None,
    blank: Array,
    *,
    zero_infinity: bool,
    reduction: str,
    dtype: DType | None,
) -> Array:
    """``log_probs`` is ``(*rows, class, time)``, and ``labels`` is ``(*rows, label)``."""
    dtype, work = loss_dtypes(dtype, log_probs)
    log_probs = lax.convert_element_type(log_probs, work)
    *shape, classes, time = log_probs.shape
    longest = labels.shape[-1]
    kept_rows = jnp.broadcast_to(True if keep is None else keep, shape)

    def per_row(lengths: Array) -> Array:
        return jnp.where(kept_rows, jnp.broadcast_to(as_index(lengths), shape), 0)

    def of_rows(
        log_probs: Array, labels: Array, input_lengths: Array, target_lengths: Array
    ) -> Array:
        listed = jnp.arange(longest)[None] < target_lengths[:, None]
        valid = (~listed | ((labels >= 0) & (labels < classes) & (labels != blank))).all(1)
        valid &= (input_lengths >= 0) & (input_lengths <= time)
        valid &= (target_lengths >= 0) & (target_lengths <= longest)
        labels = jnp.where(listed, labels, blank)

        at_blank, at_labels = _emissions(log_probs, labels, blank, input_lengths, valid)
        losses = -_log_likelihood(at_blank, at_labels, labels.T, target_lengths)
        losses = jnp.where(losses == jnp.inf, 0 if zero_infinity else jnp.inf, losses)
        losses = invalid_unless(losses, valid)
        if reduction == "mean":
            losses /= jnp.maximum(target_lengths, 1).astype(losses.dtype)
        return losses

    labels = jnp.broadcast_to(as_index(labels), (*shape, longest))
    lengths = per_row(input_lengths), per_row(target_lengths)
    losses = over_rows(of_rows, len(shape), log_probs, labels, *lengths)
    return reduced(losses, None, keep, reduction).astype(dtype)
