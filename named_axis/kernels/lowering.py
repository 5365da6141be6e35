"""The one place that chooses between a kernel's reference form and its tuned forms.

The reference is what a good JAX programmer would write. A tuned form gives the same result, and has
an entry in the table below that says where it pays. A kernel offers its forms in order of
preference, and says only where each is correct::

    return lowering.choose(
        lowering.CDIST_PRODUCT.offer(by_product, valid=p == 2, rows=m, columns=n),
        reference=by_differences,
        operands=(a, b),
    )
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import jax
from jax import export, lax

Result = TypeVar("Result")

portable = jax.make_user_context(False)
"""True while a network is recorded: ``jax.export`` refuses calls that XLA may change or remove."""


def known_above(size: int, limit: int) -> bool:
    """Whether ``size > limit``. A size that ``jax.export`` leaves free counts as small."""
    return not export.is_symbolic_dim(size) and size > limit


def is_static(*sizes: int) -> bool:
    """Whether ``jax.export`` leaves none of the sizes free."""
    return not any(map(export.is_symbolic_dim, sizes))


def on_one_device() -> bool:
    return jax.device_count() == 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Form:
    """Where a tuned form pays."""

    platform: str | None = None
    """The one platform that gets it, as ``lax.platform_dependent`` names it. None is all."""
    when: Callable[..., bool] = lambda: True
    """Whether it pays at the sizes given to ``offer``. It may also read JAX's version."""
    unsharded: bool = False
    """Whether it folds or loops over axes. On a sharded axis, either costs an all-gather."""
    block: int | None = None
    """How much one step of its loop takes on. Its function gets this as ``block=``."""
    block_on: Mapping[str, int] = field(default_factory=dict)
    """The platforms on which ``block`` is another number."""

    def offer(
        self, run: Callable[..., Result], /, *, valid: bool = True, **sizes: Any
    ) -> Offer[Result]:
        """``run`` as this form, for ``choose``. ``valid`` is whether it is correct in this call."""
        return Offer(self, run, valid, sizes)


class Offer(NamedTuple, Generic[Result]):
    form: Form
    run: Callable[..., Result]
    valid: bool
    sizes: dict[str, Any]


class _Forced(NamedTuple):
    forms: frozenset[Form]
    block: int | None


_forced = jax.make_user_context(None)


@contextmanager
def force(*forms: Form, block: int | None = None) -> Iterator[None]:
    """Use these forms wherever they are valid, and no others. With none, use the references.

    This is for tests, and ignores platform, size and sharding. ``block`` replaces the table's, so
    that a loop takes several steps at a small size. ``jit`` traces afresh within it.
    """
    with _forced(_Forced(frozenset(forms), block)):
        yield


def choose(
    *offers: Offer[Result], reference: Callable[..., Result], operands: tuple[Any, ...]
) -> Result:
    """Call the first of the offers that is valid and pays, or else the reference, on ``operands``.

    Operands are arrays, None or pytrees of them. Where platforms differ, the form of each is
    traced, and only that of the platform which is compiled for is kept.
    """

    def bound(offer: Offer[Result], block: int | None) -> Callable[..., Result]:
        return offer.run if offer.form.block is None else partial(offer.run, block=block)

    valid = [offer for offer in offers if offer.valid]
    if (forced := _forced.value) is not None:
        for offer in valid:
            if offer.form in forced.forms:
                return bound(offer, forced.block or offer.form.block)(*operands)
        return reference(*operands)

    may_be_sharded = jax.device_count() > 1  # A tracer on an Auto mesh does not show its sharding.
    branches: dict[str, Callable[..., Result]] = {}
    for offer in valid:
        form = offer.form
        if (form.unsharded and may_be_sharded) or not form.when(**offer.sizes):
            continue
        for platform, block in form.block_on.items():
            branches.setdefault(platform, bound(offer, block))
        branches.setdefault(form.platform or "default", bound(offer, form.block))
        if form.platform is None:
            break
    default = branches.pop("default", reference)
    if not branches:
        return default(*operands)
    result: Result = lax.platform_dependent(*operands, default=default, **branches)
    return result


# The table. Each form has a case in tests/named_axis/test_lowering.py.

# Products.

FOLDED_PRODUCT = Form(unsharded=True)
"""Rows, columns and summed axes are each folded into one, which makes it a plain matrix product."""

ROW_PRODUCT = Form(unsharded=True)
"""One row, as in decoding, with the weight on the left. On the right, JAX 0.12 is up to 5 times
slower."""

# Draws.

FLAT_DRAW = Form(unsharded=True)
"""Drawn flat and reshaped, the same values compile up to ten times faster."""

# Losses.

VOCABULARY_CHUNKS = Form(block=2**20)
"""A linear layer's cross-entropy from this many logits at a time, so that no pass holds them all.
That is 4 MiB: on the CPU, scratch memory above 32 MiB is mapped afresh on each call."""

# Recurrent layers.
