"""Every op that takes ``axes`` also takes them as ``axis=``."""

import inspect

import jax
import pytest

import named_axis as na
from named_axis import semirings
from named_axis.core import registry

X = na.ones({"a": 2, "b": 3, "c": 4})

# What an op needs beside its first operand and its axes, by the name of the parameter.
OTHERS = {"rhs": X, "mask": X > 0, "semiring": semirings.MAX_PLUS}

# merge's `axis` names its result.
OPS = [
    op.function
    for op in registry.all_ops()
    if "axes" in inspect.signature(op.function).parameters and op.function is not na.merge
    if op.namespace != "linalg"  # Its `axes` is always the pair (row, col).
]
each_op = pytest.mark.parametrize("op", OPS, ids=lambda op: op.__name__)


def traced(op, *args, **kwargs):
    """The program that a call runs, and the names of its results."""
    parameters = inspect.signature(op).parameters
    others = {name: value for name, value in OTHERS.items() if name in parameters}
    if op is na.contract:
        del others["semiring"]
    program, result = jax.make_jaxpr(lambda x: op(x, *args, **others, **kwargs), return_shape=True)(
        X
    )
    return str(program), jax.tree.structure(result)


@each_op
def test_axis_means_axes(op):
    assert inspect.signature(op).parameters["axis"].kind is inspect.Parameter.KEYWORD_ONLY
    assert traced(op, axis="b") == traced(op, axes="b")
    assert traced(op, axis=("c", "a")) == traced(op, axes=("c", "a"))
    assert traced(op, axis="b") != traced(op, axis=("c", "a"))


@each_op
def test_both_at_once_are_refused(op):
    with pytest.raises(TypeError, match=f"{op.__name__} got both axes='a' and axis='b'"):
        traced(op, axes="a", axis="b")


@each_op
def test_neither_means_all_or_is_refused(op):
    if inspect.signature(op).parameters["axes"].default is None:
        assert traced(op) == traced(op, axis=None)
    else:
        with pytest.raises(TypeError, match=f"{op.__name__} needs the axes to act on"):
            traced(op)


def test_none_for_required_axes_means_all():
    x = na.Tensor([[1, 2], [3, 4]], ("a", "b"))
    assert x.flip(None).to_list() == [[4, 3], [2, 1]]


def test_contract_with_argmax_needs_a_semiring():
    with pytest.raises(TypeError, match="needs a semiring"):
        X.contract_with_argmax(X, axis="a")
