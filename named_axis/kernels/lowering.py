"""The one place that chooses between a kernel's reference form and its tuned forms.

The reference is what a good JAX programmer would write. A tuned form computes the same thing, and
has an entry in the table below that says where it pays. A kernel offers its forms in order
of preference, and says only where each is correct::

    return lowering.choose(
        lowering.CDIST_PRODUCT.offer(by_product, valid=p == 2, rows=m, columns=n),
        reference=by_differences,
        operands=(a, b),
    )
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import jax
from jax import lax

from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.tuning import _OTHER_PLATFORMS, ACCELERATORS, _forced, _platforms

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False, kw_only=True)
class Form:
    """Where a tuned form pays."""

    platform: str | None = None
    """What gets it: ``"cpu"``, ``"cuda"``, ``"tpu"`` or ``ACCELERATORS``. None is all."""
    when: Callable[..., bool] = lambda: True
    """Whether it pays at the sizes given to ``offer``. It may also read JAX's version."""
    unsharded: bool = False
    """Whether it folds or loops over axes. On a sharded axis, either costs an all-gather."""
    block: int | None = None
    """How much one step of its loop takes on. Its function gets this as ``block=``."""

    def offer(
        self, run: Callable[..., Result], /, *, valid: bool = True, **sizes: Any
    ) -> Offer[Result]:
        """``run`` as this form, for ``choose``. ``valid`` is whether it is correct in this call."""
        return Offer(self, run, valid, sizes)

    def reaches(self, platform: str) -> bool:
        if self.platform == ACCELERATORS:
            return platform != "cpu"
        return self.platform in (None, platform)


class Offer(NamedTuple, Generic[Result]):
    form: Form
    run: Callable[..., Result]
    valid: bool
    sizes: dict[str, Any]


def choose(
    *offers: Offer[Result],
    reference: Callable[..., Result],
    operands: tuple[Any, ...],
    saves_operands: bool = False,
) -> Result:
    """Call the first of the offers that is valid and pays, or else the reference, on ``operands``.

    Operands are arrays, None or pytrees of them. Where platforms differ, the form of each is
    traced, and only that of the platform which is compiled for is kept. A choice within a
    form knows its platform, and traces no other's.

    ``saves_operands`` says that the backward pass needs nothing else, as with a product. JAX would
    otherwise save copies of them from within the choice, and in a scan stack a copy of the weights.
    """

    def bound(offer: Offer[Result], block: int | None) -> Callable[..., Result]:
        return offer.run if offer.form.block is None else partial(offer.run, block=block)

    valid = [offer for offer in offers if offer.valid]
    if (forced := _forced.value) is not None:
        for offer in valid:
            if offer.form in forced.forms:
                return bound(offer, forced.block or offer.form.block)(*operands)
        return reference(*operands)

    remaining = _platforms.value
    branches: dict[tuple[str, ...], Callable[..., Result]] = {}
    for offer in valid:
        form = offer.form
        if (form.unsharded and may_be_sharded(operands)) or not form.when(**offer.sizes):
            continue
        if takers := tuple(filter(form.reaches, remaining)):
            branches[takers] = bound(offer, form.block)
        remaining = tuple(name for name in remaining if not form.reaches(name))
    if remaining:
        branches[remaining] = reference
    if len(branches) == 1:
        (only,) = branches.values()
        return only(*operands)
    run = partial(_by_platform, branches)
    return (jax.checkpoint(run, prevent_cse=False) if saves_operands else run)(*operands)


def _by_platform(
    branches: Mapping[tuple[str, ...], Callable[..., Result]], *operands: Any
) -> Result:
    """Call the branch whose platforms include the one that is compiled for."""

    def on(platforms: tuple[str, ...]) -> Callable[..., Result]:
        def run(*operands: Any) -> Result:
            with _platforms(platforms):
                return branches[platforms](*operands)

        return run

    *named, last = sorted(branches, key=lambda platforms: _OTHER_PLATFORMS in platforms)
    by_name: dict[str, Callable[..., Result]] = {}
    for platforms in named:
        by_name |= dict.fromkeys(platforms, on(platforms))
    result: Result = lax.platform_dependent(*operands, default=on(last), **by_name)
    return result


# The table. Each form has a case in tests/named_axis/test_lowering.py.
#
# A form that was tuned on the CPU is for the CPU alone, or is reached only within one that is. What
# reaches an accelerator is a better algorithm on any hardware, or bounds memory in large steps.
