"""Grids, pixel shuffles, local norms and antialiased resizing."""

from tests.opinfo.positional import axes_of, renamed
from tests.opinfo.registry import NotExpressible, translates


# In float32, PyTorch's cubic gradient by the grid is off by 4e-5 where it is exactly 0.
@translates("F.grid_sample", in_float64=True)
def grid_sample(x, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    batch, _, *spatial = axes_of(x)
    coordinates = renamed(grid, (batch, *spatial, "which")).unstack("which")
    grid = dict(zip(spatial, reversed(coordinates), strict=True))
    return x.grid_sample(grid, mode, padding_mode=padding_mode, align_corners=align_corners)


# In three dimensions, both libraries' float32 gradients by the grid are off by 2e-4.
@translates("grid_sampler_2d grid_sampler_3d", in_float64=True)
def grid_sampler(x, grid, mode, padding_mode, align_corners):
    mode = ("linear", "nearest", "cubic")[mode]
    padding_mode = ("zeros", "border", "reflection")[padding_mode]
    return grid_sample(x, grid, mode, padding_mode, align_corners)


@translates("F.pixel_shuffle")
def pixel_shuffle(x, upscale_factor):
    channel, *spatial = axes_of(x)[-3:]
    return x.pixel_shuffle(channel, spatial, upscale_factor)


@translates("F.pixel_unshuffle")
def pixel_unshuffle(x, downscale_factor):
    channel, *spatial = axes_of(x)[-3:]
    return x.pixel_unshuffle(channel, spatial, downscale_factor)


@translates("F.local_response_norm")
def local_response_norm(x, size, **options):
    return x.local_response_norm(axes_of(x)[1], size, **options)


@translates("_upsample_bilinear2d_aa")
def antialiased(x, output_size, align_corners, scale_factors=None, scales_h=None, scales_w=None):
    spatial = axes_of(x)[2:]
    options = dict(mode="linear", align_corners=align_corners, antialias=True)
    if output_size is None:
        return x.interpolate(scale_factor=dict(zip(spatial, scale_factors, strict=True)), **options)
    if (scales_h or scales_w) and not align_corners:
        raise NotExpressible("both a size and a scale factor, which F.interpolate also refuses")
    return x.interpolate(dict(zip(spatial, output_size, strict=True)), **options)
