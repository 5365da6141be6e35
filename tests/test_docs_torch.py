"""The pages whose examples import PyTorch."""

import pytest

from tests.test_docs import WITH_TORCH, run_page


@pytest.mark.parametrize("path", WITH_TORCH, ids=lambda path: path.name)
def test_page(path):
    run_page(path)
