"""``outer`` with any op, and the alignment error's advice on every pairing."""

import ast
import operator
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import named_axis as na
from named_axis import AxisError
from named_axis.core.axes import _BINARY_OPS
from tests.helpers import close, t

A = np.float32([[1, 2], [3, 5]])
B = np.float32([[2, 7], [1, 3]])
POINTS, CENTRES = t(A, "point dim"), t(B.T, "dim centre")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (na.sub, np.subtract),
        (operator.lt, np.less),
        (lambda a, b: b.permute("centre", "dim", "point") / a, lambda a, b: b / a),
    ],
)
def test_shared_axes_align_and_the_others_pair(run, ours, theirs):
    found = run(lambda a, b: a.outer(b, ours), POINTS, CENTRES)
    assert found.names == ("point", "dim", "centre")
    close(found, theirs(A[:, :, None], B.T[None]))


def test_an_op_that_is_not_elementwise_is_refused():
    for op in ("sub", lambda a, b: a.array):
        with pytest.raises(TypeError, match="elementwise"):
            POINTS.outer(CENTRES, op)
    with pytest.raises(AxisError, match="elementwise"):
        POINTS.outer(CENTRES, lambda a, b: (a - b).sum("dim"))
    with pytest.raises(AxisError, match="outer cannot align"):
        POINTS.outer(na.ones({"dim": 3}), na.sub)


@pytest.mark.parametrize("name", _BINARY_OPS.split())
def test_the_advice_names_the_op_that_failed(name):
    op = getattr(na, name)
    with pytest.raises(AxisError, match=re.escape(f"a.outer(b, na.{name})")):
        op(POINTS, CENTRES)
    found = jax.eval_shape(lambda a, b: a.outer(b, op), POINTS, CENTRES)
    assert found.names == ("point", "dim", "centre")


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda a, b: na.where(a > 2, b, 0), np.where(A[:, None] > 2, B[None], 0)),
        (na.lift(jnp.dot, ["dim", "dim"], ()), A @ B.T),
    ],
)
def test_the_advice_for_other_ops_gives_every_pairing(call, expected):
    with pytest.raises(AxisError, match=r"on the operand with \(point=2") as error:
        call(POINTS, CENTRES)
    lacking = ast.literal_eval(re.search(r"expand\((.*?)\)", str(error.value))[1])
    names = ["point", "centre", "dim"][: expected.ndim]
    close(call(POINTS.expand(lacking), CENTRES), expected, " ".join(names))
