"""The mechanism that chooses a form, and what holds for every form."""

import ast
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, use_abstract_mesh

import named_axis as na
from named_axis.kernels import tuning
from named_axis.kernels.tuning import ACCELERATORS, tunable
from tests.forms.cases import every_case
from tests.helpers import ROOT
from tests.lowered import abstract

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


def test_no_kernel_asks_for_the_platform_or_counts_devices():
    """``holding`` is no matter of speed: a barrier has no effect on the CPU before JAX 0.12."""
    questions = {"platform_dependent", "default_backend", "device_count", "local_device_count"}
    asking = set()
    for folder in ("named_axis", "losses", "nn"):
        for path in (ROOT / folder).rglob("*.py"):
            nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
            attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
            imported = {node.name for node in nodes if isinstance(node, ast.alias)}
            if questions & (attributes | imported):
                asking.add(path.relative_to(ROOT).as_posix())
    assert asking == {f"named_axis/kernels/{name}.py" for name in ("tuning", "shards", "holding")}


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


@pytest.fixture
def _on_a_gpu_host(monkeypatch):
    """The backend is in no cache key, so what is traced here must not outlive the test."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.usefixtures("_on_a_gpu_host")
def test_an_accelerator_traces_its_own_form_alone(kernel_with):
    traced = []
    kernel = tunable(lambda x: traced.append("plain") or x)
    kernel.form("cpu")(lambda x: traced.append("cpu") or x)
    kernel.form(ACCELERATORS)(lambda x: traced.append("accelerators") or x)
    function = jax.jit(lambda x: kernel(x))
    assert "platform_index" not in str(function.trace(0).jaxpr)
    assert traced == ["accelerators"]
    with jax.default_device(jax.devices("cpu")[0]):
        function.trace(0)
    assert "cpu" in traced


@pytest.mark.usefixtures("_on_a_gpu_host")
def test_a_network_from_a_gpu_host_has_the_forms_of_its_platform(kernel_with, tmp_path):
    kernel = kernel_with(dict(platform="cpu"), dict(platform=ACCELERATORS))
    x = na.zeros({"i": 1})
    na.record(lambda x: kernel(x.array), x).save(tmp_path / "net", platforms="cpu")
    with jax.default_device(jax.devices("cpu")[0]):
        assert na.Network.load(tmp_path / "net").run(x.to("cpu")).output.tolist() == [1]


def test_a_program_for_one_accelerator_is_right_on_another_platform(kernel_with):
    kernel = tunable(jnp.sin)
    kernel.form("tpu")(jnp.zeros_like)
    with tuning.as_on("tpu"):
        found = jax.jit(jax.value_and_grad(lambda x: kernel(x)))(1.0)
    np.testing.assert_allclose(found, (np.sin(1), np.cos(1)), rtol=1e-6)


def residual_elements(f, *operands):
    _, pullback = jax.eval_shape(lambda *xs: jax.vjp(f, *xs), *operands)
    return sum(each.size for each in jax.tree.leaves(pullback) if each.ndim)


@pytest.mark.parametrize("expected", [(), ("cuda",)], ids=["cpu", "cuda"])
def test_another_platforms_residuals_are_not_saved(kernel_with, expected):
    kernel = tunable(lambda x: jnp.sin(jnp.outer(x, x)).sum(0))
    kernel.form(*expected or ["cpu"])(jnp.exp)
    with tuning.as_on(*expected) if expected else jax.default_device(jax.devices("cpu")[0]):
        saved = residual_elements(kernel, np.ones(100, np.float32))
    assert saved <= 100 + 100  # The form's own and the operand, but not the plain kernel's 10,000.


def test_attention_on_the_cpu_saves_no_scores_for_an_accelerator():
    operands = [abstract("float32", b=8, h=12, **{length: 1024}, d=64) for length in "qkk"]
    attend = partial(na.attention, feature="d", query_axis="q", key_axis="k")
    with jax.default_device(jax.devices("cpu")[0]):
        assert residual_elements(attend, *operands) < 8 * 12 * 1024 * 1024 // 2


@pytest.mark.parametrize(("devices", "form"), [(None, "folds"), (1, "folds"), (2, "does not")])
def test_only_a_mesh_keeps_axes_from_being_folded(kernel_with, monkeypatch, devices, form):
    monkeypatch.setattr(jax, "device_count", lambda: 2)
    traced = []
    kernel = tunable(lambda x: x)
    kernel.form(HERE, unsharded=True)(lambda x: traced.append("folds") or x)
    kernel.form(HERE)(lambda x: traced.append("does not") or x)
    sizes, names = ((devices,), ("data",)) if devices else ((), ())
    with use_abstract_mesh(AbstractMesh(sizes, names, (AxisType.Auto,) * len(sizes))):
        jax.eval_shape(lambda x: kernel(x), 0)
    assert traced == [form]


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
