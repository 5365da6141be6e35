"""A habit from PyTorch, NumPy or xarray gets a pointer. test_habits_torch.py runs the tables'."""

import copy
import operator
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import losses, nn
from named_axis.core import hints
from tests.helpers import close, rand

X = rand(a=2, b=3)


def message_of(kind, call):
    with pytest.raises(kind) as caught:
        call()
    assert caught.type is kind
    return str(caught.value)


def followed(message):
    """What each spelling in a message gives."""
    names = dict(x=X, axis="a", names=("a", "b"))
    return [eval(code, names) for code in re.findall("`(.*?)`", message)]


def test_a_habit_is_still_no_attribute():
    assert not [name for name in hints.ATTRIBUTES if hasattr(X, name) or name in dir(X)]
    assert not [name for name in hints.FUNCTIONS if hasattr(na, name)]


def test_other_attributes_fail_as_python_has_them():
    with pytest.raises(AttributeError, match=r"has no attribute 'sofmax'$") as caught:
        X.sofmax("a")
    assert caught.value.obj is X  # From which Python suggests softmax.
    assert "'str' object" in message_of(AttributeError, lambda: jax.tree.map(str, X).dtype)
    assert copy.deepcopy(X).shape == X.shape


def test_a_method_that_works_in_place():
    assert "Use x = x.add(...)" in message_of(AttributeError, lambda: X.add_(1))
    assert "Use" not in message_of(AttributeError, lambda: X.nothing_)


def test_len():
    assert followed(message_of(TypeError, lambda: len(X))) == [2]


def test_what_converted_without_len_still_does():
    total = X.sum()
    assert np.array([X, X]).shape == (2, 2, 3)
    assert np.array([total, total]).shape == jnp.array([total, total]).shape == (2,)
    assert total == total


@pytest.mark.parametrize(
    "f", [jnp.asarray, lambda x: jnp.array([x, x]), jnp.sin, jnp.sum, jnp.transpose, jax.nn.relu]
)
def test_jax_refuses_names(run, f):
    with pytest.raises(TypeError, match=r"axes \('a', 'b'\).*nn.Named.*na.lift.*to_array"):
        run(f, X)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "lt", "eq"])
def test_a_jax_scalar_on_the_left_still_defers(run, name):
    op = getattr(operator, name)
    close(run(op, jnp.float32(2), X), op(np.float32(2), X.to_numpy()), "a b")


def test_a_shape_read_by_position():
    assert followed(message_of(KeyError, lambda: X.shape[0])) == [2, (2, 3)]
    with pytest.raises((KeyError, TypeError), match="read by name"):  # As a dict, by version.
        X.shape[:-1]
    assert X.shape.get(0) is None
    assert message_of(KeyError, lambda: X.shape["c"]) == "'c'"


@pytest.mark.parametrize("op", [na.sum, na.softmax, na.unstack, na.flip])
def test_an_axis_given_by_position(op):
    assert followed(message_of(TypeError, lambda: op(X, -1))) == ["b"]


@pytest.mark.parametrize("f", [np.sum, np.mean, np.max, np.std, np.any])
def test_numpys_reductions(f):
    message = message_of(TypeError, lambda: f(X))
    array, *_ = followed(message)
    np.testing.assert_array_equal(array, X.array)
    assert f"its method {f.__name__}()" in message


def attend(x, **options):
    return na.attention(x, x, x, feature="b", query_axis="a", key_axis="a", **options)


@pytest.mark.parametrize(
    ("op", "theirs", "ours", "value"),
    [
        (na.sum, "dim", "axis", "a"),
        (na.Tensor.softmax, "dim", "axis", "a"),
        (na.flip, "dims", "axis", "a"),
        (na.cumsum, "axes", "axis", "a"),
        (na.var, "ddof", "correction", 0),
        (na.std, "unbiased", "correction", 0),
        (na.mean, "where", "mask", X > 0),
        (na.norm, "ord", "p", 1),
        (attend, "is_causal", "causal", True),
        (attend, "attn_mask", "mask", True),
    ],
)
def test_another_librarys_keyword(op, theirs, ours, value):
    message = message_of(TypeError, lambda: op(X, **{theirs: value}))
    assert f"Use {ours}= for {theirs}=." in message
    assert isinstance(op(X, **{ours: value}), na.Tensor)


def test_keepdim():
    assert "Leave keepdim= out" in message_of(TypeError, lambda: X.mean("a", keepdim=True))
    close(X - X.mean("a"), X.to_numpy() - X.to_numpy().mean(0, keepdims=True))


def test_a_call_with_other_arguments_shows_ours():
    assert message_of(TypeError, lambda: X.reshape(3, 2)).endswith("The call is reshape(x, shape).")


def test_a_type_error_from_within_an_op_is_left_alone():
    assert "The call is" not in message_of(TypeError, lambda: X.map(lambda: 0))


@pytest.mark.parametrize(("module", "table"), [(nn, hints.LAYERS), (na.fft, hints.FOURIER)])
def test_pytorchs_layers_and_transforms(module, table):
    for name in table:
        message = message_of(AttributeError, lambda name=name: getattr(module, name))
        (spelling,) = re.findall("`(.*?)`", message)
        assert callable(eval(spelling, dict(na=na, nn=nn, nnx=nnx)))
    with pytest.raises(AttributeError, match=r"has no attribute 'Liner'$") as caught:
        module.Liner()
    assert (caught.value.obj, caught.value.name) == (module, "Liner")


@pytest.mark.parametrize("op", [na.chunk, na.top_k, na.tile])
def test_a_count_before_the_axis(op):
    message = message_of(TypeError, lambda: op(X, 3, "b"))
    assert f"the wrong way round. The call is {op.__name__}(x, axis, " in message
    assert "x.names[1]" in message_of(TypeError, lambda: op(X, 1, 3))


def test_gelus_approximate():
    assert "gelu_exact" in message_of(TypeError, lambda: X.gelu(approximate="none"))


def test_an_op_with_two_names_complains_under_the_short_one():
    message = message_of(TypeError, lambda: losses.cross_entropy(X, X))
    assert message.startswith("cross_entropy() missing")
    assert "categorical" not in message


def test_a_mask_as_the_index():
    message = message_of(TypeError, lambda: X[X > 0])
    assert "x.compress(" in message
    assert "na.where(" in message
    assert "compress" not in message_of(TypeError, lambda: X[0])


@pytest.mark.parametrize("make", [na.zeros, na.ones, na.full])
def test_extents_without_names(make):
    assert "{'row': 2, 'col': 3}" in message_of(TypeError, lambda: make(2, 3, 4))


def test_every_special_function_has_a_pointer():
    for name in na.special.__all__:
        assert f"na.special.{name}(" in message_of(AttributeError, lambda n=name: getattr(X, n))


def test_a_module_with_forward():
    class Ported(nnx.Module):
        def forward(self, x):
            return x

    assert "`__call__`" in message_of(TypeError, lambda: nn.summary(Ported(), X))


def test_a_load_without_rename_keeps_its_hint_in_view():
    model = nnx.Sequential(*(nn.PReLU() for _ in range(30)))
    source = {f"net.{i}.weight": np.ones(1) for i in range(30)}
    lines = message_of(ValueError, lambda: nn.load_torch_state_dict(model, source)).splitlines()
    assert len(lines) == 20
    assert lines[9] == "  ... and 22 more: missing from the source."
    assert lines[-1].endswith("Pass rename={'net.': ''}.")
