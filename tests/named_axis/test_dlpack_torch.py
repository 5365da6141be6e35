"""DLPack, to and from PyTorch and NumPy."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import named_axis as na
from tests.helpers import close, t

YX = "y", "x"


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "bool", "complex64"])
def test_a_round_trip_keeps_values_and_dtype(dtype, copy):
    source = torch.arange(6).reshape(3, 2).to(getattr(torch, dtype)).T
    x = na.from_dlpack(source, YX, copy=copy)
    assert (x.names, x.dtype) == (YX, jnp.dtype(dtype))
    torch.testing.assert_close(torch.from_dlpack(x), source, rtol=0, atol=0)


@pytest.mark.parametrize("copy", [True, False])
def test_gaps_repeats_and_read_only_memory_are_read(copy):
    grid = torch.arange(12.0).reshape(3, 4)
    for source in (grid[:, ::2], grid[:1].expand(2, 4), np.broadcast_to(grid.numpy(), (3, 4))):
        close(na.from_dlpack(source, YX, copy=copy), np.asarray(source))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_copy_outlives_a_write(dtype):
    source = torch.ones(64, dtype=dtype)
    x = na.from_dlpack(source, "i")
    source.zero_()
    close(x, np.ones(64))


@pytest.mark.parametrize("copy", [True, False])
def test_a_lazily_negated_view_keeps_its_sign(copy):
    close(na.from_dlpack(torch.tensor([1 + 2j]).conj().imag, "i", copy=copy), [-2.0])


def test_memory_is_shared_on_request():
    source = torch.ones(64)
    x = na.from_dlpack(source, "i", copy=False)
    assert torch.from_dlpack(x).data_ptr() == source.data_ptr()


def test_numpy_reads_the_stored_order():
    x = t([[1, 2, 3], [4, 5, 6]], "y x")
    assert np.from_dlpack(x.permute("x", "y")).tolist() == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize("copy", [True, False])
def test_int64_is_narrowed_only_if_it_fits(copy):
    assert na.from_dlpack(torch.tensor([7]), "i", copy=copy).dtype == np.int32
    with pytest.raises(ValueError, match="do not fit"):
        na.from_dlpack(torch.tensor([2**40]), "i", copy=copy)


def test_a_gradient_is_not_dropped_unseen():
    with pytest.raises(BufferError, match="detach"):
        na.from_dlpack(torch.ones(2, requires_grad=True), "i")
    with pytest.raises(TypeError, match="detach"):
        np.from_dlpack(t([1.0]).with_grad())


def test_what_is_no_foreign_array_is_refused():
    with pytest.raises(TypeError, match="__dlpack__, but got list"):
        na.from_dlpack([1.0], "i")
    with pytest.raises(TypeError, match="has names already"):
        na.from_dlpack(t([1.0]), "j")
    with pytest.raises(na.AxisError, match="one name for each axis"):
        na.from_dlpack(torch.ones(2, 2), "i")
