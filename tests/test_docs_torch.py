"""The pages whose examples import PyTorch."""

import pytest

from tests.test_docs import WITH_TORCH, as_a_user_would, run_page  # noqa: F401  (a fixture)


@pytest.mark.parametrize("path", WITH_TORCH, ids=lambda path: path.name)
def test_page(path):
    run_page(path)
