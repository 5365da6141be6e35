import sysconfig

import pytest

import named_axis as na
from tests.helpers import ROOT, python


def test_importing_is_light_and_sets_nothing():
    python(
        "-c",
        "import os, sys, jax\n"
        "before = dict(os.environ), dict(jax.config.values)\n"
        "from named_axis import losses\n"
        "assert not {'flax', 'torch', 'matplotlib'} & set(sys.modules)\n"
        "assert dict(os.environ) == before[0]\n"
        "assert all(jax.config.values[name] == value for name, value in before[1].items())\n",
    )


def test_a_bare_checkout_finds_the_sub_packages():
    # -S keeps an editable install's import hook out, but not the packages beside it.
    code = "from named_axis import losses; print(losses.__file__)"
    found = python("-S", "-c", code, PYTHONPATH=sysconfig.get_path("purelib")).stdout
    assert found.strip() == str(ROOT / "losses" / "__init__.py")


@pytest.mark.parametrize("name", na.__all__)
def test_a_method_is_the_function_of_its_name(name):
    method = getattr(na.Tensor, name, None)
    if name in ("grad", "real", "imag"):
        assert isinstance(method, property)
    else:
        assert method is None or method is getattr(na, name)
