"""``na.checked`` holds a function to the axes in its annotations."""

# ruff: noqa: UP007, UP045

import functools
import inspect
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Optional, Union, get_type_hints

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import named_axis as na
from named_axis import AxisError, Tensor, nn
from named_axis.typing import Bool, Float, Int, Shaped
from tests.helpers import close, rand

Row = Float[Tensor, "a"]


def of(dtype="float32", **shape):
    return Tensor(np.zeros(tuple(shape.values()), jnp.dtype(dtype)), tuple(shape))


def taking(first, second=Any):
    @na.checked
    def f(x: first, y: second = None):
        return x

    return f


A2, A3, B2 = of(a=2), of(a=3), of(b=2)


@pytest.mark.parametrize(
    ("axes", "fits", "fails", "reason"),
    [
        ("a b", of(b=3, a=2), A2, "It lacks 'b'."),
        ("a", A2, of(a=2, b=3), "It also has 'b'."),
        ("", of(), A2, "It also has 'a'."),
        (" embed", of(embed=1), of(embd=1), "Did you mean 'embed' for 'embd'?"),
        ("a=2", A2, A3, "'a' has the extent 3, not 2."),
        ("a=0", of(a=0), A3, "'a' has the extent 3, not 0."),
        ("a=_", A3, B2, "It lacks 'a', and has 'b'."),
        ("a ...", of(c=1, a=2, b=3), B2, "It lacks 'a'."),
        ("*rest a", A2, B2, "It lacks 'a'."),
    ],
)
def test_axes(run, axes, fits, fails, reason):
    f = taking(Float[Tensor, axes])
    assert run(f, fits).shape == fits.shape
    with pytest.raises(AxisError) as caught:
        run(f, fails)
    wanted = f'f: x should be Float[Tensor, "{axes.strip()}"], but is {fails.shape} of float32.'
    assert str(caught.value).startswith(wanted)
    assert reason in str(caught.value)


@pytest.mark.parametrize("kind", [Float, Int, Bool, Shaped])
@pytest.mark.parametrize(
    ("dtype", "fitting"),
    [
        ("float32", Float),
        ("bfloat16", Float),
        ("int32", Int),
        ("uint8", Int),
        ("bool", Bool),
        ("complex64", Shaped),
    ],
)
def test_dtypes(kind, dtype, fitting):
    f, x = taking(kind[Tensor, "a"]), of(dtype, a=2)
    if kind in (fitting, Shaped):
        assert f(x) is x
    else:
        with pytest.raises(AxisError, match=rf"\(a=2\) of {dtype}. Convert it with astype"):
            f(x)


@pytest.mark.parametrize(
    ("first", "second", "fits", "fails", "reason"),
    [
        ("a", "a", (A2, A2), (A2, A3), "'a' is 3 here, but 2 in x"),
        ("a=2", "a", (A2, A2), (A2, A3), "'a' is 3 here, but 2 in x"),
        ("a=_", "a", (A2, A3), (A2, B2), "lacks 'a'"),
        ("...", "a", (A2, A3), (A2, B2), "lacks 'a'"),
        ("*r", "*r", (of(a=2, b=3), of(b=3, a=2)), (A2, B2), r"is \(b=2\) here, but \(a=2\) in x"),
        ("*r", "*r b", (A2, of(b=1, a=2)), (A2, of(a=3, b=1)), r"\*r is \(a=3\) here"),
        ("*r", "*s", (A2, B2), (A2, A3), "'a' is 3 here, but 2 in x"),
        ("*a", "a", (B2, A3), (A2, A3), "'a' is 3 here, but 2 in x"),
    ],
)
def test_one_extent_for_each_name(first, second, fits, fails, reason):
    f = taking(Float[Tensor, first], Float[Tensor, second])
    f(*fits)
    with pytest.raises(AxisError, match=f"f: y should be .*{reason}"):
        f(*fails)
    f(*fits)  # A call leaves nothing behind.


class Pair(NamedTuple):
    count: int
    row: Row


Tree = Union[Row, list["Tree"]]
Json = Union[int, list["Json"]]


@pytest.mark.parametrize(
    ("hint", "fits", "fails", "message"),
    [
        (Row, [A2], jnp.zeros(2), "but is of type jax.Array"),
        (Row, [A2], None, "but is None"),
        (Row, [A2], nn.Param(A2), "Use its .tensor"),
        (Row | None, [A2, None], B2, "lacks 'a'"),
        (Optional[Row], [A2, None], np.zeros(2), "or None, but is of type numpy.ndarray"),
        (Row | float, [A2, 1, 1.5, jnp.ones(())], jnp.ones(2), "or float, but"),
        (Row | Int[Tensor, "b"], [A2, of(int, b=1)], B2, "lacks 'a', and has 'b'. Convert it"),
        (Row | Literal["mean"], [A2, "mean"], B2, "lacks 'a'"),
        (Row | Callable[[], int], [A2, int], B2, "lacks 'a'"),
        (list[Row] | list[int], [[A2], [1]], [B2], r"x\[0\] should"),
        (list[Row] | Tensor, [[A2], B2], [B2], r"x\[0\] should"),
        (Annotated[Row, "note"], [A2], B2, "lacks 'a'"),
        (tuple[Row, int, Row], [(A2, 0, A2)], (A2, 0, A3), r"x\[2\] should.* 2 in x\[0\]"),
        (tuple[Row, Row], [(A2, A2)], (A2,), "a tuple of 2, but is a tuple of 1"),
        (tuple[Row, Row], [(A2, A2)], A2, r"a tuple of 2, but is \(a=2\)"),
        (tuple[Row, ...], [(), (A2, A2, A2)], (A2, B2), r"x\[1\] should"),
        (Sequence[Row | None], [[None, A2]], A2, "a collection of"),
        (dict[str, list[Row]], [{"w": [A2]}], {"w": [B2]}, r"x\['w'\]\[0\] should"),
        (Mapping[str, Row], [{}], [A2], "a mapping of"),
        (Pair, [Pair(1, A2)], Pair(1, B2), r"x\.row should"),
        (Tree, [A2, [A2, [A2]]], [A2, [[B2]]], r"x\[1\]\[0\]\[0\] should"),
        (tuple[Row, Json], [(A2, [[1]])], (B2, 1), r"x\[0\] should"),
    ],
)
def test_structures(hint, fits, fails, message):
    f = taking(hint)
    for value in fits:
        assert f(value) is value
    with pytest.raises(AxisError, match=message):
        f(fails)


def test_an_alternative_that_fails_binds_nothing():
    f = taking(Int[Tensor, "a"] | Float[Tensor, "..."], Row)
    assert f(A2, A3) is A2
    with pytest.raises(AxisError, match="but 2 in x"):
        f(of(int, a=2), A3)


def test_an_iterator_is_not_used_up():
    assert len(list(taking(Iterable[Row])(iter([A2, A2])))) == 2


def test_every_kind_of_parameter():
    @na.checked
    def f(x: Row, /, *more: Row, scale: Row = A2, mask: Row = None, **named: Row) -> Row:
        return x

    assert f(A2, A2, other=A2) is A2
    assert f(A3, scale=A3, mask=A3) is A3
    for place, call in {
        r"more\[1\]": lambda: f(A2, A2, A3),
        "scale": lambda: f(A3),
        "mask": lambda: f(A2, mask=A3),
        r"named\['x'\]": lambda: f(A2, x=A3),
    }.items():
        with pytest.raises(AxisError, match=f"f: {place} should be"):
            call()
    with pytest.raises(TypeError, match=r"f\(\) missing .* 'x'"):
        f()


def test_the_result_shares_the_extents_of_the_arguments(run):
    @na.checked
    def cut(x: Row) -> tuple[Row, Row]:
        return x, x[{"a": slice(2)}]

    run(cut, A2)
    with pytest.raises(AxisError, match=r"cut: the result\[1\] .* 'a' is 2 here, but 3 in x"):
        run(cut, A3)


def test_a_tensor_with_unnamed_axes():
    with pytest.raises(AxisError, match=r"f: x got a Tensor .* tag\(\)"):
        taking(Row)(of(b=1, a=2).untag("b"))


class Model(nnx.Module):
    def __init__(self):
        self.weight = nn.Param(rand(a=2))

    @na.checked
    def __call__(self, x: Float[Tensor, "*rest a"]) -> Float[Tensor, "*rest"]:
        return x @ self.weight.tensor

    @na.checked
    @staticmethod
    def static_below(x: Row): ...

    @staticmethod
    @na.checked
    def static_above(x: Row): ...

    @na.checked
    @classmethod
    def class_below(cls, x: Row): ...

    @classmethod
    @na.checked
    def class_above(cls, x: Row): ...


@pytest.mark.parametrize(
    "name", ["__call__", "static_below", "static_above", "class_below", "class_above"]
)
def test_methods(name):
    method = getattr(Model(), name)
    method(A2)
    with pytest.raises(AxisError, match=f"^Model.{name}: x should be"):
        method(B2)


def test_under_transforms():
    model, x = Model(), rand(b=3, a=2)
    gradient = nnx.jit(nnx.grad(lambda model: model(x).sum().scalar()))(model)
    close(gradient.weight.tensor, x.to_numpy().sum(0))
    assert na.vmap(taking(Row), "b")(x).shape == x.shape
    assert taking(Row)(A2.with_grad()).requires_grad
    free = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "float32")
    free = jax.tree.map(lambda _: free, A2)
    assert jax.eval_shape(taking(Row, Row), free, free).shape == free.shape


def scaled(x: Row, times: int) -> Row:
    return x.sin() * times


def test_nothing_is_added_to_a_compiled_program():
    def programs(f):
        compiled = jax.jit(f, static_argnames="times")
        gradient = jax.make_jaxpr(na.grad(lambda x: f(x, 3).sum()))(A2)
        return str(compiled.trace(A2, 3).jaxpr), compiled.lower(A2, 3).as_text(), str(gradient)

    assert programs(na.checked(scaled)) == programs(scaled)
    assert "sin" in programs(scaled)[0]


@pytest.mark.parametrize("f", [jax.jit(scaled), functools.partial(scaled, times=2)])
def test_a_wrapped_function(f):
    assert na.checked(f)(A2, times=2).shape == A2.shape
    with pytest.raises(AxisError, match=r"^scaled: x should be"):
        na.checked(f)(B2, times=2)


def test_it_is_still_the_function():
    assert inspect.signature(na.checked(scaled)) == inspect.signature(scaled)
    assert get_type_hints(na.checked(scaled)) == {"x": Tensor, "times": int, "return": Tensor}
    assert pickle.loads(pickle.dumps(Model.static_above)) is Model.static_above


@pytest.mark.parametrize("value", [Model, property(scaled), "a b"])
def test_only_a_function_can_be_checked(value):
    with pytest.raises(TypeError, match="checked needs a function"):
        na.checked(value)


@pytest.mark.parametrize(
    ("axes", "reason"),
    [
        ("a, b", "not commas"),
        ("a a=2", "'a' twice"),
        ("a=x", "whole number"),
        ("a=-1", "whole number"),
        ("a = 2", "'=' is none of"),
        ("a 3", "'3' is none of"),
        ("#a", "'#a' is none of"),
        ("(a b)", "is none of"),
        ("* a", "is none of"),
        ("*r=2", "is none of"),
        ("a...", "a space on each side"),
        ("... *r", "only one of"),
        ("*r *s", "only one of"),
    ],
)
def test_a_malformed_string(axes, reason):
    with pytest.raises(AxisError, match=f"is malformed: .*{reason}"):
        Float[Tensor, axes]


@pytest.mark.parametrize("item", [Tensor, "a", (Tensor, "a", "b"), (jax.Array, "a"), (Tensor, 2)])
def test_a_malformed_subscript(item):
    with pytest.raises(TypeError, match="one string of axes"):
        Float[item]


if sys.version_info >= (3, 12):

    def test_an_alias_from_a_type_statement():
        names = {"Row": Row}
        exec("type Rows = Row | list[Rows]", names)
        f = taking(names["Rows"])
        f([A2, [A2]])
        with pytest.raises(AxisError, match=r"x\[0\] should"):
            f([B2])
