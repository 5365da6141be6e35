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

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import jax
from jax import lax

from named_axis.kernels.shards import may_be_sharded
from named_axis.kernels.sizes import known_above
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

FENCE = Form(platform="cpu", unsharded=True)
"""A kernel is compiled apart from its neighbours. Fused with a transposition or a padding, a long
sum is not vectorised, and takes up to ten times as long. JAX 0.10 fuses across a barrier."""

# Convolution.


def _has_few_taps(taps: int) -> bool:
    """Beyond a 7x7 window, a slice for each tap compiles too slowly."""
    return taps <= 49


def _has_small_images(taps: int, columns: int, inputs: int, outputs: int, weights: int) -> bool:
    if not _has_few_taps(taps) or min(inputs, outputs) < 16:
        return False
    patches = columns * (weights // outputs)
    return columns <= 4 * outputs and patches <= max(2**22, 2 * weights)


CONV_AS_PRODUCT = Form(platform="cpu", when=_has_small_images, unsharded=True)
"""One matrix product, for images that are small beside the weight. XLA would copy the weight into
another layout for each pass, and take a slow path besides."""

PATCH_CONV = Form(platform="cpu", unsharded=True)
"""Windows that do not overlap are a reshape and one matrix product: 1x1, or a patch embedding."""

POINTWISE_BY_EXAMPLE = Form(
    when=lambda positions, inputs, outputs: (
        known_above(positions, 1) and known_above(2 * positions, min(inputs, outputs))
    )
)
"""Within ``PATCH_CONV``: a product for each example, so that channels stay first. It copies the
weight for each, so the images have to be large beside it."""


def _has_narrow_groups(taps: int, groups: int, width: int) -> bool:
    return width <= min(groups, 8) and taps <= 16 and taps * width <= 81


DEPTHWISE_CONV = Form(platform="cpu", when=_has_narrow_groups)
"""Groups of one channel or a few as a sum of shifted slices, in place of XLA's grouped convolution.
It has a term for each channel of a group and each of ``taps``: those that have to be unrolled."""

DEPTHWISE_BY_ROWS = Form(platform="cpu", when=lambda terms: terms > 81, unsharded=True)
"""Within ``DEPTHWISE_CONV``: a loop over the rows of a kernel that is too large to unroll."""

DEPTHWISE_CHANNELS_LAST = Form(
    platform="cpu",
    when=lambda groups, row, is_strided: groups >= 8 and (is_strided or not known_above(row, 15)),
)
"""Within ``DEPTHWISE_CONV``: the last axis is the one that is vectorised, so it should be long, and
read without a stride."""

DEPTHWISE_GRAD_BY_TILES = Form(platform="cpu", unsharded=True, block=64)
"""Within ``DEPTHWISE_CONV``: the weight's gradient as a sum of shifted slices too, over tiles of
at most this many positions. A reduction for each tap is several times slower."""

GROUP_BY_GROUP_CONV = Form(platform="cpu", unsharded=True)
"""Wider groups as a loop of dense convolutions. The gradient of XLA's grouped convolution is up to
a hundred times slower."""

CHANNELS_LAST_CONV = Form(platform="cpu")
"""Gradients with no convolution that is not channels-last. XLA rewrites other layouts into that one
only outside loops and branches. Inside, as in a scan over layers, they are fifty times slower."""

UNFUSED_CONV = Form(when=lambda transposed: transposed, unsharded=True)
"""Within ``CHANNELS_LAST_CONV``: barriers keep the neighbours out of its transpositions, where they
would be computed again for each, and not vectorised. JAX 0.10 fuses across a barrier. Where the
channels are last already, barriers only cost time."""

CONV_BY_PHASES = Form(when=lambda phases: phases <= 16, unsharded=True)
"""Within ``CHANNELS_LAST_CONV``: a transposed convolution, or the input's gradient of a strided
one, as a plain convolution for each phase of the stride. XLA's own multiplies by the zeros that it
puts between the inputs."""

CONV_BY_PLANES = Form(unsharded=True)
"""Within ``CHANNELS_LAST_CONV``: a volume as a batch of planes, once for each tap along its depth.
XLA's own convolution over three axes is three to six times slower."""


def _runs_on_one_core(rows: int, input_rows: int, inputs: int, outputs: int) -> bool:
    is_cheap = input_rows + 1 <= 1.2 * rows
    return jax.__version_info__ < (0, 11) and is_cheap and inputs >= 16 and 16 <= outputs <= 64


OVERHANGING_CONV = Form(when=_runs_on_one_core, unsharded=True)
"""Within ``CHANNELS_LAST_CONV``: a result with more rows than the input goes to Eigen. In JAX 0.10,
YNNPACK runs up to 64 channels on one core: 3x3 on 32x64x24x24 takes 13 ms, and Eigen 8. In 0.12,
YNNPACK takes 8 too."""

PADDED_CONV = Form()
"""Within ``CHANNELS_LAST_CONV``: the input is padded first where the result or the kernel is larger
than it. XLA would keep such a convolution from YNNPACK."""


def _is_large_and_wide(sizes: list[int], inputs: int, outputs: int, results: int) -> bool:
    multiplications = results * inputs * math.prod(sizes)
    return sizes[-1] <= 8 and outputs >= 64 and multiplications > 2 * 10**8


CONV_GRAD_BLOCKS = Form(when=_is_large_and_wide, unsharded=True, block=1280)
"""Within ``CHANNELS_LAST_CONV``: the weight's gradient from this many positions at a time, which
stay in the cache: 3x3 on 32x64x24x24 takes 12 ms, and 26 as one convolution. A small or a narrow
one gains too little to pay for compiling the loop."""

TRANSPOSED_CONV_GRAD = Form(
    when=lambda is_dilated, inputs, outputs: is_dilated or outputs < min(inputs, 32)
)
"""Within ``CHANNELS_LAST_CONV``: the weight's gradient from that of the transposed convolution.
That dilates no input, and vectorises over the input's channels where the result has few."""

WIDENED_CONV = Form(platform="cpu")
"""XLA's own convolution, with half precision computed in float32 as in the CPU's other forms."""

# Pooling.

TILED_MAX_POOL = Form(platform="cpu", when=_has_few_taps)
"""Shifted slices are compared. No windows overlap, so the gradient is one select for each tap."""

HALVING_MAX_POOL_GRAD = Form(when=lambda axes: axes > 1)
"""Within ``TILED_MAX_POOL``: one select over a broadcast, where several axes are halved exactly."""

UNROLLED_MAX_POOL = Form(platform="cpu", when=_has_few_taps)
"""Shifted slices are compared, and the gradient scatters. With selects, XLA would redo the
comparisons for every overlap."""

FLAT_MAX_POOL_GRAD = Form(unsharded=True)
"""Within ``UNROLLED_MAX_POOL``: one index for each element, where a batched gather has one for each
axis."""

XLA_MAX_POOL = Form(platform=ACCELERATORS)
"""XLA's own pooling, whose gradient is a select-and-scatter. The reference scatters by index."""

UNROLLED_AVG_POOL = Form(platform="cpu", when=_has_few_taps)
"""Shifted slices are added, forward and backward."""

# Resampling.

AREA_AS_MEAN = Form()
"""Bins of one size need no gather: they are a reshape and a mean."""

NEAREST_AS_REPEAT = Form()
"""A whole factor needs no gather."""

RESAMPLE_AS_PRODUCT = Form(platform="cpu", unsharded=True, block=32)
"""A matrix product along each axis, and along a long one for each tile of about ``block``
positions. XLA fuses gathers with the next op, which makes them up to ten times slower."""

GATHERED_ROWS = Form(when=lambda taps, row: taps <= 8 and row >= 8)
"""Within ``RESAMPLE_AS_PRODUCT``: the step on the smallest array gathers whole rows, which saves
two transposes. A product stands between it and the large array, so nothing large fuses with it."""

LEADING_RESAMPLE = Form(platform="cpu")
"""With the resampled axes leading, every tap reads a long contiguous run. The gradient gathers too,
where JAX's own would scatter."""

UNROLLED_BAND = Form(platform="cpu", when=lambda taps: taps <= 8)
"""A gather for each tap, added up, in place of one gather and a reduction."""
