"""The mechanism that chooses a form, and what holds for every form."""

import ast

import jax
import numpy as np
import pytest

import named_axis as na
from named_axis.kernels import tuning
from named_axis.kernels.tuning import ACCELERATORS, tunable
from tests.forms.cases import every_case
from tests.helpers import ROOT

HERE = jax.default_backend().replace("gpu", "cuda")
ELSEWHERE = "tpu" if HERE == "cpu" else "cpu"
ZERO = np.int32(0)


def test_every_form_has_a_case():
    assert {case.form for case in every_case()} == {form.function for form in tuning.FORMS}


def test_every_form_lies_in_its_platforms_folder_and_gives_its_reason():
    assert tuning.FORMS
    for form in tuning.FORMS:
        folder = "cpu" if form.platform == "cpu" else "gpu"
        assert form.function.__module__.startswith(f"named_axis.kernels.{folder}."), form
        assert form.function.__doc__, form


def test_only_the_mechanism_asks_for_the_platform_or_counts_devices():
    questions = {"platform_dependent", "default_backend", "device_count", "local_device_count"}
    asking = set()
    for folder in ("named_axis", "losses", "nn"):
        for path in (ROOT / folder).rglob("*.py"):
            nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
            attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
            imported = {node.name for node in nodes if isinstance(node, ast.alias)}
            if questions & (attributes | imported):
                asking.add(path.relative_to(ROOT).as_posix())
    assert asking == {"named_axis/kernels/tuning.py", "named_axis/kernels/shards.py"}


@pytest.fixture
def kernel_with(monkeypatch):
    """Makes a kernel that returns the place of the chosen form, counted from 1, plus its block."""
    monkeypatch.setattr(tuning, "FORMS", [])

    def make(*forms):
        kernel = tunable(lambda x, *, n=0: x)
        for place, options in enumerate(forms, 1):
            kernel.form(**options)(lambda x, *, n=0, block=0, place=place: x + place + block)
        return kernel

    return make


def test_the_first_form_that_is_valid_and_faster_is_chosen(kernel_with):
    kernel = kernel_with(
        dict(platform=HERE, when=lambda x, n: n > 100, valid=lambda x, n: n % 2 == 0),
        dict(platform=HERE, when=lambda x, n: n > 10),
    )
    assert [kernel(ZERO, n=n) for n in (1000, 1001, 50, 5)] == [1, 2, 2, 0]


def test_a_higher_priority_is_tried_first(kernel_with):
    assert kernel_with(dict(platform=HERE), dict(platform=HERE, priority=1))(ZERO) == 2


def test_a_form_reaches_only_its_platform(kernel_with):
    assert kernel_with(dict(platform=ELSEWHERE))(ZERO) == 0
    assert kernel_with(dict(platform=ELSEWHERE), dict(platform=HERE))(ZERO) == 2
    assert kernel_with(dict(platform=ACCELERATORS))(ZERO) == (HERE != "cpu")
    with pytest.raises(ValueError, match="'gpu'"):
        kernel_with(dict(platform="gpu"))


def test_a_choice_within_a_form_traces_no_other_platform(kernel_with):
    traced = []
    inner = tunable(lambda x, outer: traced.append((outer, "plain")) or x)
    inner.form("cpu")(lambda x, outer: traced.append((outer, "tuned")) or x)
    outer = tunable(lambda x: inner(x, outer="plain"))
    outer.form("cpu")(lambda x: inner(x, outer="tuned"))
    jax.eval_shape(lambda x: outer(x), 0)
    assert sorted(traced) == [("plain", "plain"), ("tuned", "tuned")]


@pytest.mark.parametrize(("devices", "place"), [(1, 1), (2, 2)])
def test_axes_are_folded_only_where_none_can_be_sharded(kernel_with, monkeypatch, devices, place):
    monkeypatch.setattr(jax, "device_count", lambda: devices)
    kernel = kernel_with(dict(platform=HERE, unsharded=True), dict(platform=HERE))
    assert jax.jit(lambda x: kernel(x))(0) == place
    assert kernel(ZERO) == 1


def test_force_overrides_the_condition_but_not_validity(kernel_with):
    never = dict(platform=ELSEWHERE, when=lambda x, n: False, valid=lambda x, n: n == 0, block=10)
    kernel = kernel_with(dict(platform=HERE), never)
    never = kernel.forms[1].function
    compiled = jax.jit(lambda: kernel(ZERO, n=0))
    assert compiled() == 1
    with tuning.force(never):
        assert compiled() == 12
        assert kernel(ZERO, n=1) == 0
    with tuning.force(never, block=20):
        assert compiled() == 22
    assert compiled() == 1


def test_portable_turns_every_form_off_even_in_a_compiled_function(kernel_with):
    kernel = kernel_with(dict(platform=HERE))
    compiled = jax.jit(lambda: kernel(ZERO))
    assert compiled() == 1
    with na.portable():
        assert compiled() == 0
    assert compiled() == 1
