"""Where a Tensor meets one of PyTorch's."""

import pytest
import torch

import named_axis as na
from tests.helpers import close, t


@pytest.mark.parametrize("foreign", [torch.tensor(2.0), torch.nn.Parameter(torch.tensor(2.0))])
def test_a_torch_tensor_is_called_by_its_name(run, foreign):
    for f in (lambda x: x * foreign, lambda x: foreign * x, lambda x: na.outer(x, foreign)):
        with pytest.raises(TypeError, match=r"PyTorch's .*t\.detach\(\)\.cpu\(\)\.numpy\(\)"):
            run(f, t([1.0]))
    close(t([1.0]) * na.Tensor(foreign.detach().cpu().numpy(), ()), [2])


def test_a_torch_dtype_is_no_device():
    with pytest.raises(TypeError, match="astype"):
        t([1.0]).to(torch.float16)
