"""The tuned forms of convolution, pooling and resampling."""

import traceback
from functools import partial
from pathlib import Path

import jax
import pytest

import named_axis as na
from named_axis.kernels import tuning
from named_axis.kernels.cpu import planar_convolution as planar
from named_axis.kernels.cpu.dense_convolution import as_product, channels_last, group_by_group
from named_axis.kernels.cpu.depthwise_convolution import (
    by_kernel_rows,
    depthwise,
    weight_grad_by_tiles,
    weight_grad_in_one_pass,
)
from named_axis.kernels.cpu.patch_convolution import by_patches
from named_axis.kernels.cpu.pooling import tiled_max_pool, unrolled_max_pool, unrolled_window_sums
from named_axis.kernels.cpu.resampling import (
    by_flat_positions,
    by_products,
    with_axes_leading,
    with_gathered_gradient,
)
from named_axis.kernels.cpu.sharded_convolution import by_taps
from named_axis.kernels.cpu.unfolding import add_by_slices, read_by_slices
from named_axis.kernels.cpu.wide_pooling import bin_maxima_first, maxima_first, strided_window_sums
from named_axis.kernels.gpu.convolution import in_half_precision, sharded_depthwise
from named_axis.kernels.gpu.pooling import xla_max_pool
from named_axis.testing import assert_close
from tests.forms.cases import Case, assert_agrees_with_the_plain_kernel, awkward, half
from tests.helpers import INF, NAN, rand


def convolve(x, weight, op=na.conv, **options):
    return op(x, weight, ("h", "w"), "c", "o", **options)


def convolve_volume(x, weight):
    return x.conv(weight, ("d", "h", "w"), "c", "o", stride=(2, 1, 1), padding=1)


def max_pool(x, **options):
    return x.max_pool(("h", "w"), **options, return_indices=True)


def resize(mode, **extents):
    return lambda x: x.interpolate(extents, mode)


def bin_maxima(target, **options):
    return lambda x: x.adaptive_max_pool(("w", "h"), target, **options, return_indices=True)


def sample(x, grid):
    return x.grid_sample({"h": grid, "w": 0.5 - grid})


IMAGES = dict(n=4, c=2, h=6, w=4)
DENSE = [IMAGES, dict(o=3, c=2, h=3, w=2)]
VOLUMES = [dict(n=2, c=2, d=5, h=3, w=4), dict(o=3, c=2, d=3, h=2, w=2)]
DEPTHWISE = [IMAGES, dict(o=4, c=1, h=3, w=2)]
MANY_GROUPS = [dict(n=2, c=8, h=4, w=3), dict(o=8, c=1, h=3, w=2)]
CHANNELS_LAST = dict(w=4, n=2, h=3, c=2)
GROUPED = [dict(n=2, c=4, h=6, w=3), dict(o=6, c=2, h=3, w=2)]
GROUPED_TRANSPOSED = [dict(n=2, h=3, w=4, c=4), dict(c=4, o=3, h=3, w=2)]
DISJOINT = partial(convolve, stride=(4, 2), padding=(1, 0))
STRIDED = partial(convolve, stride=(2, 1), padding=(1, 2), dilation=(1, 2))
TRANSPOSED = partial(STRIDED, op=na.conv_transpose, padding=1, output_padding=(1, 0))
OVERLAPPING = partial(max_pool, kernel=(3, 2), stride=(2, 1), padding=1, ceil_mode=True)


CASES = [
    Case(by_taps, STRIDED, DENSE),
    Case(by_taps, partial(TRANSPOSED, groups=2), GROUPED_TRANSPOSED),
    # Convolution.
    Case(by_patches, DISJOINT, DENSE),
    Case(by_patches, DISJOINT, [IMAGES, dict(o=3, c=2, h=1, w=1)]),
    Case(by_patches, partial(DISJOINT, op=na.conv_transpose, output_padding=(2, 1)), DENSE),
    Case(by_patches, partial(DISJOINT, op=na.conv_transpose), [CHANNELS_LAST, DENSE[1]]),
    Case(by_patches, partial(STRIDED, groups=2), GROUPED),
    Case(by_patches, partial(convolve, groups=2), [GROUPED[0], dict(o=6, c=2, h=6, w=3)]),
    Case(by_patches, TRANSPOSED, DENSE),
    Case(as_product, STRIDED, DENSE),
    Case(as_product, partial(convolve, padding=1), [dict(IMAGES, h=1), DENSE[1]]),
    Case(depthwise, partial(STRIDED, groups=2), DEPTHWISE),
    Case(depthwise, partial(STRIDED, groups=8), MANY_GROUPS),
    Case(depthwise, partial(TRANSPOSED, groups=2), GROUPED_TRANSPOSED),
    Case(depthwise, STRIDED, DENSE),
    Case(weight_grad_in_one_pass, partial(STRIDED, groups=2), GROUPED, (depthwise,)),
    Case(weight_grad_by_tiles, partial(STRIDED, groups=2), GROUPED, (depthwise,), block=4),
    Case(by_kernel_rows, partial(STRIDED, groups=2, dilation=2), GROUPED, (depthwise,), 8),
    Case(sharded_depthwise, partial(STRIDED, groups=2), DEPTHWISE),
    Case(group_by_group, partial(STRIDED, groups=2), GROUPED),
    Case(group_by_group, partial(TRANSPOSED, groups=2), GROUPED_TRANSPOSED),
    Case(channels_last, STRIDED, DENSE),
    Case(channels_last, TRANSPOSED, DENSE),
    Case(channels_last, convolve, [IMAGES, dict(o=1, c=2, h=3, w=2)]),
    Case(planar.by_phases, STRIDED, DENSE, (channels_last,)),
    Case(planar.by_phases, TRANSPOSED, DENSE, (channels_last,)),
    Case(planar.by_planes, convolve_volume, VOLUMES, (channels_last,)),
    Case(planar.weight_grad_by_planes, convolve_volume, VOLUMES, (channels_last,)),
    Case(planar.with_extra_rows, STRIDED, DENSE, (channels_last,)),
    Case(planar.padded_first, convolve, DENSE, (channels_last,)),
    Case(planar.weight_grad_in_blocks, STRIDED, DENSE, (channels_last,), block=12),
    Case(in_half_precision, partial(STRIDED, groups=2), DEPTHWISE, prepare=half, tolerance=0.02),
    # Pooling.
    Case(tiled_max_pool, partial(max_pool, kernel=(2, 3), stride=3), [IMAGES], prepare=awkward),
    Case(tiled_max_pool, partial(max_pool, kernel=2), [IMAGES], prepare=awkward),
    Case(unrolled_max_pool, partial(OVERLAPPING, dilation=(2, 1)), [IMAGES], prepare=awkward),
    Case(xla_max_pool, OVERLAPPING, [dict(w=4, n=4, h=6, c=2)], prepare=awkward),
    Case(
        unrolled_window_sums,
        lambda x: x.avg_pool(("h", "w"), (3, 2), (2, 1), padding=1, ceil_mode=True),
        [IMAGES],
    ),
    Case(maxima_first, OVERLAPPING, [IMAGES], prepare=awkward),
    Case(maxima_first, partial(max_pool, kernel=3, stride=1), [IMAGES], prepare=awkward),
    Case(bin_maxima_first, bin_maxima((3, 4)), [IMAGES], prepare=awkward),
    Case(bin_maxima_first, bin_maxima((3, 4), skip_nonfinite=False), [IMAGES], prepare=awkward),
    Case(bin_maxima_first, bin_maxima(2), [IMAGES], (maxima_first,), prepare=awkward),
    Case(strided_window_sums, lambda x: x.avg_pool("t", 9, 1, padding=2), [dict(t=8, n=2)]),
    Case(strided_window_sums, lambda x: x.avg_pool("t", 5, 2, padding=1), [dict(n=2, t=20)]),
    Case(
        maxima_first, lambda x: x.max_pool("t", 9, 1, padding=1), [dict(n=3, t=9)], prepare=awkward
    ),
    Case(
        strided_window_sums,
        lambda x: x.avg_pool(("h", "w"), (5, 2), (2, 3), padding=1, ceil_mode=True),
        [IMAGES],
    ),
    # Unfolding.
    Case(
        read_by_slices,
        lambda x: x.unfold2d("c", ("h", "w"), "p", 3, stride=(2, 1), padding=1),
        [IMAGES],
    ),
    Case(read_by_slices, lambda x: x.unfold("t", "k", 2, 4, dilation=2), [dict(t=12, c=2)]),
    Case(
        add_by_slices,
        lambda x: x.fold("h", "w", 13, dilation=2).fold("n", "c", 9, 2),
        [dict(IMAGES, h=7)],
    ),
    Case(add_by_slices, lambda x: x.fold("t", "k", 42), [dict(t=3, k=40)]),
    # Resampling.
    Case(by_flat_positions, sample, [IMAGES, dict(n=4, p=5)]),
    Case(with_gathered_gradient, resize("nearest", h=4, w=9), [IMAGES]),
    Case(with_gathered_gradient, resize("nearest-exact", h=12, w=3), [IMAGES]),
    Case(by_products, resize("linear", t=70), [dict(n=2, t=5)], block=1, prepare=abs),
    Case(with_axes_leading, resize("cubic", w=7, h=4), [IMAGES]),
    Case(by_products, resize("linear", h=4, c=3), [IMAGES], prepare=abs),
    Case(by_products, resize("linear", h=9, w=7), [IMAGES], prepare=awkward),
    Case(by_products, resize("linear", h=9, w=10), [dict(n=2, h=4, w=8)], prepare=abs),
    Case(by_products, resize("area", h=5, w=3), [IMAGES], prepare=awkward),
    Case(by_products, resize("area", h=2, w=3), [dict(n=2, h=19, w=4)], prepare=awkward),
    Case(by_products, resize("cubic", h=23, w=31), [dict(n=2, h=11, w=13)], block=2, prepare=abs),
    Case(by_products, resize("linear", h=11, w=9), [dict(h=47, w=50, c=2)], block=2, prepare=abs),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_form_agrees_with_the_plain_kernel(case):
    assert_agrees_with_the_plain_kernel(case)


@pytest.mark.parametrize("case", [case for case in CASES if not case.within], ids=str)
def test_a_portable_program_has_only_ordinary_primitives(case):
    operands = [case.prepare(rand(seed, **shape)) for seed, shape in enumerate(case.shapes)]
    with na.portable():
        program = str(jax.make_jaxpr(lambda *xs: jax.jvp(case.call, xs, xs))(*operands))
    ordinary = "conv_general_dilated", "reduce_window", "gather", "scatter"
    assert any(name in program for name in ordinary)
    for primitive in ("platform_index", "optimization_barrier", "linear_map"):
        assert primitive not in program


def test_conv_reaches_lax_in_at_most_ten_frames(monkeypatch):
    package = Path(na.__file__).parent
    depths = []

    def counting(*arguments, convolve=jax.lax.conv_general_dilated):
        stack = traceback.extract_stack()
        depths.append(sum(Path(frame.filename).is_relative_to(package) for frame in stack))
        return convolve(*arguments)

    monkeypatch.setattr(jax.lax, "conv_general_dilated", counting)
    with na.portable():  # No other test has these extents, so the kernel is traced.
        na.conv(rand(c=2, t=37), rand(1, o=3, c=2, t=11), "t", "c", "o")
    (depth,) = depths
    assert 0 < depth <= 10


def test_the_backward_pass_of_a_form_traces_no_other_platform():
    """Its choice of a loop is for the CPU alone, so the one switch is that of the forward pass."""
    x, weight = rand(n=2, c=1, d=3, h=3, w=3), rand(1, o=2, c=1, d=2, h=2, w=2)

    def switches(f):
        return str(jax.make_jaxpr(f)(x, weight)).count("platform_index")

    assert switches(na.grad(lambda x, weight: convolve_volume(x, weight).sum(), (0, 1))) == 1


def test_the_named_jvp_transposes_a_convolution_with_channels_first(run):
    primals, tangents = ([rand(seed + i, **s) for i, s in enumerate(DENSE)] for seed in (0, 2))
    with na.portable():
        expected = jax.jvp(convolve, primals, tangents)
    assert_close(run(partial(na.jvp, convolve), primals, tangents), expected, atol=1e-5)


def test_xlas_max_pool_gives_the_gradient_to_the_first_nan():
    x = na.Tensor([1, NAN, 5, NAN, -INF, -INF, -INF, -INF], "t")
    with tuning.force(xla_max_pool):
        gradient = na.grad(lambda x: x.max_pool("t", 4).sum())(x)
    assert gradient.to_list() == [0, 1, 0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("kernel", [64, 4096])
def test_a_nan_wins_in_a_large_window(kernel):
    values = rand(n=4, t=4096).to_numpy().copy()
    values[1, 70] = values[2, 0] = NAN
    expected = values.reshape(4, -1, kernel).max(-1)
    assert_close(
        na.Tensor(values, ("n", "t")).max_pool("t", kernel), na.Tensor(expected, ("n", "t"))
    )


@pytest.mark.parametrize(("extent", "count"), [(50_000, 99), (128, 50_000)])
def test_the_constants_of_a_resize_are_of_the_order_of_its_longer_axis(extent, count):
    x = jax.eval_shape(lambda: na.zeros({"t": extent}))
    program = jax.jit(resize("area", t=count)).lower(x).as_text()
    assert len(program) < 20 * 8 * max(extent, count)  # A float is eight hexadecimal digits.


def test_a_large_window_is_pooled_with_a_symbolic_batch():
    def pool(values):
        return na.Tensor(values, ("n", "t")).max_pool("t", 64)

    free = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 128"), "float32")
    values = rand(n=3, t=128).to_numpy()
    (found,) = jax.export.export(jax.jit(lambda x: jax.tree.leaves(pool(x))))(free).call(values)
    assert found.tolist() == values.reshape(3, 2, 64).max(-1).tolist()
